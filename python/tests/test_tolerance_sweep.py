"""The default tolerance on systems that stress the error model. `make release-check` runs 80 times as many."""

import os
from pathlib import Path

import numpy as np
import pytest
from file_helpers import run_energy
from hard_systems import FAMILIES, Reference, System, make_dispersion_system, make_system

import ewaldine

TOLERANCE = 1e-4
SEEDS = range(160 if os.environ.get("EWALDINE_FULL_SWEEPS") else 2)
DTYPES = (np.float32, np.float64)


def measure_compute_errors(system, interaction, device):
    reference = Reference(system, interaction)
    options = {"exclusions": system.exclusions, "interaction": interaction, "potentials": True, "virial": True}
    return [
        reference.measure_largest_error(
            ewaldine.compute(system.positions.astype(dtype), system.charges, system.cell, device=device, **options)
        )
        for dtype in DTYPES
    ]


def measure_torch_errors(system, device):
    torch = pytest.importorskip("torch")
    reference, errors = Reference(system._replace(exclusions=None)), []
    for dtype in DTYPES:
        inputs = [torch.tensor(array.astype(dtype), device=device, requires_grad=True) for array in system[:3]]
        energy = ewaldine.torch.energy(*inputs)
        energy.backward()
        outputs = {"energy": energy.detach(), "forces": -inputs[0].grad, "potentials": inputs[1].grad}
        errors.append(max(reference.measure_error(name, value.cpu().numpy()) for name, value in outputs.items()))
    return errors


MEASUREMENTS = {
    "coulomb": lambda family, seed, device: measure_compute_errors(make_system(family, seed), "coulomb", device),
    "dispersion": lambda family, seed, device: measure_compute_errors(
        make_dispersion_system(family, seed), "dispersion", device
    ),
    "torch": lambda family, seed, device: measure_torch_errors(make_system(family, seed), device),
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("path", MEASUREMENTS)
def test_tolerance_holds(path, family, device, record_property):
    ratios = np.array([MEASUREMENTS[path](family, seed, device) for seed in SEEDS]) / TOLERANCE
    record_property("largest_error_over_tolerance", ratios.max(0).round(3).tolist())
    assert {seed: row.tolist() for seed, row in zip(SEEDS, ratios, strict=True) if not row.max() <= 1} == {}


@pytest.mark.parametrize(("family", "seed"), [("close_pairs", 6), ("rough_sheets", 125)])
def test_double_precision_keeps_each_component_of_a_huge_force(family, seed, device):
    """The closest pairs' dispersion forces are over 1e10 times the tolerance's unit."""
    system = make_dispersion_system(family, seed)
    parameters = ewaldine.choose_parameters(*system[:3], interaction="dispersion", device="cuda")
    result = ewaldine.compute(*system[:3], parameters=parameters, device=device, potentials=True, virial=True)
    assert Reference(system, "dispersion").measure_largest_error(result) <= TOLERANCE


@pytest.mark.parametrize(
    "path", sorted((Path(__file__).parent / "data/accuracy").iterdir()), ids=lambda path: path.stem
)
def test_tolerance_holds_against_a_plain_ewald_sum(path, device):
    stored = np.load(path)
    system = System(stored["positions"], stored["charges"], stored["cell"])
    interaction = "dispersion" if path.stem.startswith("dispersion") else "coulomb"
    reference = Reference(system, interaction)
    assert reference.measure_error("forces", stored["expected_forces"]) <= TOLERANCE / 100
    assert reference.measure_error("energy", stored["expected_energy"]) <= TOLERANCE / 100
    for precision in ("single", "double"):
        result = ewaldine.compute(*system[:3], interaction=interaction, precision=precision, device=device)
        assert reference.measure_largest_error(result) <= TOLERANCE


def test_the_command_line_keeps_the_tolerance_on_every_frame(cli, tmp_path):
    """A droplet evaporates and condenses again, which changes the unit of force 25-fold."""
    gas = np.random.default_rng(1).random((200, 3)) * 10
    frames, charges, cell = np.array([gas / 5, gas, gas / 5]), (-1.0) ** np.arange(200), 10 * np.eye(3)
    np.savez(tmp_path / "frames.npz", positions=frames, charges=charges, cell=cell)
    reports = run_energy(cli, tmp_path / "frames.npz")
    for positions, report in zip(frames, reports, strict=True):
        parameters = ewaldine.Parameters.from_dict(report["parameters"])
        result = ewaldine.Plan(cell, parameters, monitor_accuracy=False).compute(positions, charges)
        assert result.energy == pytest.approx(report["energy"], rel=1e-12)
        assert Reference(System(positions, charges, cell)).measure_largest_error(result) <= TOLERANCE
