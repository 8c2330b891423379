"""AMBER's text formats: prmtop, restart and trajectory."""

import io
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from ewaldine.files._cells import build_cell_from_box
from ewaldine.files._contents import (
    Cell,
    Contents,
    Exclusions,
    FrameReader,
    RawFrame,
    Settings,
    Topology,
    convert_to_nm,
    sort_pair,
)
from ewaldine.files._errors import FormatError, TruncationError
from ewaldine.files._source import Source
from ewaldine.files._text import read_lines

PRMTOP_SIGNATURE = r"^%(VERSION|FLAG) |\A.*\n([ \d]{5}\d){12}\n"
"""The second alternative is the format before AMBER 7."""
RESTART_SIGNATURE = r"\A.*\n *\d+( +[-+.\dEe]+){0,2} *\n([- \d]{4}\.\d{7}){3}"
MDCRD_SIGNATURE = r"\A.*\n([A-Z]*REMD.*\n)?([- \d]{4}\.\d{3}){3}"

_DEFAULT_SCEE = 1.2
_OCTAHEDRAL_ANGLE = math.degrees(math.acos(-1 / 3))
_IFBOX_INDEX = 27
_REQUIRED_SECTIONS = (
    "POINTERS",
    "ATOM_NAME",
    "CHARGE",
    "MASS",
    "NUMBER_EXCLUDED_ATOMS",
    "RESIDUE_LABEL",
    "RESIDUE_POINTER",
    "BONDS_INC_HYDROGEN",
    "BONDS_WITHOUT_HYDROGEN",
    "DIHEDRALS_INC_HYDROGEN",
    "DIHEDRALS_WITHOUT_HYDROGEN",
    "EXCLUDED_ATOMS_LIST",
)


def _share_host_scales(scales: dict[tuple[int, int], float], hosts: list[int]) -> dict[tuple[int, int], float]:
    """AMBER gives an extra point the exclusions and 1-4 pairs of its host, whatever the file lists for it."""
    members = defaultdict(list)
    for atom, host in enumerate(hosts):
        members[host].append(atom)
    return {
        sort_pair(a, b): scale
        for (i, j), scale in ({(host, host): 0.0 for host in members} | scales).items()
        for a in members[i]
        for b in members[j]
        if a != b
    }


def _get_terms(data: dict[str, Any], name: str, width: int) -> Any:
    """Returns the rows of the bonds or dihedrals. They name each atom by three times its index."""
    return np.array([*data[f"{name}_INC_HYDROGEN"], *data[f"{name}_WITHOUT_HYDROGEN"]], int).reshape(-1, width)


