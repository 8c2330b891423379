"""The plugin against stock OpenMM. Errors are relative to the Reference platform with equal alpha and a finer grid."""

import copy
import gzip
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ewaldine._water import build_water_box

mm = pytest.importorskip("openmm")
app = pytest.importorskip("openmm.app")
plugin = pytest.importorskip("ewaldine.openmm", exc_type=ImportError)

CUBE = 2.0 * np.eye(3)
SKEWED = np.array([[2.2, 0, 0], [0.7, 2.1, 0], [-0.9, 0.8, 1.9]])
RECIPROCAL = 5


@pytest.fixture(params=["CPU", "CUDA single", "CUDA mixed", "CUDA double"])
def platform(request):
    name, *precision = request.param.split()
    try:
        return mm.Platform.getPlatform(name), {"Precision": precision[0]} if precision else {"Threads": "3"}
    except mm.OpenMMException:
        pytest.skip(f"OpenMM has no {name} platform here")


def make_water(cell=CUBE, method="PME", sites=False):
    """SPC/E. With sites, the oxygens' charges sit on them."""
    molecules = build_water_box(cell).positions.reshape(-1, 3, 3)
    system, force = mm.System(), mm.NonbondedForce()
    system.setDefaultPeriodicBoxVectors(*cell)
    atoms = [(16, 0 if sites else -0.8476, 0.65), (1, 0.4238, 0), (1, 0.4238, 0)] + [(0, -0.8476, 0)] * sites
    for first in range(0, len(atoms) * len(molecules), len(atoms)):
        for k, (mass, charge, epsilon) in enumerate(atoms):
            system.addParticle(mass)
            force.addParticle(charge, 0.3166, epsilon)
            for other in range(k):
                force.addException(first + other, first + k, 0, 1, 0)
        for i, j, length in ((0, 1, 0.1), (0, 2, 0.1), (1, 2, 0.1633)):
            system.addConstraint(first + i, first + j, length)
        if sites:
            system.setVirtualSite(first + 3, mm.ThreeParticleAverageSite(first, first + 1, first + 2, 0.8, 0.1, 0.1))
    if sites:
        molecules = np.concatenate([molecules, np.array([[0.8, 0.1, 0.1]]) @ molecules], axis=1)
    force.setNonbondedMethod(getattr(force, method))
    force.setCutoffDistance(0.8)
    force.setReciprocalSpaceForceGroup(RECIPROCAL)
    system.addForce(force)
    return system, molecules.reshape(-1, 3)


def copy_and_accelerate(system):
    plugin.accelerate(system := copy.deepcopy(system))
    return system


def create_context(system, positions, platform, integrator=None):
    if integrator is None:
        integrator = mm.LangevinMiddleIntegrator(300, 5, 0.001)
        integrator.setRandomNumberSeed(1)
    context = mm.Context(system, integrator, *platform)
    context.setPositions(positions)
    return context


def compute_energy_and_forces(context, groups=-1):
    state = context.getState(energy=True, forces=True, groups=groups)
    return state.getPotentialEnergy()._value, state.getForces(asNumpy=True)._value


def compute_mesh_forces(context):
    """Without the energy a GPU takes another path."""
    return context.getState(forces=True, groups={RECIPROCAL}).getForces(asNumpy=True)._value


def compute_rms(forces):
    return np.sqrt(np.mean(np.sum(forces**2, axis=1)))


def get_nonbonded_forces(system):
    return [force for force in system.getForces() if isinstance(force, mm.NonbondedForce)]


