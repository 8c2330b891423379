"""GROMACS's XTC and TRR trajectories, which MDAnalysis decodes.

The frames are indexed here, because its decoders crash or hang on a header with wrong sizes, and its high-level readers
write index files beside the trajectory.
"""

import array
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ewaldine.files._contents import Contents, FrameReader, RawFrame
from ewaldine.files._errors import FormatError
from ewaldine.files._source import Source

_MAX_HEADER_SIZE = 92


def _get_xtc_frame_size(header: bytes, atom_count: int) -> int | None:
    """Returns the frame's size in bytes, or None if its header is invalid."""
    magic, count, repeated_count = struct.unpack_from(">2i44xi", header)
    if (magic, count, repeated_count) != (1995, atom_count, atom_count):
        return None
    if atom_count <= 9:  # So few atoms are not compressed.
        return 56 + 12 * atom_count
    table_index, byte_count = struct.unpack_from(">2i", header, 84)
    is_valid = 9 <= table_index <= 72 and atom_count / 8 <= byte_count <= 14 * atom_count
    return 92 + (byte_count + 3) // 4 * 4 if is_valid else None


def _get_trr_frame_size(header: bytes, atom_count: int) -> int | None:
    """Returns the frame's size in bytes, or None if its header is invalid."""
    magic, tag_length, box, virial, pressure, x, v, f, count = struct.unpack_from(">i4xi20x3i8x4i", header)
    if (magic, tag_length, count) != (1993, 12, atom_count):
        return None
    for real_size in (4, 8):
        if {box, virial, pressure} <= {0, 9 * real_size} and {x, v, f} <= {0, 3 * atom_count * real_size}:
            return int(76 + 2 * real_size + box + virial + pressure + x + v + f)
    return None


def _index_frames(source: Source, get_frame_size: Callable[[bytes], int | None]) -> tuple[Any, str]:
    """Returns the offsets of the complete frames, and the defect of the frame after them, if any."""
    offsets, offset, file_size, defect = array.array("q"), 0, source.size, ""
    with Path(source.name).open("rb", buffering=0) as stream:
        while offset < file_size and not defect:
            stream.seek(offset)
            try:
                size = get_frame_size(stream.read(_MAX_HEADER_SIZE))
            except struct.error:
                size = file_size + 1
            if size is None or offset + size > file_size:
                defect = "corrupt" if size is None else "truncated"
            else:
                offsets.append(offset)
                offset += size
    return np.array(offsets), defect


def _read_trajectory(
    source: Source, file_class: Any, atom_count_offset: int, get_frame_size: Callable[[bytes, int], int | None]
) -> Contents:
    if source.hints is None:
        return Contents()
    atom_count = int.from_bytes(source.read_bytes(atom_count_offset + 4)[atom_count_offset:], signed=True)
    source.check_atom_count(atom_count, 1 / 8)
    offsets, defect = _index_frames(source, lambda header: get_frame_size(header, atom_count))
    if not len(offsets):
        raise FormatError(f"its first frame is {defect}; replace the file with an intact copy")

    def read(indices: range) -> Iterator[RawFrame | None]:
        with file_class(source.name) as frames:
            frames.set_offsets(offsets)
            for index in indices:
                frames.seek(index)
                frame = frames.read()
                has_positions = getattr(frame, "hasx", True)
                yield RawFrame(frame.x, frame.box.astype(float), time=frame.time) if has_positions else None

    return Contents(frames=FrameReader(len(offsets), read, True, defect))


def read_xtc(source: Source) -> Contents:
    from MDAnalysis.lib.formats.libmdaxdr import XTCFile

    return _read_trajectory(source, XTCFile, 4, _get_xtc_frame_size)


def read_trr(source: Source) -> Contents:
    from MDAnalysis.lib.formats.libmdaxdr import TRRFile

    return _read_trajectory(source, TRRFile, 64, _get_trr_frame_size)
