"""The whole sum through ewaldine.compute on the CPU, beside torch-pme and OpenMM at the same measured force error."""

import itertools
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
import openmm
import torch
import torchpme
import vesin

import ewaldine
from ewaldine._water import Water, build_water_box
from report import print_header, print_row

EDGES = (1.05, 2.2, 4.7, 10.1)
CUTOFFS = (0.5, 0.7, 0.9)
Job = Callable[[], np.ndarray]
"""Returns the forces."""


def time_job(job: Job) -> float:
    times: list[float] = []
    while len(times) < 2 or (sum(times) < 0.2 and len(times) < 30):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def make_torch_pme_jobs(system: Water, cutoff: float, dtype: type) -> Iterator[Job]:
    """Yields jobs of increasing accuracy. Each includes the neighbour search."""
    positions, charges, cell = (torch.from_numpy(array.astype(dtype)) for array in system[:3])

    def job(calculator: torchpme.PMECalculator) -> np.ndarray:
        pairs, shifts = vesin.NeighborList(cutoff=cutoff, full_list=False).compute(
            system.positions, system.cell, True, "PS"
        )
        pairs = torch.from_numpy(pairs.astype(np.int64))
        r = positions.clone().requires_grad_()
        distances = (r[pairs[:, 1]] - r[pairs[:, 0]] + torch.from_numpy(shifts).to(r.dtype) @ cell).norm(dim=1)
        (charges @ calculator(charges[:, None], cell, r, pairs, distances)[:, 0]).backward()
        return -ewaldine.COULOMB_CONSTANT * r.grad.numpy()

    for spacing, widths in itertools.product((1.0, 0.7, 0.5, 0.35), (4.3, 4.8)):
        potential = torchpme.CoulombPotential(smearing=cutoff / widths)
        calculator = torchpme.PMECalculator(potential, spacing * 0.4 * cutoff, interpolation_nodes=6).to(
            positions.dtype
        )
        yield lambda calculator=calculator: job(calculator)


def make_openmm_jobs(system: Water, cutoff: float, with_set_up: bool) -> Iterator[Job]:
    """Yields jobs of increasing accuracy. Without set-up, the context exists and only its neighbour list is new."""
    force, model = openmm.NonbondedForce(), openmm.System()
    for charge in system.charges:
        model.addParticle(1)
        force.addParticle(charge, 0.1, 0)
    force.setNonbondedMethod(openmm.NonbondedForce.PME)
    force.setCutoffDistance(cutoff)
    model.setDefaultPeriodicBoxVectors(*system.cell)
    model.addForce(force)

    def create_context() -> openmm.Context:
        return openmm.Context(model, openmm.VerletIntegrator(1), openmm.Platform.getPlatformByName("CPU"))

    def job(context: openmm.Context | None, calls: list[int]) -> np.ndarray:
        context = context or create_context()
        calls[0] += 1
        context.setPositions(system.positions + calls[0] % 2 * system.cell[0])
        return context.getState(getEnergy=True, getForces=True).getForces(asNumpy=True)._value

    for tolerance in (4e-4, 2e-4, 1e-4, 5e-5, 2.5e-5, 1.2e-5):
        force.setEwaldErrorTolerance(tolerance)
        context, calls = None if with_set_up else create_context(), [0]
        yield lambda context=context, calls=calls: job(context, calls)


def time_fastest_job(families: list[Iterator[Job]], is_accurate: Callable[[Job], bool]) -> float:
    passing = (next(filter(is_accurate, jobs), None) for jobs in families)
    return min((time_job(job) for job in passing if job), default=np.nan)


def compare(edge: float, dtype: type) -> None:
    system = build_water_box(edge)
    system = system._replace(positions=system.positions.astype(np.float32).astype(np.float64))
    exact = ewaldine.compute(*system[:3], 1e-9).forces
    unit = ewaldine.COULOMB_CONSTANT * np.mean(system.charges**2) * (len(exact) / edge**3) ** (2 / 3)
    positions = system.positions.astype(dtype)

    def measure_error(job: Job) -> float:
        return float(np.sqrt(np.sum((job() - exact) ** 2) / len(exact)) / unit)

    def compute_forces() -> np.ndarray:
        return ewaldine.compute(positions, system.charges, system.cell, 1e-3).forces

    ewaldine_error, ewaldine_seconds = measure_error(compute_forces), time_job(compute_forces)

    def is_accurate(job: Job) -> bool:
        return measure_error(job) <= ewaldine_error

    # The largest cell tries torch-pme's shortest cutoff only, since the others take minutes.
    peers = [
        time_fastest_job(
            [make_torch_pme_jobs(system, cutoff, dtype) for cutoff in CUTOFFS[: 3 if edge < 5 else 1]], is_accurate
        )
    ]
    cutoffs = [cutoff for cutoff in CUTOFFS if cutoff < edge / 2 and dtype is np.float32]
    peers += [
        time_fastest_job([make_openmm_jobs(system, cutoff, set_up) for cutoff in cutoffs], is_accurate)
        for set_up in (True, False)
    ]
    cells = ("" if np.isnan(peer) else f"{1e3 * peer:,.1f} ({peer / ewaldine_seconds:.1f}x)" for peer in peers)
    print_row(f"{len(exact):,}", np.dtype(dtype), f"{ewaldine_error:.1e}", f"{1e3 * ewaldine_seconds:.2f}", *cells)


if __name__ == "__main__":
    print(ewaldine.devices()[0].name)
    print_header(
        "The whole sum, in ms", "atoms", "type", "error", "Ewaldine", "torch-pme", "OpenMM", "OpenMM without set-up"
    )
    for edge in map(float, sys.argv[1:] or EDGES):
        for dtype in (np.float32, np.float64):
            compare(edge, dtype)
