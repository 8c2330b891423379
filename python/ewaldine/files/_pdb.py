"""PDB and PQR files, a model at a time.

The libraries' readers give all models one cell, and drop or reject atoms once the numbers overflow their columns.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ewaldine.files._cells import build_cell_from_box, orient_by_scale_matrix
from ewaldine.files._contents import Cell, Contents, FrameReader, RawFrame, Topology, convert_to_nm
from ewaldine.files._errors import FormatError, TruncationError, quote_line
from ewaldine.files._source import Source

_ATOM_RECORDS = ("ATOM", "HETATM")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_FIELD_WITHOUT_SEPARATOR = re.compile(r"^ATOM|^HETATM|\.\d+(?=-)|\.\d{3}(?=\d{4}\.)")
_RESIDUE = re.compile(r"([A-Za-z]?)(-?\d+)[A-Za-z]?")
_COLUMN_REMARK = re.compile(r"^REMARK.*\b(radi|charge).*columns?\s+(\d+)", re.MULTILINE | re.IGNORECASE)


@dataclass
class _Model:
    atom_lines: list[str] = field(default_factory=list)
    cell: Cell = None
    space_group: str = ""


def _split_models(source: Source, splits_at_end: bool) -> Iterator[_Model]:
    """VMD puts END between frames, but it also stands between the parts of one structure, whose first atoms differ."""
    model, space_group = _Model(), ""
    scale_rows: list[list[float]] = []
    cell: Cell = None
    is_closed = may_be_closed = False
    with source.open_text() as stream:
        for number, line in enumerate(map(str.lstrip, stream), 1):
            if line.startswith(_ATOM_RECORDS):
                if model.atom_lines and (is_closed or (may_be_closed and line[:30] == model.atom_lines[0][:30])):
                    yield model
                    model = _Model()
                model.atom_lines.append(line)
                model.cell, model.space_group, is_closed, may_be_closed = cell, space_group, False, False
            elif line.startswith("CRYST1"):
                cell = build_cell_from_box([*map(float, itertools.takewhile(_NUMBER.fullmatch, line[6:].split()[:6]))])
                model.cell = cell if model.cell is None else model.cell
                space_group, scale_rows = line[55:66].strip(), []
            elif line.startswith("SCALE"):
                scale_rows.append([*map(float, _get_numbers(line[6:])[:3])])
                cell = orient_by_scale_matrix(cell, scale_rows) if [*map(len, scale_rows)] == [3, 3, 3] else cell
            elif line.startswith(("MODEL", "END")):
                is_closed |= line.startswith(("MODEL", "ENDMDL"))
                may_be_closed = splits_at_end
            elif re.match(r"(?!REMARK|#).*(ATOM|HETATM) *\d([^.]*\.){5}", line):
                raise FormatError(f"line {number} has other text before its atom; ATOM or HETATM must start the line")
            elif line and any(record.startswith(line) for record in _ATOM_RECORDS):
                raise TruncationError(f"it ends within the line {quote_line(line)}")
    if model.atom_lines:
        yield model


def _get_numbers(text: str) -> list[str]:
    return [match[0] for match in _NUMBER.finditer(text)]


def _parse_pdb_model(model: _Model, has_topology: bool) -> RawFrame:
    """Takes the first of an atom's alternate locations."""
    if short := next((line for line in model.atom_lines if len(line) < 54), None):
        raise FormatError(f"the line {quote_line(short)} is incomplete: its coordinates end before column 54")
    locations: dict[str, str] = {}
    lines = [a for a in model.atom_lines if a[16] == " " or locations.setdefault(a[12:16] + a[21:27], a[16]) == a[16]]
    positions = convert_to_nm([(float(a[30:38]), float(a[38:46]), float(a[46:54])) for a in lines])
    if not has_topology:
        return RawFrame(positions, model.cell)
    labels: dict[str, Any] = {
        "names": [a[12:16].strip() for a in lines],
        "elements": [a[76:78].strip().capitalize() for a in lines],
        "resnames": [a[17:21].strip() for a in lines],
        "resids": [int(residue[2]) if (residue := _RESIDUE.search(a[22:26])) else 0 for a in lines],
        "segids": [a[21].strip() for a in lines],
    }
    cell = model.cell
    if cell is not None and model.space_group.replace(" ", "") not in ("", "P1", "1"):
        cell = f"its CRYST1 record has space group {model.space_group}, so its atoms may be only the asymmetric unit"
    return RawFrame(positions, cell, topology=Topology(np.zeros(len(lines)), labels))


