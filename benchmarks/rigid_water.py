"""Constant-energy dynamics of rigid SPC/E water on Ewaldine's forces, in single precision."""

import ctypes
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import ewaldine
from force_systems import System
from gromacs_runs import TIME_STEP
from replay import get_array_library, make_plan

STEPS_PER_SAMPLE = 10
SAMPLES_PER_BATCH = 20
_SOURCE = Path(__file__).with_suffix(".cu")
_CONSTANTS = {
    "TIME_STEP": TIME_STEP,
    "OXYGEN_MASS": 15.9994,
    "HYDROGEN_MASS": 1.008,
    "OH_DISTANCE": 0.1,
    "HH_DISTANCE": 0.1633,
}
_MACROS = tuple(f"-D{name}={value}" for name, value in _CONSTANTS.items())
_BLOCK_SIZE = 32


def _compile_integrator(device: str, molecule_count: int) -> Callable[..., None]:
    """Returns `advance` of rigid_water.cu, as a function of its five arrays."""
    if device != "cpu":
        kernel = get_array_library(device).RawKernel(_SOURCE.read_text(), "advance", options=_MACROS)
        grid = (-(-molecule_count // _BLOCK_SIZE),)
        return lambda *arrays: kernel(grid, (_BLOCK_SIZE,), (*arrays, np.int32(molecule_count)))
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/rigid_water.so"
        subprocess.run(["c++", "-O2", "-shared", "-fPIC", *_MACROS, "-xc++", _SOURCE, "-o", path], check=True)
        library = ctypes.CDLL(path)
    return lambda *arrays: library.advance(*(ctypes.c_void_p(array.ctypes.data) for array in arrays), molecule_count)


class _Simulation:
    """The state of a run. `stream` is CuPy's current stream, or None on the CPU."""

    def __init__(
        self,
        system: System,
        velocities: np.ndarray,
        parameters: ewaldine.Parameters,
        target: dict[str, Any],
        stream: Any,
    ) -> None:
        library, molecule_count = get_array_library(target["device"]), len(system.charges) // 3
        self._stream, self._graph = stream, None
        self.plan = make_plan(system, parameters, stream=stream.ptr if stream else None, **target)
        self._advance = _compile_integrator(target["device"], molecule_count)
        self._positions, self._velocities = (
            library.array(values, np.float64, order="C") for values in (system.positions, velocities)
        )
        self._rounded, self._charges = self._positions.astype(np.float32), library.array(system.charges, np.float32)
        self._forces = library.zeros_like(self._rounded)
        self._results = library.zeros((SAMPLES_PER_BATCH, 18))
        # The last row takes the steps that are not sampled.
        self._kinetic_energies = library.zeros((SAMPLES_PER_BATCH + 1, molecule_count))

    def _take_step(self, sample: int | None) -> None:
        request = {"forces": self._forces, "energy": sample is not None}
        if self._stream is not None:
            result = None if sample is None else self._results[sample]
            self.plan.enqueue(self._rounded, self._charges, device_result=result, **request)
        elif (energy := self.plan.compute(self._rounded, self._charges, **request).energy) is not None:
            self._results[sample, 0] = energy
        kinetic_energies = self._kinetic_energies[-1 if sample is None else sample]
        self._advance(self._positions, self._velocities, self._forces, self._rounded, kinetic_energies)

    def _take_steps(self) -> None:
        for sample in range(SAMPLES_PER_BATCH):
            for step in range(STEPS_PER_SAMPLE):
                self._take_step(sample if step == 0 else None)

    def capture_graph(self) -> None:
        """Call it after one batch, which compiles the integrator and allocates the plan's buffers."""
        self._stream.begin_capture()
        try:
            self._take_steps()
        finally:
            self._graph = self._stream.end_capture()

    def run_batch(self) -> list[float]:
        """Returns the total energy of each sample."""
        if self._graph is None:
            self._take_steps()
        else:
            self._graph.launch(self._stream)
        if self._stream is not None:
            self.plan.wait()
        return (self._results[:, 0] + self._kinetic_energies[:-1].sum(1)).tolist()


def _sample_energies(simulation: _Simulation, seconds: float) -> np.ndarray:
    energies, end = [], time.perf_counter() + seconds
    while time.perf_counter() < end:
        energies += simulation.run_batch()
    return np.array(energies)


def run_dynamics(
    system: System, velocities: np.ndarray, parameters: ewaldine.Parameters, target: dict[str, Any], seconds: float
) -> np.ndarray:
    """Runs for this wall time, and returns the total energy at every STEPS_PER_SAMPLE steps.

    The molecules must be whole, and the velocities half a step older than the positions.
    """
    if target["device"] == "cpu":
        return _sample_energies(_Simulation(system, velocities, parameters, target, None), seconds)
    with get_array_library(target["device"]).cuda.Stream(non_blocking=True) as stream:
        simulation = _Simulation(system, velocities, parameters, target, stream)
        simulation.run_batch()
        simulation.capture_graph()
        return _sample_energies(simulation, seconds)
