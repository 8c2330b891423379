"""The split, grid and window of a computation."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import ArrayLike

from ewaldine import _core
from ewaldine._arrays import (
    Atoms,
    Precision,
    as_cell_rows,
    as_point_array,
    export_dlpack,
    get_periodic_axes,
    make_setup,
)

Split = Literal["erfc", "prolate"]

Interaction = Literal["coulomb", "dispersion"]

_FORMAT = 4
"""Format 3 lacks `skin`, 2 also the promise's `fingerprint`, and 1 also the fields from `interaction` on."""
_FORMAT_WITHOUT_SKIN = 3


def _to_builtin(value: Any) -> Any:
    """Replaces the scalars and arrays of NumPy, PyTorch and the like by Python's numbers and tuples."""
    if isinstance(value, np.floating):
        return float(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    return tuple(map(_to_builtin, value)) if isinstance(value, list | tuple) else value


def _normalize_fields(instance: object) -> None:
    vars(instance).update({name: _to_builtin(value) for name, value in vars(instance).items()})


class PairPolynomial(NamedTuple):
    """With t = 2 r^2 / reach^2 - 1, two unit charges closer than the reach have the energy 1 / r - potential(t),
    and the force on the first is (1 / r^3 + force(t)) (r1 - r2). For dispersion the powers are 1 / r^6 and
    6 / r^8, and both change sign."""

    reach: float
    potential: Polynomial
    force: Polynomial


@dataclass(frozen=True, kw_only=True)
class Promise:
    """The system statistics that let a plan keep the tolerance when the cell changes."""

    tolerance: float
    cell: tuple[tuple[float, ...], ...]
    volume: float
    atom_spacing: float
    crowding: float
    kurtosis: float
    margin: float
    potential: float
    force: float
    strain: float
    measured: bool
    fingerprint: int = 0

    def __post_init__(self) -> None:
        _normalize_fields(self)


@dataclass(frozen=True, kw_only=True)
class Parameters:
    """Get them from `choose_parameters`, `tune` or `Parameters.spme`, or give each field."""

    split: Split
    cutoff: float
    alpha: float | None = None
    """For the erfc split, whose pair term is erfc(alpha r) / r."""
    bandwidth: float | None = None
    """For the prolate split."""
    grid: tuple[int, ...]
    """Points along the cell's vectors or, with a promise, along a compact basis of the same lattice."""
    window: Literal["bspline", "prolate"]
    order: int
    """The window's width in grid points."""
    smoothness: int | None = None
    """For the prolate window: 1 makes the energy continuous, 2 forces, 3 second derivatives."""
    shape: float | None = None
    """For the prolate window: its bandwidth over the grid's Nyquist frequency."""
    promise: Promise | None = None
    interaction: Interaction = "coulomb"
    open_axis: int | None = None
    """For a slab: the axis that is not periodic."""
    thickness: float | None = None
    """For a slab: the atoms and probes of one call must lie within this."""
    height: float | None = None
    """For a slab: what the grid spans along the open axis. By default, twice the thickness and the cutoff together."""
    skin: float | None = None
    """How far the neighbour lists reach beyond the cutoffs. It affects only speed and rounding. Zero suits unrelated
    positions, and by default it follows the density."""

    def __post_init__(self) -> None:
        _normalize_fields(self)
        if self.open_axis is None and (self.thickness, self.height) != (None, None):
            raise ValueError(
                f"thickness = {self.thickness} and height = {self.height} require an open_axis of 0, 1 or 2, not None"
            )
        if self.height is None and self.thickness is not None:
            object.__setattr__(self, "height", 2 * (self.thickness + self.cutoff))
        _core.validate(self)
        object.__setattr__(self, "grid", tuple(int(count) for count in self.grid))

    def __str__(self) -> str:
        return _core.describe(self)

    @classmethod
    def spme(cls, *, alpha: float, cutoff: float, grid: Sequence[int], order: int = 4, **more: Any) -> "Parameters":
        """Classic smooth PME. It also takes `interaction`, `skin`, and a slab's `open_axis` and `thickness`."""
        return cls(split="erfc", cutoff=cutoff, alpha=alpha, grid=tuple(grid), window="bspline", order=order, **more)

    def pair_polynomial(self, precision: Precision = "double") -> PairPolynomial:
        """The split's pair term, for an engine's own kernel. Single precision takes fewer terms."""
        reach, potential, force = _core.pair_polynomial(self, precision)
        return PairPolynomial(reach, Polynomial(potential), Polynomial(force))

    def to_dict(self) -> dict[str, Any]:
        """Has the oldest format that holds every field, so that earlier versions can read it."""
        fields = {"format": _FORMAT, **asdict(self)}
        if self.skin is None:
            del fields["skin"]
            fields["format"] = _FORMAT_WITHOUT_SKIN
        return fields

    def to_json(self) -> str:
        return json.dumps(self.to_dict())

    @classmethod
    def from_json(cls, text: str | bytes) -> "Parameters":
        try:
            return cls.from_dict(json.loads(text))
        except (json.JSONDecodeError, UnicodeDecodeError, TypeError, KeyError, AttributeError) as error:
            raise ValueError(f"not Ewaldine's parameters in JSON ({error})") from None

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Parameters":
        fields = dict(fields)
        if (version := fields.pop("format", _FORMAT)) not in range(1, _FORMAT + 1):
            raise ValueError(f"these parameters have format {version}, which needs a later version of Ewaldine")
        promise = fields.get("promise")
        if promise is not None:
            promise = Promise(**{**promise, "cell": tuple(map(tuple, promise["cell"]))})
        return cls(**{**fields, "promise": promise})


def choose_parameters(
    positions: ArrayLike,
    charges: ArrayLike,
    cell: ArrayLike,
    tolerance: float = _core.DEFAULT_TOLERANCE,
    *,
    cutoff: float | None = None,
    alpha: float | None = None,
    split: Split | None = None,
    device: str | None = None,
    precision: Precision | None = None,
    periodic: Sequence[bool] | None = None,
    thickness: float | None = None,
    probes: ArrayLike | None = None,
    interaction: Interaction = "coulomb",
    exclusions: ArrayLike | None = None,
    exclusion_scales: ArrayLike = 0.0,
    threads: int | None = None,
) -> Parameters:
    """The cheapest parameters that keep the tolerance on these atoms, in every state.

    An error model proposes them. Unless the atoms are a homogeneous liquid or crystal, their error is then measured on
    the CPU, which takes a few sums.

    `cutoff` holds the cutoff fixed, and `alpha` keeps an engine's erfc split. Without `alpha` or `split`, the split
    is prolate. `device` and `precision` select the cost model, and follow the positions by default.

    With one axis not `periodic`, `thickness` is the maximum extent along that axis; by default it slightly exceeds
    that of the atoms and `probes`. Without `exclusions`, close excluded atoms count as a clash that needs double
    precision.
    """
    atoms = Atoms.check(positions, charges)
    setup = make_setup(device or atoms.device, precision or atoms.precision, exclusions, exclusion_scales, threads)
    probe_array = None if probes is None else export_dlpack(as_point_array(probes, "probes"))
    fields = _core.choose_parameters(
        *atoms.export_dlpack(),
        as_cell_rows(cell),
        get_periodic_axes(periodic),
        setup,
        tolerance,
        cutoff,
        alpha,
        split,
        interaction,
        thickness,
        probe_array,
    )
    return Parameters.from_dict(fields)
