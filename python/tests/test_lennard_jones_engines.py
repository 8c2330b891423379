"""The Lennard-Jones term against OpenMM's Reference platform and GROMACS."""

import copy
import gzip

import numpy as np
import pytest
from file_helpers import find_program
from MDAnalysis.lib.formats.libmdaxdr import TRRFile

import ewaldine

mm = pytest.importorskip("openmm")
app = pytest.importorskip("openmm.app")
openmm_terms = pytest.importorskip("openmm_terms")

CUTOFF = 0.9
NONBONDED_TYPES = (mm.NonbondedForce, mm.CustomNonbondedForce, mm.CustomBondForce)
# In single precision a coordinate of 6 is rounded by 2e-7, and forces go as r^-13.
TOLERANCES = {"double": 1e-11, "single": 3e-5}


class Molecules:
    """An OpenMM system's nonbonded forces, and the same terms for Ewaldine."""

    def __init__(self, system, positions):
        self.terms = openmm_terms.read_nonbonded_terms(system)
        self.forces = [copy.deepcopy(force) for force in openmm_terms.find_forces(system, NONBONDED_TYPES)]
        self.positions = np.array(positions.value_in_unit(mm.unit.nanometer))
        self.cell = np.array(
            [vector.value_in_unit(mm.unit.nanometer) for vector in system.getDefaultPeriodicBoxVectors()]
        )

    def compute(self, term_fields, **options):
        term = ewaldine.LennardJones(**self.terms.lennard_jones_arrays, **{"cutoff": CUTOFF, **term_fields})
        options |= {"exclusions": self.terms.exclusions, "exclusion_scales": self.terms.exclusion_scales}
        return ewaldine.compute(self.positions, self.terms.charges, self.cell, lennard_jones=term, **options)

    def compute_with_openmm(self, configure):
        """Returns the energy and the forces, after `configure` has changed a copy of each force."""
        system = mm.System()
        for _ in self.positions:
            system.addParticle(1)
        system.setDefaultPeriodicBoxVectors(*self.cell)
        for force in map(copy.deepcopy, self.forces):
            if not isinstance(force, mm.CustomBondForce):
                force.setCutoffDistance(CUTOFF)
                configure(force)
            system.addForce(force)
        context = mm.Context(system, mm.VerletIntegrator(1), mm.Platform.getPlatformByName("Reference"))
        context.setPositions(self.positions)
        state = context.getState(getEnergy=True, getForces=True)
        return state.getPotentialEnergy()._value, state.getForces(asNumpy=True)._value


@pytest.fixture(scope="module")
def amber(reference, tmp_path_factory):
    """A peptide in a truncated octahedron of water, with scaled 1-4 pairs."""
    paths = [tmp_path_factory.mktemp("amber") / f"tz2.truncoct.{suffix}" for suffix in ("parm7", "rst7")]
    for path in paths:
        path.write_bytes(gzip.decompress((reference / f"systems/trpzip2_truncoct/{path.name}.gz").read_bytes()))
    coordinates = app.AmberInpcrdFile(str(paths[1]))
    topology = app.AmberPrmtopFile(str(paths[0]), periodicBoxVectors=coordinates.boxVectors)
    return Molecules(topology.createSystem(app.PME), coordinates.positions)


@pytest.fixture(scope="module")
def charmm():
    """Lipids, water and a sodium ion, whose pair with a phosphate's oxygen has an NBFIX."""
    patch = openmm_terms.read_membrane_patch(lipid_count=3, water_count=400)
    atoms = {atom.name: patch.positions[atom.index] for atom in next(patch.topology.residues()).atoms()}
    ion = patch.topology.addResidue("SOD", patch.topology.addChain())
    patch.topology.addAtom("SOD", app.element.sodium, ion)
    patch.positions.append(atoms["O13"] + 1.6 * (atoms["O13"] - atoms["P"]))
    return Molecules(openmm_terms.create_charmm_system(patch.topology, nonbondedMethod=app.PME), patch.positions)


