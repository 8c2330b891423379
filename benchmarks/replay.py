"""Times a plan on recorded frames of dynamics: everything between positions and forces, list builds included."""

import time
from typing import Any, NamedTuple

import numpy as np

import ewaldine
from ewaldine import _bench
from force_systems import System

GRAPH_LAUNCH_COUNT = 3


class Measurement(NamedTuple):
    seconds: float
    """The mean for one step."""
    steps_per_build: tuple[float, ...]
    """Of the Coulomb and the Lennard-Jones list. Infinite for one that was never built."""
    device_bytes: int


def get_array_library(device: str) -> Any:
    if device == "cpu":
        return np
    import cupy

    return cupy


def _get_pair_options(system: System) -> dict[str, Any]:
    return {name: getattr(system, name) for name in ("exclusions", "exclusion_scales", "lennard_jones")}


def make_plan(system: System, parameters: ewaldine.Parameters, **options: Any) -> ewaldine.Plan:
    """It does not monitor its accuracy, since a check is too rare for a short run to time it fairly."""
    return ewaldine.Plan(system.cell, parameters, monitor_accuracy=False, **_get_pair_options(system), **options)


def tune_to_error(system: System, target: dict[str, Any], **options: Any) -> tuple[ewaldine.Parameters, float]:
    """Returns parameters for a fixed cell, and their measured force error, which is at most GROMACS's default."""
    atoms, tolerance = (system.positions, system.charges), _bench.TOLERANCE
    while True:
        parameters = ewaldine.tune(
            *atoms, system.cell, tolerance, strain=0, **_get_pair_options(system), **target, **options
        )
        error = make_plan(system, parameters, **target).estimate_error(*atoms).force
        if not error > _bench.TOLERANCE:
            return parameters, error
        tolerance *= 0.98 * _bench.TOLERANCE / error


def _get_build_counts(plan: ewaldine.Plan) -> np.ndarray:
    statistics = plan.statistics()
    return np.array([statistics.list_builds, statistics.lennard_jones_list_builds])


def _make_measurement(plan: ewaldine.Plan, seconds: float, step_count: int, build_counts: np.ndarray) -> Measurement:
    steps_per_build = tuple(step_count / count if count else np.inf for count in build_counts)
    return Measurement(seconds, steps_per_build, plan.statistics().device_bytes)


def _time_on_cpu(plan: ewaldine.Plan, frames: np.ndarray, charges: np.ndarray, request: dict[str, Any]) -> Measurement:
    plan.compute(frames[-1], charges, **request)
    initial_counts = _get_build_counts(plan)
    start = time.perf_counter()
    for positions in frames:
        plan.compute(positions, charges, **request)
    seconds = (time.perf_counter() - start) / len(frames)
    return _make_measurement(plan, seconds, len(frames), _get_build_counts(plan) - initial_counts)


def _time_on_gpu(plan: ewaldine.Plan, frames: Any, charges: Any, request: dict[str, Any], stream: Any) -> Measurement:
    """One graph has every frame's step, and each step reads its frame where it lies, so nothing but steps is timed."""
    import cupy

    # Calls that block let the plan allocate its buffers and grow its lists.
    for index in (0, len(frames) // 2, -1):
        plan.compute(frames[index], charges, **request)
    expected_forces = request["forces"].copy()
    device_result = cupy.zeros(18) if request["energy"] else None
    stream.begin_capture()
    try:
        for index in range(len(frames)):
            plan.enqueue(frames[index], charges, device_result=device_result, **request)
    finally:
        graph = stream.end_capture()
    graph.launch(stream)
    stream.synchronize()
    request["forces"].fill(0)
    initial_counts = _get_build_counts(plan)
    events = [cupy.cuda.Event() for _ in range(GRAPH_LAUNCH_COUNT + 1)]
    # This launch keeps the device busy while the host submits the timed ones.
    graph.launch(stream)
    events[0].record(stream)
    for event in events[1:]:
        graph.launch(stream)
        event.record(stream)
    stream.synchronize()
    plan.wait()
    difference = float(((request["forces"] - expected_forces) ** 2).sum() / (expected_forces**2).sum()) ** 0.5
    if not difference < 1e-4:
        raise RuntimeError(f"the graph's last forces differ from a direct call's by {difference:.1e}")
    seconds = 1e-3 * cupy.cuda.get_elapsed_time(events[0], events[-1]) / (GRAPH_LAUNCH_COUNT * len(frames))
    return _make_measurement(plan, seconds, len(events) * len(frames), _get_build_counts(plan) - initial_counts)


def time_frames(
    system: System,
    frames: Any,
    parameters: ewaldine.Parameters,
    target: dict[str, Any],
    terms: str | None = None,
    energy_and_virial: bool = False,
) -> Measurement:
    """Replays `frames` in order. The first follows the last, so it pays for new lists."""
    library = get_array_library(target["device"])
    dtype = np.float32 if target["precision"] == "single" else np.float64
    frames, charges = library.asarray(frames, dtype), library.asarray(system.charges, dtype)
    request = {
        "terms": terms,
        "forces": library.zeros_like(frames[0]),
        "energy": energy_and_virial,
        "virial": energy_and_virial,
    }
    if library is np:
        return _time_on_cpu(make_plan(system, parameters, **target), frames, charges, request)
    library.cuda.Device().synchronize()
    with library.cuda.Stream(non_blocking=True) as stream:
        return _time_on_gpu(
            make_plan(system, parameters, stream=stream.ptr, **target), frames, charges, request, stream
        )