def assert_as_accurate_as_stock(context, platform):
    """In the state that the Context is in, with the parameters that its System has now."""
    stock = copy.deepcopy(context.getSystem())
    stock.removeForce([force.getName() for force in stock.getForces()].index("Ewaldine"))
    fine = copy.deepcopy(stock)
    grid = [round(26 * vector[a]._value) for a, vector in enumerate(context.getState().getPeriodicBoxVectors())]
    for force, context_force in zip(get_nonbonded_forces(fine), get_nonbonded_forces(context.getSystem()), strict=True):
        force.setPMEParameters(context_force.getPMEParametersInContext(context)[0], *grid)
        if force.getNonbondedMethod() == force.LJPME:
            force.setLJPMEParameters(context_force.getLJPMEParametersInContext(context)[0], *grid)
    state = context.getState(positions=True, parameters=True)
    rival, reference_context = (
        create_context(system, state.getPositions(), context_platform)
        for system, context_platform in ((stock, platform), (fine, [mm.Platform.getPlatform("Reference")]))
    )
    rival.setState(state)
    reference_context.setState(state)
    assert plugin.describe(rival) is None

    energy, forces = compute_energy_and_forces(reference_context, {RECIPROCAL})
    ewaldine_result, stock_result = (compute_energy_and_forces(source, {RECIPROCAL}) for source in (context, rival))
    assert "prolate" in plugin.describe(context)
    assert compute_rms(ewaldine_result[1] - forces) <= compute_rms(stock_result[1] - forces)
    assert ewaldine_result[0] == pytest.approx(energy, rel=1e-6, abs=abs(stock_result[0] - energy))
    assert compute_rms(compute_mesh_forces(context) - ewaldine_result[1]) < 1e-3
    # The other force groups are OpenMM's own, and a plain State holds each part once.
    other_groups, total = compute_energy_and_forces(rival, ~(1 << RECIPROCAL)), compute_energy_and_forces(context)
    assert total[0] == pytest.approx(ewaldine_result[0] + other_groups[0], abs=2e-6 * abs(energy))
    assert compute_rms(total[1] - ewaldine_result[1] - other_groups[1]) < 2e-5 * compute_rms(total[1])


@pytest.mark.parametrize("method", ["PME", "LJPME"])
@pytest.mark.parametrize("cell", [CUBE, SKEWED], ids=["cube", "skewed"])
def test_charged_water(platform, method, cell):
    system, positions = make_water(cell, method)
    system.getForce(0).setParticleParameters(0, 2.0, 0.3, 0.6)
    system.getForce(0).addException(0, 7, 0.3, 0.3, 0.1)
    context = create_context(copy_and_accelerate(system), positions, platform)
    assert_as_accurate_as_stock(context, platform)
    assert len(plugin.describe(context).splitlines()) == (2 if method == "LJPME" else 1)


@pytest.mark.parametrize("kind", ["far", "droplet", "charged"])
def test_hard_inputs(platform, kind):
    system, positions = make_water()
    if kind == "far":
        positions -= positions[0]
        positions[0] = -0.0, -1e-20, 0
        positions[3:9] += np.repeat([[3, 0, -3], [-10, 10, 0]], 3, axis=0) @ CUBE
    elif kind == "droplet":
        system.setDefaultPeriodicBoxVectors(*np.diag([4, 4, 6.0]))
    else:
        for index in range(0, 90, 3):
            get_nonbonded_forces(system)[0].setParticleParameters(index, 30 if index else -1e3, 0.3166, 0.65)
    assert_as_accurate_as_stock(create_context(copy_and_accelerate(system), positions, platform), platform)


def test_a_large_system_on_a_gpu(platform):
    """Its mesh is launched later. The reference is stock OpenMM, since the Reference platform would take minutes."""
    if platform[1].get("Precision") != "mixed":
        pytest.skip("one precision of the CUDA platform is enough")
    system, positions = make_water(17.6 * np.eye(3))
    plugin_context, stock = (
        create_context(variant, positions, platform) for variant in (copy_and_accelerate(system), system)
    )
    for _ in range(2):
        (energy, forces), expected = (
            compute_energy_and_forces(context, {RECIPROCAL}) for context in (plugin_context, stock)
        )
        assert energy == pytest.approx(expected[0], rel=1e-5)
        assert compute_rms(forces - expected[1]) < 0.01 * compute_rms(forces)
        assert compute_rms(compute_mesh_forces(plugin_context) - forces) < 1e-3
        assert compute_rms(
            compute_energy_and_forces(plugin_context)[1]
            - compute_energy_and_forces(plugin_context, ~(1 << RECIPROCAL))[1]
            - forces
        ) < 0.01 * compute_rms(forces)
        mm.LocalEnergyMinimizer.minimize(plugin_context, maxIterations=10)
        plugin_context.getIntegrator().step(5)
        stock.setState(plugin_context.getState(positions=True))


