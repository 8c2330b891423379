"""TPR files, with the low-level routines of MDAnalysis's parser.

Its reader drops the exclusions and the run parameters, and misplaces the positions after intermolecular interactions.
The version numbers are those of the enumeration `tpxv` in GROMACS's tpxio.cpp.
"""

from typing import Any

import numpy as np

from ewaldine.files._contents import Contents, FrameReader, Periodicity, RawFrame, Settings
from ewaldine.files._errors import FormatError, TruncationError
from ewaldine.files._molecules import Molecule, Pair, defer_topology
from ewaldine.files._source import Source

_CHEMICAL_BOND_NAMES = (
    "BONDS",
    "G96BONDS",
    "MORSE",
    "CUBICBONDS",
    "CONNBONDS",
    "FENEBONDS",
    "TABBONDS",
    "POLARIZATION",
    "ANHARM_POL",
    "CONSTR",
    "SETTLE",
)
_GROUP_TYPE_COUNT = 10
_PERIODICITY_BY_PBC: dict[int, Periodicity] = {
    0: None,
    1: (False, False, False),
    2: (True, True, False),
    3: "the TPR has pbc = screw, which is not supported",
}


class _Reader:
    """Reads the parts of a TPR file, in their order."""

    def __init__(self, source: Source) -> None:
        from MDAnalysis.topology.tpr import setting, utils

        self._utils, self._setting = utils, setting
        self._data = utils.TPXUnpacker(source.read_bytes())
        try:
            self.header = header = utils.read_tpxheader(self._data)
        except NotImplementedError:
            raise FormatError(
                "the installed MDAnalysis does not know this version of TPR; upgrade it, or pass the TOP and GRO files"
            ) from None
        self._version = header.fver
        self._pair_parameters: dict[int, tuple[float, float]] = {}
        if header.fver >= setting.tpxv_AddSizeField and header.fgen >= 27:
            if source.size - self._data.get_position() < header.sizeOfTprBody:
                raise TruncationError(
                    f"its header declares {header.sizeOfTprBody} bytes of data, but "
                    f"{source.size - self._data.get_position()} remain"
                )
            self._data = utils.TPXUnpacker2020.from_unpacker(self._data)
        source.check_atom_count(header.natoms, 12 * bool(header.bX))

    def _skip(self, ints: int = 0, reals: int = 0) -> None:
        self._data.set_position(self._data.get_position() + 4 * ints + self.header.precision * reals)

    def read_cell(self) -> Any:
        cell = np.array(self._utils.extract_box_info(self._data, self._version).size) if self.header.bBox else None
        self._skip(reals=self.header.ngtc * (2 if self._version < 69 else 1))
        return cell

    def _read_force_field(self) -> float:
        """Returns fudgeQQ, and keeps the scale and charge product of each type of pair that has its own."""
        data, start = self._data, self._data.get_position()
        parameters = self._utils.do_ffparams(data, self._version)
        data.set_position(start)
        self._skip(ints=2 + parameters.ntypes + 2 * (self._version >= 66), reals=1)
        for index, function in enumerate(parameters.functype):
            if function == self._setting.F_LJC14_Q:
                scale, qi, qj, _, _ = self._utils.ndo_real(data, 5)
                self._pair_parameters[index] = scale, qi * qj
            elif function == self._setting.F_LJC_PAIRS_NB:
                qi, qj, _, _ = self._utils.ndo_real(data, 4)
                self._pair_parameters[index] = 1.0, qi * qj
            else:
                self._utils.do_iparams(data, [function], self._version)
        return float(parameters.fudgeQQ)

    def _read_interactions(self, molecule: Molecule) -> None:
        for size, (name, _, width), entries in self._utils.do_ilists(self._data, self._version):
            if name == "SETTLE" and size == 2:  # Old files name only the oxygen.
                entries = [*entries, entries[1] + 1, entries[1] + 2]
            rows = np.reshape(entries, (-1, width + 1)).tolist() if size and width else []
            if name in ("LJ14", "LJC14_Q", "LJC_NB"):
                molecule.pairs += [Pair(i, j, *self._pair_parameters.get(kind, ())) for kind, i, j in rows]
            elif name in _CHEMICAL_BOND_NAMES:
                molecule.bonds += [(row[1], other) for row in rows for other in row[2:]]
            elif name.startswith("VSITE"):
                molecule.hosts.update((row[1], row[2]) for row in reversed(rows))

    def _read_molecule(self, symbols: Any) -> Molecule:
        data, utils = self._data, self._utils
        name, table = utils.do_symstr(data, symbols), utils.do_atoms(data, symbols, self._version)
        rows = zip(table.atoms, table.atomnames, table.type, strict=True)
        atoms = [(a.q, _decode(n), _decode(t), _decode(table.resnames[a.resind]), a.resind) for a, n, t in rows]
        molecule = Molecule(_decode(name), atoms)
        self._read_interactions(molecule)
        utils.do_block(data)
        list_count, total = data.unpack_int(), data.unpack_int()
        ends, partners = utils.ndo_int(data, list_count + 1), utils.ndo_int(data, total)
        molecule.exclusions = np.c_[np.searchsorted(ends[1:], np.arange(total), "right"), partners].tolist()
        return molecule

    def read_molecules(self) -> tuple[list[tuple[Molecule, int]], float, Molecule]:
        """Returns the blocks of molecules, fudgeQQ, and the interactions between molecules."""
        data, utils = self._data, self._utils
        symbols = utils.do_symtab(data)
        utils.do_symstr(data, symbols)
        fudge = self._read_force_field()
        molecules = [self._read_molecule(symbols) for _ in range(data.unpack_int())]
        blocks = [utils.do_molblock(data) for _ in range(data.unpack_int())]
        if (atom_count := data.unpack_int()) != self.header.natoms:
            raise FormatError(
                f"its molecules have {atom_count} atoms, but its header declares {self.header.natoms}; "
                "regenerate it with `gmx grompp`"
            )
        intermolecular = Molecule("")
        if self._version >= 103 and data.unpack_uchar():
            self._read_interactions(intermolecular)
        return [(molecules[block.molb_type], block.molb_nmol) for block in blocks], fudge, intermolecular

    def read_positions(self) -> Any:
        """First skips the atom types, CMAP grids, groups, and the atoms of a quantum region, which have no charge."""
        data, version, header = self._data, self._version, self.header
        if version < 128:
            type_count = data.unpack_int()
            self._skip(ints=type_count, reals=type_count * (0 if version >= 113 else 5 if version >= 60 else 3))
        if version >= 65:
            grid_count, edge = data.unpack_int(), data.unpack_int()
            self._skip(reals=4 * grid_count * edge**2)
        for _ in range(_GROUP_TYPE_COUNT + 1):  # The last list is their names.
            self._skip(ints=data.unpack_int())
        for _ in range(_GROUP_TYPE_COUNT):
            for _ in range(data.unpack_int()):
                data.unpack_uchar()
        if version >= 120:
            self._skip(ints=data.unpack_int64())
        count = 3 * header.natoms * bool(header.bX)
        positions = np.frombuffer(data.get_buffer(), f">f{header.precision}", count, data.get_position())
        self._skip(reals=3 * header.natoms * sum(map(bool, (header.bX, header.bV, header.bF))))
        return positions.reshape(-1, 3).astype(np.float64)

    def read_settings(self) -> Settings:
        """Reads the run parameters as far as epsilon-surface. Each comment names the last field that is skipped."""
        data, version = self._data, self._version
        pbc = data.unpack_int()
        data.unpack_uchar()  # periodic-molecules
        self._skip(ints=6 if version >= 62 else 4)  # simulation-part
        if version >= 122 and data.unpack_uchar():
            self._skip(ints=2 * data.unpack_int())  # mts-level2-factor
        self._skip(ints=version >= 129, reals=(version >= 129) + (version >= 131))  # ensemble-temperature
        has_output_control = version < 139
        self._skip(ints=(version >= 67 and has_output_control) + (version >= 81) + 5, reals=1)  # comm-mode
        self._skip(ints=(version < 100) + 2 + 6 * has_output_control)  # nstxout-compressed
        self._skip(ints=4 * (version >= 59), reals=2 * (version < 59) + has_output_control)  # compressed-x-precision
        self._skip(reals=(version >= 81) + (version >= 133) + 1 + (67 <= version < 108))  # rlistlong
        self._skip(ints=(version >= 82) + 3 + 2 * (version >= 81), reals=4)  # DispCorr
        permittivity = data.unpack_real()
        self._skip(reals=2)  # table-extension
        if version < 113:
            self._skip(ints=3 + (version >= 60), reals=7 + (version >= 60))  # sa-surface-tension
        self._skip(ints=4, reals=1 + (version >= 81) + (version >= 93))  # ewald-rtol-lj
        geometry, surface_permittivity = data.unpack_int(), data.unpack_real()
        if pbc not in _PERIODICITY_BY_PBC or geometry not in (0, 1) or not permittivity >= 0:
            raise FormatError(
                f"it is not a valid TPR file: it has pbc = {pbc}, ewald-geometry = {geometry} and epsilon-r = "
                f"{permittivity:g}, but they must be from 0 to 3, 0 or 1, and at least 0"
            )
        if permittivity == 0:
            raise FormatError("it has epsilon-r = 0, which disables all Coulomb interactions; it must be positive")
        # ewald-geometry = 3dc approximates a slab in a cell that is periodic along z.
        has_wrapped_slab = pbc == 0 and geometry == 1
        periodic = _PERIODICITY_BY_PBC[2 if has_wrapped_slab else pbc]
        if surface_permittivity and periodic is None:
            periodic = f"the TPR has epsilon-surface = {surface_permittivity:g}, but only 0 (conducting) is supported"
        return Settings(periodic, permittivity, has_wrapped_slab)


def _decode(symbol: bytes) -> str:
    return symbol.decode("utf-8", "replace")


def read_tpr(source: Source) -> Contents:
    reader = _Reader(source)
    cell = reader.read_cell()
    topology = defer_topology(*reader.read_molecules())
    positions = reader.read_positions()
    frames = FrameReader.from_frames(RawFrame(positions, cell)) if reader.header.bX else None
    return Contents(topology, frames, settings=reader.read_settings() if reader.header.bIr else Settings())
