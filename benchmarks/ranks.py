"""A decomposed mesh's step on CPU ranks beside GROMACS's, its traffic, and a projection from that."""

import argparse
import dataclasses
import json
import math
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import ewaldine
from ewaldine import _bench
from ewaldine._water import build_water_box
from peers import Gromacs
from report import print_header, print_row

EDGE, GROMACS_GRID = 21.6, 180


def factorize_evenly(ranks: int, count: int) -> list[int]:
    """Returns `count` factors of `ranks` that are as equal as possible, in descending order."""
    factors = [1] * count
    for prime in (7, 5, 3, 2):
        while ranks % prime == 0:
            ranks //= prime
            factors[factors.index(min(factors))] *= prime
    factors[0] *= ranks
    return sorted(factors, reverse=True)


def measure_ranks(splits: list[ewaldine.Parameters]) -> None:
    """On every rank. Molecules lie in subdomains, in shuffled order, and move as in the other benchmarks."""
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    system = build_water_box(EDGE)
    subdomain_counts = factorize_evenly(comm.size, 3)
    molecules = system.positions.reshape(-1, 3, 3)
    local_molecules = molecules[
        np.ravel_multi_index((molecules[:, 0] / EDGE * subdomain_counts).astype(int).T, subdomain_counts, "wrap")
        == comm.rank
    ]
    local_molecules, charges = (
        local_molecules.astype(np.float32),
        system.charges[: 3 * len(local_molecules)].astype(np.float32),
    )
    forces, rng = np.empty((len(charges), 3), np.float32), np.random.default_rng(comm.rank)
    options = {"precision": "single", "threads": 1}
    plans = {
        f"{p.split}, {layout}": ewaldine.mpi.Plan(comm, system.cell, p, layout=layout, **options)
        for p in splits
        for layout in ("slabs", "pencils")
    }
    # Lower bound without communication: each subdomain as an independent periodic system.
    local_parameters = dataclasses.replace(
        splits[0], grid=[2 * math.ceil(splits[0].grid[0] / n / 2) for n in subdomain_counts], promise=None
    )
    plans["erfc, no messages"] = ewaldine.Plan(np.diag(EDGE / np.array(subdomain_counts)), local_parameters, **options)
    times: dict[str, list[float]] = {name: [] for name in plans}
    for _ in range(6 + 4 * comm.size):
        local_molecules += rng.uniform(-0.005, 0.005, (len(local_molecules), 1, 3)).astype(np.float32)
        for name, plan in plans.items():
            comm.Barrier()
            start = time.perf_counter()
            plan.compute(local_molecules.reshape(-1, 3), charges, terms="mesh", energy=False, forces=forces)
            times[name].append(comm.allreduce(time.perf_counter() - start, MPI.MAX))
    traffic = {
        name: np.max(comm.allgather(getattr(plan, "traffic", (0, 0, 0))), 0).tolist() for name, plan in plans.items()
    }
    if comm.rank == 0:
        print(json.dumps({name: [np.mean(times[name][2:]), *traffic[name]] for name in plans}))


def estimate_sent_bytes(grid: int, order: int, ranks: int) -> float:
    """Upper bound for one rank with pencils: its subgrid both ways, and its spectrum both ways in two transposes."""
    box = math.prod(min(grid, grid / subdomain_counts + order + 3) for subdomain_counts in factorize_evenly(ranks, 3))
    mode_count = grid * grid * (grid // 2 + 1) / ranks
    return 2 * 4 * box + 2 * 8 * mode_count * sum(1 - 1 / side for side in factorize_evenly(ranks, 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2, 4, 8, 16])
    parser.add_argument("--peers", type=Path, default=Path(__file__).parents[2] / "shared/peers")
    options = parser.parse_args()
    gromacs = Gromacs(options.peers, {EDGE: GROMACS_GRID}) if shutil.which("gmx") and options.peers.is_dir() else None
    target = {"device": "cpu", "precision": "single"}
    splits = [
        _bench.tune_parameters(build_water_box(EDGE), _bench.TOLERANCE, alpha, target, 1)
        for alpha in (_bench.ALPHA, None)
    ]
    erfc = splits[0]
    print(*splits, sep="\n")
    print_header(
        "A million atoms, in ms",
        "ranks",
        "split and layout",
        "step",
        "efficiency",
        "MB sent",
        "messages",
        "MB held",
        "model's MB",
        "GROMACS",
    )
    baseline_times: dict[str, float] = {}
    for ranks in options.ranks:
        command = ["mpirun", "-n", str(ranks), sys.executable, "-m", "mpi4py", __file__, "--measure"]
        command += [p.to_json() for p in splits]
        runs = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        peer = f"{1e-3 * gromacs.time_ranks(EDGE, ranks):.1f}" if gromacs and ranks == options.ranks[-1] else ""
        for name, (seconds, sent_bytes, messages, grid_bytes) in runs.items():
            efficiency = baseline_times.setdefault(name, ranks * seconds) / (ranks * seconds)
            model = estimate_sent_bytes(erfc.grid[0], erfc.order, ranks) if name == "erfc, pencils" and ranks > 1 else 0
            print_row(
                ranks,
                name,
                f"{1e3 * seconds:.1f}",
                f"{efficiency:.0%}",
                f"{sent_bytes / 1e6:.2f}",
                messages,
                f"{grid_bytes / 1e6:.1f}",
                f"{model / 1e6:.2f}" if model else "",
                peer,
            )

    # One GPU's measured 125 ps for each atom and step, half as much again for the copies and cuFFT, and 10 us a round.
    print_header(
        "Projection for 100 million atoms on a grid of 504^3, in ms",
        "GPUs",
        "MB sent",
        "computing",
        "at 300 GB/s",
        "at 25 GB/s",
    )
    for gpus in (8, 64):
        sent_bytes, compute_seconds = estimate_sent_bytes(504, 5, gpus), 1.5 * 125e-12 * 1e8 / gpus
        print_row(
            gpus,
            f"{sent_bytes / 1e6:.0f}",
            f"{1e3 * compute_seconds:.2f}",
            *(
                f"{1e3 * (compute_seconds + sent_bytes / rate + 10e-6 * (6 + math.log2(gpus))):.2f}"
                for rate in (300e9, 25e9)
            ),
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure_ranks([ewaldine.Parameters.from_json(text) for text in sys.argv[2:]])
    else:
        main()
