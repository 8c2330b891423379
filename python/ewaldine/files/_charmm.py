"""CHARMM's PSF and CRD files."""

import io
import re
import tempfile
from typing import Any

import numpy as np

from ewaldine.files._contents import Contents, FrameReader, RawFrame, Topology, convert_to_nm
from ewaldine.files._errors import FormatError, TruncationError
from ewaldine.files._source import Source

# The atom's number and then, with no segment between, its residue's number and name, its name, type and charge.
_ATOM_WITHOUT_SEGMENT = re.compile(r"^([ \t]*\d+)(?=[ \t]+-?\d+\w?([ \t]+\S+){3}[ \t]+[-+]?\d*\.\d)", re.MULTILINE)


def _get_host(atom: Any) -> int:
    import parmed

    if isinstance(atom, parmed.DrudeAtom):
        return int(atom.parent.idx)
    if isinstance(atom, parmed.ExtraPoint):
        # A lone pair needs no bond. The public `frame_type` would guess a frame where the file has none.
        host = atom._frame_type.get_atoms()[0] if atom._frame_type else atom.parent
        if host is None:
            raise FormatError(f"atom {atom.idx + 1} is a lone pair without a host atom; add a bond or a NUMLP entry")
        return int(host.idx)
    return int(atom.idx)


def _read_listed_exclusions(text: str, atom_count: int) -> Any:
    """The NNB section holds the partners, and then for each atom the end of its own among them."""
    section = re.search(r"(\d+) +!NNB.*\n([\d\s]*)", text)
    if not section or not (count := int(section[1])):
        return ()
    numbers = np.array(section[2].split(), int)
    if len(numbers) < count + atom_count:
        raise TruncationError(f"its NNB section has {len(numbers)} of its {count + atom_count} numbers")
    ends = numbers[count : count + atom_count]
    return np.c_[np.searchsorted(ends, np.arange(count), "right"), numbers[:count] - 1]


def read_psf(source: Source) -> Contents:
    from parmed.charmm import CharmmPsfFile

    text = source.read_text().lstrip()
    head, marker, tail = text.partition("!NBOND")
    if not marker:
        raise TruncationError("it ends before its NBOND section")
    # ParmEd splits an atom's line at white space, so it needs a segment name. MDAnalysis uses this one.
    psf = CharmmPsfFile(io.StringIO(_ATOM_WITHOUT_SEGMENT.sub(r"\1 SYSTEM", head) + marker + tail))
    rows = [(a.name, str(a.type), a.residue.name, a.residue.number, a.residue.segid) for a in psf.atoms]
    topology = Topology(
        [atom.charge for atom in psf.atoms],
        dict(zip(("names", "types", "resnames", "resids", "segids"), zip(*rows, strict=True), strict=True)),
        [(bond.atom1.idx, bond.atom2.idx) for bond in psf.bonds],
        [_get_host(atom) for atom in psf.atoms],
        bond_scales_origin="as in CHARMM",
        extra_exclusions=_read_listed_exclusions(tail, len(psf.atoms)),
    )
    return Contents(topology)


def read_crd(source: Source) -> Contents:
    from parmed.charmm import CharmmCrdFile

    text = source.read_text()
    count_line, *atom_lines = (line for line in text.split("\n") if line.strip() and not line.lstrip().startswith("*"))
    if len(atom_lines) < int(count_line.split()[0]):
        raise TruncationError(f"it has {len(atom_lines)} of its {count_line.split()[0]} atoms")
    with tempfile.NamedTemporaryFile("w", encoding="ascii", errors="replace") as copy:  # ParmEd takes only a path.
        copy.write(text)
        copy.flush()
        positions = convert_to_nm(CharmmCrdFile(copy.name).coordinates[0])
    return Contents(frames=FrameReader.from_frames(RawFrame(positions)))
