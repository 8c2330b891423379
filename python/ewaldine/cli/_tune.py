"""Find the fastest parameters that keep a tolerance on a system's first frame, and print them as JSON."""

import argparse
import sys
from typing import Any

import ewaldine
from ewaldine.cli import _options
from ewaldine.cli._stream import FrameStream, check_periodic


def register(parser: argparse.ArgumentParser) -> None:
    _options.add_system(parser)
    _options.add_tolerance(parser)
    _options.add_target(parser, "single")
    parser.add_argument("--cutoff", type=float, metavar="NM", help="hold the cutoff fixed")
    parser.add_argument("--alpha", type=float, metavar="A", help="keep an engine's erfc split, in 1/nm")
    parser.add_argument("--split", choices=["erfc", "prolate"], help="default: prolate, unless --alpha is given")
    parser.add_argument("--seconds", type=float, default=5, metavar="S", help="time to search (default: %(default)s)")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    system = _options.read_system(options)
    frame = next(iter(FrameStream(system, options.frames)))
    check_periodic(frame, "tune")
    positions, charges, cell = frame.positions, frame.charges, frame.cell
    setup = {"exclusions": frame.exclusions, **_options.get_target(options)}
    constraints: dict[str, Any] = {
        "cutoff": options.cutoff,
        "alpha": options.alpha,
        "split": options.split,
        "periodic": frame.periodic,
    }
    parameters = ewaldine.tune(
        positions, charges, cell, options.tolerance, seconds=options.seconds, **constraints, **setup
    )
    print(parameters.to_json(), flush=True)

    error = ewaldine.Plan(cell, parameters, **setup).estimate_error(positions, charges).force
    mesh_time, total_time = (
        1e6 * ewaldine.time_step(positions, charges, cell, parameters, terms=terms, **setup).seconds
        for terms in ("mesh", None)
    )
    timing = f"a step takes {total_time:,.0f} us, and its mesh term {mesh_time:,.0f} us"
    print(f"{parameters}\nforce error {error:.2e}; {timing}", file=sys.stderr)
