"""Identifies a file's format. Readers import their libraries when called, since those are slow to load."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ewaldine.files import (
    _amber,
    _charmm,
    _cif,
    _dcd,
    _gro,
    _h5md,
    _lammps,
    _lammps_dump,
    _mol2,
    _namd,
    _netcdf,
    _npz,
    _openmm,
    _pdb,
    _top,
    _tpr,
    _vasp,
    _xdr,
    _xyz,
)
from ewaldine.files._contents import Contents
from ewaldine.files._errors import FormatError, quote_line
from ewaldine.files._source import Source

_HEAD_SIZE = 2**16


class _Format(NamedTuple):
    name: str
    read: Callable[[Source], Contents]
    suffixes: str
    signature: str | bytes
    """A regular expression that is found in the head of such a file: in its text or, if binary, in its bytes."""


_PDB_SIGNATURE = r"\A(?![\s\S]*^_atom_site\.)[\s\S]*?^ *(ATOM|HETATM)[ \t\d*]"
"""mmCIF files have such lines too."""
_NUMBER = r"[-+]?[\d.]\S*"
_POSCAR_SIGNATURE = rf"\A.*\n[ \t]*{_NUMBER}( .*)?\n([ \t]*({_NUMBER}[ \t]+){{2}}{_NUMBER}([ \t].*)?\n){{3}}"
_FORMATS = (
    _Format("NetCDF file", _netcdf.read_netcdf, ".nc .ncdf .netcdf .ncrst", rb"\ACDF[\x01\x02]"),
    _Format("H5MD file", _h5md.read_h5md, ".h5md .h5", rb"\A\x89HDF"),
    _Format("NumPy archive", _npz.read_npz, ".npz", rb"\APK\x03\x04"),
    _Format("DCD trajectory", _dcd.read_dcd, ".dcd", rb"\A(T\0\0\0|\0\0\0T)CORD"),
    _Format("XTC trajectory", _xdr.read_xtc, ".xtc", rb"\A\0\0\x07[\xcb\xe7]"),
    _Format("TRR trajectory", _xdr.read_trr, ".trr", rb"\A\0\0\x07\xc9"),
    _Format("TPR file", _tpr.read_tpr, ".tpr", rb"\A\0\0\0[\s\S]\0\0\0[\s\S]VERSION"),
    _Format("NAMD binary coordinate file", _namd.read_coor, ".coor", rb"(?!)"),
    _Format("AMBER prmtop", _amber.read_prmtop, ".prmtop .parm7", _amber.PRMTOP_SIGNATURE),
    _Format("PSF file", _charmm.read_psf, ".psf", r"\A\s*PSF\b[^!]*!N"),
    _Format("MOL2 file", _mol2.read_mol2, ".mol2", r"^ *@<TRIPOS>MOLECULE"),
    _Format("LAMMPS dump", _lammps_dump.read_dump, ".lammpstrj .dump", r"\A\s*ITEM: "),
    _Format("OpenMM XML file", _openmm.read_xml, ".xml", r"\A\s*(<\?xml|<System\b|<State\b)"),
    _Format("CIF file", _cif.read_cif, ".cif .mmcif .pdbx", r"^ *_(cell|atom_site|entry)[._]"),
    _Format("GROMACS topology", _top.read_top, ".top", r"^ *(\[ *(defaults|moleculetype|molecules) *\]|#include )"),
    _Format("XSC file", _namd.read_xsc, ".xsc", r"^#\$LABELS"),
    _Format("G96 file", _gro.read_g96, ".g96", r"^POSITION(RED)? *$"),
    _Format("PDB file", _pdb.read_pdb, ".pdb .ent", _PDB_SIGNATURE),
    _Format("PQR file", _pdb.read_pqr, ".pqr", _PDB_SIGNATURE),
    _Format("LAMMPS data file", _lammps.read_data, ".data .lmp", r"^[ \t]*\d+[ \t]+atom types\b"),
    _Format("AMBER restart", _amber.read_restart, ".rst7 .rst .inpcrd .crd .restrt", _amber.RESTART_SIGNATURE),
    _Format("AMBER text trajectory", _amber.read_mdcrd, ".mdcrd .trj .crdbox", _amber.MDCRD_SIGNATURE),
    _Format("CHARMM CRD file", _charmm.read_crd, "", r"\A\s*(\*.*\n\s*)+\d+( +EXT)? *\n"),
    _Format("GRO file", _gro.read_gro, ".gro", r"\A.*\n *\d+ *\n[ \d]{4}\d.{10}[ \d]{4}\d *-?\d+\.\d"),
    _Format("POSCAR file", _vasp.read_poscar, ".vasp .poscar", _POSCAR_SIGNATURE),
    _Format("extended XYZ file", _xyz.read_xyz, ".xyz .extxyz", r"\A\s*\d+[ \t]*\n.*\n[ \t]*\S+([ \t]+\S+){3}"),
)
_SUFFIX_BY_PREFIX = {"data.": ".data", "dump.": ".dump", "poscar": ".poscar", "contcar": ".poscar"}

# Files that users pass by mistake, by their first bytes.
_UNSUPPORTED = {
    rb"version https://git-lfs": "a Git LFS pointer; fetch the file with `git lfs pull`",
    rb"\s*<(?i:!DOCTYPE html|html)": "an HTML page; download the raw file",
    rb"\0\x02\x9f\x29": "a GROMACS checkpoint; convert it with `gmx trjconv`",
    rb"\xff\xff\x26\xfd": "a GROMACS energy file, which has no atoms; pass an XTC or TRR trajectory",
    rb"[\s\S]{40}GENERAL INFO": "a TNG trajectory; convert it with `gmx trjconv`",
    rb"LammpS RestartT": "a LAMMPS restart; convert it with `write_data`",
    rb"[\s\S]{8}DUMP(ATOM|CUSTOM)": "a binary LAMMPS dump; convert it with `binary2txt`",
    rb"OpenMM Binary Checkpoint": "an OpenMM checkpoint; write a State with `saveState`",
    rb"REST +\d+ +\d+": "a CHARMM restart; write its coordinates to a CRD file",
    rb"(T\0{7}|\0{7}T)CORD": "a DCD file with 64-bit record markers; convert it to one with 32-bit markers",
    rb"(T\0\0\0|\0\0\0T)VELD": "a DCD file of velocities, which has no positions; pass the DCD file of coordinates",
    rb"CDF\x05": "a NetCDF file in the CDF-5 format; convert it with `nccopy -k 64-bit-offset`",
    rb"\x93NUMPY": "a single NumPy array; save positions, charges and cell with `numpy.savez`",
    rb"- of Ulm": "an ASE trajectory; convert it to extended XYZ with `ase convert`",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard; decompress it",
    rb"[\s\S]{257}ustar": "a tar archive; extract it",
}


def _identify_format(source: Source) -> _Format:
    """The suffix decides, unless the content lacks that format's signature and has another's."""
    if source.size == 0:
        raise FormatError("the file is empty; pass a topology or coordinate file")
    head = source.read_bytes(_HEAD_SIZE)
    for signature, description in _UNSUPPORTED.items():
        if re.match(signature, head):
            raise FormatError(f"it is {description}")
    is_binary, text = b"\0" in head[:4096], source.read_text(_HEAD_SIZE)

    def has_signature(candidate: _Format) -> bool:
        if isinstance(candidate.signature, bytes):
            return re.search(candidate.signature, head) is not None
        return not is_binary and re.search(candidate.signature, text, re.MULTILINE) is not None

    suffixes = [Path(source.bare_name).suffix]
    suffixes += [suffix for prefix, suffix in _SUFFIX_BY_PREFIX.items() if source.bare_name.startswith(prefix)]
    suffix_matches = [
        candidate for suffix in suffixes for candidate in _FORMATS if suffix in candidate.suffixes.split()
    ]
    if identified := next(filter(has_signature, [*suffix_matches, *_FORMATS]), None):
        return identified
    content = "binary data, or text that is not UTF-8" if is_binary else f"text that starts with {quote_line(text)}"
    if not suffix_matches:
        raise FormatError(
            f"its format is unknown: it holds {content}; convert it to a format that docs/file-formats.md lists"
        )
    if isinstance(suffix_matches[0].signature, bytes) != is_binary:
        raise FormatError(
            f"it is not a valid {suffix_matches[0].name}: it holds {content}; correct its suffix or its content"
        )
    return suffix_matches[0]


def read_file(source: Source) -> tuple[str, Contents]:
    """Returns the name of the file's format, and its contents."""
    with source.translate_parser_errors("file"):
        file_format = _identify_format(source)
    with source.translate_parser_errors(file_format.name):
        return file_format.name, file_format.read(source)