def test_virtual_sites(platform):
    system, positions = make_water(sites=True)
    assert_as_accurate_as_stock(create_context(copy_and_accelerate(system), positions, platform), platform)


@pytest.mark.parametrize("barostat", ["isotropic", "flexible"])
def test_minimising_and_a_barostat(platform, barostat):
    """It runs long enough for the CUDA platform to reorder the molecules."""
    system, positions = make_water(SKEWED)
    force = {"isotropic": mm.MonteCarloBarostat, "flexible": mm.MonteCarloFlexibleBarostat}[barostat](1, 300, 3)
    force.setRandomNumberSeed(1)
    system.addForce(force)
    context = create_context(copy_and_accelerate(system), positions, platform)
    before = compute_energy_and_forces(context)[0]
    mm.LocalEnergyMinimizer.minimize(context, maxIterations=30)
    assert compute_energy_and_forces(context)[0] < before - 1000
    # The volume takes a random walk, which may end where it began.
    volumes = []
    for _ in range(30):
        context.getIntegrator().step(10)
        volumes.append(context.getState().getPeriodicBoxVolume()._value)
    assert np.ptp(volumes) > 1e-3 * np.linalg.det(SKEWED)
    assert_as_accurate_as_stock(context, platform)


@pytest.mark.parametrize("scale", [0.85, 1.02, 1.3])
def test_a_cell_far_from_the_default(platform, scale):
    system, positions = make_water()
    context = create_context(copy_and_accelerate(system), positions, platform)
    context.getState(forces=True)
    context.setPeriodicBoxVectors(*(scale * CUBE))
    context.setPositions(scale * positions)
    assert_as_accurate_as_stock(context, platform)


def test_the_users_handle_updates_a_live_context(platform):
    system, positions = make_water(method="LJPME")
    (force,) = get_nonbonded_forces(system)
    plugin.accelerate(system)
    context = create_context(system, positions, platform)
    mm.LocalEnergyMinimizer.minimize(context, maxIterations=20)
    context.getIntegrator().step(260)
    for atom, charge in ((30, 1.0), (400, -1.5)):
        force.setParticleParameters(atom, charge, 0.25, 0.3)
        force.updateParametersInContext(context)
    assert_as_accurate_as_stock(context, platform)


@pytest.mark.parametrize("method", ["PME", "LJPME"])
def test_parameter_offsets(platform, method):
    system, positions = make_water(method=method)
    force = system.getForce(0)
    force.addGlobalParameter("a", 0.5)
    force.addGlobalParameter("b", 0)
    for name, atom, *scales in (("a", 3, 1.0, 0.01, 0.2), ("b", 3, -0.5, 0, 0), ("b", 300, 2.0, -0.05, 0.4)):
        force.addParticleParameterOffset(name, atom, *scales)
    force.addExceptionParameterOffset("b", 0, 0.1, 0, 0)
    context = create_context(copy_and_accelerate(system), positions, platform)
    assert_as_accurate_as_stock(context, platform)
    context.setParameter("b", 0.8)
    assert_as_accurate_as_stock(context, platform)
    (force,) = get_nonbonded_forces(context.getSystem())
    force.setParticleParameterOffset(0, "a", 3, -2.0, 0, 0)
    force.updateParametersInContext(context)
    assert_as_accurate_as_stock(context, platform)


def test_two_forces_and_charges_that_start_at_zero(platform):
    system, positions = make_water()
    second = copy.deepcopy(system.getForce(0))
    second.addGlobalParameter("on", 0)
    for atom in range(system.getNumParticles()):
        second.setParticleParameters(atom, 0, 0.05, 0.01)
        second.addParticleParameterOffset("on", atom, (-0.4, 0.1, 0.3)[atom % 3], 0, 0)
    system.addForce(second)
    context = create_context(copy_and_accelerate(system), positions, platform)
    assert_as_accurate_as_stock(context, platform)
    context.setParameter("on", 1)
    assert_as_accurate_as_stock(context, platform)


