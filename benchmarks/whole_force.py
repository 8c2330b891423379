"""The whole nonbonded force, Coulomb and Lennard-Jones, beside GROMACS on the same systems. `gmx` must be on the path.

GROMACS equilibrates each system and records consecutive steps of 2 fs, which Ewaldine then replays in single precision.
Ewaldine's time is all that lies between positions and forces, list builds and 1-4 pairs included. GROMACS's on a GPU is
the sum of its nonbonded kernels, without its pair search, 1-4 pairs or launch gaps; on the CPU it is pairs, search
and mesh.
"""

import argparse
import dataclasses
import functools
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ewaldine
import force_systems
import gromacs_runs
from force_cases import Case, CaseSpec, RunOptions, load_case, prepare_case
from replay import Measurement, get_array_library, time_frames, tune_to_error
from report import format_microseconds, format_parameters, print_header, print_row

# GROMACS's best grid for each cube of water, by its edge in nm.
WATER_GRIDS = {6.2: {"cuda": 64, "cpu": 56}, 9.9: {"cuda": 84, "cpu": 84}, 21.6: {"cuda": 192, "cpu": 180}}
WATER_ATOMS_PER_VOLUME = 100
# The largest cube is repeated this often along each axis for the table "large".
LARGE_TILE_COUNTS = (5, 2, 1)
DETAIL_COLUMNS = ("force error", "parameters", "steps a list: Coulomb, LJ", "GPU bytes an atom")


class Run(NamedTuple):
    """A tuned plan's step on one case."""

    parameters: ewaldine.Parameters
    error: float
    measurement: Measurement
    atom_count: int

    def format_details(self) -> tuple[str, ...]:
        skin = "" if self.parameters.skin is None else f", skin {self.parameters.skin:.3f}"
        return (
            f"{self.error:.2e}",
            f"cutoff {self.parameters.cutoff:.3f}{skin}, {format_parameters(self.parameters)}",
            ", ".join("-" if np.isinf(steps) else f"{steps:.1f}" for steps in self.measurement.steps_per_build),
            f"{self.measurement.device_bytes / self.atom_count:.0f}",
        )


def format_ratio(numerator: float, denominator: float) -> str:
    return "" if np.isnan(numerator) else f"{numerator / denominator:.2f}x"


@contextmanager
def report_failure(name: str) -> Iterator[None]:
    """Prints an exception as a row, so that the remaining cases run."""
    try:
        yield
    except Exception as error:
        print_row(name, f"FAILED: {type(error).__name__}: {error}")


def make_water_spec(edge: float) -> CaseSpec:
    sizes = WATER_GRIDS.get(edge, dict.fromkeys(("cuda", "cpu"), 0))
    grids = {device: (size,) * 3 for device, size in sizes.items()}
    return CaseSpec(f"water, {edge} nm", functools.partial(force_systems.build_water, edge), grids)


def make_specs(options: argparse.Namespace) -> dict[str, list[CaseSpec]]:
    """Returns the systems of each table."""
    waters, edge = [make_water_spec(edge) for edge in options.edges], options.shape_edge
    dodecahedron = 2 ** (1 / 6) * edge * np.array([[1, 0, 0], [0, 1, 0], [0.5, 0.5, 0.5**0.5]])
    salt_atom_count = WATER_ATOMS_PER_VOLUME * edge**3
    tile_count = options.membrane_tiles
    return dict.fromkeys(("water", "coulomb", "virial", "unrelated", "double"), waters) | {
        "proteins": [
            CaseSpec(
                "DHFR",
                functools.partial(force_systems.load_dhfr, options.reference),
                {"cuda": (64,) * 3, "cpu": (56,) * 3},
            ),
            CaseSpec(
                f"POPC, {128 * tile_count**2} lipids",
                functools.partial(force_systems.build_membrane, tile_count),
                dict.fromkeys(("cuda", "cpu"), (48 * tile_count, 48 * tile_count, 56)),
            ),
        ],
        "shapes": [
            make_water_spec(edge),
            CaseSpec(f"dodecahedron, {edge} nm", functools.partial(force_systems.build_water, dodecahedron), {}),
            CaseSpec(f"slab with vacuum, {edge} nm", functools.partial(force_systems.build_water, edge, 2 * edge), {}),
            CaseSpec(
                f"molten salt, {edge} nm", functools.partial(force_systems.build_molten_salt, salt_atom_count), {}
            ),
        ],
        "large": waters[-1:],
    }