def configure_lennard_jones_alone(force, switch_distance=None, has_tail=False):
    force.setNonbondedMethod(force.CutoffPeriodic)
    force.setUseSwitchingFunction(switch_distance is not None)
    force.setSwitchingDistance(switch_distance or 0)
    if isinstance(force, mm.CustomNonbondedForce):
        return force.setUseLongRangeCorrection(has_tail)
    force.setUseDispersionCorrection(has_tail)
    for atom in range(force.getNumParticles()):
        force.setParticleParameters(atom, 0, *force.getParticleParameters(atom)[1:])
    for index in range(force.getNumExceptions()):
        i, j, _, sigma, epsilon = force.getExceptionParameters(index)
        force.setExceptionParameters(index, i, j, 0, sigma, epsilon)


def measure_force_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("switch_distance", [None, 0.7])
@pytest.mark.parametrize("name", ["amber", "charmm"])
def test_pairs_and_tail_match_openmm(name, switch_distance, device, request):
    molecules = request.getfixturevalue(name)
    energy, forces = molecules.compute_with_openmm(lambda force: configure_lennard_jones_alone(force, switch_distance))
    fields = {
        "long_range": "tail",
        "modifier": "potential_switch" if switch_distance else "none",
        "switch_distance": switch_distance,
    }
    for precision, tolerance in TOLERANCES.items():
        result = molecules.compute(fields, terms="lennard_jones", device=device, precision=precision)
        tail = result.terms["lennard_jones_long_range"]
        assert result.energy - tail == pytest.approx(energy, rel=tolerance)
        assert measure_force_error(result.forces, forces) < tolerance

    # OpenMM averages over the N (N + 1) / 2 unordered pairs, so an atom's pair with itself has twice the weight.
    with_tail, _ = molecules.compute_with_openmm(
        lambda force: configure_lennard_jones_alone(force, switch_distance, True)
    )
    assert tail == pytest.approx(with_tail - energy, rel=2 / len(forces))


def test_the_whole_force_with_a_dispersion_mesh_matches_openmm(amber, device):
    # The grid is odd, since in a triclinic cell the wave vector of a Nyquist mode is a matter of convention.
    alpha, dispersion_alpha, grid = 3.5, 3.0, (45, 45, 45)

    def configure(force):
        force.setNonbondedMethod(force.LJPME)
        force.setUseDispersionCorrection(False)
        force.setPMEParameters(alpha, *grid)
        force.setLJPMEParameters(dispersion_alpha, *grid)

    energy, forces = amber.compute_with_openmm(configure)
    shared = {"cutoff": CUTOFF, "grid": grid, "order": 5}
    mesh = ewaldine.Parameters.spme(alpha=dispersion_alpha, interaction="dispersion", **shared)
    fields = {"long_range": "mesh", "modifier": "potential_shift", "mesh_parameters": mesh}
    result = amber.compute(fields, parameters=ewaldine.Parameters.spme(alpha=alpha, **shared), device=device)
    assert result.energy == pytest.approx(energy, rel=TOLERANCES["double"])
    assert measure_force_error(result.forces, forces) < TOLERANCES["double"]


MDP = f"""coulombtype = reaction-field
rcoulomb = {CUTOFF}
rvdw = {CUTOFF}
rlist = {CUTOFF}
verlet-buffer-tolerance = -1
dispcorr = allenerpres
continuation = yes
nstfout = 1
"""
GROMACS_MODIFIERS = {"none": None, "potential_shift": None, "potential_switch": 0.7, "force_switch": 0.7}


def run_gromacs(directory, top, gro, modifier, energy_names):
    """Returns the named energies, in the order of GROMACS's own list, and the forces."""
    gmx = find_program("gmx", directory)
    switch = f"rvdw-switch = {GROMACS_MODIFIERS[modifier] or 0}\n"
    (directory / "grompp.mdp").write_text(f"{MDP}vdw-modifier = {modifier.replace('_', '-')}\n{switch}")
    gmx(f"grompp -c {gro} -p {top} -maxwarn 99")
    gmx(f"mdrun -rerun {gro} -nt 1 -nb cpu")
    gmx("energy -dp -xvg none", "\n".join(energy_names) + "\n")
    with TRRFile(str(directory / "traj.trr")) as trajectory:
        return np.loadtxt(directory / "energy.xvg")[1:], trajectory.read().f