def _build_exclusions(data: dict[str, Any], extra_point_hosts: list[int] | None) -> Exclusions:
    counts, partners = data["NUMBER_EXCLUDED_ATOMS"], data["EXCLUDED_ATOMS_LIST"]
    # Partners are numbered from one, and zero pads the list of an atom that has none.
    owners = np.repeat(np.arange(len(counts)), counts).tolist()
    scales = {sort_pair(i, j - 1): 0.0 for i, j in zip(owners, partners, strict=True) if j > 0}
    divisors = data.get("SCEE_SCALE_FACTOR")
    for first, _, third, last, type_number in _get_terms(data, "DIHEDRALS", 5).tolist():
        if third >= 0 and last >= 0:  # Or the dihedral has no 1-4 pair.
            divisor = divisors[type_number - 1] if divisors else _DEFAULT_SCEE
            if divisor == 0:
                raise FormatError(
                    f"dihedral type {type_number} has a 1-4 pair, but its SCEE_SCALE_FACTOR is 0; it must be nonzero"
                )
            scales[sort_pair(first // 3, last // 3)] = 1 / divisor
    rule = "the topology's list"
    if any(scales.values()):
        rule += ", with 1-4 pairs scaled by " + ("its SCEE factors" if divisors else "AMBER's default, 1/1.2")
    if extra_point_hosts is None:
        return Exclusions.from_dict(scales, rule)
    return Exclusions.from_dict(
        _share_host_scales(scales, extra_point_hosts), f"{rule}; extra points share their atom's"
    )


def _get_box_settings(data: dict[str, Any]) -> Settings:
    """A prmtop stores one angle, which defines only a rectangular box (IFBOX 1) or a truncated octahedron (2)."""
    box, box_type = data.get("BOX_DIMENSIONS", ()), data["POINTERS"][_IFBOX_INDEX]
    if len(box) != 4 or box_type == 0:
        return Settings()
    if box_type != 3 and abs(box[0] - _OCTAHEDRAL_ANGLE) < 0.5:
        angles = [_OCTAHEDRAL_ANGLE] * 3
    elif box_type == 1 and box[0] == 90:
        angles = [90.0] * 3
    else:
        cause = f"the prmtop's IFBOX = {box_type} and angle {box[0]:g} do not define the other two angles"
        return Settings(default_cell=f"the file has no periodic cell, and {cause}")
    return Settings(default_cell=build_cell_from_box([*box[1:], *angles]), cell_angles=angles)


def read_prmtop(source: Source) -> Contents:
    from parmed.amber import AmberFormat

    file = AmberFormat()
    with source.open_text() as stream:
        file.rdparm(stream)
    data = file.parm_data
    if any(name.startswith("AMOEBA") for name in data):
        raise FormatError("it is an AMOEBA topology, whose multipoles are not supported; pass a fixed-charge topology")
    if missing := [name for name in _REQUIRED_SECTIONS if name not in data]:
        raise TruncationError(f"it has no section {missing[0]}")
    counts = data["NUMBER_EXCLUDED_ATOMS"]
    atom_count = len(counts)
    if not len(data["CHARGE"]) == atom_count == data["POINTERS"][0] or len(data["EXCLUDED_ATOMS_LIST"]) != sum(counts):
        raise TruncationError(
            f"POINTERS declares {data['POINTERS'][0]} atoms, and CHARGE and NUMBER_EXCLUDED_ATOMS have "
            f"{len(data['CHARGE'])} and {atom_count} entries; NUMBER_EXCLUDED_ATOMS declares {sum(counts)} exclusions, "
            f"and EXCLUDED_ATOMS_LIST has {len(data['EXCLUDED_ATOMS_LIST'])}"
        )

    residues = np.searchsorted(data["RESIDUE_POINTER"], np.arange(atom_count) + 1, "right")
    labels = {"names": data["ATOM_NAME"], "resids": residues, "resnames": np.array(data["RESIDUE_LABEL"])[residues - 1]}
    is_extra = np.zeros(atom_count, bool)
    if len(data.get("AMBER_ATOM_TYPE", ())) == atom_count:
        labels["types"] = data["AMBER_ATOM_TYPE"]
        is_extra = np.array(labels["types"]) == "EP"

    bonds, hosts = _get_terms(data, "BONDS", 3)[:, :2] // 3, np.arange(atom_count)
    is_site = is_extra | (np.array(data["MASS"]) == 0)
    for site, host in (bonds.T, bonds.T[::-1]):
        hosts[site[is_site[site] & ~is_site[host]]] = host[is_site[site] & ~is_site[host]]
    extra_point_hosts = np.where(is_extra, hosts, np.arange(atom_count)).tolist() if is_extra.any() else None
    topology = Topology(data["CHARGE"], labels, bonds, hosts, lambda: _build_exclusions(data, extra_point_hosts))
    return Contents(topology, settings=_get_box_settings(data))


def _parse_columns(lines: list[str], width: int) -> Any:
    """Parses numbers in columns of a fixed width, which may touch."""
    text = "".join(map(str.rstrip, lines))
    if "*" in text:
        raise FormatError(
            f"a coordinate overflowed its column of {width} characters and was written as asterisks; "
            "wrap the coordinates or write NetCDF"
        )
    if len(text) % width:
        raise FormatError(
            f"its numbers take {len(text)} characters, which must be a multiple of the column width {width}"
        )
    return np.frombuffer(text.encode("ascii", "replace"), f"S{width}").astype(float)


def _complete_box(source: Source, box: Any) -> Cell:
    """Adds the topology's angles to a box that has only edges."""
    if len(box) == 6:
        return build_cell_from_box(box)
    if source.hints is None or source.hints.settings.cell_angles is None:
        return "the file has only the edges of its box, and the topology does not define the angles"
    return build_cell_from_box([*box, *source.hints.settings.cell_angles])


def read_restart(source: Source) -> Contents:
    from parmed.amber import AmberAsciiRestart

    text = source.read_text()
    lines = text.rstrip().split("\n")
    if len(lines) < 3:
        raise TruncationError(f"it has {len(lines)} lines, but its coordinates start on line 3")
    atom_count = int(lines[1].split()[0])
    source.check_atom_count(atom_count, 36)
    if len(lines) - 2 < math.ceil(atom_count / 2) or (not text.endswith("\n") and len(lines[-1]) % 12):
        raise TruncationError(f"it ends within the data of its {atom_count} atoms")
    if any("*" in line for line in lines[2 : 2 + math.ceil(atom_count / 2)]):
        _parse_columns(lines[2:], 12)
    restart = AmberAsciiRestart(io.StringIO(text))
    cell = None
    if restart.hasbox:
        cell = _complete_box(source, restart.box[:3] if len(lines[-1]) <= 36 else restart.box)
    return Contents(frames=FrameReader.from_frames(RawFrame(convert_to_nm(restart.coordinates[0]), cell)))


def read_mdcrd(source: Source) -> Contents:
    """MDAnalysis's and ParmEd's readers take every box for rectangular, and misread one with six numbers."""
    if source.hints is None:
        return Contents()
    value_count = 3 * source.hints.atom_count
    line_count = math.ceil(value_count / 10)

    def iterate_lines() -> Iterator[str]:
        with source.open_text() as stream:
            next(stream)
            yield from (line for line in stream if line.strip() and not line.lstrip().startswith(("REMD", "HREMD")))

    # The line after the first frame is a box if it has 3 or 6 numbers, unless the first line has as many.
    following_count = len(next(itertools.islice(iterate_lines(), line_count, None), "").rstrip()) / 8
    is_ambiguous = following_count == value_count
    has_box = following_count in (3, 6) and (not is_ambiguous or source.hints.settings.default_cell is not None)

    def split_frames() -> Iterator[list[str]]:
        lines = iterate_lines()
        for first in lines:
            frame = [first, *read_lines(lines, line_count - 1 + has_box)]
            last_count = following_count if has_box else (value_count - 1) % 10 + 1
            if not frame[-1].endswith("\n") and len(frame[-1]) < 8 * last_count:
                raise TruncationError
            if any(
                len(line.rstrip()) != 8 * min(10, value_count - 10 * k) for k, line in enumerate(frame[:line_count])
            ):
                raise FormatError(
                    f"its lines do not form frames of the topology's {value_count // 3} atoms; "
                    "pass files of the same system"
                )
            yield frame

    def parse_frame(lines: list[str]) -> RawFrame:
        values = _parse_columns(lines, 8)
        cell = _complete_box(source, values[value_count:]) if has_box else None
        return RawFrame(convert_to_nm(values[:value_count].reshape(-1, 3)), cell)

    return Contents(frames=FrameReader.from_chunks(split_frames, parse_frame, is_trajectory=True))
