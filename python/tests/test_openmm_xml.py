"""OpenMM's serialised System and State, against OpenMM's own energy."""

import numpy as np
import pytest
from file_helpers import run_energy, write_file

mm = pytest.importorskip("openmm")


def create_context(method):
    system, force, rng = mm.System(), mm.NonbondedForce(), np.random.default_rng(1)
    system.setDefaultPeriodicBoxVectors(*np.diag([3.0, 3, 3]))
    for charge in (0.3, -0.4, 0.2, 0.4, -0.5, 0):
        system.addParticle(1)
        force.addParticle(charge, 1, 0)
    for i, j, product in ((0, 1, 0), (2, 0, -0.07), (3, 4, 0.1), (4, 5, 0)):
        force.addException(i, j, product, 1, 0)
    force.addGlobalParameter("coupling", 1)
    force.addParticleParameterOffset("coupling", 1, 0.2, 0, 0)
    force.addParticleParameterOffset("coupling", 5, -0.2, 0, 0)
    force.addExceptionParameterOffset("coupling", 2, 0.3, 0, 0)
    force.setNonbondedMethod(method)
    force.setEwaldErrorTolerance(1e-8)
    system.addForce(force)
    context = mm.Context(system, mm.VerletIntegrator(1), mm.Platform.getPlatform("Reference"))
    context.setPeriodicBoxVectors(*np.diag([2.1, 2.2, 2.3]))
    context.setPositions(rng.uniform(0, 1, (6, 3)))
    return context


def write_state(path, context, coupling):
    context.setParameter("coupling", coupling)
    state = context.getState(positions=True, parameters=True, energy=True)
    return write_file(path, mm.XmlSerializer.serialize(state)), state.getPotentialEnergy()._value


@pytest.mark.parametrize("method", ["Ewald", "NoCutoff"])
def test_system_and_state(cli, method, tmp_path):
    context = create_context(getattr(mm.NonbondedForce, method))
    system = write_file(tmp_path / "system.xml", mm.XmlSerializer.serialize(context.getSystem()))
    states = {value: write_state(tmp_path / f"{value}.xml", context, value) for value in (1, 0.25)}
    for path, expected in states.values():
        assert run_energy(cli, system, path, "--tolerance", 1e-8)[0]["energy"] == pytest.approx(expected, abs=1e-3)
    assert "sets the parameter coupling" in cli("energy", system, states[1][0], states[0.25][0])[2]
    assert "topology first" in cli("energy", states[1][0], system)[2]
