"""Runs GROMACS on a benchmark system: to equilibrate it, to record its dynamics, and to time its nonbonded work."""

import contextlib
import importlib
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from MDAnalysis.lib.formats.libmdaxdr import TRRFile

from force_systems import System

TIME_STEP = 0.002
CPU_LIST_INTERVAL = 50
Settings = dict[str, Any]


def run_gmx(directory: Path, arguments: str, stdin: str = "") -> None:
    command = ["gmx", "-quiet", "-nobackup", *arguments.split()]
    # mdrun refuses a thread count that differs from this variable.
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    process = subprocess.run(command, cwd=directory, env=environment, input=stdin, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"gmx {arguments} failed in {directory}:\n{process.stderr[-1500:]}")


def _write_coordinates(path: Path, system: System) -> None:
    (ax, ay, az), (bx, by, bz), (cx, cy, cz) = system.cell
    count = len(system.positions)
    rows = ("    1MOL      X    1%8.3f%8.3f%8.3f\n" * count) % tuple(system.positions.ravel().tolist())
    path.write_text(f"Benchmark\n{count}\n{rows}{ax} {by} {cz} {ay} {az} {bx} {bz} {cx} {cy}\n")


def make_force_settings(system: System) -> Settings:
    """GROMACS's defaults, with the system's cutoff and modifier. The grid spacing keeps the defaults' accuracy."""
    term = system.lennard_jones
    return {
        "integrator": "md",
        "dt": TIME_STEP,
        "coulombtype": "PME",
        "rcoulomb": term.cutoff,
        "fourierspacing": 0.12 * term.cutoff,
        "rvdw": term.cutoff,
        "vdw-modifier": term.modifier.replace("_", "-"),
        "rvdw-switch": term.switch_distance or 0,
        "nstlog": 0,
    }


def _make_thermostat_settings(system: System) -> Settings:
    thermostat = {"tcoupl": "v-rescale", "tc-grps": "system", "tau-t": 0.5, "ref-t": system.temperature, "ld-seed": 1}
    intervals = {"nsttcouple": 100, "nstcalcenergy": 10000, "nstenergy": 0, "nstcomm": 10000}
    return make_force_settings(system) | thermostat | intervals


def preprocess(directory: Path, name: str, settings: Settings, coordinates: str = "equilibrated.gro") -> None:
    """Writes `name`.tpr."""
    (directory / f"{name}.mdp").write_text("".join(f"{key} = {value}\n" for key, value in settings.items()))
    run_gmx(directory, f"grompp -f {name}.mdp -po {name}.out.mdp -o {name}.tpr -c {coordinates} -maxwarn 9")


def run_dynamics(directory: Path, name: str, device: str, threads: int, options: str) -> None:
    """The update runs on the GPU where the system allows it."""
    placement = "-nb cpu" if device == "cpu" else "-nb gpu"
    run_gmx(directory, f"mdrun -deffnm {name} -ntmpi 1 -ntomp {threads} {placement} -notunepme {options}")


def equilibrate(directory: Path, system: System, step_count: int, device: str, threads: int) -> None:
    """Writes topol.top, and equilibrated.gro with velocities. The thermostat is strong, so that a picosecond serves."""
    (directory / "topol.top").write_text(system.topology)
    _write_coordinates(directory / "initial.gro", system)
    initial_temperature = system.annealing_temperature or system.temperature
    settings = _make_thermostat_settings(system) | {"nsteps": step_count, "tau-t": 0.05, "nsttcouple": 5}
    settings |= {"gen-vel": "yes", "gen-temp": initial_temperature, "gen-seed": 1}
    if system.annealing_temperature:
        settings |= {
            "annealing": "single",
            "annealing-npoints": 3,
            "annealing-time": " ".join(f"{fraction * step_count * TIME_STEP:f}" for fraction in (0, 0.5, 0.6)),
            "annealing-temp": f"{initial_temperature} {initial_temperature} {system.temperature}",
        }
    preprocess(directory, "equilibration", settings, "initial.gro")
    run_dynamics(directory, "equilibration", device, threads, "-c equilibrated.gro")


def record_frames(
    directory: Path, system: System, frame_count: int, device: str, threads: int
) -> tuple[np.ndarray, float]:
    """Returns the positions of consecutive steps after the equilibration, in float32, and their mean temperature."""
    preprocess(directory, "frames", _make_thermostat_settings(system) | {"nsteps": frame_count - 1, "nstxout": 1})
    run_dynamics(directory, "frames", device, threads, "-noconfout")
    frames = np.empty((frame_count, len(system.positions), 3), np.float32)
    with TRRFile(str(directory / "frames.trr")) as trajectory:
        for frame in frames:
            frame[:] = trajectory.read().x
    (directory / "frames.trr").unlink()
    return frames, read_energies(directory, "frames", "Temperature")[:, 1].mean()


def read_energies(directory: Path, name: str, term: str) -> np.ndarray:
    """Returns rows of the time and the term."""
    run_gmx(directory, f"energy -f {name}.edr -o {name}.xvg -dp -xvg none", f"{term}\n")
    return np.loadtxt(directory / f"{name}.xvg", ndmin=2)


def _make_timing_settings(system: System, grid: tuple[int, ...] | None) -> Settings:
    sizes = {f"fourier-n{axis}": size for axis, size in zip("xyz", grid or (0, 0, 0), strict=True)}
    return _make_thermostat_settings(system) | sizes


def prepare_gpu_timing(directory: Path, system: System, grid: tuple[int, ...] | None) -> None:
    preprocess(directory, "topol", _make_timing_settings(system, grid))


def time_gpu(directory: Path, peers: Path) -> dict[str, float]:
    """The seconds of each stage's kernels in one step, by the peers' script. It needs `prepare_gpu_timing`."""
    sys.path.append(str(peers.resolve()))
    script = importlib.import_module("gromacs_nonbonded_time")
    try:
        with contextlib.chdir(directory):
            return {stage: 1e-6 * microseconds for stage, microseconds in script.time_stages().items()}
    except SystemExit as failure:
        raise RuntimeError(failure.code) from None


def prepare_cpu_timing(directory: Path, system: System, grid: tuple[int, ...] | None) -> None:
    """The run starts shortly before a pair search, so that a few steps include one that is not the first."""
    preprocess(directory, "cpu", _make_timing_settings(system, grid) | {"init-step": CPU_LIST_INTERVAL - 12})


def time_cpu(directory: Path, threads: int, step_count: int) -> dict[str, float]:
    """The seconds of each stage in one step, from the log. It needs `prepare_cpu_timing`, and over 12 steps."""
    options = f"-noconfout -nstlist {CPU_LIST_INTERVAL} -nsteps {step_count} -resetstep 2"
    run_dynamics(directory, "cpu", "cpu", threads, options)
    log = (directory / "cpu.log").read_text()

    def read_seconds_per_call(row: str) -> float:
        ((call_count, seconds),) = re.findall(rf"^ {row} +\d+ +\d+ +(\d+) +([\d.]+)", log, re.MULTILINE)
        return float(seconds) / int(call_count)

    return {
        "pairs": read_seconds_per_call("Force"),
        "search": read_seconds_per_call("Neighbor search") / CPU_LIST_INTERVAL,
        "mesh": read_seconds_per_call("PME mesh"),
    }
