"""GROMACS topologies. No library's reader keeps all exclusions."""

from ewaldine.files._contents import Contents
from ewaldine.files._directives import Preprocessor
from ewaldine.files._errors import FormatError, quote_line
from ewaldine.files._limits import MAX_EXCLUSION_DEPTH
from ewaldine.files._molecules import Molecule, Pair, defer_topology
from ewaldine.files._source import Source

_EXCLUDING_FUNCTIONS = {"bonds": (1, 2, 3, 4, 5, 7, 8), "constraints": (1,), "polarization": (1, 2)}


def _parse_pair(section: str, fields: list[str]) -> Pair:
    """After the function, [ pairs_nb ] has qi and qj. Function 2 of [ pairs ] may have fudgeQQ, and then qi and qj."""
    i, j, values = int(fields[0]) - 1, int(fields[1]) - 1, fields[3:]
    if section == "pairsnb":
        return Pair(i, j, 1.0, float(values[0]) * float(values[1]))
    if not values or int(fields[2]) == 1:
        return Pair(i, j)
    return Pair(i, j, float(values[0]), float(values[1]) * float(values[2]) if values[1:] else None)


class _Parser:
    def __init__(self) -> None:
        self.fudge = 1.0
        self.blocks: list[tuple[Molecule, int]] = []
        self.intermolecular = Molecule("")
        self._type_charges: dict[str, float] = {}
        self._molecules: dict[str, Molecule] = {}
        self._current = Molecule("")

    def add_entry(self, section: str, fields: list[str]) -> None:
        if section == "defaults":
            self.fudge = float([*fields[4:], "1"][0])
        elif section == "atomtypes":
            # Some columns are optional, but the charge comes just before the particle type.
            self._type_charges[fields[0]] = float(fields[[field.isalpha() for field in fields].index(True, 3) - 1])
        elif section == "moleculetype":
            if (depth := int(fields[1])) > MAX_EXCLUSION_DEPTH:
                raise FormatError(f"nrexcl is {depth}, which exceeds the limit of {MAX_EXCLUSION_DEPTH}")
            self._current = self._molecules[fields[0]] = Molecule(fields[0], exclusion_depth=depth)
        elif section == "molecules":
            self.blocks.append((self._find_molecule(fields[0]), int(fields[1])))
        elif section == "atoms":
            if len(fields) <= 6 and fields[1] not in self._type_charges:
                raise FormatError(
                    f"the atom has no charge, and its type {fields[1]} is not in [ atomtypes ]; "
                    "add a charge column or define the type"
                )
            charge = float(fields[6]) if len(fields) > 6 else self._type_charges[fields[1]]
            residue_number = int("".join(filter(str.isdigit, fields[2])))
            self._current.atoms.append((charge, fields[4], fields[1], fields[3], residue_number))
        else:
            _add_interaction(self.intermolecular if self.blocks else self._current, section, fields)

    def _find_molecule(self, name: str) -> Molecule:
        """As in GROMACS, case matters only between names that differ in nothing else."""
        by_lower_case = (molecule for other, molecule in self._molecules.items() if other.lower() == name.lower())
        if molecule := self._molecules.get(name) or next(by_lower_case, None):
            return molecule
        raise FormatError(f"no [ moleculetype ] defines the molecule {name}; define or include it before [ molecules ]")


def _add_interaction(molecule: Molecule, section: str, fields: list[str]) -> None:
    if section == "exclusions":
        molecule.exclusions += [(int(fields[0]) - 1, int(other) - 1) for other in fields[1:]]
    elif section in ("pairs", "pairsnb"):
        molecule.pairs.append(_parse_pair(section, fields))
    elif section == "settles":
        oxygen = int(fields[0]) - 1
        molecule.rigid_bonds += [(oxygen, oxygen + 1), (oxygen, oxygen + 2)]
    elif section.startswith(("virtualsites", "dummies")):
        molecule.hosts[int(fields[0]) - 1] = int(fields[2 if section.endswith("n") else 1]) - 1
    elif section in _EXCLUDING_FUNCTIONS and int([*fields[2:], "1"][0]) in _EXCLUDING_FUNCTIONS[section]:
        molecule.bonds.append((int(fields[0]) - 1, int(fields[1]) - 1))


def read_top(source: Source) -> Contents:
    preprocessor, parser = Preprocessor(source), _Parser()
    for section, fields, line in preprocessor.iterate_entries():
        try:
            parser.add_entry(section, fields)
        except FormatError as error:
            raise line.make_error(str(error)) from None
        except (ValueError, IndexError):
            raise line.make_error(f"{quote_line(line.text)} is not a valid entry of [ {section} ]") from None
    topology = defer_topology(parser.blocks, parser.fudge, parser.intermolecular)
    return Contents(topology, include_paths=sorted(preprocessor.include_paths))
