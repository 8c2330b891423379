"""DCD trajectories, whose writers store the cell's six numbers in four different layouts."""

import enum
import struct
from collections.abc import Iterator

import numpy as np

from ewaldine.files._cells import build_cell_from_box
from ewaldine.files._contents import NM_PER_ANGSTROM, Cell, Contents, Floats, FrameReader, RawFrame
from ewaldine.files._errors import FormatError, TruncationError
from ewaldine.files._source import Source
from ewaldine.files._units import get_lammps_units

_PS_PER_AKMA = 0.04888821
_SYMMETRIC_ANGLES = np.array([45, 60, 70.528779, 90, 109.471221, 120, 135])
"""Those of rectangular and hexagonal cells, rhombic dodecahedra and truncated octahedra."""


class _Layout(enum.Enum):
    COSINES = "a, cos gamma, b, cos beta, cos alpha, c"
    DEGREES = "a, gamma, b, beta, alpha, c"
    EDGES_FIRST = "a, b, c, alpha, beta, gamma"
    MATRIX = "a symmetric matrix of cell vectors"


def _get_writer_layouts(version: int, title: str) -> set[_Layout]:
    """Returns the layouts that the program with this header writes."""
    if version < 22:  # cpptraj's default for a skewed cell, and early CHARMM.
        return {_Layout.EDGES_FIRST}
    if version > 25:
        return {_Layout.MATRIX, _Layout.COSINES} if "cpptraj" in title.lower() else {_Layout.MATRIX}
    # NAMD, VMD, OpenMM, LAMMPS and MDAnalysis claim CHARMM's version 24, but only CHARMM starts its title with "*".
    return {_Layout.COSINES, _Layout.DEGREES} | ({_Layout.MATRIX} if title.startswith("*") else set())


def _decode_cell(numbers: Floats, writer_layouts: set[_Layout]) -> Cell:
    """Returns the cell in the layout that makes the numbers a valid cell.

    Of several such layouts it prefers one that gives the angles of a symmetric cell, and then one that the writer uses.
    """
    edges, angle_values = numbers[[0, 2, 5]], numbers[[4, 3, 1]]
    if np.isin(edges, (0, 1)).all():
        return None
    boxes = {_Layout.DEGREES: np.r_[edges, angle_values], _Layout.EDGES_FIRST: numbers}
    if (np.abs(angle_values) <= 1).all():
        boxes = {_Layout.COSINES: np.r_[edges, 90 - np.degrees(np.arcsin(angle_values))]}
    cells = {layout: cell for layout, box in boxes.items() if isinstance(cell := build_cell_from_box(box), np.ndarray)}
    symmetric = {k for k in cells if (np.abs(boxes[k][3:, None] - _SYMMETRIC_ANGLES).min(1) < 1e-3).all()}
    matrix = numbers[[[0, 1, 3], [1, 2, 4], [3, 4, 5]]]
    if np.isfinite(matrix).all() and (np.linalg.eigvalsh(matrix) > 0).all():
        cells[_Layout.MATRIX] = NM_PER_ANGSTROM * matrix
    written = writer_layouts & cells.keys()
    if symmetric == {_Layout.EDGES_FIRST} and _Layout.DEGREES in written and 55 < numbers[1] < 125:
        symmetric.add(_Layout.DEGREES)  # An edge c of 60 or 90 angstrom is as likely as a wrong header.
        written = set()
    layouts = [layout for layout in cells if layout in (symmetric & written or symmetric or written or cells)]
    formatted_numbers = ", ".join(f"{number:g}" for number in numbers)
    if not layouts:
        return f"the numbers {formatted_numbers} are not a cell in any layout of the DCD format"
    if any(not np.allclose(cells[layout], cells[layouts[0]], rtol=0, atol=1e-9) for layout in layouts):
        return f"the cell's numbers {formatted_numbers} are ambiguous: they may be " + " or ".join(
            f"({k.value})" for k in layouts
        )
    return cells[layouts[0]]


def _read_header(source: Source) -> tuple[int, str]:
    """Returns the version and the title, after checking the counts that MDAnalysis allocates memory for."""
    head = source.read_bytes(100)
    if len(head) < 100:
        raise TruncationError(f"it has {len(head)} bytes, but its header needs 100")
    if head[4:8] != b"CORD":
        raise FormatError(
            f"it is not a valid DCD trajectory: expected the marker b'CORD' at byte 4, found {head[4:8]!r}"
        )
    order = "<" if head[0] else ">"
    version, _, title_size, title_line_count = struct.unpack_from(f"{order}4i", head, 84)
    if not 0 <= title_size <= source.size - 108 or not 0 <= 80 * title_line_count <= source.size:
        raise TruncationError(
            f"its header declares a title of {title_size} bytes and {title_line_count} lines, which does not fit in "
            f"{source.size} bytes"
        )
    head = source.read_bytes(108 + title_size)
    (atom_count,) = struct.unpack_from(f"{order}i", head, 104 + title_size)
    source.check_atom_count(atom_count, 12)
    return version, head[100 : 96 + title_size].decode("ascii", "replace")


def read_dcd(source: Source) -> Contents:
    from MDAnalysis.lib.formats.libdcd import DCDFile

    if source.hints is None:
        return Contents()
    version, title = _read_header(source)
    layouts = _get_writer_layouts(version, title)
    # LAMMPS writes lengths in the units of its run.
    unit = get_lammps_units(source.hints.settings.lammps_units if "LAMMPS" in title else None).length
    with DCDFile(source.name) as file:
        count, header = len(file), file.header
        is_truncated = source.size != file._header_size + file._firstframesize + (count - 1) * file._framesize

    def read(indices: range) -> Iterator[RawFrame]:
        with DCDFile(source.name) as file:
            file.read()  # Only the first frame holds the fixed atoms.
            for index in indices:
                file.seek(index)
                frame = file.read()
                cell = _decode_cell(frame.unitcell, layouts) if header["is_periodic"] else None
                if isinstance(cell, np.ndarray):
                    cell = cell * (unit / NM_PER_ANGSTROM)
                time = _PS_PER_AKMA * header["delta"] * (header["istart"] + index * header["nsavc"])
                yield RawFrame(unit * frame.xyz.astype(np.float64), cell, time=time)

    return Contents(frames=FrameReader(count, read, True, "truncated" if is_truncated else ""))
