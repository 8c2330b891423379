"""The cases of whole_force.py: each is a system with recorded dynamics, and GROMACS's inputs for it."""

import dataclasses
import pickle
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import gromacs_runs
from force_systems import System


class CaseSpec(NamedTuple):
    name: str
    build: Callable[[], System]
    grids: dict[str, tuple[int, ...] | None]
    """For each of "cpu" and "cuda" that GROMACS is timed on: its best grid, or None for its own choice."""


class RunOptions(NamedTuple):
    directory: Path
    device: str
    """Where GROMACS runs the dynamics."""
    threads: int
    equilibration_step_count: int
    frame_count: int | None


class Case(NamedTuple):
    name: str
    system: System
    """Its positions are the first frame's."""
    frames: np.ndarray
    directory: Path


def get_case_directory(spec: CaseSpec, options: RunOptions) -> Path:
    return options.directory / spec.name.replace(" ", "_").replace(",", "")


def prepare_case(spec: CaseSpec, options: RunOptions) -> str:
    """Writes the case's directory, unless an earlier run has. Returns a line about it."""
    directory = get_case_directory(spec, options)
    if (directory / "system.pickle").exists():
        return f"{spec.name}: reused from {directory}"
    start = time.perf_counter()
    directory.mkdir(parents=True, exist_ok=True)
    system = spec.build()
    atom_count = len(system.charges)
    step_count = options.equilibration_step_count * (4 if system.annealing_temperature else 1)
    gromacs_runs.equilibrate(directory, system, step_count, options.device, options.threads)
    preparers = {"cpu": gromacs_runs.prepare_cpu_timing, "cuda": gromacs_runs.prepare_gpu_timing}
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(preparers[device], directory, system, grid) for device, grid in spec.grids.items()]
        frame_count = options.frame_count or (200 if atom_count < 500_000 else 100)
        frames, temperature = gromacs_runs.record_frames(
            directory, system, frame_count, options.device, options.threads
        )
        for future in futures:
            future.result()
    np.save(directory / "frames.npy", frames)
    (directory / "system.pickle").write_bytes(
        pickle.dumps(dataclasses.replace(system, positions=frames[0].astype(float)))
    )
    seconds = time.perf_counter() - start
    return (
        f"{spec.name}: {atom_count:,} atoms, {frame_count} frames at {temperature:.0f} K, prepared in {seconds:.0f} s"
    )


def load_case(spec: CaseSpec, options: RunOptions) -> Case:
    directory = get_case_directory(spec, options)
    if not (directory / "system.pickle").exists():
        raise RuntimeError(f"{spec.name} could not be prepared")
    system = pickle.loads((directory / "system.pickle").read_bytes())
    return Case(spec.name, system, np.load(directory / "frames.npy"), directory)
