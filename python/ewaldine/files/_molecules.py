"""GROMACS's blocks of identical molecules, which TOP and TPR files both hold."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ewaldine.files._bonds import as_pair_array, convert_products_to_scales, find_shells
from ewaldine.files._contents import DeferredTopology, Exclusions, Topology
from ewaldine.files._errors import FormatError
from ewaldine.files._limits import MAX_ATOM_COUNT, MAX_EXCLUSION_COUNT, check_expanded_count


class Pair(NamedTuple):
    """A listed pair. Its interaction is added to any other that the two atoms have."""

    i: int
    j: int
    scale: float | None = None
    """None stands for the topology's fudgeQQ."""
    charge_product: float | None = None
    """None stands for the product of the atoms' own charges."""


@dataclass(eq=False)
class Molecule:
    name: str
    atoms: list[tuple[float, str, str, str, int]] = field(default_factory=list)
    """The charge, name, type, residue name and residue number."""
    bonds: list[Any] = field(default_factory=list)
    """Those that generate exclusions."""
    exclusion_depth: int = 0
    rigid_bonds: list[Any] = field(default_factory=list)
    """SETTLE's, which generate none."""
    hosts: dict[int, int] = field(default_factory=dict)
    exclusions: list[Any] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)

    def compute_scales(self, fudge: float) -> tuple[Any, Any]:
        """Returns the distinct pairs i < j that are excluded or listed, and their scales."""
        atom_count = len(self.atoms)
        shells = find_shells(self.bonds, atom_count, self.exclusion_depth) if self.bonds else []
        excluded = np.concatenate([as_pair_array(self.exclusions, atom_count), *shells])
        listed_pairs = as_pair_array([pair[:2] for pair in self.pairs], atom_count)
        weights = np.array([fudge if pair.scale is None else pair.scale for pair in self.pairs], float)
        override_indices = [index for index, pair in enumerate(self.pairs) if pair.charge_product is not None]
        products = weights[override_indices] * np.array(
            [self.pairs[index].charge_product for index in override_indices], float
        )
        try:
            weights[override_indices] = convert_products_to_scales(
                listed_pairs[override_indices], products, [atom[0] for atom in self.atoms]
            )
        except FormatError as error:
            raise FormatError(f"in molecule {self.name}, {error}; --bond-scales replaces the pairs") from None
        keys, inverse = np.unique(np.sort(np.r_[excluded, listed_pairs], axis=1) @ [atom_count, 1], return_inverse=True)
        scales = np.ones(len(keys))
        scales[inverse[: len(excluded)]] = 0
        np.add.at(scales, inverse[len(excluded) :], weights)
        i, j = np.divmod(keys, max(1, atom_count))
        return np.c_[i, j][i != j], scales[i != j]


def defer_topology(blocks: list[tuple[Molecule, int]], fudge: float, intermolecular: Molecule) -> DeferredTopology:
    """`blocks` holds each molecule type with its number of copies."""
    for molecule, count in blocks:
        if count < 0:
            raise FormatError(f"it lists {count} molecules of type {molecule.name}; the count must be at least 0")
    blocks = [(molecule, count) for molecule, count in blocks if count and molecule.atoms]
    atom_count = sum(len(molecule.atoms) * count for molecule, count in blocks)
    if not atom_count:
        raise FormatError("it lists no molecules; pass the topology that has the section [ molecules ]")
    check_expanded_count("atoms", atom_count, MAX_ATOM_COUNT)
    return DeferredTopology(atom_count, lambda _: _expand_blocks(blocks, fudge, intermolecular))


def _expand_blocks(blocks: list[tuple[Molecule, int]], fudge: float, intermolecular: Molecule) -> Topology:
    molecules = [molecule for molecule, _ in blocks]
    starts = np.cumsum([0] + [len(molecule.atoms) * count for molecule, count in blocks])

    def repeat_values(per_block: Iterable[Any]) -> Any:
        return np.concatenate([np.tile(values, count) for values, (_, count) in zip(per_block, blocks, strict=True)])

    def repeat_indices(per_block: Iterable[Any], width: int) -> Any:
        """Offsets the atom indices for every copy of their molecule."""
        parts = (
            np.array(indices, np.int64).reshape(1, -1) + start + len(molecule.atoms) * np.arange(count)[:, None]
            for indices, start, (molecule, count) in zip(per_block, starts, blocks, strict=False)
        )
        return np.concatenate([part.reshape(-1, width) for part in parts])

    def build_exclusions() -> Exclusions:
        if intermolecular.pairs:
            raise FormatError(
                f"it lists {len(intermolecular.pairs)} pairs between molecules, which are not supported; "
                "replace all exclusions with --bond-scales"
            )
        by_type = {molecule: molecule.compute_scales(fudge) for molecule in set(molecules)}
        total = sum(len(by_type[molecule][1]) * count for molecule, count in blocks)
        check_expanded_count("exclusions", total, MAX_EXCLUSION_COUNT)
        scalings = {pair.scale is None for molecule in by_type for pair in molecule.pairs}
        rule = "the topology's" + (f", with its pairs scaled by {fudge:g}" if scalings else "")
        rule += " or by their own parameters" if False in scalings else ""
        pairs, scales = zip(*(by_type[molecule] for molecule in molecules), strict=True)
        return Exclusions(repeat_indices(pairs, 2), repeat_values(scales), rule)

    charges, names, types, resnames, residues = (
        repeat_values([atom[column] for atom in molecule.atoms] for molecule in molecules) for column in range(5)
    )
    is_first = repeat_values(np.arange(len(molecule.atoms)) == 0 for molecule in molecules)
    labels = {"names": names, "types": types, "resnames": resnames}
    labels["resids"] = np.cumsum(is_first | (residues != np.roll(residues, 1)))
    labels["segids"] = repeat_values([molecule.name] * len(molecule.atoms) for molecule in molecules)
    hosts = repeat_indices(([m.hosts.get(i, i) for i in range(len(m.atoms))] for m in molecules), 1)[:, 0]
    bonds = repeat_indices((as_pair_array(m.bonds + m.rigid_bonds, len(m.atoms)) for m in molecules), 2)
    return Topology(charges, labels, bonds, hosts, build_exclusions)