class Benchmark:
    """Prints the tables for one device and thread count. It tunes and times each case once."""

    def __init__(self, options: argparse.Namespace, run_options: RunOptions, device: str, threads: int) -> None:
        self._options, self._run_options = options, run_options
        self._target = {"device": device, "precision": "single", "threads": threads}
        self._title = f"CPU, threads = {threads}" if device == "cpu" else "GPU"
        self._runs: dict[str, Run] = {}
        self._gromacs_times: dict[str, dict[str, float]] = {}

    def _print_table(
        self, title: str, columns: tuple[str, ...], specs: list[CaseSpec], make_cells: Callable[[Case], tuple[Any, ...]]
    ) -> None:
        print_header(f"{self._title}: {title}", "system", *columns)
        for spec in specs:
            with report_failure(spec.name):
                case = load_case(spec, self._run_options)
                print_row(case.name, *make_cells(case._replace(frames=case.frames[: self._count_steps(case)])))

    def _count_steps(self, case: Case) -> int:
        """On the CPU, large systems take fewer steps, but enough for two lives of a Lennard-Jones list."""
        if self._target["device"] != "cpu":
            return len(case.frames)
        return max(40, 3_000_000 * self._target["threads"] // len(case.system.charges))

    def _tune_and_time(self, case: Case, cutoff: float | None = None, terms: str | None = None) -> Run:
        parameters, error = tune_to_error(case.system, self._target, cutoff=cutoff, seconds=self._options.seconds)
        measurement = time_frames(case.system, case.frames, parameters, self._target, terms)
        return Run(parameters, error, measurement, len(case.system.charges))

    def _get_run(self, case: Case) -> Run:
        if case.name not in self._runs:
            self._runs[case.name] = self._tune_and_time(case)
        return self._runs[case.name]

    def _get_gromacs_times(self, case: Case) -> dict[str, float]:
        """The seconds of each stage. It is empty if GROMACS is not timed, or fails."""
        if case.name not in self._gromacs_times:
            times = self._gromacs_times[case.name] = {}
            with report_failure(f"GROMACS on {case.name}"):
                if self._options.skip_gromacs_timing:
                    pass
                elif self._target["device"] == "cpu":
                    step_count = min(max(22, self._count_steps(case) // 2), 400)
                    times |= gromacs_runs.time_cpu(case.directory, self._target["threads"], step_count)
                else:
                    times |= gromacs_runs.time_gpu(case.directory, self._options.peers)
        return self._gromacs_times[case.name]

    def print_comparison(self, specs: list[CaseSpec]) -> None:
        def make_cells(case: Case) -> tuple[Any, ...]:
            stages, run = self._get_gromacs_times(case), self._get_run(case)
            peer, seconds = sum(stages.values()) or np.nan, run.measurement.seconds
            parts = ", ".join(f"{stage} {format_microseconds(part)}" for stage, part in stages.items())
            times = format_microseconds(peer), format_microseconds(seconds), format_ratio(peer, seconds)
            return f"{run.atom_count:,}", *times, *run.format_details(), parts

        columns = ("atoms", "GROMACS", "Ewaldine", "speed-up", *DETAIL_COLUMNS, "GROMACS by stage")
        self._print_table("the whole nonbonded force, in us", columns, specs, make_cells)

    def _print_pair_costs(self, specs: list[CaseSpec], measure: Callable[[Case], tuple[Run, float, float]]) -> None:
        """`measure` returns a run, its seconds for each pair, and those of water to compare with."""

        def make_cells(case: Case) -> tuple[Any, ...]:
            run, cost, water_cost = measure(case)
            times = format_microseconds(run.measurement.seconds), f"{1e12 * cost:.2f}", format_ratio(cost, water_cost)
            return f"{run.atom_count:,}", *times, *run.format_details()

        columns = ("atoms", "step, us", "ps a pair", "over water's", *DETAIL_COLUMNS)
        self._print_table("the cost of each pair of atoms within 1.0 nm", columns, specs, make_cells)

    def print_shapes(self, specs: list[CaseSpec]) -> None:
        costs: dict[str, float] = {}

        def measure(case: Case) -> tuple[Run, float, float]:
            run = self._get_run(case)
            costs[case.name] = run.measurement.seconds / force_systems.estimate_pair_count(case.system)
            return run, costs[case.name], costs.get(specs[0].name, np.nan)

        self._print_pair_costs(specs, measure)

    def print_large(self, specs: list[CaseSpec]) -> None:
        """The copies move alike, so lists last as long as in one of them. The cutoff is that of one copy too."""

        def measure(case: Case) -> tuple[Run, float, float]:
            base_run, pair_count = self._get_run(case), force_systems.estimate_pair_count(case.system)
            run = self._tune_and_time(tile_water(case, self._target["device"]), base_run.parameters.cutoff)
            cost = run.measurement.seconds / (np.prod(LARGE_TILE_COUNTS) * pair_count)
            return run, cost, base_run.measurement.seconds / pair_count

        self._print_pair_costs(specs, measure)

    def print_coulomb_pairs(self, specs: list[CaseSpec]) -> None:
        def make_cells(case: Case) -> tuple[Any, ...]:
            stages = self._get_gromacs_times(case)
            peer = sum(stages.get(stage, 0) for stage in ("pairs", "prune", "search")) or np.nan
            run = self._tune_and_time(remove_lennard_jones(case), cutoff=1.0, terms="pairs")
            seconds = run.measurement.seconds
            times = map(format_microseconds, (stages.get("pairs", np.nan), peer, seconds))
            return *times, format_ratio(peer, seconds), *run.format_details()

        columns = ("GROMACS's kernel, with LJ", "with its list upkeep", "Ewaldine", "speed-up", *DETAIL_COLUMNS)
        self._print_table("Coulomb pairs alone at 1.0 nm, list builds included, in us", columns, specs, make_cells)

    def _print_variant(
        self, title: str, specs: list[CaseSpec], measure: Callable[[Case, ewaldine.Parameters], Measurement]
    ) -> None:
        def make_cells(case: Case) -> tuple[Any, ...]:
            run = self._get_run(case)
            base, variant = run.measurement.seconds, measure(case, run.parameters).seconds
            return format_microseconds(base), format_microseconds(variant), format_ratio(variant, base)

        self._print_table(f"{title}, in us", ("forces in single precision", title, "ratio"), specs, make_cells)

    def print_virial(self, specs: list[CaseSpec]) -> None:
        def measure(case: Case, parameters: ewaldine.Parameters) -> Measurement:
            return time_frames(case.system, case.frames, parameters, self._target, energy_and_virial=True)

        self._print_variant("energy and virial on every step", specs, measure)

    def print_double(self, specs: list[CaseSpec]) -> None:
        def measure(case: Case, parameters: ewaldine.Parameters) -> Measurement:
            return time_frames(case.system, case.frames, parameters, self._target | {"precision": "double"})

        self._print_variant("double precision", specs, measure)

    def print_unrelated(self, specs: list[CaseSpec]) -> None:
        def make_cells(case: Case) -> tuple[Any, ...]:
            frames, coulomb = shuffle_molecules(case.frames[:8]), remove_lennard_jones(case).system
            long_cutoff, _ = tune_to_error(coulomb, self._target, cutoff=1.0, seconds=min(1, self._options.seconds))
            variants = [
                (case.system, self._get_run(case).parameters, None),
                (coulomb, long_cutoff, None),
                (coulomb, long_cutoff, "pairs"),
            ]
            return tuple(
                format_microseconds(
                    time_frames(system, frames, dataclasses.replace(parameters, skin=0), self._target, terms).seconds
                )
                for system, parameters, terms in variants
            )

        columns = ("the whole force", "Coulomb at 1.0 nm", "its pairs alone")
        self._print_table("unrelated positions on every call, with no skin, in us", columns, specs, make_cells)


def remove_lennard_jones(case: Case) -> Case:
    return case._replace(system=dataclasses.replace(case.system, lennard_jones=None))


def shuffle_molecules(frames: np.ndarray) -> np.ndarray:
    """Gives each frame of water another order."""
    rng = np.random.default_rng(1)
    molecules = frames.reshape(len(frames), -1, 9)
    return np.stack([frame[rng.permutation(len(frame))] for frame in molecules]).reshape(frames.shape)


def tile_water(case: Case, device: str) -> Case:
    """Repeats the cell, with all molecules in random order. The frames are in the device's memory."""
    library, system = get_array_library(device), case.system
    shifts = library.asarray(np.indices(LARGE_TILE_COUNTS).reshape(3, -1).T @ system.cell, np.float32)
    molecule_count = len(shifts) * len(system.charges) // 3
    order = library.asarray(np.random.default_rng(1).permutation(molecule_count))
    frames = library.empty((min(len(case.frames), 60), 3 * molecule_count, 3), np.float32)
    for index in range(len(frames)):
        # A molecule may be split across the boundary, which the larger cell no longer has there.
        molecules = library.asarray(force_systems.join_waters(case.frames[index], system.cell))
        frames[index] = (molecules + shifts[:, None]).reshape(-1, 9)[order].reshape(-1, 3)
    tiled = dataclasses.replace(
        force_systems.select_atoms(system, [(range(3), molecule_count)]),
        positions=(frames[0] if library is np else frames[0].get()).astype(float),
        cell=np.diag(LARGE_TILE_COUNTS) @ system.cell,
    )
    return case._replace(system=tiled, frames=frames)


TABLES = {
    "water": Benchmark.print_comparison,
    "proteins": Benchmark.print_comparison,
    "shapes": Benchmark.print_shapes,
    "coulomb": Benchmark.print_coulomb_pairs,
    "virial": Benchmark.print_virial,
    "unrelated": Benchmark.print_unrelated,
    "double": Benchmark.print_double,
    "large": Benchmark.print_large,
}


def parse_arguments() -> argparse.Namespace:
    shared = Path(__file__).parents[2] / "shared"
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("device", choices=["cuda", "cpu"])
    add("--tables", nargs="+", choices=TABLES, default=["water"])
    add("--threads", type=int, nargs="+", default=[1], help="on the CPU, each table is printed for each")
    add("--edges", type=float, nargs="+", default=list(WATER_GRIDS), help="of the cubes of water, in nm")
    add("--shape-edge", type=float, default=9.9, help="of the cube whose atom count the table 'shapes' has")
    add("--membrane-tiles", type=int, default=2, help="patches of 128 lipids along each axis")
    add("--seconds", type=float, default=5, help="to tune each case")
    add("--equilibration-steps", type=int, default=500)
    add("--frames", type=int, help="by default 200, or 100 for over 500,000 atoms")
    add("--dynamics-device", choices=["cuda", "cpu"], help="where GROMACS records the frames; by default the device")
    add("--skip-gromacs-timing", action="store_true")
    add("--cache", type=Path, help="a directory that keeps the prepared systems, by name, for later runs")
    add("--peers", type=Path, default=shared / "peers", help="the directory with gromacs_nonbonded_time.py")
    add("--reference", type=Path, default=shared / "reference", help="the directory with DHFR")
    options = parser.parse_args()
    if not shutil.which("gmx"):
        parser.error("gmx is not on the path")
    return options


def prepare_cases(specs: list[CaseSpec], options: RunOptions) -> None:
    """All run at once, and before any timing. The processes are forked, so CUDA must not have started."""
    options = options._replace(threads=max(1, min(options.threads // 2, 2 * options.threads // len(specs))))
    with ProcessPoolExecutor() as pool:
        futures = {pool.submit(prepare_case, spec, options): spec for spec in specs}
        for future in as_completed(futures):
            with report_failure(futures[future].name):
                print(future.result(), flush=True)


def main() -> None:
    options, start = parse_arguments(), time.perf_counter()
    os.environ.setdefault("EWALDINE_AVX512", "0")  # GROMACS's packaged CPU code is AVX2.
    specs, cpu_count = make_specs(options), len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as directory:
        run_options = RunOptions(
            (options.cache or Path(directory)).resolve(),
            options.dynamics_device or options.device,
            cpu_count,
            options.equilibration_steps,
            options.frames,
        )
        prepare_cases(
            list({spec.name: spec for table in options.tables for spec in specs[table]}.values()), run_options
        )
        print(ewaldine.devices()[0 if options.device == "cpu" else -1].name)
        for threads in options.threads if options.device == "cpu" else [cpu_count]:
            benchmark = Benchmark(options, run_options, options.device, threads)
            for table in options.tables:
                TABLES[table](benchmark, specs[table])
                print(f"\n{time.perf_counter() - start:.0f} s since the start", flush=True)


if __name__ == "__main__":
    main()
