"""Reads the nonbonded terms of an OpenMM system, as Ewaldine's arguments. The tests use this too."""

import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import openmm
from openmm import app

POPC_ATOM_COUNT = 134


class NonbondedTerms(NamedTuple):
    charges: np.ndarray
    exclusions: np.ndarray
    exclusion_scales: np.ndarray
    lennard_jones_arrays: dict[str, np.ndarray]
    """Arguments of `ewaldine.LennardJones`: the atoms' parameters or the table, and the listed pairs."""


def find_forces(system: openmm.System, force_type: type) -> list[Any]:
    return [force for force in system.getForces() if isinstance(force, force_type)]


def read_rows(get_row: Any, row_count: int) -> np.ndarray:
    """Returns a force's parameters without their units, which are nm, radians, e and kJ/mol."""
    return np.array([[getattr(value, "_value", value) for value in get_row(k)] for k in range(row_count)], float)


def read_nonbonded_terms(system: openmm.System) -> NonbondedTerms:
    """Supports a NonbondedForce alone, or beside the custom forces that CHARMM36's XML file makes for NBFIX."""
    (force,) = find_forces(system, openmm.NonbondedForce)
    charges, sigma, epsilon = read_rows(force.getParticleParameters, force.getNumParticles()).T.copy()
    exceptions = read_rows(force.getExceptionParameters, force.getNumExceptions())
    exclusions = exceptions[:, :2].astype(np.int32)
    products = charges[exclusions].prod(1)
    scales = np.divide(exceptions[:, 2], products, out=np.zeros(len(products)), where=products != 0)
    arrays = {"sigma": sigma, "epsilon": epsilon}
    listed = exceptions[exceptions[:, 4] != 0][:, [0, 1, 3, 4]]
    for table in find_forces(system, openmm.CustomNonbondedForce):
        c12, c6 = (table.getTabulatedFunction(k).getFunctionParameters() for k in range(2))
        types = read_rows(table.getParticleParameters, table.getNumParticles())[:, 0].astype(np.int32)
        used, types = np.unique(types, return_inverse=True)
        arrays = {"types": types, "c6": np.reshape(c6[2], c6[:2]), "c12": np.reshape(c12[2], c12[:2])}
        arrays |= {name: arrays[name][np.ix_(used, used)] for name in ("c6", "c12")}
        (pairs,) = find_forces(system, openmm.CustomBondForce)
        bonds = map(pairs.getBondParameters, range(pairs.getNumBonds()))
        listed = np.array([(i, j, *parameters) for i, j, parameters in bonds])
    arrays |= {
        "listed_pairs": listed[:, :2].astype(np.int32),
        "listed_sigma": listed[:, 2],
        "listed_epsilon": listed[:, 3],
    }
    return NonbondedTerms(charges, exclusions, scales, arrays)


def read_membrane_patch(lipid_count: int | None = None, water_count: int | None = None) -> app.PDBFile:
    """Returns the first molecules, or by default all, of the POPC bilayer that comes with OpenMM."""
    lines = (Path(app.__file__).parent / "data/POPC.pdb").read_text().splitlines(keepends=True)
    atoms = [line for line in lines if line.startswith(("ATOM", "HETATM"))]
    lipids = [line for line in atoms if " POP " in line][: lipid_count and POPC_ATOM_COUNT * lipid_count]
    waters = [line for line in atoms if " HOH " in line][: water_count and 3 * water_count]
    cell, bonds = ([line for line in lines if line.startswith(record)] for record in ("CRYST1", "CONECT"))
    return app.PDBFile(io.StringIO("".join([*cell, *lipids, *waters, *bonds])))


def create_charmm_system(topology: app.Topology, **options: Any) -> openmm.System:
    return app.ForceField("charmm36.xml", "charmm36/water.xml").createSystem(topology, **options)
