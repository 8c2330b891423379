"""Times GROMACS and OpenMM through the peers' own scripts, which are kept outside this project."""

import importlib
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import NamedTuple


class Times(NamedTuple):
    """In microseconds for one step."""

    mesh: float
    pairs: float
    stages: str


def _import_script(directory: Path) -> ModuleType:
    sys.path.append(str(directory))
    return importlib.import_module("gromacs_mesh_time")


def _prepare_inputs(directory: Path, work_directory: Path, edge: float, grid: int) -> None:
    script = _import_script(directory)
    work_directory.mkdir()
    os.chdir(work_directory)
    Path("grompp.mdp").write_text(script.MDP + "".join(f"fourier-n{axis}={grid}\n" for axis in "xyz"))
    script.write_water(str(edge))
    script.gmx("grompp", "-c", "shuffled.gro", "-maxwarn", "5")


class Gromacs:
    """Shuffled water in cubes of the given edges, each on the given grid. `gmx` must be on the path."""

    def __init__(self, directory: Path, grids: dict[float, int]) -> None:
        self._temporary_directory = tempfile.TemporaryDirectory()
        self._script = _import_script(directory.resolve())
        with ProcessPoolExecutor() as pool:
            for future in [
                pool.submit(_prepare_inputs, directory.resolve(), self._get_work_directory(edge), edge, grid)
                for edge, grid in grids.items()
            ]:
                future.result()

    def _get_work_directory(self, edge: float) -> Path:
        return Path(self._temporary_directory.name) / str(edge)

    @contextmanager
    def _enter_work_directory(self, edge: float) -> Iterator[None]:
        previous = Path.cwd()
        os.chdir(self._get_work_directory(edge))
        try:
            yield
        finally:
            os.chdir(previous)

    def time_gpu(self, edge: float) -> Times:
        with self._enter_work_directory(edge):
            mesh, stages = self._script.time_gpu()
            kernels = [row.split("\t") for row in Path("k.tsv").read_text().splitlines()]
        _, pairs = max((int(count), float(median)) for count, median, name in kernels if "nbnxn_kernel_Elec" in name)
        return Times(mesh, pairs, stages)

    def time_cpu(self, edge: float, threads: int) -> Times:
        with self._enter_work_directory(edge):
            mesh, stages = self._script.time_cpu(str(threads))
            return Times(mesh, _read_logged_time("Force"), stages)

    def time_ranks(self, edge: float, ranks: int) -> float:
        """The mesh step with every rank doing both kinds of work, through GROMACS's thread-MPI."""
        with self._enter_work_directory(edge):
            options = f"-ntmpi {ranks} -ntomp 1 -npme 0 -nb cpu -pme cpu -notunepme -noconfout -resethway"
            self._script.gmx("mdrun", *options.split())
            return _read_logged_time("PME mesh")


def _read_logged_time(stage: str) -> float:
    """The microseconds of one step, from the log in the working directory."""
    pattern = rf"^ {stage} +\d+ +\d+ +(\d+) +([\d.]+)"
    ((steps, seconds),) = re.findall(pattern, Path("md.log").read_text(), re.MULTILINE)
    return 1e6 * float(seconds) / int(steps)


def time_openmm_double(directory: Path, edge: float, tolerance: float) -> float:
    """The microseconds of OpenMM's mesh kernels on the GPU, without its sort. The kernel timer comes with GROMACS."""
    timer = Path(shutil.which("gmx") or "").parents[1] / "lib/libkernel_times.so"
    with tempfile.NamedTemporaryFile("r") as table:
        timing = {"CUDA_INJECTION64_PATH": str(timer), "KERNEL_TIMES": table.name, "CUDA_LAUNCH_BLOCKING": "1"}
        command = [sys.executable, __file__, str(directory / "openmm_mesh_time.py"), str(edge), str(tolerance)]
        subprocess.run(command, env=os.environ | timing, check=True, stdout=subprocess.DEVNULL)
        kernels = [row.split("\t") for row in table]
    mesh = re.compile(
        r"spreadCharge|reciprocalConvolution|gridInterpolateForce|fft|process_kernel|pack[RC]2", re.IGNORECASE
    )
    return sum(round(int(count) / 60) * float(median) for count, median, name in kernels if mesh.search(name))


def _run_openmm(script: str, edge: str, tolerance: str) -> None:
    """Runs the peers' script with another precision and tolerance."""
    import openmm

    openmm.Platform.getPlatformByName("CUDA").setPropertyDefaultValue("Precision", "double")

    class NonbondedForce(openmm.NonbondedForce):
        def __init__(self) -> None:
            super().__init__()
            self.setEwaldErrorTolerance(float(tolerance))

    openmm.NonbondedForce = NonbondedForce
    sys.argv = [script, edge]
    runpy.run_path(script)


if __name__ == "__main__":
    _run_openmm(*sys.argv[1:])
