"""NAMD's extended system and binary coordinate files."""

import numpy as np

from ewaldine.files._contents import Contents, FrameReader, RawFrame, convert_to_nm
from ewaldine.files._errors import FormatError, TruncationError
from ewaldine.files._source import Source


def read_xsc(source: Source) -> Contents:
    lines = source.read_text().strip().splitlines()
    names = next((line.split()[1:] for line in lines if line.startswith("#$LABELS")), None)
    if names is None or lines[-1].startswith("#") or len(lines[-1].split()) != len(names):
        raise TruncationError("it lacks a #$LABELS line with a value for each label after it")
    if (cell_count := sum(bool(line.strip()) and not line.startswith("#") for line in lines)) > 1:
        raise FormatError(f"it is an XST file with {cell_count} cells; pass the XSC file, which has one")
    values = dict(zip(names, lines[-1].split(), strict=True))
    if not all(f"{vector}_x" in values for vector in "abc"):
        raise FormatError("its #$LABELS line lacks one of the cell vectors a, b and c; give the cell with --cell")
    return Contents(cell=convert_to_nm([[float(values[f"{vector}_{axis}"]) for axis in "xyz"] for vector in "abc"]))


def read_coor(source: Source) -> Contents:
    """An atom count and then doubles, in the writer's byte order. MDAnalysis's reader would round them to float32."""
    for order in "<>":
        if source.size == 4 + 24 * int.from_bytes(source.read_bytes(4), "little" if order == "<" else "big"):
            positions = np.fromfile(source.name, f"{order}f8", offset=4).reshape(-1, 3)
            return Contents(frames=FrameReader.from_frames(RawFrame(convert_to_nm(positions))))
    atom_count = int.from_bytes(source.read_bytes(4), "little")
    raise FormatError(
        f"its header declares {atom_count} atoms, which need {4 + 24 * atom_count} bytes, but it has {source.size}"
    )
