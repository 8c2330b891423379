"""VASP's POSCAR and CONTCAR files, through ASE."""

import io

import numpy as np

from ewaldine.files._contents import Contents, FrameReader, RawFrame, Topology, convert_to_nm
from ewaldine.files._errors import FormatError, TruncationError
from ewaldine.files._source import Source
from ewaldine.files._text import check_last_row


def read_poscar(source: Source) -> Contents:
    from ase.io.vasp import read_vasp_configuration

    lines = source.read_text().splitlines(keepends=True)
    if len(lines) < 8:
        raise TruncationError(f"it has {len(lines)} lines, but its header and positions need at least 8")
    if any("configuration=" in line for line in lines[6:9]):
        raise FormatError("it is an XDATCAR trajectory; convert it to extended XYZ with `ase convert`")
    has_species = not lines[5].split()[0].isdigit()
    counts = [int(field) for field in lines[5 + has_species].replace("#", "!").partition("!")[0].split()]
    source.check_atom_count(sum(counts), 6)
    start = 7 + has_species + lines[6 + has_species].lstrip().lower().startswith("s")  # Selective dynamics.
    if len(lines) < start + sum(counts):
        raise TruncationError(f"it has {max(0, len(lines) - start)} of its {sum(counts)} positions")
    check_last_row(lines[start : start + sum(counts)])
    # VASP 4 has the species in its title, if anywhere. Without them, the types are numbered from 1.
    species = lines[5 if has_species else 0].split()[: len(counts)]
    labels = {"types": np.repeat(np.arange(len(counts)) + 1, counts).astype(str)}
    if len(species) == len(counts):
        labels["names"] = np.repeat([name.split("/")[0].split("_")[0] for name in species], counts)
        labels["elements"] = labels["names"]
    # ASE rejects species that are not elements, and looks for missing ones in other files.
    placeholders = ["X " * len(counts) + "\n", " ".join(map(str, counts)) + "\n"]
    atoms = read_vasp_configuration(io.StringIO("".join([*lines[:5], *placeholders, *lines[6 + has_species :]])))
    frame = RawFrame(convert_to_nm(atoms.positions), convert_to_nm(atoms.cell))
    return Contents(Topology(np.zeros(len(atoms)), labels), FrameReader.from_frames(frame))
