"""How fast rigid SPC/E water heats at constant energy, on Ewaldine's forces and in GROMACS with its defaults.

Errors that are uncorrelated from step to step make the energy diffuse, with a variance of 2 D t. That implies heating
at the rate D / kT, which D resolves in a far shorter run than a fitted slope does. Systematic errors, such as the pairs
that GROMACS's Verlet buffer lets it miss, show in the slope. GROMACS runs on the CPU, at the same time, so `gmx` must
be on the path.
"""

import argparse
import dataclasses
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from MDAnalysis.lib.formats.libmdaxdr import TRRFile
from scipy.optimize import nnls
from scipy.stats import chi2

import gromacs_runs
from force_systems import System, build_water, join_waters
from replay import tune_to_error
from report import print_header, print_row
from rigid_water import STEPS_PER_SAMPLE, run_dynamics

BOLTZMANN_CONSTANT = 0.0083144626
SAMPLE_NANOSECONDS = 1e-3 * gromacs_runs.TIME_STEP * STEPS_PER_SAMPLE
# The energy's bounded fluctuations are correlated over less than this many samples.
MIN_BLOCK_LENGTH = 32
MIN_BLOCK_COUNT = 8


def fit_diffusion(energies: np.ndarray) -> tuple[float, float]:
    """Returns D, in (kJ/mol)^2 per ns, and an upper confidence limit on it that subtracts no fluctuations.

    The means of adjacent blocks of duration t differ with the variance 4 D t / 3 + 2 S / t, where S is the spectral
    density of the bounded fluctuations. A constant drift adds nothing to that variance.
    """
    lengths = MIN_BLOCK_LENGTH * 2 ** np.arange(20)
    lengths = lengths[MIN_BLOCK_COUNT * lengths <= len(energies)]
    if len(lengths) < 2:
        return np.nan, np.nan
    sums = np.concatenate([[0], np.cumsum(energies - energies.mean())])
    variances = np.array([np.var((sums[2 * n :] - 2 * sums[n:-n] + sums[: -2 * n]) / n) for n in lengths])
    durations = SAMPLE_NANOSECONDS * lengths
    model = np.column_stack([4 * durations / 3, 2 / durations])
    # Each variance's standard error is proportional to its expected value and to the root of its block length.
    expected = variances
    for _ in range(3):
        weights = 1 / (expected * np.sqrt(lengths))
        coefficients, _ = nnls(weights[:, None] * model, weights * variances)
        expected = model @ coefficients
    degrees_of_freedom = len(energies) / lengths - 2
    return coefficients[0], (variances / model[:, 0] * degrees_of_freedom / chi2.ppf(0.01, degrees_of_freedom)).min()


def print_run(name: str, energies: np.ndarray, system: System) -> None:
    count, thermal_energy = len(system.charges), BOLTZMANN_CONSTANT * system.temperature
    times = SAMPLE_NANOSECONDS * np.arange(len(energies))
    diffusion, bound = fit_diffusion(energies)
    slope = np.polyfit(times, energies, 1)[0]
    slope_error = np.sqrt(2.4 * diffusion / times[-1])  # Of a least-squares slope through a random walk.
    print_row(
        name,
        f"{times[-1]:.3f}",
        f"{energies.mean() / count:.4f}",
        f"{diffusion:.3g} (at most {bound:.3g})",
        f"{diffusion / thermal_energy / count:.1e} (at most {bound / thermal_energy / count:.1e})",
        f"{slope / count:.1e} +- {slope_error / count:.0e}",
    )


def read_initial_state(directory: Path, system: System) -> tuple[System, np.ndarray]:
    """Returns the positions and the half-step velocities that GROMACS's run starts from, after its constraints."""
    gromacs_runs.run_gmx(directory, "mdrun -s constant.tpr -deffnm initial -nt 1 -nb cpu -nsteps 0 -noconfout")
    with TRRFile(str(directory / "initial.trr")) as trajectory:
        frame = trajectory.read()
    return dataclasses.replace(system, positions=join_waters(frame.x.astype(float), system.cell)), frame.v


def run_gromacs(directory: Path, threads: int, seconds: float) -> np.ndarray:
    gromacs_runs.run_dynamics(directory, "constant", "cpu", threads, f"-noconfout -maxh {seconds / 3600:f}")
    return gromacs_runs.read_energies(directory, "constant", "Total-Energy")[:, 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cuda", "cpu"])
    parser.add_argument("--edge", type=float, default=3.1, help="of the cube of water, in nm")
    parser.add_argument("--seconds", type=float, default=22, help="the wall time of both runs")
    parser.add_argument("--cutoff", type=float, help="holds the Coulomb cutoff fixed")
    parser.add_argument("--smoothness", type=int, default=1, help="of the window")
    options = parser.parse_args()
    threads = max(1, 3 * len(os.sched_getaffinity(0)) // 4)
    target = {"device": options.device, "precision": "single", "threads": max(1, threads // 3)}
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
        directory, system = Path(name), build_water(options.edge)
        gromacs_runs.equilibrate(directory, system, 2000, "cpu", threads)
        outputs = dict.fromkeys(("nstcalcenergy", "nstenergy"), STEPS_PER_SAMPLE) | dict.fromkeys(
            ("nstxout", "nstvout"), 10**9
        )
        gromacs_runs.preprocess(
            directory, "constant", gromacs_runs.make_force_settings(system) | outputs | {"nsteps": -1}
        )
        system, velocities = read_initial_state(directory, system)
        parameters, error = tune_to_error(
            system, target, cutoff=options.cutoff, smoothness=options.smoothness, seconds=2
        )
        print(f"{len(system.charges):,} atoms; force error {error:.2e}; {parameters}")
        peer_energies = pool.submit(run_gromacs, directory, threads, options.seconds)
        print_header(
            "Constant energy at 2 fs. Energies are in kJ/mol, and times in ns",
            "forces",
            "time",
            "mean energy an atom",
            "diffusion constant D",
            "implied heating an atom",
            "fitted slope an atom",
        )
        try:
            print_run("Ewaldine", run_dynamics(system, velocities, parameters, target, options.seconds), system)
        finally:
            print_run("GROMACS", peer_energies.result(), system)


if __name__ == "__main__":
    main()
