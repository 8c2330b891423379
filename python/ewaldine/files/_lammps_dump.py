"""LAMMPS text dumps.

NumPy reads the tables. MDAnalysis's reader fails on UNITS and TIME items and drops the boundary. ASE's ignores those
items, and fails on type labels and without a type column.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ewaldine.files._contents import Contents, Floats, FrameReader, RawFrame, Topology
from ewaldine.files._errors import FormatError, TruncationError, quote_line
from ewaldine.files._source import Source
from ewaldine.files._text import check_last_row, read_lines
from ewaldine.files._units import get_lammps_units

_POSITION_SUFFIXES = "", "u", "s", "su"
"""After x, y and z: u is unwrapped, and s is scaled by the cell."""


class _Snapshot(NamedTuple):
    unit_style: str | None
    time: str | None
    box_keywords: list[str]
    box_lines: list[str]
    column_names: list[str]
    atom_lines: list[str]


def _split_snapshots(source: Source) -> Iterator[_Snapshot]:
    unit_style = source.hints.settings.lammps_units if source.hints else None
    items: dict[str, Any] = {}
    with source.open_text() as stream:
        for line in filter(str.strip, stream):
            if not line.endswith("\n"):
                raise TruncationError
            marker, *words = line.split()
            if marker != "ITEM:" or not words:
                raise FormatError(f"expected a line that starts with ITEM:, found {quote_line(line)}")
            if words[0] == "ENTRIES":
                raise FormatError(
                    "it is a LAMMPS dump of style local, which has no positions; use the style atom or custom"
                )
            if words[0] == "BOX":
                items["BOX"] = words[2:], read_lines(stream, 3)
            elif words[0] != "ATOMS":
                items[words[0]] = read_lines(stream, 1)[0].strip()
            else:
                source.check_atom_count(int(items["NUMBER"]), 6)
                atom_lines = read_lines(stream, int(items["NUMBER"]))
                check_last_row(atom_lines)
                unit_style = items.get("UNITS", unit_style)  # Only the first snapshot states it.
                box_keywords, box_lines = items["BOX"]
                yield _Snapshot(unit_style, items.get("TIME"), box_keywords, box_lines, words[1:], atom_lines)
                items = {}
    if items:
        raise TruncationError


def _parse_box(keywords: list[str], lines: list[str]) -> tuple[Floats, Floats]:
    """Returns the cell and its origin. A tilted box is stored as its bounding box and the tilts xy, xz and yz."""
    values = np.loadtxt(lines)
    if "abc" in keywords:
        return values[:, :3], values[:, 3]
    tilts = np.zeros((3, 3))
    tilts[[1, 2, 2], [0, 0, 1]] = values[:, 2] if values.shape[1] > 2 else 0
    lower, upper = values[:, 0] - tilts.clip(max=0).sum(0), values[:, 1] - tilts.clip(min=0).sum(0)
    return np.diag(upper - lower) + tilts, lower


def _parse_snapshot(snapshot: _Snapshot, is_topology: bool) -> RawFrame:
    names, units = snapshot.column_names, get_lammps_units(snapshot.unit_style)

    def read_columns(*selected: str, dtype: type = float) -> Any:
        return np.loadtxt(snapshot.atom_lines, dtype, usecols=[names.index(name) for name in selected], ndmin=2)

    suffix = next((s for s in _POSITION_SUFFIXES if all(axis + s in names for axis in "xyz")), None)
    if suffix is None:
        raise FormatError(
            f"this LAMMPS dump has no positions, only the columns {' '.join(names)}; "
            "dump x y z, xu yu zu, xs ys zs or xsu ysu zsu"
        )
    if "id" not in names and not is_topology:
        raise FormatError(
            "this LAMMPS dump has no column id, so its atoms cannot be matched to the topology's; "
            "add id to the dump command"
        )
    extra_names = [name for name in ("id", "q") if name in names]
    table = read_columns(*(axis + suffix for axis in "xyz"), *extra_names)
    order = np.argsort(table[:, 3]) if "id" in names else np.arange(len(table))
    cell, origin = _parse_box(snapshot.box_keywords, snapshot.box_lines)
    positions = table[order, :3] @ cell + origin if "s" in suffix else table[order, :3]
    charges = units.charge * table[order, -1] if "q" in names else None
    topology = None
    if is_topology:
        label_columns = {"types": ("type", str), "elements": ("element", str), "resids": ("mol", int)}
        labels = {k: read_columns(name, dtype=t)[order, 0] for k, (name, t) in label_columns.items() if name in names}
        topology = Topology(np.zeros(len(table)) if charges is None else charges, labels)
    boundary = [keyword for keyword in snapshot.box_keywords if set(keyword) <= set("pfsm")]
    return RawFrame(
        units.length * positions,
        units.length * cell,
        tuple(keyword == "pp" for keyword in boundary) if len(boundary) == 3 else None,
        units.time * float(snapshot.time) if units.time and snapshot.time else None,
        topology,
        charges,
    )


def read_dump(source: Source) -> Contents:
    is_topology = source.hints is None
    frames = FrameReader.from_chunks(
        lambda: _split_snapshots(source), lambda snapshot: _parse_snapshot(snapshot, is_topology), not is_topology
    )
    return Contents.from_systems(frames) if is_topology else Contents(frames=frames)
