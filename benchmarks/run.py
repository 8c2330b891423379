"""Prints the tables of docs/performance.md, with GROMACS's times if `gmx` and the peers' scripts are available."""

import argparse
import dataclasses
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np

import ewaldine
from ewaldine import _bench, files
from ewaldine._water import Water, build_water_box
from features import print_features
from peers import Gromacs, Times, time_openmm_double
from report import format_microseconds, format_parameters, print_header, print_row

# Cubes of water by their edge in nm, with GROMACS's best grid for each.
GPU_GRIDS = {6.2: 64, 9.9: 84, 21.6: 180, 34.2: 288}
CPU_GRIDS = {6.2: 56, 9.9: 84, 21.6: 180}
UNKNOWN = Times(np.nan, np.nan, "")


def format_speedup(peer: float, ewaldine_seconds: float) -> str:
    return "" if np.isnan(peer) else f"{peer / ewaldine_seconds:.2f}x; "


def time_step(
    system: Water, parameters: ewaldine.Parameters, target: dict[str, Any], **options: Any
) -> ewaldine.Timing:
    return ewaldine.time_step(
        system.positions, system.charges, system.cell, parameters, **{"terms": "mesh", **target, **options}
    )


def compare_with_gromacs(edge: float, grid: int, peer: Times, target: dict[str, Any], seconds: float) -> dict[str, Any]:
    """Returns all metrics for one cube. Times are in seconds."""
    system = build_water_box(edge)
    on_gpu = target["device"] != "cpu"
    classic = ewaldine.Parameters.spme(alpha=_bench.ALPHA, cutoff=_bench.CUTOFF, grid=[grid] * 3)
    erfc, prolate = (
        _bench.tune_parameters(system, _bench.TOLERANCE, alpha, target, seconds) for alpha in (_bench.ALPHA, None)
    )
    metrics: dict[str, Any] = {
        "atoms": len(system.charges),
        "gromacs": 1e-6 * peer.mesh,
        "gromacs_pairs": 1e-6 * peer.pairs,
        "gromacs_stages": peer.stages,
    }
    for name, parameters in {"classic": classic, "erfc": erfc, "prolate": prolate}.items():
        _, error, timing = _bench.measure_step(system, parameters, target, seconds=0.02 if on_gpu else 0.5)
        metrics[name] = {
            "seconds": timing.seconds,
            "error": error,
            "parameters": format_parameters(parameters),
            "steps": timing.steps,
            "sorts": timing.statistics.sorts,
            "bytes": timing.statistics.device_bytes,
            "stages": time_step(system, parameters, target, time_stages=True).statistics.seconds,
        }
    explicit = dataclasses.replace(erfc, promise=None)
    metrics["barostat"] = time_step(system, explicit, target, energy_and_virial=True, new_cell=True, sorts=5).seconds
    metrics["unrelated"] = time_step(system, erfc, target, step_length=edge).seconds
    metrics["launched"] = time_step(system, erfc, target, graph=False, sorts=5).seconds if on_gpu else np.nan
    metrics["pairs"] = time_step(system, erfc, target, terms="pairs", exclusions=system.exclusions).seconds
    return metrics


