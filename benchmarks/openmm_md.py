"""The OpenMM plugin beside stock OpenMM: errors, speed, the drift of the energy and the density of water."""

import argparse
import copy
import gzip
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import openmm as mm
from openmm import app

import ewaldine.openmm
from ewaldine._water import build_water_box
from report import print_header, print_row

PROTEINS = {
    "DHFR": ("dhfr_jac_amber/JAC.prmtop", "dhfr_jac_amber/JAC.inpcrd"),
    "octahedron": ("trpzip2_truncoct/tz2.truncoct.parm7", "trpzip2_truncoct/tz2.truncoct.rst7"),
}
STEP, RECIPROCAL, UNUSED = 0.002, 1, 2
Model = tuple[mm.System, np.ndarray]


def load_protein(directory: Path, name: str) -> Model:
    with tempfile.TemporaryDirectory() as temporary_directory:
        top, crd = (Path(temporary_directory, kind) for kind in ("top", "crd"))
        for target, source in zip((top, crd), PROTEINS[name], strict=True):
            target.write_bytes(gzip.decompress((directory / f"{source}.gz").read_bytes()))
        restart = app.AmberInpcrdFile(str(crd))
        topology = app.AmberPrmtopFile(str(top), periodicBoxVectors=restart.boxVectors)
    return topology.createSystem(app.PME, 0.9, app.HBonds), restart.getPositions(asNumpy=True)


def make_spce_water(edge: float) -> Model:
    positions, charges, cell, _ = build_water_box(edge)
    system, force = mm.System(), mm.NonbondedForce()
    system.setDefaultPeriodicBoxVectors(*cell)
    for first in range(0, len(charges), 3):
        for k, (mass, epsilon) in enumerate(((15.9994, 0.65), (1.008, 0), (1.008, 0))):
            system.addParticle(mass)
            force.addParticle(float(charges[k]), 0.3166, epsilon)
        for i, j, length in ((0, 1, 0.1), (0, 2, 0.1), (1, 2, 0.1633)):
            system.addConstraint(first + i, first + j, length)
            force.addException(first + i, first + j, 0, 1, 0)
    force.setNonbondedMethod(force.PME)
    system.addForce(force)
    return system, positions


def get_nonbonded_force(system: mm.System) -> mm.NonbondedForce:
    return next(force for force in system.getForces() if isinstance(force, mm.NonbondedForce))


def create_contexts(
    model: Model, integrator: mm.Integrator, platform: tuple, equilibrate: bool = True
) -> Iterator[mm.Context]:
    """The stock Context, and then the accelerated one in the same state."""
    system, positions = model
    get_nonbonded_force(system).setReciprocalSpaceForceGroup(RECIPROCAL)
    context = mm.Context(system, copy.deepcopy(integrator), *platform)
    context.setPositions(positions)
    if equilibrate:
        mm.LocalEnergyMinimizer.minimize(context, maxIterations=40)
        context.setVelocitiesToTemperature(300, 1)
    state = context.getState(positions=True, velocities=True)
    yield context
    ewaldine.openmm.accelerate(system)
    context = mm.Context(system, copy.deepcopy(integrator), *platform)
    context.setState(state)
    yield context


def print_errors(name: str, model: Model, platform: tuple) -> None:
    def evaluate(context: mm.Context) -> tuple[float, np.ndarray]:
        state = context.getState(energy=True, forces=True)
        return state.getPotentialEnergy()._value, state.getForces(asNumpy=True)._value

    converged = copy.deepcopy(model[0])
    get_nonbonded_force(converged).setEwaldErrorTolerance(1e-6)
    reference_context = mm.Context(converged, mm.VerletIntegrator(STEP), mm.Platform.getPlatform("Reference"))
    reference_context.setPositions(model[1])
    energy, forces = evaluate(reference_context)
    results = [
        evaluate(context) for context in create_contexts(model, mm.VerletIntegrator(STEP), platform, equilibrate=False)
    ]
    relative = (np.linalg.norm(value - forces) / np.linalg.norm(forces) for _, value in results)
    print_row(name, *(f"{error:.4e}" for error in relative), *(f"{value - energy:.1f}" for value, _ in results))


def time_step(context: mm.Context, groups: int, seconds: float) -> float:
    integrator = context.getIntegrator()
    integrator.setIntegrationForceGroups(groups)

    def run(steps: int) -> float:
        start = time.perf_counter()
        integrator.step(steps)
        context.getState(energy=True, groups={UNUSED})
        return (time.perf_counter() - start) / steps

    run(2)
    steps = max(3, round(seconds / run(5)))
    # On a GPU OpenMM reorders the atoms every 250 steps.
    return run(250 * round(steps / 250) if steps > 125 else steps)


