"""Write a map of the smoothed electrostatic potential, averaged over frames."""

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ewaldine._call import compute_grid_corners
from ewaldine._plan_cache import PlanCache
from ewaldine.cli import _options
from ewaldine.cli._maps import WRITERS, Floats, Map
from ewaldine.cli._output import open_outputs
from ewaldine.cli._stream import FrameStream, add_frame_context, check_periodic
from ewaldine.cli._units import BOLTZMANN, KJ_PER_MOL_PER_EV, UNITS

if TYPE_CHECKING:
    from ewaldine.files import Frame

_IMAGE_SUFFIXES = ".png", ".pdf", ".svg", ".jpg", ".jpeg"
_MAX_POINT_COUNT = 2**28
_SLAB_MARGIN = 1.0
"""In nm, on each side of a slab."""


def _parse_positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return float(text)


def register(parser: argparse.ArgumentParser) -> None:
    _options.add_system(parser)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="MAP", help="an OpenDX (.dx) or Gaussian cube (.cube) file"
    )
    parser.add_argument("--plot", type=Path, metavar="IMAGE", help="draw a slice and the profile: PNG, PDF or SVG")
    parser.add_argument(
        "--axis", choices=["x", "y", "z"], default="z", help="the cell vector of the profile (default: z)"
    )
    parser.add_argument(
        "--spacing", type=_parse_positive, default=0.1, metavar="NM", help="of the map (default: %(default)s)"
    )
    parser.add_argument(
        "--width",
        type=_parse_positive,
        default=0.1,
        metavar="NM",
        help="of each charge's Gaussian (default: %(default)s)",
    )
    parser.add_argument("--units", choices=["V", "kT", *UNITS], default="V", help="all but V are per e (default: V)")
    parser.add_argument(
        "--temperature", type=_parse_positive, default=300, metavar="K", help="for kT (default: %(default)s)"
    )
    _options.add_tolerance(parser)
    _options.add_target(parser, "double")
    parser.set_defaults(run=run)


def _get_map_cell(frame: "Frame", height: float) -> Floats:
    """A slab's open vector is this long, and at right angles to the others."""
    cell = np.array(frame.cell, float)
    for axis in np.flatnonzero(np.logical_not(frame.periodic))[:1]:
        normal = np.cross(cell[axis - 2], cell[axis - 1])
        cell[axis] = height * normal / (np.linalg.norm(normal) or 1)
    if not abs(np.linalg.det(cell)) > 0:
        raise ValueError(f"the cell {cell.tolist()} is flat or not finite; its volume must be positive")
    if not (is_finite := np.isfinite(frame.positions).all(1)).all():
        atom = is_finite.argmin()
        raise ValueError(f"the position of atom {atom} is not finite: {frame.positions[atom].tolist()}")
    return cell


def _find_map_corner(frame: "Frame") -> tuple[Floats, float]:
    """The corner, in fractions, of a cell around the atoms, and the height of a slab's atoms with some vacuum."""
    fractions = frame.positions @ np.linalg.inv(_get_map_cell(frame, 1))
    corner, height = np.percentile(fractions, [2, 98], axis=0).mean(0) - 0.5, 1.0
    # Most programs start the cell at the origin, or centre it there.
    conventional = np.round(2 * corner) / 2
    corner = np.where(np.abs(corner - conventional) < 0.1, conventional, corner)
    if not all(frame.periodic):
        axis = frame.periodic.index(False)
        height = float(np.ptp(fractions[:, axis])) + 2 * _SLAB_MARGIN
        corner[axis] = (fractions[:, axis].min() - _SLAB_MARGIN) / height
    return corner, height


def _compute_mean_cell(stream: FrameStream) -> tuple[Floats, float, int]:
    """Its origin and vectors as four rows, a slab's height, and the number of frames."""
    total, count = np.zeros((3, 3)), 0
    for frame in stream:
        check_periodic(frame, "potential")
        with add_frame_context(frame):
            if count == 0:
                (corner, height), periodic = _find_map_corner(frame), frame.periodic
            if frame.periodic != periodic:
                raise ValueError(
                    f"it has periodic = {frame.periodic}, but the first frame has {periodic}; "
                    "select frames with equal periodicity with --frames"
                )
            total, count = total + _get_map_cell(frame, height), count + 1
    return np.r_[[corner @ total], total] / count, height, count


