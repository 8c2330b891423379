"""Each feature through each interface, on water in a long, skewed cell that nothing is tuned to."""

import argparse
import contextlib
import importlib.util
import io
import tempfile
import time
from collections.abc import Callable, Iterator

import numpy as np

import c_api
import ewaldine
from ewaldine._water import Water, build_water_box
from ewaldine.cli import main as command
from report import print_header, print_row

SHAPE = np.array([[1, 0, 0], [0.37, 0.8, 0], [-0.21, 0.3, 1.25]])


Timings = Iterator[tuple[str, list[float]]]


def time_call(function: Callable[[], object]) -> float:
    """Returns the minimum time in seconds, after one call to warm up unless that is slow."""
    times: list[float] = []
    while not times or (times[0] < 2 and sum(times[1:]) < 0.3 and len(times) < 20):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def time_library(system: Water, device: str) -> Timings:
    """Through C, and then through NumPy, on arrays in host memory."""
    r, q, cell, exclusions = system
    target = {"device": device, "precision": "single"}
    states = np.array([q, np.where(np.arange(len(q)) < 30, 0, q)])
    # Where the cell cuts the water its oxygens clash, which would take double precision.
    inverse = np.linalg.inv(cell)
    inside = (r @ inverse < 1 - 0.25 * np.linalg.norm(inverse, axis=0)).all(1)
    c6 = np.where((q < 0) & inside, 0.05, 0).astype(q.dtype)
    probes, weights = r[::10] + 0.01, [0.5, 0.5]

    def allocate(*shape: int) -> np.ndarray:
        return np.empty(shape, np.float32)

    def time_step(charges: np.ndarray, c: dict, numpy: dict, c_choice: dict | None = None, **choice) -> list[float]:
        call = c_api.Plan(r, charges, cell, exclusions, **target, **c_choice or {}).bind(
            forces=allocate(len(q), 3), **c
        )
        parameters = ewaldine.choose_parameters(r, charges, cell, exclusions=exclusions, **choice, **target)
        plan = ewaldine.Plan(cell, parameters, exclusions=exclusions, **target)
        return [time_call(call), time_call(lambda: plan.compute(r, charges, **numpy))]

    baseline = ewaldine.choose_parameters(r, q, cell, **target)
    step_timing = ewaldine.time_step(r, q, cell, baseline, exclusions=exclusions, **target)
    yield "C++, a step in the device's memory", [step_timing.seconds]
    yield "C and NumPy, a step", time_step(q, {}, {})
    yield (
        "with virial and potentials",
        time_step(q, {"virial": 1, "potentials": allocate(len(q))}, {"virial": True, "potentials": True}),
    )
    state_fields = {"weights": c_api.ffi.new("double[]", weights), "state_energies": np.empty(2)}
    yield "with two states", time_step(states, state_fields, {"weights": weights})
    probe_fields = {
        "probes": probes,
        "probe_potentials": allocate(len(probes)),
        "probe_fields": allocate(len(probes), 3),
    }
    yield (
        "with a probe for every ten atoms",
        time_step(q, probe_fields | {"probe_count": len(probes)}, {"probes": probes}),
    )
    yield "with each atom's virial", time_step(q, {"atom_virials": allocate(len(q), 9)}, {"atom_virials": True})
    yield "dispersion", time_step(c6, {}, {}, {"interaction": c_api.lib.EWALDINE_DISPERSION}, interaction="dispersion")
    yield "a slab", time_step(q, {}, {}, {"open_axis": c_api.lib.EWALDINE_OPEN_C}, periodic=(True, True, False))
    yield (
        "one call with its set-up",
        [
            time_call(lambda: c_api.Plan(r, q, cell, exclusions, **target).bind(forces=allocate(len(q), 3))()),
            time_call(lambda: ewaldine.compute(r, q, cell, exclusions=exclusions, **target)),
        ],
    )
    yield "choosing parameters", [time_call(lambda: ewaldine.choose_parameters(r, q, cell, **target))]


def time_pytorch(system: Water, device: str) -> Timings:
    import torch

    inputs = [torch.tensor(value, dtype=torch.float32, device=device, requires_grad=True) for value in system[:3]]

    def compute_gradients(**options) -> tuple[torch.Tensor, ...]:
        return torch.autograd.grad(ewaldine.torch.energy(*inputs), inputs, **options)

    def run_training_step() -> None:
        torch.autograd.grad(compute_gradients(create_graph=True)[0].square().mean(), inputs)[2].tolist()

    compute_gradients()
    yield "PyTorch, energy and gradients", [time_call(lambda: compute_gradients()[2].tolist())]
    yield "with a force loss's gradients", [time_call(run_training_step)]


def time_command_line(system: Water, device: str) -> Timings:
    with tempfile.TemporaryDirectory() as directory:
        np.savez(file := f"{directory}/s.npz", **system._asdict())
        for name, extra_arguments in (("energy", []), ("potential", ["-o", f"{directory}/m.dx"])):
            arguments = [name, file, "--device", device, "--precision", "single", *extra_arguments]
            with contextlib.redirect_stdout(io.StringIO()):
                elapsed = time_call(lambda arguments=arguments: command(arguments))
            yield f"`ewaldine {name}`, without Python's start", [elapsed]


def measure_column(atoms: int, device: str) -> dict[str, str]:
    system = build_water_box(SHAPE * np.cbrt(atoms / 99) + 0.06 * np.eye(3))
    system = system._replace(positions=system.positions.astype(np.float32), charges=system.charges.astype(np.float32))
    parts = (
        (time_library, time_pytorch, time_command_line)
        if importlib.util.find_spec("torch")
        else (time_library, time_command_line)
    )
    return {
        name: ", ".join(f"{1e3 * value:,.{max(0, -2 - int(np.floor(np.log10(value))))}f}" for value in times)
        for part in parts
        for name, times in part(system, device)
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="+")
    parser.add_argument("--atoms", type=int, nargs="+", default=[100, 10_000, 1_000_000])
    options = parser.parse_args()
    columns = {
        f"{device}, {atoms:,}": measure_column(atoms, device) for device in options.devices for atoms in options.atoms
    }
    print_header("In ms, by device and atoms", "", *columns)
    for name in next(iter(columns.values())):
        print_row(name, *(value[name] for value in columns.values()))
