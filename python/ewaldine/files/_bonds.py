"""Exclusions by the number of bonds between two atoms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ewaldine.files._contents import Exclusions, Topology
from ewaldine.files._errors import FormatError
from ewaldine.files._limits import check_bond_path_count


def as_pair_array(pairs: Any, atom_count: int) -> NDArray[np.int64]:
    """Returns zero-based atom indices with shape (M, 2). An error counts atoms from 1, as most formats do."""
    indices = np.array(pairs, np.int64).reshape(-1, 2)
    if (is_invalid := (indices < 0) | (indices >= atom_count)).any():
        raise FormatError(
            f"a bond, pair or exclusion names atom {indices[is_invalid][0] + 1}, but atom numbers must be from 1 to "
            f"{atom_count}"
        )
    return indices


def _build_adjacency(pairs: Any, atom_count: int) -> Any:
    i, j = as_pair_array(pairs, atom_count).T
    return sparse.csr_array((np.ones(len(i), bool), (i, j)), (atom_count, atom_count))


def _multiply(left: Any, right: Any) -> Any:
    """The product of two CSR matrices, after checking an upper bound on its size."""
    check_bond_path_count(int(np.diff(right.indptr)[left.indices].sum(dtype=np.int64)), left.shape[0])
    return left @ right


def find_shells(bonds: Any, atom_count: int, shell_count: int, hosts: Any = None) -> list[NDArray[np.int64]]:
    """Returns the pairs i < j whose shortest path is one bond, two, and so on.

    A virtual site has the paths of its host, and is one bond from it.
    """
    hosts = np.arange(atom_count) if hosts is None else np.asarray(hosts)
    step = _build_adjacency(hosts[as_pair_array(bonds, atom_count)], atom_count)
    step = step + step.T + sparse.eye_array(atom_count, dtype=bool)
    reachable = _build_adjacency(np.c_[np.arange(atom_count), hosts], atom_count)
    host_to_sites, visited, shells = reachable.T.tocsr(), _build_adjacency((), atom_count), []
    for _ in range(shell_count):
        reachable = _multiply(reachable, step)
        within = sparse.triu(_multiply(reachable, host_to_sites), 1, "csr")
        shells.append(np.column_stack((within > visited).nonzero()).astype(np.int64))
        visited = within
    return shells


def build_exclusions(topology: Topology, bond_scales: Sequence[float] | None) -> Exclusions:
    """`bond_scales`, if given, replace the topology's own rule."""
    if bond_scales is None and topology.build_exclusions is not None:
        return topology.build_exclusions()
    scales = topology.bond_scales if bond_scales is None else bond_scales
    if not len(topology.bonds) and not len(topology.extra_exclusions):
        return Exclusions.from_dict({}, "none: the file has no bonds")
    shells = find_shells(topology.bonds, len(topology.charges), 3, topology.hosts)
    pairs = np.concatenate(shells)
    factors = np.repeat(np.array(scales, float), [len(shell) for shell in shells])
    rule = "1-2, 1-3 and 1-4 pairs are scaled by {:g}, {:g} and {:g}, ".format(*scales)
    rule += f"{topology.bond_scales_origin}; --bond-scales changes that" if bond_scales is None else "as asked"
    if len(topology.extra_exclusions):
        extra_pairs = np.sort(as_pair_array(topology.extra_exclusions, len(topology.charges)), axis=1)
        pairs, first = np.unique(np.concatenate([extra_pairs, pairs]), axis=0, return_index=True)
        factors = np.concatenate([np.zeros(len(extra_pairs)), factors])[first]
        rule = f"the file's list, and {rule}"
    return Exclusions(pairs[factors != 1], factors[factors != 1], rule)


def convert_products_to_scales(pairs: NDArray[np.int64], products: Any, charges: Any) -> NDArray[np.float64]:
    """Returns the scales that give `pairs` these products of charges."""
    atom_charge_products = np.asarray(charges, float)[pairs].prod(1)
    if (is_invalid := (atom_charge_products == 0) & (products != 0)).any():
        i, j = pairs[is_invalid][0] + 1
        raise FormatError(
            f"the pair of atoms {i} and {j} has the charge product {products[is_invalid][0]:g}, "
            "but one of the atoms has charge 0, so the product must be 0 to be an exclusion scale"
        )
    return np.asarray(products / np.where(atom_charge_products == 0, 1, atom_charge_products))
