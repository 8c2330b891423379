"""Functions that select parameters, create a plan and compute in one call."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import ArrayLike

from ewaldine import _core
from ewaldine._arrays import Array, Atoms, Precision, SetupOptions, as_cell_rows, as_exclusion_arrays, as_point_array
from ewaldine._call import Result, compute_grid_corners
from ewaldine._lennard_jones import LennardJones
from ewaldine._parameters import Interaction, Parameters, choose_parameters
from ewaldine._plan import check_parameters
from ewaldine._zero_skin_plan import ZeroSkinPlan


def _prepend_grid_corners(probes: ArrayLike | None, cell: ArrayLike, region: ArrayLike | None) -> list[list[float]]:
    corners = [[0, 0, 0], *as_cell_rows(cell)] if region is None else compute_grid_corners(region).tolist()
    return [*corners, *([] if probes is None else as_point_array(probes, "probes").tolist())]


def compute(
    positions: ArrayLike,
    charges: ArrayLike,
    cell: ArrayLike,
    tolerance: float | None = None,
    *,
    parameters: Parameters | None = None,
    exclusions: ArrayLike | None = None,
    exclusion_scales: ArrayLike = 0.0,
    lennard_jones: LennardJones | None = None,
    terms: Iterable[str] | None = None,
    energy: bool = True,
    forces: bool = True,
    virial: bool = False,
    potentials: bool = False,
    cutoff: float | None = None,
    alpha: float | None = None,
    device: str | None = None,
    precision: Precision | None = None,
    coulomb_constant: float = _core.COULOMB_CONSTANT,
    threads: int | None = None,
    periodic: Sequence[bool] | None = None,
    interaction: Interaction | None = None,
    weights: ArrayLike | None = None,
    probes: ArrayLike | None = None,
    potential_grid: Sequence[int] | None = None,
    grid_region: ArrayLike | None = None,
    atom_energies: bool = False,
    atom_virials: bool = False,
) -> Result:
    """The periodic Coulomb sum in one call, to a tolerance (1e-4 by default) or with given parameters.

    Device and precision follow the positions unless they are given. The cell is periodic along all three axes, unless
    `periodic` or the parameters say otherwise. `lennard_jones` adds that term. See `Plan.compute` and
    `choose_parameters` for the rest.
    """
    atoms = Atoms.check(positions, charges)
    exclusions, exclusion_scales = as_exclusion_arrays(exclusions, exclusion_scales)
    setup_options = SetupOptions(
        exclusions=exclusions,
        exclusion_scales=exclusion_scales,
        device=device or atoms.device,
        precision=precision or atoms.precision,
        threads=threads,
    )
    if parameters is None:
        if potential_grid is not None and alpha is None:
            raise ValueError(
                "potential_grid's smoothing depends on alpha, which is None: pass alpha, or call smoothed_potential"
            )
        parameters = choose_parameters(
            atoms.positions,
            atoms.charges,
            cell,
            _core.DEFAULT_TOLERANCE if tolerance is None else tolerance,
            cutoff=cutoff,
            alpha=alpha,
            periodic=periodic,
            interaction=interaction or "coulomb",
            probes=probes if potential_grid is None else _prepend_grid_corners(probes, cell, grid_region),
            **setup_options,
        )
    elif (tolerance, cutoff, alpha) != (None, None, None):
        raise ValueError(
            f"pass either parameters or tolerance, cutoff and alpha; got both, with {tolerance=}, {cutoff=}, {alpha=}"
        )
    elif interaction not in (None, check_parameters(parameters).interaction):
        raise ValueError(f"these parameters are for {parameters.interaction!r}, not for {interaction!r}")
    plan = ZeroSkinPlan(
        cell,
        parameters,
        lennard_jones=lennard_jones,
        coulomb_constant=coulomb_constant,
        periodic=periodic,
        **setup_options,
    )
    return plan.compute(
        positions if atoms.library else atoms.positions,
        atoms.charges,
        terms=terms,
        energy=energy,
        forces=forces,
        virial=virial,
        potentials=potentials,
        weights=weights,
        probes=probes,
        potential_grid=potential_grid,
        grid_region=grid_region,
        atom_energies=atom_energies,
        atom_virials=atom_virials,
    )


def dispersion(
    positions: ArrayLike, sqrt_c6: ArrayLike, cell: ArrayLike, tolerance: float | None = None, **options: Any
) -> Result:
    """The periodic sum of -C6 / r^6, where a pair's C6 is the product of its atoms' `sqrt_c6`.

    It takes the options of `compute`.
    """
    return compute(positions, sqrt_c6, cell, tolerance, interaction="dispersion", **options)


def smoothed_potential(
    positions: ArrayLike,
    charges: ArrayLike,
    cell: ArrayLike,
    shape: Sequence[int],
    width: float = 0.1,
    tolerance: float | None = None,
    **options: Any,
) -> Array:
    """The potential of Gaussian charges whose standard deviation is `width`, on a grid of this shape.

    Value [x, y, z] is at the fractions (x, y, z) / shape of the cell's vectors, or of those of `grid_region`. It takes
    the options of `compute`.
    """
    if not 0 < width < math.inf:
        raise ValueError(f"width must be positive and finite, not {width}")
    outputs: dict[str, Any] = {"terms": "mesh", "energy": False, "forces": False, "potential_grid": shape}
    return compute(positions, charges, cell, tolerance, alpha=0.5**0.5 / width, **outputs, **options).potential_grid