def _get_bounding_box(region: Floats) -> Floats:
    """Returns the rectangular region around `region`, since not every viewer reads a skewed map."""
    origin, vectors = region[0], region[1:]
    return np.asarray(np.r_[[origin + np.minimum(vectors, 0).sum(0)], np.diag(np.abs(vectors).sum(0))])


def _get_grid_shape(region: Floats, spacing: float) -> tuple[int, ...]:
    shape = np.ceil(np.linalg.norm(region[1:], axis=1) / spacing - 1e-6).clip(2)
    if shape.prod() > _MAX_POINT_COUNT:
        raise ValueError(
            f"--spacing {spacing:g} gives a map of {shape.prod():.2g} points, which exceeds the limit of 2^28; "
            "increase --spacing"
        )
    return tuple(shape.astype(int).tolist())


def _compute_mean_maps(
    stream: FrameStream, options: argparse.Namespace, coulomb_constant: float
) -> tuple[list[Map], int]:
    """Returns the maps, the first for the plot and the last for the file, and the frame count.

    Their points follow each frame's cell.
    """
    mean, height, count = _compute_mean_cell(stream)
    regions = [mean] if options.plot else []
    if options.output and not (regions and np.allclose(mean, _get_bounding_box(mean), rtol=0, atol=1e-6)):
        regions.append(_get_bounding_box(mean))
    totals = [np.zeros(_get_grid_shape(region, options.spacing)) for region in regions]
    plan_cache = PlanCache(
        {"tolerance": options.tolerance, "alpha": 0.5**0.5 / options.width},
        coulomb_constant=coulomb_constant,
        **_options.get_target(options),
    )
    for frame in stream:
        with add_frame_context(frame):
            cell = _get_map_cell(frame, height)
            frame_regions = regions @ np.linalg.solve(mean[1:], cell)
            request: dict[str, Any] = {"terms": "mesh", "energy": False, "forces": False}
            request["extra_points"] = np.concatenate([compute_grid_corners(region) for region in frame_regions])
            for region, total in zip(frame_regions, totals, strict=True):
                request |= {"potential_grid": total.shape, "grid_region": region}
                result = plan_cache.compute(frame.positions, frame.charges, cell, frame.periodic, **request)
                total += np.asarray(result.potential_grid)
    sizes = {"V": KJ_PER_MOL_PER_EV, "kT": BOLTZMANN * options.temperature} | {n: u.energy for n, u in UNITS.items()}
    name = {"V": "V", "kT": f"kT/e at {options.temperature:g} K"}.get(options.units, f"{options.units}/e")
    for total in totals:
        total /= count * sizes[options.units]
    return [Map(total, region[0], region[1:], name) for total, region in zip(totals, regions, strict=True)], count


def run(options: argparse.Namespace) -> None:
    if not options.output and not options.plot:
        raise ValueError("neither --output nor --plot is given; add -o map.dx, --plot plot.png, or both")
    for path, suffixes in ((options.output, WRITERS), (options.plot, _IMAGE_SUFFIXES)):
        if path and path.suffix.lower() not in suffixes:
            raise ValueError(f"{path}: its suffix {path.suffix!r} must be one of {', '.join(suffixes)}")
    system = _options.read_system(options)
    with open_outputs((options.output, options.plot), system.input_paths) as (map_file, plot_file):
        maps, frame_count = _compute_mean_maps(FrameStream(system, options.frames), options, system.coulomb_constant)
        if plot_file:
            from ewaldine.cli._plot import plot_map

            plot_map(plot_file, options.plot.suffix[1:].lower(), maps[0], "xyz".index(options.axis))
        if map_file:
            WRITERS[options.output.suffix.lower()](map_file, maps[-1])
    mean = "1 frame" if frame_count == 1 else f"mean of {frame_count} frames"
    values = maps[-1].values
    size = " x ".join(map(str, values.shape))
    print(f"{mean}, on {size} points: from {values.min():.4g} to {values.max():.4g} {maps[-1].units}")