def print_comparison(title: str, rows: list[dict[str, Any]]) -> None:
    print_header(
        f"{title}: the mesh step in us, with its force error",
        "atoms",
        "GROMACS",
        "its parameters",
        "erfc split",
        "prolate split",
    )
    for metrics in rows:
        runs = [metrics[name] for name in ("classic", "erfc", "prolate")]
        cells = (
            f"{format_microseconds(run['seconds'])} ({format_speedup(metrics['gromacs'], run['seconds'])}"
            f"{run['error']:.1e}; {run['parameters']})"
            for run in runs
        )
        print_row(f"{metrics['atoms']:,}", format_microseconds(metrics["gromacs"]), *cells)
    print_header(
        "With the erfc split, in us",
        "atoms",
        "energy, virial, new cell",
        "unrelated positions",
        "no graph",
        "pairs",
        "GROMACS's pairs",
        "GPU bytes an atom",
    )
    for metrics in rows:
        times = (
            format_microseconds(metrics[name])
            for name in ("barostat", "unrelated", "launched", "pairs", "gromacs_pairs")
        )
        print_row(f"{metrics['atoms']:,}", *times, f"{metrics['erfc']['bytes'] / metrics['atoms']:.0f}")
    print_header("By stage, in us", "atoms", "split", "spread", "convolve", "gather", "steps", "sorts", "GROMACS")
    for metrics in rows:
        for name in ("erfc", "prolate"):
            run = metrics[name]
            stages = (format_microseconds(run["stages"][stage]) for stage in ("spread", "convolve", "gather"))
            print_row(f"{metrics['atoms']:,}", name, *stages, run["steps"], run["sorts"], metrics["gromacs_stages"])


def make_other_systems(reference: Path) -> dict[str, Water]:
    slab = build_water_box(np.diag([15.0, 15.0, 5.0]))
    systems = {
        "cube, 3 k atoms": build_water_box(3.1),
        "cube, 270 k atoms": build_water_box(14.0),
        "cube, 10 M atoms": build_water_box(47.0),
        "dodecahedron": build_water_box(15 * np.array([[1, 0, 0], [0, 1, 0], [0.5, 0.5, 0.5**0.5]])),
        "long thin box": build_water_box(np.diag([5.0, 5.0, 100.0])),
        "slab with vacuum": slab._replace(cell=15 * np.eye(3)),
    }
    if (directory := reference / "systems/dhfr_jac_amber").is_dir():
        dhfr = files.load(directory / "JAC.prmtop.gz", directory / "JAC.inpcrd.gz")
        systems["DHFR"] = Water(dhfr.positions, dhfr.charges, dhfr.cell, dhfr.exclusions)
    return systems


def print_other_cases(reference: Path, target: dict[str, Any], seconds: float) -> None:
    def tune_and_measure(system: Water, tolerance: float, precision: str) -> _bench.Measurement:
        options = {**target, "precision": precision}
        return _bench.measure_step(system, _bench.tune_parameters(system, tolerance, None, options, seconds), options)

    print_header(
        "Other systems, with the prolate split, in us",
        "system",
        "atoms",
        "tolerance",
        "mesh step",
        "over a cube of that volume",
        "parameters",
    )
    cases = [(name, system, _bench.TOLERANCE, "single") for name, system in make_other_systems(reference).items()]
    cases += [
        ("cube, 1 M atoms", build_water_box(21.6), 2e-5, "single"),
        ("cube, 1 M atoms, double", build_water_box(21.6), 1e-6, "double"),
    ]
    for name, system, tolerance, precision in cases:
        parameters, _, timing = tune_and_measure(system, tolerance, precision)
        cube = (
            timing
            if name.startswith("cube")
            else tune_and_measure(
                build_water_box(abs(np.linalg.det(system.cell)) ** (1 / 3)), tolerance, precision
            ).timing
        )
        print_row(
            name,
            f"{len(system.charges):,}",
            f"{tolerance:.1e}",
            format_microseconds(timing.seconds),
            f"{timing.seconds / cube.seconds:.2f}x",
            format_parameters(parameters),
        )


def print_double_precision(peers: Path, device: str, seconds: float) -> None:
    print_header(
        "Double precision, at a tolerance of 1e-6, in us",
        "atoms",
        "OpenMM",
        "OpenMM at its default",
        "erfc split",
        "prolate split",
    )
    target = {"device": device, "precision": "double"}
    system = build_water_box(9.9)
    # OpenMM's alpha for this tolerance.
    splits = (
        _bench.tune_parameters(system, 5e-6, 3.6225, target, seconds),
        _bench.tune_parameters(system, 1e-6, None, target, seconds),
    )
    runs = [_bench.measure_step(system, parameters, target) for parameters in splits]
    peer = (format_microseconds(1e-6 * time_openmm_double(peers, 9.9, tolerance)) for tolerance in (1e-6, 5e-4))
    print_row(
        f"{len(system.charges):,}",
        *peer,
        *(
            f"{format_microseconds(run.timing.seconds)} ({run.error:.1e}; {format_parameters(run.parameters)})"
            for run in runs
        ),
    )


