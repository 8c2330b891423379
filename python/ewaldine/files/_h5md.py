"""H5MD trajectories.

h5py reads the datasets. MDAnalysis's reader drops the cell's orientation and boundary, and fails on a constant cell.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ewaldine.files._contents import Contents, FrameReader, RawFrame
from ewaldine.files._errors import FormatError
from ewaldine.files._source import Source
from ewaldine.files._units import NM_PER_UNIT, PS_PER_UNIT, find_unit_size


def _is_time_dependent(element: Any) -> bool:
    """Such an element is a group with the datasets `value` and `step`. A constant one is a dataset."""
    return not hasattr(element, "shape")


def _get_values(element: Any) -> Any:
    return element["value"] if _is_time_dependent(element) else element


def _get_step(element: Any, index: int) -> int:
    steps = element["step"]
    return int(steps[index] if steps.shape else steps.attrs.get("offset", 0) + index * steps[()])


def _read_element(group: Any, name: str, index: int) -> Any:
    """Returns an element's value at the step of the position with this index, or None if it has none."""
    if name not in group:
        return None
    element, position = group[name], group["position"]
    if not _is_time_dependent(element):
        return element[()]
    values, step = element["value"], _get_step(position, index) if _is_time_dependent(position) else 0
    if index < len(values) and _get_step(element, index) == step:
        return values[index]
    match = next((k for k in range(len(values)) if _get_step(element, k) == step), None)
    if match is None:
        raise FormatError(f"its element {name} has no value at step {step}; write it at every step of position")
    return values[match]


def _get_length_unit(element: Any, default: float | None = None) -> float:
    unit = _get_values(element).attrs.get("unit")
    size = default if unit is None else find_unit_size(unit, NM_PER_UNIT)
    if size is None:
        cause = "no attribute unit" if unit is None else f"the unknown unit {unit}"
        raise FormatError(f"{element.name} has {cause}; the unit must be one of {', '.join(NM_PER_UNIT)}")
    return size


def _read_time(position: Any, index: int) -> float | None:
    times = position.get("time") if _is_time_dependent(position) else None
    if times is None or not (size := find_unit_size(times.attrs.get("unit", ""), PS_PER_UNIT)):
        return None
    return size * float(times[index] if times.shape else times.attrs.get("offset", 0) + index * times[()])


def _read_frame(group: Any, index: int) -> RawFrame:
    unit = _get_length_unit(group["position"])
    positions = unit * np.asarray(_read_element(group, "position", index), np.float64)
    if (ids := _read_element(group, "id", index)) is not None:
        positions = positions[np.argsort(ids)]
    cell = None
    if (edges := _read_element(group, "box/edges", index)) is not None:
        edges = _get_length_unit(group["box/edges"], unit) * np.asarray(edges, np.float64)
        cell = np.diag(edges) if edges.ndim == 1 else edges
    boundary = group["box"].attrs.get("boundary") if "box" in group else None
    periodic = None if boundary is None else tuple(kind in ("periodic", b"periodic") for kind in boundary)
    return RawFrame(positions, cell, periodic, _read_time(group["position"], index))


def read_h5md(source: Source) -> Contents:
    import h5py

    # A running simulation holds the file's lock.
    with h5py.File(source.name, locking=False) as file:
        groups = [group for group in file.get("particles", {}).values() if "position" in group]
        if not groups:
            raise FormatError("this HDF5 file is not in the H5MD format: it must have an element particles/*/position")
        if source.hints is None:
            return Contents()
        shapes = {group.name: _get_values(group["position"]).shape for group in groups}
        name = next((name for name, shape in shapes.items() if shape[-2] == source.hints.atom_count), min(shapes))
    *frame_axis, atom_count, dimension = shapes[name]
    source.hints.check_atom_count(atom_count)
    if dimension != 3:
        raise FormatError(f"its positions have {dimension} dimensions, not 3")

    def read(indices: range) -> Iterator[RawFrame]:
        with h5py.File(source.name, locking=False) as file:
            for index in indices:
                yield _read_frame(file[name], index)

    return Contents(frames=FrameReader(frame_axis[0] if frame_axis else 1, read, is_trajectory=True))
