"""Extended XYZ files, through ASE. Each frame is a system of its own."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from ewaldine.files._contents import Contents, FrameReader, RawFrame, Topology, convert_to_nm
from ewaldine.files._errors import FormatError, quote_line
from ewaldine.files._source import Source
from ewaldine.files._text import check_last_row, read_lines

_CHARGE_COLUMNS = "initial_charges", "charges", "charge", "partial_charges", "partial_charge", "q"
_POSITION_COLUMNS = "pos", "positions"
_PREFIX = "column_"
"""Keeps ASE from interpreting a column. It would reject a species that is not an element, such as a virtual site."""


def _split_frames(source: Source) -> Iterator[list[str]]:
    """ASE's own loop stops at the first blank line."""
    with source.open_text() as stream:
        lines: list[str] = []
        for line in filter(str.strip, stream):
            if lines and line.lstrip().startswith("VEC"):
                lines.append(line)
                continue
            if lines:
                yield lines
            if not line.strip().isdigit():
                raise FormatError(f"expected a frame's atom count, found {quote_line(line)}")
            source.check_atom_count(int(line), 6)
            lines = [line, *read_lines(stream, int(line) + 1)]
            check_last_row(lines[2:])
        if lines:
            yield lines


def _parse_comment(line: str) -> dict[str, Any]:
    """Returns the keys Lattice, pbc and Properties, which may be in any case, as ASE's reader expects them."""
    from ase.io.extxyz import key_val_str_to_dict

    values = {key.lower(): value for key, value in key_val_str_to_dict(line).items()}
    fields = str(values.get("properties", "species:S:1:pos:R:3")).split(":")
    fields[::3] = ["pos" if name.lower() in _POSITION_COLUMNS else _PREFIX + name.lower() for name in fields[::3]]
    fields[1::3] = [column_type.upper() for column_type in fields[1::3]]
    if "pos" not in fields:
        raise FormatError(f"its Properties have no column pos: {values['properties']}; add pos:R:3")
    keys: dict[str, Any] = {"Properties": ":".join(fields)}
    if "lattice" in values:
        keys["Lattice"] = np.reshape(values["lattice"], (3, 3), order="F")
    if "pbc" in values:
        keys["pbc"], keys["has_pbc"] = np.broadcast_to(values["pbc"], 3), True
    return keys


def _parse_frame(lines: list[str]) -> RawFrame:
    from ase.data import chemical_symbols
    from ase.io.extxyz import read_xyz as read_with_ase

    atoms = next(read_with_ase(io.StringIO("".join(lines)), 0, _parse_comment))
    columns = {name.removeprefix(_PREFIX): values for name, values in atoms.arrays.items()}
    candidates = (columns[name].astype(float) for name in _CHARGE_COLUMNS if np.ndim(columns.get(name, 0)) == 1)
    charges = next((column for column in candidates if column.any()), np.zeros(len(atoms)))
    species = columns.get("species", np.array(chemical_symbols)[columns.get("z", atoms.numbers)]).astype(str)
    labels = {"names": species, "types": species, "elements": np.char.capitalize(species)}
    periodic = tuple(atoms.pbc.tolist()) if atoms.cell.rank or "has_pbc" in atoms.info else None
    return RawFrame(
        convert_to_nm(atoms.positions), convert_to_nm(atoms.cell), periodic, None, Topology(charges, labels)
    )


def read_xyz(source: Source) -> Contents:
    return Contents.from_systems(FrameReader.from_chunks(lambda: _split_frames(source), _parse_frame))
