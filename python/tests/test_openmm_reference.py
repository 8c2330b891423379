"""Real systems through the command line, against OpenMM's Reference platform reading the same files."""

import functools
import gzip
import json

import numpy as np
import pytest

mm = pytest.importorskip("openmm")
app = pytest.importorskip("openmm.app")

SYSTEMS = {
    "dhfr_jac_amber": ("JAC.prmtop", "JAC.inpcrd"),
    "dhfr_charmm": ("5dhfr_cube.psf", "5dhfr_cube.pdb"),
    "trpzip2_truncoct": ("tz2.truncoct.parm7", "tz2.truncoct.rst7"),
}
CHARMM_EDGE = 6.223


def read_amber(topology, coordinates):
    restart = app.AmberInpcrdFile(coordinates)
    whole = app.AmberPrmtopFile(topology).createSystem()
    (force,) = (force for force in whole.getForces() if isinstance(force, mm.NonbondedForce))
    coulomb = mm.NonbondedForce()
    for atom in range(force.getNumParticles()):
        coulomb.addParticle(force.getParticleParameters(atom)[0], 1, 0)
    for index in range(force.getNumExceptions()):
        coulomb.addException(*force.getExceptionParameters(index)[:3], 1, 0)
    return coulomb, restart.positions, restart.boxVectors


def read_charmm(topology, coordinates):
    psf = app.CharmmPsfFile(topology)
    coulomb = mm.NonbondedForce()
    for atom in psf.atom_list:
        coulomb.addParticle(atom.charge, 1, 0)
    coulomb.createExceptionsFromBonds([(bond.atom1.idx, bond.atom2.idx) for bond in psf.bond_list], 1, 0)
    return coulomb, app.PDBFile(coordinates).positions, CHARMM_EDGE * np.eye(3)


@functools.cache
def compute_openmm_reference(paths, temporary_directory):
    decompressed_paths = [temporary_directory / path.stem for path in paths]
    for source, target in zip(paths, decompressed_paths, strict=True):
        target.write_bytes(gzip.decompress(source.read_bytes()))
    coulomb, positions, box = (read_charmm if decompressed_paths[0].suffix == ".psf" else read_amber)(
        *map(str, decompressed_paths)
    )
    coulomb.setNonbondedMethod(mm.NonbondedForce.PME)
    # A long cutoff is quicker, but in the octahedron OpenMM's own result then changes with it, for a few atoms.
    coulomb.setCutoffDistance(0.9 if "truncoct" in paths[0].name else 1.5)
    coulomb.setEwaldErrorTolerance(1e-7)
    system = mm.System()
    for _ in range(coulomb.getNumParticles()):
        system.addParticle(1)
    system.setDefaultPeriodicBoxVectors(*box)
    system.addForce(coulomb)
    context = mm.Context(system, mm.VerletIntegrator(1), mm.Platform.getPlatformByName("Reference"))
    context.setPositions(positions)
    state = context.getState(getEnergy=True, getForces=True)
    return state.getPotentialEnergy()._value, state.getForces(asNumpy=True)._value


@pytest.mark.parametrize("name", SYSTEMS)
def test_energy_and_forces(name, device, reference, cli, tmp_path, tmp_path_factory):
    paths = tuple(reference / "systems" / name / f"{file}.gz" for file in SYSTEMS[name])
    energy, forces = compute_openmm_reference(paths, tmp_path_factory.getbasetemp())
    cell = ["--cell", CHARMM_EDGE] if name == "dhfr_charmm" else []
    for precision, tolerance, allowed in [("double", 1e-9, 3e-7), ("single", 2e-5, 2e-5)]:
        options = ["--device", device, "--precision", precision, "--tolerance", tolerance, "--forces", tmp_path / "f"]
        status, output, _ = cli("energy", *paths, "--json", *options, *cell)
        assert status == 0
        assert json.loads(output)["energy"] == pytest.approx(energy, rel=allowed)
        assert np.linalg.norm(np.loadtxt(tmp_path / "f") - forces) < allowed * np.linalg.norm(forces)
