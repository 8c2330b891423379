"""Writes an OpenMM system as a GROMACS topology, so that both programs are timed on the same force field."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import openmm

from openmm_terms import NonbondedTerms, find_forces, read_rows


def _format_section(name: str, rows: Iterable[Iterable[Any]]) -> str:
    return f"[ {name} ]\n" + "".join(" ".join(map(str, row)) + "\n" for row in rows)


def _format_atom_types(arrays: dict[str, np.ndarray]) -> tuple[str, np.ndarray]:
    """Returns the sections that define the types, and each atom's type."""
    if "sigma" in arrays:
        parameters, types = np.unique(
            np.column_stack([arrays["sigma"], arrays["epsilon"]]), axis=0, return_inverse=True
        )
        rows = ((f"T{k}", 1, 0, "A", *row) for k, row in enumerate(parameters))
        return _format_section("atomtypes", rows), types.ravel()
    c6, c12 = arrays["c6"], arrays["c12"]
    sigma, epsilon = (c12 / c6) ** (1 / 6), c6**2 / (4 * c12)
    rows = ((f"T{k}", 1, 0, "A", sigma[k, k], epsilon[k, k]) for k in range(len(c6)))
    pairs = ((f"T{a}", f"T{b}", 1, sigma[a, b], epsilon[a, b]) for a in range(len(c6)) for b in range(a))
    return _format_section("atomtypes", rows) + _format_section("nonbond_params", pairs), arrays["types"]


def _list_interactions(system: openmm.System, terms: NonbondedTerms) -> Iterator[tuple[str, Any, tuple[Any, ...]]]:
    """Yields each one's section, atoms, and function type with its parameters."""
    for *atoms, length in read_rows(system.getConstraintParameters, system.getNumConstraints()):
        yield "constraints", atoms, (1, length)
    for force in find_forces(system, openmm.HarmonicBondForce):
        for *atoms, length, stiffness in read_rows(force.getBondParameters, force.getNumBonds()):
            yield "bonds", atoms, (1, length, stiffness)
    for force in find_forces(system, openmm.HarmonicAngleForce):
        for *atoms, angle, stiffness in read_rows(force.getAngleParameters, force.getNumAngles()):
            yield "angles", atoms, (1, np.degrees(angle), stiffness)
    for force in find_forces(system, openmm.PeriodicTorsionForce):
        for *atoms, periodicity, phase, barrier in read_rows(force.getTorsionParameters, force.getNumTorsions()):
            yield "dihedrals", atoms, (1, np.degrees(phase), barrier, int(periodicity))
    for force in find_forces(system, openmm.CustomTorsionForce):  # CHARMM's impropers, k (theta - theta0)^2.
        for *atoms, (stiffness, angle) in map(force.getTorsionParameters, range(force.getNumTorsions())):
            yield "dihedrals", atoms, (2, np.degrees(angle), 2 * stiffness)
    listed = (terms.lennard_jones_arrays[f"listed_{name}"] for name in ("pairs", "sigma", "epsilon"))
    # GROMACS's pairs also carry the scaled Coulomb term, which a pair may have without a Lennard-Jones term.
    pairs = {tuple(sorted(atoms)): (0, 0) for atoms in terms.exclusions[terms.exclusion_scales != 0]}
    pairs |= {tuple(sorted(atoms)): (sigma, epsilon) for atoms, sigma, epsilon in zip(*listed, strict=True)}
    for atoms, parameters in pairs.items():
        yield "pairs", atoms, (1, *parameters)
    for atoms in terms.exclusions:
        yield "exclusions", atoms, ()


def format_topology(
    system: openmm.System, terms: NonbondedTerms, solute_size: int, solute_count: int, water_count: int
) -> str:
    """The first `solute_size` atoms of `system` are one solute, and the next three a rigid water, oxygen first."""
    type_sections, types = _format_atom_types(terms.lennard_jones_arrays)

    def format_molecule(name: str, atoms: range) -> str:
        rows = (
            (k + 1, f"T{types[atom]}", 1, "MOL", "X", k + 1, terms.charges[atom], system.getParticleMass(atom)._value)
            for k, atom in enumerate(atoms)
        )
        return _format_section("moleculetype", [(name, 0)]) + _format_section("atoms", rows)

    solute_rows: dict[str, list[tuple[Any, ...]]] = {}
    water_lengths = set()
    for section, atoms, parameters in _list_interactions(system, terms):
        if max(atoms) < solute_size:
            solute_rows.setdefault(section, []).append((*(int(atom) + 1 for atom in atoms), *parameters))
        elif section == "constraints":
            water_lengths.add(parameters[1])
    return "".join(
        [
            _format_section("defaults", [(1, 2, "no", 1, terms.exclusion_scales.max())]),
            type_sections,
            format_molecule("Solute", range(solute_size)),
            *(_format_section(section, rows) for section, rows in solute_rows.items()),
            format_molecule("Water", range(solute_size, solute_size + 3)),
            _format_section("settles", [(1, 1, min(water_lengths), max(water_lengths))]),
            _format_section("exclusions", [(1, 2, 3), (2, 3)]),
            _format_section("system", [("Benchmark",)]),
            _format_section("molecules", [("Solute", solute_count), ("Water", water_count)]),
        ]
    )