def test_crystal_accuracy(platform):
    """Its error is in a few Bragg peaks, which the error model does not account for."""
    sites = np.indices((8, 8, 8)).reshape(3, -1).T
    system, force = mm.System(), mm.NonbondedForce()
    system.setDefaultPeriodicBoxVectors(*(8 * 0.282 * np.eye(3)))
    for site in sites:
        system.addParticle(23)
        force.addParticle((-1.0) ** site.sum(), 0.2, 0.1)
    force.setNonbondedMethod(force.PME)
    force.setReciprocalSpaceForceGroup(RECIPROCAL)
    system.addForce(force)
    positions = 0.282 * sites + np.random.default_rng(1).normal(0.03, 0.002, sites.shape)
    assert_as_accurate_as_stock(create_context(copy_and_accelerate(system), positions, platform), platform)


def test_checkpoints_and_xml(platform):
    system, positions = make_water()
    first = create_context(copy_and_accelerate(system), positions, platform, mm.VerletIntegrator(0.0005))
    mm.LocalEnergyMinimizer.minimize(first, maxIterations=20)
    first.getIntegrator().step(20)
    checkpoint = first.createCheckpoint()
    restored = mm.XmlSerializer.deserialize(mm.XmlSerializer.serialize(first.getSystem()))
    second = mm.Context(restored, mm.VerletIntegrator(0.0005), *platform)
    second.loadCheckpoint(checkpoint)
    final_positions = []
    for context in (first, second):
        context.getIntegrator().step(10)
        final_positions.append(context.getState(positions=True).getPositions(asNumpy=True)._value)
    assert plugin.describe(second) == plugin.describe(first) != ""
    np.testing.assert_allclose(*final_positions, atol=2e-6, rtol=0)

    # States pass between accelerated and stock Contexts, and so do the mesh's parameters.
    stock = create_context(system, positions, platform)
    stock.setState(second.getState(positions=True, parameters=True))
    assert compute_energy_and_forces(stock)[0] == pytest.approx(compute_energy_and_forces(second)[0], abs=0.5)
    assert get_nonbonded_forces(restored)[0].getPMEParametersInContext(second) == system.getForce(
        0
    ).getPMEParametersInContext(stock)
    second.reinitialize(preserveState=True)
    assert_as_accurate_as_stock(second, platform)


def test_simulation_reports_match_stock(platform):
    system, positions = make_water()
    system.getForce(0).setReciprocalSpaceForceGroup(-1)
    reports = []
    for variant in (system, copy_and_accelerate(system)):
        simulation = app.Simulation(app.Topology(), variant, mm.VerletIntegrator(0.0002), *platform)
        simulation.context.setPositions(positions)
        simulation.reporters.append(app.StateDataReporter(text := io.StringIO(), 2, potentialEnergy=True))
        simulation.step(6)
        reports.append(np.loadtxt(text.getvalue().splitlines()))
    np.testing.assert_allclose(*reports, atol=0.5, rtol=0)


def test_context_recovers_from_non_finite_positions(platform):
    system, positions = make_water()
    context = create_context(copy_and_accelerate(system), positions, platform)
    expected = compute_mesh_forces(context)
    for request in ({"forces": True}, {"energy": True}):
        invalid_positions = positions.copy()
        invalid_positions[5] = np.nan
        try:
            context.setPositions(invalid_positions)
            state = context.getState(**request)
            assert "forces" in request or np.isnan(state.getPotentialEnergy()._value)
        except mm.OpenMMException as error:
            assert "NaN" in str(error)
        context.setPositions(positions)
        assert compute_rms(compute_mesh_forces(context) - expected) < 1e-3


