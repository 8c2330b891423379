"""Prints a hash of the results of each feature. A refactoring must leave the output unchanged on one machine."""

import argparse
import dataclasses
import hashlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import ewaldine
import ewaldine.torch

CELL = np.array([[3.0, 0, 0], [0.6, 3.2, 0], [-0.5, 0.8, 3.4]])
RNG = np.random.default_rng(1)
POSITIONS = (np.indices((12, 12, 12)).reshape(3, -1).T + RNG.uniform(0, 0.6, (1728, 3))) / 12 @ CELL
CHARGES = RNG.choice([-0.8, 0.0, 0.4, 0.5], len(POSITIONS))
PROBES = RNG.uniform(0.2, 0.8, (50, 3)) @ CELL
EXCLUSIONS = {"exclusions": np.arange(600).reshape(-1, 2), "exclusion_scales": np.tile([0, 0.5], 150)}
ALL_OUTPUTS = {"virial": True, "potentials": True, "atom_energies": True, "atom_virials": True, "probes": PROBES}

Cases = Iterator[tuple[str, Any]]


def compute_plan_cases(options: dict[str, Any]) -> Cases:
    perturbed_charges = np.where(np.arange(len(CHARGES)) < 9, 0.1, CHARGES)
    for tolerance, split in itertools.product([1e-2, 1e-3, 2e-5], ["erfc", "prolate"]):
        parameters = ewaldine.choose_parameters(POSITIONS, CHARGES, CELL, tolerance, split=split, **EXCLUSIONS)
        plan = ewaldine.Plan(CELL, parameters, **EXCLUSIONS, **options)
        yield f"{split} {tolerance}", (plan.compute(POSITIONS, CHARGES, **ALL_OUTPUTS), plan.precision)
    for order, grid in zip(range(3, 9), [(24, 24, 28), (25, 27, 30), (34, 38, 23)] * 2, strict=True):
        plan = ewaldine.Plan(CELL, ewaldine.Parameters.spme(alpha=3, cutoff=1, grid=grid, order=order), **options)
        yield f"order {order}", plan.compute(POSITIONS, CHARGES, terms=["mesh"], energy=False)
    plan = ewaldine.Plan(CELL, parameters, **EXCLUSIONS, **options)
    for term in ["mesh", "pairs", "exclusions", "self", "background"]:
        yield term, plan.compute(POSITIONS, CHARGES, terms=[term], **ALL_OUTPUTS)
    yield "probes only", plan.compute(POSITIONS, CHARGES, energy=False, forces=False, probes=PROBES)
    yield "potential grid", plan.compute(POSITIONS, CHARGES, terms="mesh", potential_grid=(110, 100, 101))
    yield "accumulate", plan.compute(POSITIONS, CHARGES, forces=np.ones_like(POSITIONS), accumulate=True)
    for name, states in [
        ("few", [perturbed_charges]),
        ("five", [perturbed_charges] * 4),
        ("many", [CHARGES[::-1].copy()]),
    ]:
        weights = np.linspace(0.2, 0.5, 1 + len(states))
        yield f"states {name}", plan.compute(POSITIONS, [CHARGES, *states], weights=weights, **ALL_OUTPUTS)
    stages = ewaldine.Stages(plan)
    for count in [len(CHARGES), 0]:
        stages.spread(POSITIONS[:count], CHARGES[:count])
        charge_grid = stages.read("real")
        stages.forward_fft()
        result = stages.solve()
        stages.inverse_fft()
        yield f"stages {count}", (charge_grid, result, stages.gather())
    plan.set_cell(1.1 * CELL)
    yield "set_cell", plan.compute(1.1 * POSITIONS, CHARGES, virial=True)
    yield "check_accuracy", (plan.check_accuracy(0.6 * POSITIONS, CHARGES), plan.parameters)
    for name, arguments in [("slab", {"periodic": (True, True, False)}), ("dispersion", {"interaction": "dispersion"})]:
        parameters = ewaldine.choose_parameters(POSITIONS, CHARGES, CELL, **arguments, **EXCLUSIONS)
        yield name, ewaldine.Plan(CELL, parameters, **EXCLUSIONS, **options).compute(POSITIONS, CHARGES, **ALL_OUTPUTS)


def compute_batch_cases(device: str, dtype: torch.dtype) -> Cases:
    arrays = POSITIONS, CHARGES, np.stack([CELL, 0.4 * CELL, 1.3 * CELL])
    inputs = [torch.tensor(array, dtype=dtype, device=device, requires_grad=True) for array in arrays]
    batch = torch.arange(len(CHARGES), device=device) % 7 % 3
    energies = ewaldine.torch.energy(*inputs, batch=batch)
    gradients = torch.autograd.grad(energies.sum(), inputs, create_graph=True)
    second_gradients = torch.autograd.grad(gradients[0].square().sum(), inputs)
    yield "batch", tuple(tensor.detach().cpu().numpy() for tensor in (energies, *gradients, *second_gradients))


def to_bytes(value: Any) -> bytes:
    if isinstance(value, ewaldine.Result):
        value = tuple(getattr(value, field.name) for field in dataclasses.fields(value))
    if isinstance(value, tuple):
        return b"".join(map(to_bytes, value))
    return value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", help="cpu or cuda")
    device = parser.parse_args().device
    for precision, dtype in [("single", torch.float32), ("double", torch.float64)]:
        for mixed in [False] if device == "cpu" else [False, True]:
            cases = compute_plan_cases({"device": device, "precision": precision, "mixed": mixed})
            for name, value in itertools.chain(cases, [] if mixed else compute_batch_cases(device, dtype)):
                print(hashlib.sha256(to_bytes(value)).hexdigest()[:16], precision, *["mixed"] * mixed, name)
