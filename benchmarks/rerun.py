"""`ewaldine energy` on a DHFR trajectory beside `gmx mdrun -rerun`, on the same cores and at no larger a force error.

Both are timed as whole commands, start-up included, on the same TPR and XTC files.
"""

import argparse
import gzip
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import parmed
from MDAnalysis.lib.formats.libmdaxdr import TRRFile, XTCFile

import ewaldine
from report import print_header, print_row

MDP = "coulombtype = PME\nconstraints = h-bonds\ncontinuation = yes\nnstfout = {}\n"


def time_command(command: str) -> float:
    start = time.perf_counter()
    subprocess.run(command.split(), check=True, capture_output=True)
    return time.perf_counter() - start


def write_inputs(systems: Path, frames: int) -> None:
    for name in ("JAC.prmtop", "JAC.inpcrd"):
        Path(name).write_bytes(gzip.decompress((systems / f"dhfr_jac_amber/{name}.gz").read_bytes()))
    restart = ewaldine.load("JAC.prmtop", "JAC.inpcrd")
    structure = parmed.load_file("JAC.prmtop", xyz=10 * restart.positions)
    structure.box = [*10 * np.diag(restart.cell), 90, 90, 90]
    structure.save("topol.top")
    structure.save("conf.gro")
    rng = np.random.default_rng(1)
    with XTCFile("all.xtc", "w") as file:
        for frame in range(frames):  # Moved, and breathing as under a barostat.
            scale = 1 + 1e-3 * np.sin(frame)
            file.write(scale * (restart.positions + rng.uniform(0, 1, 3)), scale * restart.cell, frame, frame)


def measure_gromacs_error(threads: str) -> float:
    """In kJ/mol/nm. All other forces are the same with a converged sum, so they drop out."""
    forces = []
    for extra in ("", "ewald-rtol = 1e-8\nfourierspacing = 0.04\npme-order = 8\n"):
        Path("grompp.mdp").write_text(MDP.format(1) + extra)
        time_command("gmx grompp -o check.tpr -maxwarn 9")
        time_command(f"gmx mdrun -s check.tpr -rerun conf.gro {threads}")
        with TRRFile("traj.trr") as file:
            forces.append(file.read().f)
    return float(np.sqrt(np.sum((forces[0] - forces[1]) ** 2, axis=1).mean()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=2000)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--systems", type=Path, default=Path(__file__).parents[2] / "shared/reference/systems")
    options = parser.parse_args()
    systems, threads = options.systems.absolute(), f"-ntmpi 1 -ntomp {options.threads} -nb cpu -pme cpu"
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.chdir(temporary_directory)
        write_inputs(systems, options.frames)
        error = measure_gromacs_error(threads)
        Path("grompp.mdp").write_text(MDP.format(0))
        time_command("gmx grompp -maxwarn 9")
        gromacs_seconds = time_command(f"gmx mdrun -rerun all.xtc {threads}")
        print_header(
            f"{options.frames} frames, {options.threads} threads", "command", "error, kJ/mol/nm", "frames/s", "gain"
        )
        print_row("gmx mdrun -rerun", f"{error:.2f}", f"{options.frames / gromacs_seconds:.0f}", "")

        system = ewaldine.load("topol.tpr", "all.xtc")
        inputs = system.positions, system.charges, system.cell
        exact = ewaldine.compute(*inputs, 1e-8).forces

        def measure_error(tolerance: float, precision: str) -> float:
            forces = ewaldine.compute(*inputs, tolerance, precision=precision).forces
            return float(np.sqrt(np.sum((forces - exact) ** 2, axis=1).mean()))

        matched_tolerance = next(
            candidate
            for candidate in (5e-3, 3e-3, 2e-3, 1e-3, 5e-4, 1e-4)
            if measure_error(candidate, "single") <= error
        )
        for tolerance, precision in ((matched_tolerance, "single"), (1e-4, "double")):
            flags = f"--tolerance {tolerance} --precision {precision}"
            ewaldine_seconds = time_command(
                f"{sys.executable} -m ewaldine energy topol.tpr all.xtc --csv --threads {options.threads} {flags}"
            )
            print_row(
                flags,
                f"{measure_error(tolerance, precision):.2f}",
                f"{options.frames / ewaldine_seconds:.0f}",
                f"{gromacs_seconds / ewaldine_seconds:.1f}x",
            )


if __name__ == "__main__":
    main()
