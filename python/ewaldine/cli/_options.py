"""The arguments that several commands share."""

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ewaldine import _core

if TYPE_CHECKING:
    from ewaldine.files import System


def add_target(parser: argparse.ArgumentParser, precision: str) -> None:
    parser.add_argument("--device", default="cpu", metavar="D", help="cpu (the default), cuda or cuda:N")
    parser.add_argument("--precision", choices=["single", "double"], default=precision, help="default: %(default)s")
    parser.add_argument("--threads", type=int, metavar="N", help="on the CPU (default: OMP_NUM_THREADS, or all cores)")


def get_target(options: argparse.Namespace) -> dict[str, Any]:
    return {"device": options.device, "precision": options.precision, "threads": options.threads}


def add_tolerance(parser: "argparse._ActionsContainer", default: float = _core.DEFAULT_TOLERANCE) -> None:
    parser.add_argument(
        "--tolerance",
        type=float,
        default=default,
        metavar="T",
        help="bound on the RMS force error, relative to a typical Coulomb force (default: %(default)s)",
    )


def _parse_frame_range(text: str) -> tuple[int | None, ...]:
    try:
        parts = [int(part) if part.strip() else None for part in text.split(":")]
    except ValueError:
        parts = []
    if len(parts) == 1 and parts[0] is not None:
        return parts[0], parts[0] + 1 or None
    if len(parts) not in (2, 3):
        raise argparse.ArgumentTypeError(f"{text!r} is not a frame index or START:STOP[:STEP]")
    return tuple(parts)


def _parse_charges(text: str) -> list[tuple[str, float]]:
    charges = []
    for entry in filter(str.strip, text.split(",")):
        label, _, value = entry.rpartition("=")
        try:
            charge = float(value)
        except ValueError:
            charge = math.nan
        if not label.strip() or not math.isfinite(charge):
            raise argparse.ArgumentTypeError(f"{entry!r} is not LABEL=CHARGE, as in Mg=2,O=-2")
        charges.append((label.strip(), charge))
    return charges


def add_system(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "topology",
        type=Path,
        metavar="TOPOLOGY",
        help="the file with the charges: prmtop, PSF, TPR, TOP, OpenMM System, LAMMPS data, PQR, MOL2, XYZ, CIF or NPZ",
    )
    parser.add_argument(
        "coordinates",
        type=Path,
        metavar="COORDINATES",
        nargs="*",
        help="structures, restarts or trajectories, and an XSC file for the cell",
    )
    parser.add_argument(
        "--frames",
        type=_parse_frame_range,
        default=(),
        metavar="RANGE",
        help="a frame index or START:STOP[:STEP], from 0 as in Python; --frames=-1 is the last",
    )
    parser.add_argument(
        "--cell",
        type=float,
        nargs="+",
        metavar="X",
        help="replaces the files' cell, in nm: a cube's edge, a b c, a b c alpha beta gamma, or three row vectors",
    )
    parser.add_argument("--periodic", choices=["xyz", "xy", "xz", "yz", "none"], help="the cell vectors that repeat")
    parser.add_argument(
        "--charges",
        type=_parse_charges,
        action="extend",
        default=[],
        metavar="LABEL=Q,...",
        help="assigns charges by atom name, type or element, as in Mg=2,O=-2",
    )
    parser.add_argument(
        "--allow-clashes", action="store_true", help="accept frames in which many atoms overlap with periodic images"
    )
    parser.add_argument(
        "--bond-scales",
        type=float,
        nargs=3,
        metavar=("S12", "S13", "S14"),
        help="replaces the exclusions: the scales of pairs that are one, two and three bonds apart",
    )


def read_system(options: argparse.Namespace) -> "System":
    from ewaldine.files import load  # Its libraries are slow to import, and --help does not need them.

    periodic = options.periodic and [axis in options.periodic for axis in "xyz"]
    charges: dict[str, float] = {}
    for label, charge in options.charges:
        if charges.setdefault(label, charge) != charge:
            raise ValueError(
                f"--charges gives {label} both {charges[label]:g} and {charge:g}; each label must have one charge"
            )
    return load(
        options.topology,
        *options.coordinates,
        cell=options.cell,
        periodic=periodic,
        bond_scales=options.bond_scales,
        charges=charges,
        allow_clashes=options.allow_clashes,
    )
