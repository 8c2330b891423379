"""LAMMPS data files.

MDAnalysis's and ASE's readers fail on the sections that fixes add, and MDAnalysis's drops a header line with a comment.
"""

import re
from collections.abc import Sequence

import numpy as np

from ewaldine.files._contents import Contents, Floats, FrameReader, RawFrame, Settings, Topology
from ewaldine.files._errors import FormatError, TruncationError, quote_line
from ewaldine.files._source import Source
from ewaldine.files._text import check_last_row
from ewaldine.files._units import get_lammps_units

_COLUMNS = {
    "full": "id molecule type q x y z",
    "charge": "id type q x y z",
    "atomic": "id type x y z",
    **dict.fromkeys(("bond", "angle", "molecular"), "id molecule type x y z"),
}
_TYPE = re.compile(r"\d+|[^-+.\d].*")  # A number or a label.
_HEADER_LINE = re.compile(r"((?:[-+.\d]\S*\s+)+)([xyz]lo\s+[xyz]hi|xy\s+xz\s+yz|[A-Za-z]+)")


def _infer_style(rows: Sequence[list[str]], has_bonds: bool) -> str:
    """Other styles have as many columns. The hybrid ones, and spin, have x, y and z right after the first two."""
    width = len(rows[0])
    if width in (8, 9, 10) and all(re.fullmatch(r"[-+]?\d+", flag) for flag in rows[0][-3:]):
        width -= 3
    style = {5: "atomic", 6: "molecular" if has_bonds else "charge", 7: "full"}.get(width, "")
    if not style or not all(_TYPE.fullmatch(row[_COLUMNS[style].split().index("type")]) for row in rows):
        return ""
    if style in ("atomic", "molecular"):
        return style
    charges, z = (np.array([row[column] for row in rows], float) for column in (width - 4, width - 1))
    is_neutral_sheet = not z.any() and abs(charges.sum()) < 1e-3
    if not has_bonds and charges.min() > 0:
        ambiguity = "all positive, could be types or densities"
    elif style == "charge" and np.ptp(charges) > np.ptp(z) and not is_neutral_sheet:
        ambiguity = "of a wider range than z, could be coordinates"
    else:
        return style
    remedy = f"if they are charges, change the line 'Atoms' to 'Atoms # {style}'"
    raise FormatError(f"it names no atom style, and its charges, {ambiguity}; {remedy}")


def _split_sections(source: Source) -> tuple[str, dict[str, list[str]], dict[str, list[str]], str]:
    """Returns the title, the header's values by keyword, the lines of Atoms and Bonds, and the comment on Atoms."""
    header: dict[str, list[str]] = {}
    sections: dict[str, list[str]] = {"Atoms": [], "Bonds": []}
    section = style_comment = ""
    with source.open_text() as stream:
        title = stream.readline()
        for line in stream:
            content, _, comment = line.lstrip().partition("#")
            if content[:1].isalpha():
                section = " ".join(content.split())
                style_comment = comment if section == "Atoms" else style_comment
            elif content and section in sections:
                sections[section].append(content + "\n" * bool(comment))
            elif content and not section:
                if not (entry := _HEADER_LINE.match(content)):
                    raise FormatError(f"expected numbers and a keyword in its header, found {quote_line(line)}")
                header[" ".join(entry[2].split())] = entry[1].split()
    return title, header, sections, style_comment


def _build_cell(header: dict[str, list[str]]) -> Floats | None:
    if all(f"{vector}vec" in header for vector in "abc"):
        return np.array([header[f"{vector}vec"] for vector in "abc"], float)
    if not all(f"{axis}lo {axis}hi" in header for axis in "xyz"):
        return None
    cell = np.diag([np.diff(np.array(header[f"{axis}lo {axis}hi"], float))[0] for axis in "xyz"])
    cell[[1, 2, 2], [0, 0, 1]] = np.array(header.get("xy xz yz", [0, 0, 0]), float)
    return cell


def _get_rows(name: str, sections: dict[str, list[str]], header: dict[str, list[str]]) -> list[list[str]]:
    lines, declared_count = sections[name], int(header.get(name.lower(), ["0"])[0])
    if len(lines) != declared_count:
        detail = f"its header declares {declared_count} {name.lower()}, but its section {name} has {len(lines)}"
        if len(lines) < declared_count:
            raise TruncationError(detail)
        raise FormatError(f"{detail}; the counts must be equal")
    check_last_row(lines)
    rows = [line.split() for line in lines]
    expected_width = 4 if name == "Bonds" or not rows else len(rows[0])
    if row := next((row for row in rows if len(row) != expected_width), None):
        raise FormatError(f"expected {expected_width} fields in section {name}, found {quote_line(' '.join(row))}")
    return rows


def read_data(source: Source) -> Contents:
    title, header, sections, style_comment = _split_sections(source)
    rows, bond_rows = (_get_rows(name, sections, header) for name in ("Atoms", "Bonds"))
    if not rows:
        raise FormatError("it is not a valid LAMMPS data file: it has no section Atoms; write it with `write_data`")
    hint = re.fullmatch(r"\s*([a-z]+)(/\w+)?\s*", style_comment)
    style = hint[1] if hint else _infer_style(rows, bool(bond_rows))
    if style not in _COLUMNS:
        cause = f"its atom style is {style}" if style else f"its {len(rows[0])} atom fields match no supported style"
        raise FormatError(f"{cause}; write it in one of the styles {', '.join(_COLUMNS)}")
    names = _COLUMNS[style].split()
    if len(rows[0]) not in (len(names), len(names) + 3):
        raise FormatError(
            f"its atoms have {len(rows[0])} fields, but the style {style} has {' '.join(names)}, and optionally 3 "
            "image flags"
        )
    columns = dict(zip(names, np.array(sorted(rows, key=lambda row: int(row[0]))).T, strict=False))
    index_by_id = {atom_id: index for index, atom_id in enumerate(columns["id"].astype(int).tolist())}
    if len(index_by_id) < len(rows):
        raise FormatError(f"its {len(rows)} atoms have only {len(index_by_id)} distinct IDs; each ID must be unique")
    if unknown := {int(atom_id) for row in bond_rows for atom_id in row[2:]} - index_by_id.keys():
        raise FormatError(f"a bond names atom {min(unknown)}, but it must name IDs from the section Atoms")

    statement = re.search(r"\bunits *= *(\w+)", title)
    settings = Settings(lammps_units=statement[1] if statement else None)
    units = get_lammps_units(settings.lammps_units)
    topology = Topology(
        units.charge * columns.get("q", np.zeros(len(rows))).astype(float),
        {"types": columns["type"]} | ({"resids": columns["molecule"].astype(int)} if "molecule" in columns else {}),
        [(index_by_id[int(i)], index_by_id[int(j)]) for _, _, i, j in bond_rows],
        bond_scales=(0, 0, 0),
        bond_scales_origin="LAMMPS's default",
    )
    cell = _build_cell(header)
    positions = units.length * np.column_stack([columns[axis] for axis in "xyz"]).astype(float)
    frame = RawFrame(positions, None if cell is None else units.length * cell)
    return Contents(topology, FrameReader.from_frames(frame), settings=settings)
