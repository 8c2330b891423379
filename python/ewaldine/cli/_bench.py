"""Time the mesh term on cubes of moving water, with tuned parameters and a cutoff of 1 nm."""

import argparse

from ewaldine import _bench
from ewaldine._water import build_water_box
from ewaldine.cli import _options


def register(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "edges", type=float, nargs="*", default=[6.2, 9.9, 21.6], metavar="EDGE", help="in nm (default: 6.2 9.9 21.6)"
    )
    _options.add_tolerance(parser, _bench.TOLERANCE)
    _options.add_target(parser, "single")
    parser.add_argument(
        "--seconds", type=float, default=5, metavar="S", help="time to tune each (default: %(default)s)"
    )
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    for edge in options.edges:
        if not 1 <= edge <= 100:
            raise ValueError(f"EDGE must be from 1 to 100 nm, not {edge:g}")
    target = _options.get_target(options)
    print(f"{'atoms':>11} {'us a step':>11} {'error':>8}  parameters")
    for edge in options.edges:
        system = build_water_box(edge)
        # GROMACS's split has too large a truncation error at its cutoff for a tolerance below 1e-4.
        for alpha in (_bench.ALPHA, None) if options.tolerance >= 1e-4 else (None,):
            parameters = _bench.tune_parameters(system, options.tolerance, alpha, target, options.seconds)
            _, error, timing = _bench.measure_step(system, parameters, target)
            print(f"{len(system.charges):11,} {1e6 * timing.seconds:11,.1f} {error:8.1e}  {parameters}", flush=True)
