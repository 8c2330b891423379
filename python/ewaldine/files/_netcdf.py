"""AMBER's NetCDF trajectories and restarts.

SciPy reads the variables. ParmEd's reader ignores `scale_factor`, and MDAnalysis's rejects units other than AMBER's.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ewaldine.files._cells import build_cell_from_box
from ewaldine.files._contents import NM_PER_ANGSTROM, Contents, FrameReader, RawFrame, convert_to_nm
from ewaldine.files._errors import FormatError
from ewaldine.files._source import Source
from ewaldine.files._units import DEGREES_PER_UNIT, NM_PER_UNIT, PS_PER_UNIT, find_unit_size

_MAX_MAPPED_BYTES = 2**24


def _read_variable(file: Any, name: str, index: Any, unit_sizes: dict[str, float], default_unit: str) -> Any:
    """Returns the values in `default_unit`, or None if the variable is absent."""
    if (variable := file.variables.get(name)) is None:
        return None
    size = find_unit_size(getattr(variable, "units", default_unit), unit_sizes)
    if size is None:
        if name == "time":  # No result depends on it.
            return None
        raise FormatError(
            f"its variable {name} has the unknown unit {variable.units.decode()!r}; "
            f"the unit must be one of {', '.join(unit_sizes)}"
        )
    factor = size / unit_sizes[default_unit] * float(getattr(variable, "scale_factor", 1))
    return factor * np.array(variable.data[index], np.float64)


def _read_frame(file: Any, index: Any) -> RawFrame:
    positions = _read_variable(file, "coordinates", index, NM_PER_UNIT, "angstrom")
    edges = _read_variable(file, "cell_lengths", index, NM_PER_UNIT, "angstrom")
    angles = _read_variable(file, "cell_angles", index, DEGREES_PER_UNIT, "degree")
    time = _read_variable(file, "time", index, PS_PER_UNIT, "picosecond")
    cell, periodic = None, None
    if edges is not None and angles is not None and edges.any():
        # By the convention, an axis that is not periodic has length zero, and the angles with it are zero too.
        periodic = None if edges.all() else tuple((edges != 0).tolist())
        is_open_angle = (np.roll(edges, 1) == 0) | (np.roll(edges, 2) == 0)
        box = [*np.where(edges == 0, 1 / NM_PER_ANGSTROM, edges), *np.where(is_open_angle, 90, angles)]
        cell = build_cell_from_box(box)
    return RawFrame(convert_to_nm(positions), cell, periodic, None if time is None else time.item())


def read_netcdf(source: Source) -> Contents:
    from scipy.io import netcdf_file

    with netcdf_file(source.name, mmap=True) as file:
        if "coordinates" not in file.variables:
            raise FormatError(
                f"this NetCDF file has no variable coordinates, only {', '.join(file.variables)}; "
                "pass an AMBER trajectory or restart with coordinates"
            )
        shape = file.variables["coordinates"].shape
        if len(shape) == 2:
            return Contents(frames=FrameReader.from_frames(_read_frame(file, ...)))
    # Pages of a mapped file stay resident until it is closed.
    batch_size = max(1, _MAX_MAPPED_BYTES * shape[0] // source.size)

    def read(indices: range) -> Iterator[RawFrame]:
        for start in range(0, len(indices), batch_size):
            with netcdf_file(source.name, mmap=True) as file:
                for index in indices[start : start + batch_size]:
                    yield _read_frame(file, index)

    return Contents(frames=FrameReader(shape[0], read, is_trajectory=True))