def test_a_peptide_with_a_force_switch_matches_gromacs(reference, tmp_path):
    top, gro = (reference / f"formats/gro/ala3.solv.{suffix}" for suffix in ("top", "gro"))
    (listed, pairs, tail), _ = run_gromacs(tmp_path, top, gro, "force_switch", ["LJ-14", "LJ-(SR)", "Disper.-corr."])
    coordinates = app.GromacsGroFile(str(gro))
    topology = app.GromacsTopFile(str(top), coordinates.getPeriodicBoxVectors(), includeDir=top.parent)
    molecules = Molecules(topology.createSystem(app.PME), coordinates.positions)
    fields = {"modifier": "force_switch", "switch_distance": GROMACS_MODIFIERS["force_switch"], "long_range": "tail"}
    terms = molecules.compute(fields, terms="lennard_jones").terms
    assert terms["lennard_jones"] == pytest.approx(pairs, rel=TOLERANCES["single"])
    assert terms["lennard_jones_listed"] == pytest.approx(listed, rel=TOLERANCES["single"])

    # For an atom's pair with itself GROMACS takes back the shift of the mean pair, and Ewaldine that of the atom's own.
    sigma, epsilon = (molecules.terms.lennard_jones_arrays[name] for name in ("sigma", "epsilon"))
    c6 = 4 * np.sqrt(np.outer(epsilon, epsilon)) * (np.add.outer(sigma, sigma) / 2) ** 6
    width = 1 - GROMACS_MODIFIERS["force_switch"] / CUTOFF
    shift = (1 + 3 * width + 3.5 * width**2) / CUTOFF**6
    converted_tail = terms["lennard_jones_long_range"] - shift * (np.trace(c6) - len(c6) * c6.mean()) / 2
    # GROMACS also leaves the exclusions out of its mean coefficients.
    assert converted_tail == pytest.approx(tail, rel=3 / len(c6))


@pytest.mark.parametrize("modifier", GROMACS_MODIFIERS)
def test_a_mixture_with_nbfix_matches_gromacs(modifier, tmp_path):
    rng = np.random.default_rng(2)
    positions = np.round(0.4 * np.indices((6, 6, 6)).reshape(3, -1).T + rng.uniform(0, 0.1, (216, 3)), 3)
    # With arithmetic means off the diagonal, the mean coefficients are the same with and without the self pairs.
    c6, c12 = np.array([[5e-3, 3e-3], [3e-3, 1e-3]]), np.array([[5e-6, 3e-6], [3e-6, 1e-6]])
    (tmp_path / "in.top").write_text(
        f"[ defaults ]\n1 1\n[ atomtypes ]\nA 1 0 A {c6[0, 0]} {c12[0, 0]}\nB 1 0 A {c6[1, 1]} {c12[1, 1]}\n"
        f"[ nonbond_params ]\nA B 1 {c6[0, 1]} {c12[0, 1]}\n"
        "[ moleculetype ]\nM 0\n[ atoms ]\n1 A 1 M X 1\n2 B 1 M X 1\n[ system ]\nMixture\n[ molecules ]\nM 108\n"
    )
    rows = [f"{1:5}{'M':<5}{'X':>5}{1:5}{x:8.3f}{y:8.3f}{z:8.3f}\n" for x, y, z in positions]
    (tmp_path / "in.gro").write_text("".join(["Mixture\n216\n", *rows, "2.4 2.4 2.4\n"]))
    energies, forces = run_gromacs(tmp_path, "in.top", "in.gro", modifier, ["LJ-(SR)", "Disper.-corr."])
    fields = {"modifier": modifier, "switch_distance": GROMACS_MODIFIERS[modifier], "long_range": "tail"}
    term = ewaldine.LennardJones(types=[0, 1] * 108, c6=c6, c12=c12, cutoff=CUTOFF, **fields)
    result = ewaldine.compute(positions, np.zeros(216), 2.4 * np.eye(3), lennard_jones=term)
    actual = [result.terms["lennard_jones"], result.terms["lennard_jones_long_range"]]
    assert actual == pytest.approx(energies, rel=TOLERANCES["single"])
    assert measure_force_error(result.forces, forces) < TOLERANCES["single"]