def print_growth(target: dict[str, Any]) -> None:
    print_header(
        "The whole sum at the default tolerance, in ns for each atom",
        "atoms",
        "cell full",
        "droplet in a tenth of the cell",
    )
    for edge in (4.7, 10.0, 21.6, 47.0):
        full = build_water_box(edge)
        source = build_water_box(1.25 * edge)
        molecules = source.positions.reshape(-1, 3, 3)
        inside = molecules[np.linalg.norm(molecules[:, 0] - 0.625 * edge, axis=1) < 0.62 * edge].reshape(-1, 3)
        droplet = Water(
            inside, source.charges[: len(inside)], 10 ** (1 / 3) * full.cell, source.exclusions[: len(inside)]
        )
        times = []
        for system in (full, droplet):
            parameters = ewaldine.choose_parameters(*system[:3], device=target["device"], precision="single")
            timing = time_step(
                system, parameters, target, precision="single", terms=None, exclusions=system.exclusions, seconds=0
            )
            times.append(f"{1e9 * timing.seconds / len(system.charges):.1f}")
        print_row(f"{len(full.charges):,}", *times)


def main() -> None:
    shared = Path(__file__).parents[2] / "shared"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", help="cuda, or cpu")
    parser.add_argument("--threads", type=int, nargs="+", default=[1], help="on the CPU, one table for each")
    parser.add_argument(
        "--tables",
        nargs="+",
        choices=["gromacs", "others", "growth", "openmm", "features"],
        default=["gromacs", "others"],
    )
    parser.add_argument("--seconds", type=float, default=5, help="to tune each case")
    parser.add_argument("--peers", type=Path, default=shared / "peers", help="the directory with gromacs_mesh_time.py")
    parser.add_argument("--reference", type=Path, default=shared / "reference", help="the directory with DHFR")
    parser.add_argument("--json", type=Path, help="also write the comparison here, for plot.py")
    options = parser.parse_args()
    on_cpu = options.device == "cpu"
    print(ewaldine.devices()[0 if on_cpu else -1].name)

    results = {}
    if "gromacs" in options.tables:
        grids = CPU_GRIDS if on_cpu else GPU_GRIDS
        gromacs = Gromacs(options.peers, grids) if shutil.which("gmx") and options.peers.is_dir() else None
        if gromacs is None:
            print("GROMACS is left out: gmx is not on the path, or the peers' scripts are absent.")
        for threads in options.threads:
            target = {"device": options.device, "precision": "single", "threads": threads}
            title = f"CPU, threads = {threads}" if on_cpu else "GPU"
            results[title] = []
            for edge, grid in grids.items():
                peer = (
                    UNKNOWN
                    if gromacs is None
                    else gromacs.time_cpu(edge, threads)
                    if on_cpu
                    else gromacs.time_gpu(edge)
                )
                results[title].append(compare_with_gromacs(edge, grid, peer, target, options.seconds))
            print_comparison(title, results[title])
    if options.json:
        options.json.write_text(json.dumps(results))
    if "others" in options.tables:
        print_other_cases(
            options.reference, {"device": options.device, "threads": options.threads[-1]}, options.seconds
        )
    if "growth" in options.tables:
        print_growth({"device": options.device, "threads": options.threads[-1]})
    if "features" in options.tables:
        print_features(
            {"device": options.device, "precision": "single", "threads": options.threads[-1]}, options.seconds
        )
    if "openmm" in options.tables:
        print_double_precision(options.peers, options.device, options.seconds)


if __name__ == "__main__":
    main()