def read_pdb(source: Source) -> Contents:
    is_topology = source.hints is None
    frames = FrameReader.from_chunks(
        lambda: _split_models(source, splits_at_end=True), lambda model: _parse_pdb_model(model, is_topology)
    )
    return Contents.from_systems(frames) if is_topology else Contents(frames=frames)


def _parse_pqr_atom(line: str, is_radius_first: bool) -> tuple[Any, ...]:
    """Returns the name, residue name and number, chain, position and charge, from fields or from PDB columns."""
    fields = _FIELD_WITHOUT_SEPARATOR.sub(r"\g<0> ", line).split()[2:]
    if fields and len(fields[0]) > 6:
        fields[:1] = fields[0][:4], fields[0][4:]
    while fields and not _NUMBER.fullmatch(fields[-1]):  # An element may follow the radius.
        fields.pop()
    # The chain is optional, so x is the first number with a point or, if that comes too late, the fifth from the end.
    x = min(next((k for k in range(3, len(fields)) if "." in fields[k]), len(fields)), len(fields) - 5)
    if x not in (3, 4) or not (residue := _RESIDUE.fullmatch(fields[x - 1])):
        raise FormatError(f"expected an atom with a position, a charge and a radius, found {quote_line(line)}")
    chain = fields[2] if x == 4 else residue[1]
    charge, radius = map(float, fields[x + 3 : x + 5][:: -1 if is_radius_first else 1])
    if radius < 0:
        raise FormatError(
            f"the radius {radius:g} in {quote_line(line)} must be at least 0; "
            "a PQR file has the charge before the radius"
        )
    return fields[0], fields[1], int(residue[2]), chain, [*map(float, fields[x : x + 3])], charge


def _count_decimals(line: str) -> int:
    return sum(map(len, re.findall(r"\.\d*", line)))


def _split_pqr_models(source: Source) -> Iterator[_Model]:
    atom_count = 0
    for model in _split_models(source, splits_at_end=False):
        *_, previous, last = ["", *model.atom_lines[-2:]]
        if not last.endswith("\n") and _count_decimals(last) < _count_decimals(previous):
            raise TruncationError(f"it ends within the line {quote_line(last)}")
        if atom_count not in (0, len(model.atom_lines)):
            raise FormatError(
                f"one of its models has {len(model.atom_lines)} atoms, but the first has {atom_count}; "
                "the counts must be equal"
            )
        atom_count = len(model.atom_lines)
        yield model


def read_pqr(source: Source) -> Contents:
    # Some writers swap the last two columns, and say so in REMARK records.
    columns = {name.lower(): int(column) for name, column in _COLUMN_REMARK.findall(source.read_text(2**14))}
    is_radius_first = len(columns) == 2 and columns["radi"] < columns["charge"]

    def parse_model(model: _Model) -> RawFrame:
        atoms = (_parse_pqr_atom(line, is_radius_first) for line in model.atom_lines)
        *labels, positions, charges = zip(*atoms, strict=True)
        topology = Topology(charges, dict(zip(("names", "resnames", "resids", "segids"), labels, strict=True)))
        return RawFrame(convert_to_nm(positions), model.cell, topology=topology)

    return Contents.from_systems(FrameReader.from_chunks(lambda: _split_pqr_models(source), parse_model))