def test_contexts_on_several_threads(platform):
    system, positions = make_water()
    contexts = [
        create_context(copy_and_accelerate(system), positions, platform, mm.VerletIntegrator(1e-5)) for _ in range(3)
    ]

    def run(context):
        context.getIntegrator().step(20)
        return compute_energy_and_forces(context)[0]

    with ThreadPoolExecutor(3) as pool:
        energies = list(pool.map(run, contexts))
    assert np.ptp(energies) < 0.1


def test_default_platform():
    names = [mm.Platform.getPlatform(k).getName() for k in range(mm.Platform.getNumPlatforms())]
    assert len(names) == len(set(names))
    system, positions = make_water()
    context = create_context(copy_and_accelerate(system), positions, [])
    assert (plugin.describe(context) is not None) == (context.getPlatform().getName() in ("CPU", "CUDA"))


def test_accelerate_rejects_invalid_systems():
    with pytest.raises(TypeError, match=r"openmm\.System"):
        plugin.accelerate(mm.NonbondedForce())
    with pytest.raises(ValueError, match="no NonbondedForce"):
        plugin.accelerate(mm.System())
    for method in ("Ewald", "CutoffPeriodic"):
        with pytest.raises(ValueError, match="neither PME nor LJPME"):
            plugin.accelerate(make_water(method=method)[0])


@pytest.mark.parametrize(("name", "value"), [("UseCpuPme", "true"), ("DeviceIndex", "0,0")])
def test_unsupported_cuda_properties_are_rejected(platform, name, value):
    if platform[0].getName() != "CUDA":
        pytest.skip("these are the CUDA platform's properties")
    system, positions = make_water()
    with pytest.raises(mm.OpenMMException, match=name):
        create_context(copy_and_accelerate(system), positions, (platform[0], {name: value}))


def test_unsupported_cases_use_the_stock_kernel(platform):
    system, positions = make_water()
    plugin.accelerate(system)
    plugin.accelerate(system)
    assert system.getNumForces() == 2
    assert plugin.describe(create_context(system, positions, [mm.Platform.getPlatform("Reference")])) is None
    system.getForce(0).setNonbondedMethod(mm.NonbondedForce.CutoffPeriodic)
    context = create_context(system, positions, platform)
    system = make_water(method="CutoffPeriodic")[0]
    assert compute_energy_and_forces(context)[0] == pytest.approx(
        compute_energy_and_forces(create_context(system, positions, platform))[0], abs=0.05
    )
    assert plugin.describe(context) is None


@pytest.mark.parametrize("files", ["dhfr_jac_amber/JAC.*", "trpzip2_truncoct/tz2.*"])
def test_proteins(platform, files, reference, tmp_path):
    paths = {path.stem.rsplit(".")[-1]: path for path in (reference / "systems").glob(files)}
    for kind, path in paths.items():
        (tmp_path / ("top" if kind.startswith("p") else "crd")).write_bytes(gzip.decompress(path.read_bytes()))
    restart = app.AmberInpcrdFile(str(tmp_path / "crd"))
    topology = app.AmberPrmtopFile(str(tmp_path / "top"), periodicBoxVectors=restart.boxVectors)
    system = topology.createSystem(nonbondedMethod=app.PME, nonbondedCutoff=0.9)
    get_nonbonded_forces(system)[0].setReciprocalSpaceForceGroup(RECIPROCAL)
    assert_as_accurate_as_stock(create_context(copy_and_accelerate(system), restart.positions, platform), platform)


def test_marker_force_survives_renaming_and_serialization(platform):
    stock, positions = make_water()
    renamed = copy_and_accelerate(stock)
    for index, force in enumerate(renamed.getForces()):
        force.setName(f"force {index}")
    renamed = mm.XmlSerializer.clone(renamed)
    assert copy_and_accelerate(renamed).getNumForces() == 2

    named = copy.deepcopy(stock)
    named.addForce(marker := mm.CustomAngleForce("0"))
    marker.setName("Ewaldine")
    for system in (renamed, named):
        compute_energy_and_forces(context := create_context(system, positions, platform))
        assert "grid" in plugin.describe(context)