def print_speed(name: str, model: Model, platform: tuple, seconds: float) -> None:
    """The reciprocal time is that of a step with this force group alone, less that of one with none."""
    contexts = list(create_contexts(model, mm.LangevinMiddleIntegrator(300, 1, STEP), platform))
    step_times = np.median(
        [[time_step(timed_context, -1, seconds) for timed_context in contexts] for _ in range(5)], axis=0
    )
    # The speed-up if the mesh took no time.
    max_speedup = step_times[0] / np.median([time_step(contexts[1], ~(1 << RECIPROCAL), seconds / 2) for _ in range(3)])
    for integrator in (context.getIntegrator() for context in contexts):
        # Friction replaces the pair forces, so that atoms diffuse as in water. On a CPU they would only cost searches.
        integrator.setFriction(30)
        integrator.setStepSize(STEP if platform[0].getName() == "CUDA" else 1e-7)
    parts = [
        [
            [time_step(timed_context, 1 << group, seconds / 2) for group in (RECIPROCAL, UNUSED)]
            for timed_context in contexts
        ]
        for _ in range(3)
    ]
    mesh = np.median(parts, axis=0) @ [1, -1]
    rates = 86.4 * STEP / step_times
    figures = (*rates, rates[1] / rates[0], max_speedup, *(1e6 * mesh), mesh[0] / mesh[1])
    print_row(name, model[0].getNumParticles(), *(f"{x:.4g}" for x in figures), ewaldine.openmm.describe(contexts[1]))


def format_mean_and_error(blocks: np.ndarray, digits: int) -> str:
    return f"{blocks.mean():.{digits}f} ± {blocks.std(ddof=1) / np.sqrt(len(blocks)):.{digits}f}"


def sample_blocks(context: mm.Context, steps: int, read) -> np.ndarray:
    """Ten blocks of fifty samples, after one block of equilibration."""
    values = []
    for _ in range(550):
        context.getIntegrator().step(steps // 500)
        values.append(read(context.getState(energy=True)))
    return np.reshape(values, (11, 50))[1:]


def print_drift(model: Model, platform: tuple, steps: int) -> None:
    integrator = mm.VerletIntegrator(STEP)
    integrator.setConstraintTolerance(1e-8)
    results = []
    for context in create_contexts(model, integrator, platform):
        energies = sample_blocks(
            context, steps, lambda state: (state.getKineticEnergy() + state.getPotentialEnergy())._value
        )
        results.append(np.diff(energies.mean(axis=1)) / (1e-3 * STEP * steps / 10) / model[0].getNumParticles())
    print_row("drift, kJ/mol/ns for each atom", *(format_mean_and_error(blocks, 4) for blocks in results))


def print_density(model: Model, platform: tuple, steps: int) -> None:
    model[0].addForce(mm.MonteCarloBarostat(1, 300))
    mass = 1.66054 * 18.0154 * model[0].getNumParticles() / 3
    results = [
        sample_blocks(context, steps, lambda state: mass / state.getPeriodicBoxVolume()._value).mean(axis=1)
        for context in create_contexts(model, mm.LangevinMiddleIntegrator(300, 1, STEP), platform)
    ]
    print_row("density, kg/m^3", *(format_mean_and_error(blocks, 1) for blocks in results))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["errors", "speed", "physics"])
    parser.add_argument("--platform", default="CUDA", choices=["CUDA", "CPU"])
    parser.add_argument("--precision", default="mixed")
    parser.add_argument("--edges", type=float, nargs="*", default=[9.9, 21.6], help="of the water, in nm")
    parser.add_argument("--seconds", type=float, default=1, help="of each timing")
    parser.add_argument("--steps", type=int, default=200_000, help="for the drift and for the density")
    parser.add_argument("--systems", type=Path, default=Path(__file__).parents[2] / "shared/reference/systems")
    options = parser.parse_args()
    properties = {"Precision": options.precision} if options.platform == "CUDA" else {}
    platform = mm.Platform.getPlatform(options.platform), properties
    if "errors" in options.parts:
        print_header("Errors", "system", "stock forces", "our forces", "stock energy, kJ/mol", "our energy")
        for name in PROTEINS:
            print_errors(name, load_protein(options.systems, name), platform)
    if "speed" in options.parts:
        print_header(
            "Speed",
            "system",
            "atoms",
            "stock ns/day",
            "ours",
            "gain",
            "with no mesh",
            "stock reciprocal, us",
            "ours",
            "gain",
            "mesh",
        )
        print_speed("DHFR", load_protein(options.systems, "DHFR"), platform, options.seconds)
        for edge in options.edges:
            print_speed("water", make_spce_water(edge), platform, options.seconds)
    if "physics" in options.parts:
        print_header("Long runs", "quantity", "stock", "ours")
        print_drift(load_protein(options.systems, "DHFR"), platform, options.steps)
        print_density(make_spce_water(4.0), platform, options.steps)


if __name__ == "__main__":
    main()
