"""Measuring time and error on the caller's own system and device."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from numpy.typing import ArrayLike

from ewaldine import _core
from ewaldine._arrays import Atoms, Precision, as_cell_rows, get_periodic_axes, make_setup
from ewaldine._call import make_term_mask
from ewaldine._lennard_jones import LennardJones, export_lennard_jones
from ewaldine._parameters import Interaction, Parameters, Split
from ewaldine._plan import Statistics, check_parameters


def tune(
    positions: ArrayLike,
    charges: ArrayLike,
    cell: ArrayLike,
    tolerance: float = _core.DEFAULT_TOLERANCE,
    *,
    cutoff: float | None = None,
    alpha: float | None = None,
    split: Split | None = None,
    exclusions: ArrayLike | None = None,
    exclusion_scales: ArrayLike = 0.0,
    lennard_jones: LennardJones | None = None,
    device: str | None = None,
    precision: Precision | None = None,
    threads: int | None = None,
    strain: float = 0.01,
    smoothness: int = 1,
    seconds: float = 5,
    periodic: Sequence[bool] | None = None,
    thickness: float | None = None,
    interaction: Interaction = "coulomb",
) -> Parameters:
    """The fastest parameters whose measured error on these atoms is within the tolerance.

    It also holds when a barostat changes lengths by the fraction `strain`. `smoothness` is the window's, and after
    `seconds` the search returns the best candidate so far. See `choose_parameters` and `Plan` for the rest.
    """
    atoms = Atoms.check(positions, charges)
    setup = make_setup(
        device or atoms.device,
        precision or atoms.precision,
        exclusions,
        exclusion_scales,
        threads,
        lennard_jones=export_lennard_jones(lennard_jones),
    )
    geometry = as_cell_rows(cell), get_periodic_axes(periodic)
    fields = _core.tune(
        *atoms.export_dlpack(),
        *geometry,
        setup,
        tolerance,
        cutoff,
        alpha,
        split,
        strain,
        smoothness,
        seconds,
        interaction,
        thickness,
    )
    return Parameters.from_dict(fields)


def match_accuracy(
    positions: ArrayLike,
    charges: ArrayLike,
    cell: ArrayLike,
    rival: Parameters,
    *,
    device: str | None = None,
    precision: Precision | None = None,
    threads: int | None = None,
    strain: float = 0.03,
) -> Parameters:
    """The cheapest grid and window for an engine's erfc split whose mesh forces are as accurate as the engine's own."""
    atoms = Atoms.check(positions, charges)
    setup = make_setup(device or atoms.device, precision or atoms.precision, None, 0.0, threads)
    return Parameters.from_dict(
        _core.match_accuracy(*atoms.export_dlpack(), as_cell_rows(cell), check_parameters(rival), setup, strain)
    )


class Timing(NamedTuple):
    seconds: float
    """The mean for one step."""
    steps: int
    statistics: Statistics


def time_step(
    positions: ArrayLike,
    charges: ArrayLike,
    cell: ArrayLike,
    parameters: Parameters,
    *,
    terms: Iterable[str] | None = None,
    exclusions: ArrayLike | None = None,
    lennard_jones: LennardJones | None = None,
    device: str | None = None,
    precision: Precision | None = None,
    threads: int | None = None,
    energy_and_virial: bool = False,
    new_cell: bool = False,
    step_length: float = 0.005,
    seconds: float = 0.1,
    sorts: int = 0,
    graph: bool = True,
    time_stages: bool = False,
) -> Timing:
    """Times one step from positions to forces in device memory, while the atoms follow a random walk.

    It runs for about `seconds`, and at least until the atoms have been re-sorted `sorts` times. On a GPU it replays a
    captured graph, unless `graph` is false. Charge states get equal weights.
    """
    atoms = Atoms.check(positions, charges)
    setup = make_setup(
        device or atoms.device,
        precision or atoms.precision,
        exclusions,
        0.0,
        threads,
        time_stages=time_stages,
        lennard_jones=export_lennard_jones(lennard_jones),
    )
    mean, steps, statistics = _core.time_step(
        *atoms.export_dlpack(),
        as_cell_rows(cell),
        check_parameters(parameters),
        setup,
        make_term_mask(terms),
        energy_and_virial,
        new_cell,
        step_length,
        seconds,
        sorts,
        graph,
    )
    return Timing(mean, steps, Statistics.from_core(statistics))
