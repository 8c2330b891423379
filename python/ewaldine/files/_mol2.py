"""Tripos MOL2 files. Each MOLECULE record is a frame, with its own charges and bonds."""

from collections.abc import Iterator

import numpy as np

from ewaldine.files._cells import build_cell_from_box
from ewaldine.files._contents import Cell, Contents, FrameReader, RawFrame, Topology, convert_to_nm
from ewaldine.files._errors import FormatError, TruncationError
from ewaldine.files._source import Source
from ewaldine.files._text import check_last_row, restore_decimals, wrap_lines

_TAG = "@<TRIPOS>"
_Record = dict[str, list[str]]
"""The lines of each section."""


def _check_counts(record: _Record) -> _Record:
    if len(record["MOLECULE"]) < 2:
        raise TruncationError("a MOLECULE record ends within its header")
    counts = record["MOLECULE"][1].split()
    for name, count in zip(("ATOM", "BOND"), counts, strict=False):
        lines = record.get(name, [])
        check_last_row(lines)
        if len(lines) != int(count):
            detail = f"a MOLECULE record declares {count} {name} lines, but has {len(lines)}"
            if len(lines) < int(count):
                raise TruncationError(detail)
            if name == "ATOM":
                raise FormatError(f"{detail}; the counts must be equal")
    return record


def _split_records(source: Source) -> Iterator[_Record]:
    record: _Record = {}
    section = ""
    with source.open_text() as stream:
        for line in stream:
            text = line.strip()
            if text.startswith(_TAG):
                section = text.removeprefix(_TAG).upper()
                if section == "MOLECULE" and record:
                    yield _check_counts(record)
                    record = {}
                record[section] = []
            elif section == "MOLECULE" and not record[section]:
                record[section].append(text)  # The name, which may be blank.
            elif section and text and not text.startswith("#"):
                record[section].append(line)
    if record:
        yield _check_counts(record)


def _parse_cell(record: _Record) -> Cell:
    if "CRYSIN" not in record:
        return None
    fields = "".join(record["CRYSIN"]).split()
    if len(fields) < 6 or (len(fields) == 6 and not record["CRYSIN"][-1].endswith("\n")):
        raise TruncationError(f"its CRYSIN record ends within the cell's 6 numbers: {' '.join(fields)!r}")
    if fields[6:7] not in ([], ["0"], ["1"]):
        return f"its CRYSIN record has space group {fields[6]}, so its atoms may be only the asymmetric unit"
    return build_cell_from_box([float(field) for field in fields[:6]])


def _parse_record(record: _Record) -> RawFrame:
    from MDAnalysis.coordinates.MOL2 import MOL2Reader
    from MDAnalysis.topology.MOL2Parser import MOL2Parser

    atom_lines = [f"{line.strip()}\n" for line in record["ATOM"]]
    has_charges = any(len(line.split()) > 8 for line in atom_lines)
    # MDAnalysis requires a header with four lines, the last of which agrees with the columns.
    header = f"{_TAG}MOLECULE\nname\ncounts\ntype\n{'USER_CHARGES' if has_charges else 'NO_CHARGES'}\n{_TAG}ATOM\n"
    atoms = MOL2Parser(wrap_lines([header, *atom_lines])).parse()
    positions = restore_decimals(MOL2Reader(wrap_lines([header, *atom_lines])).ts.positions)
    names, types = atoms.names.values, atoms.types.values
    labels = {"names": names, "types": types, "elements": [name.partition(".")[0] for name in types]}
    for name in ("resids", "resnames"):
        if hasattr(atoms, name):
            labels[name] = getattr(atoms, name).values[atoms.tt.atoms2residues(np.arange(len(names)))]
    # MDAnalysis's bonds assume that the atoms are numbered consecutively.
    index_by_id = {str(atom_id): index for index, atom_id in enumerate(atoms.ids.values)}
    bond_rows = [line.split() for line in record.get("BOND", ())]
    if unknown := {atom_id for row in bond_rows for atom_id in row[1:3]} - index_by_id.keys():
        raise FormatError(f"a bond names atom {min(unknown)}, but it must name IDs from its MOLECULE record")
    bonds = [(index_by_id[row[1]], index_by_id[row[2]]) for row in bond_rows if row[3] != "nc"]  # Not connected.
    charges = restore_decimals(atoms.charges.values.astype(np.float32)) if has_charges else np.zeros(len(names))
    return RawFrame(convert_to_nm(positions), _parse_cell(record), topology=Topology(charges, labels, bonds))


def read_mol2(source: Source) -> Contents:
    return Contents.from_systems(FrameReader.from_chunks(lambda: _split_records(source), _parse_record))
