"""NumPy archives, whose arrays have the names, units and shapes of `compute`'s, with one more axis for frames."""

import math
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib import format as npy

from ewaldine._arrays import as_exclusion_arrays, get_periodic_axes
from ewaldine.files._contents import Contents, Exclusions, FrameReader, RawFrame, Topology
from ewaldine.files._errors import FormatError, TruncationError
from ewaldine.files._limits import check_unpacked_size
from ewaldine.files._source import Source

_ARRAY_NAMES = "positions", "charges", "cell", "periodic", "exclusions", "exclusion_scales"


def _read_array(archive: zipfile.ZipFile, name: str) -> Any:
    """Checks the shape in the array's header against its size, since NumPy allocates by the shape."""
    with archive.open(f"{name}.npy") as stream:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
        if dtype.kind not in "biuf":
            raise FormatError(f"its array {name} has the type {dtype}; save real numbers")
        if math.prod(shape) * dtype.itemsize > (size := archive.getinfo(f"{name}.npy").file_size):
            raise TruncationError(f"its array {name} declares the shape {shape}, which does not fit in {size} bytes")
        stream.seek(0)
        return npy.read_array(stream)


def _read_arrays(source: Source) -> dict[str, Any]:
    with zipfile.ZipFile(source.name) as archive:
        sizes = {member.filename.removesuffix(".npy"): member.file_size for member in archive.infolist()}
        if "positions" not in sizes:
            members = ", ".join(list(sizes)[:10])
            raise FormatError(f"it has no array named positions, only {members}; save positions, charges and cell")
        names = [name for name in _ARRAY_NAMES if name in sizes]
        check_unpacked_size(sum(sizes[name] for name in names), source.size)
        return {name: _read_array(archive, name) for name in names}


def read_npz(source: Source) -> Contents:
    arrays = _read_arrays(source)
    positions, cell, charges = arrays["positions"], arrays.get("cell"), arrays.get("charges")
    if positions.ndim not in (2, 3) or positions.shape[-1] != 3 or not positions.size:
        raise FormatError(f"its positions have shape {positions.shape}; save them as (atoms, 3) or (frames, atoms, 3)")
    positions = np.array(positions, ndmin=3)
    frame_count, atom_count, _ = positions.shape
    for name, array, shape in (("cell", cell, (3, 3)), ("charges", charges, (atom_count,))):
        if array is not None and array.shape not in (shape, (frame_count, *shape)):
            raise FormatError(f"its {name} must have shape {shape} or {(frame_count, *shape)}, not {array.shape}")
    cells = np.broadcast_to(0.0 if cell is None else cell.astype(float), (frame_count, 3, 3))
    charges = np.broadcast_to(0.0 if charges is None else charges, (frame_count, atom_count))
    try:
        periodic = tuple(get_periodic_axes(arrays["periodic"])) if "periodic" in arrays else None
        pairs, scales = as_exclusion_arrays(arrays.get("exclusions"), arrays.get("exclusion_scales", 0.0))
    except (TypeError, ValueError) as error:
        raise FormatError(str(error)) from None
    if (is_invalid := (pairs < 0) | (pairs >= atom_count)).any():
        raise FormatError(
            f"its array exclusions has the index {pairs[is_invalid][0]}, which is out of range: it must be from 0 to "
            f"{atom_count - 1}"
        )
    exclusions = Exclusions(pairs.astype(np.int64), scales, "the file's list" if len(pairs) else "none in the file")

    def read(indices: range) -> Iterator[RawFrame]:
        for index in indices:
            topology = Topology(charges[index], build_exclusions=lambda: exclusions)
            yield RawFrame(positions[index], cells[index], periodic, topology=topology)

    return Contents.from_systems(FrameReader(frame_count, read))
