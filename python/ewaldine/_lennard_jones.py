"""The Lennard-Jones term, c12 / r^12 - c6 / r^6."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ewaldine import _core
from ewaldine._arrays import as_float_array, as_index_array, as_pair_array, check_count, get_choice_index
from ewaldine._parameters import Parameters

# Each is in the order of the library's enum.
Mixing = Literal["lorentz_berthelot", "geometric"]
Modifier = Literal["none", "potential_shift", "potential_switch", "force_switch"]
LongRange = Literal["none", "tail", "mesh"]

_ATOM_FIELDS = ("sigma", "epsilon")
_TABLE_FIELDS = ("types", "c6", "c12")
_LISTED_SIGMA_FIELDS = ("listed_sigma", "listed_epsilon")
_LISTED_COEFFICIENT_FIELDS = ("listed_c6", "listed_c12")


@dataclass(frozen=True, kw_only=True, eq=False)
class LennardJones:
    """Give either `sigma` and `epsilon`, or `types` with the tables `c6` and `c12`.

    It holds read-only copies of the arrays; `dataclasses.replace` makes a changed term. Shapes and names are checked
    here, and values by the plan. A plan's exclusions have no Lennard-Jones term, unless they are in `listed_pairs`.
    """

    sigma: ArrayLike | None = None
    """For each atom."""
    epsilon: ArrayLike | None = None
    mixing: Mixing = "lorentz_berthelot"
    """Whether a pair's sigma is the arithmetic or the geometric mean. Its epsilon is always the geometric mean."""
    types: ArrayLike | None = None
    """For each atom, numbered from 0."""
    c6: ArrayLike | None = None
    """A symmetric matrix with a row for each type."""
    c12: ArrayLike | None = None
    cutoff: float
    """Independent of the Coulomb cutoff."""
    modifier: Modifier = "none"
    """How the term ends at the cutoff. "none" is plain truncation."""
    switch_distance: float | None = None
    """Where the potential switch or the force switch starts."""
    long_range: LongRange = "none"
    """For the interactions beyond the cutoff: "tail" is their mean in a uniform fluid, and "mesh" is LJ-PME."""
    mesh_parameters: Parameters | None = None
    """For "mesh": parameters for dispersion, with this cutoff. By default the plan chooses them in its first call."""
    listed_pairs: ArrayLike | None = None
    """Pairs of atoms, of shape (M, 2), whose own parameters replace their usual term, with no cutoff or modifier."""
    listed_sigma: ArrayLike | None = None
    """One number, or one for each listed pair. Give this and `listed_epsilon`, or `listed_c6` and `listed_c12`."""
    listed_epsilon: ArrayLike | None = None
    listed_c6: ArrayLike | None = None
    listed_c12: ArrayLike | None = None

    def __post_init__(self) -> None:
        _get_choice_indices(self)
        if not isinstance(self.mesh_parameters, Parameters | None):
            raise TypeError(
                f"mesh_parameters must be an ewaldine.Parameters, not {type(self.mesh_parameters).__name__}"
            )
        arrays = _convert_atom_arrays(self) | _convert_listed_arrays(self)
        for name, array in arrays.items():
            copy = np.array(array, np.int32 if array.dtype == np.int32 else np.float64, order="C")
            copy.flags.writeable = False
            object.__setattr__(self, name, copy)
        object.__setattr__(self, "cutoff", float(self.cutoff))
        if self.switch_distance is not None:
            object.__setattr__(self, "switch_distance", float(self.switch_distance))


def _get_choice_indices(term: LennardJones) -> tuple[int, int, int]:
    return (
        get_choice_index("mixing", term.mixing, get_args(Mixing)),
        get_choice_index("modifier", term.modifier, get_args(Modifier)),
        get_choice_index("long_range", term.long_range, get_args(LongRange)),
    )


def _select_fields(term: LennardJones, first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    """Returns whichever of two alternative sets of fields was given."""
    given = tuple(name for name in first + second if getattr(term, name) is not None)
    if given not in (first, second):
        raise ValueError(
            f"LennardJones takes either ({', '.join(first)}) or ({', '.join(second)}), but got ({', '.join(given)})"
        )
    return given


def _convert_atom_arrays(term: LennardJones) -> dict[str, NDArray[Any]]:
    names = _select_fields(term, _ATOM_FIELDS, _TABLE_FIELDS)
    arrays: dict[str, NDArray[Any]] = {
        name: as_index_array(getattr(term, name), name)
        if name == "types"
        else as_float_array(getattr(term, name), f"values of {name}")
        for name in names
    }
    shapes = [array.shape for array in arrays.values()]
    if names == _ATOM_FIELDS and (len(shapes[0]) != 1 or shapes[0] != shapes[1]):
        raise ValueError(f"sigma and epsilon must both have shape (N,), not {shapes[0]} and {shapes[1]}")
    if names == _TABLE_FIELDS:
        if len(shapes[0]) != 1:
            raise ValueError(f"types must have shape (N,), not {shapes[0]}")
        if len(shapes[1]) != 2 or not shapes[1] == shapes[1][::-1] == shapes[2]:
            raise ValueError(f"c6 and c12 must be square matrices of one shape, not {shapes[1]} and {shapes[2]}")
        check_count(shapes[1][0], _core.MAX_LENNARD_JONES_TYPES, "Lennard-Jones types")
    check_count(shapes[0][0], _core.MAX_ATOMS, "atoms")
    return arrays


def _convert_listed_arrays(term: LennardJones) -> dict[str, NDArray[Any]]:
    if term.listed_pairs is None:
        for name in _LISTED_SIGMA_FIELDS + _LISTED_COEFFICIENT_FIELDS:
            if getattr(term, name) is not None:
                raise ValueError(f"{name} needs listed_pairs, which is None")
        return {}
    pairs = as_pair_array(term.listed_pairs, "listed_pairs")
    arrays: dict[str, NDArray[Any]] = {"listed_pairs": pairs}
    for name in _select_fields(term, _LISTED_SIGMA_FIELDS, _LISTED_COEFFICIENT_FIELDS):
        values = arrays[name] = as_float_array(getattr(term, name), f"values of {name}")
        if values.shape not in ((), (len(pairs),)):
            raise ValueError(f"there are {len(pairs)} listed_pairs, but {name} has shape {values.shape}")
        # The library sees only c6 and c12, in which a negative sigma would go unnoticed.
        if name in _LISTED_SIGMA_FIELDS and (is_invalid := ~(np.isfinite(values) & (values >= 0))).any():
            raise ValueError(f"{name} must be finite and at least 0, not {values[is_invalid][0]}")
    return arrays


def _flatten(values: ArrayLike | None, dtype: type = np.float64) -> NDArray[Any]:
    return np.asarray([] if values is None else values, dtype).ravel()


def export_lennard_jones(term: LennardJones | None) -> _core.LennardJones | None:
    if term is None:
        return None
    if not isinstance(term, LennardJones):
        raise TypeError(f"lennard_jones must be an ewaldine.LennardJones or None, not {type(term).__name__}")
    pairs = _flatten(term.listed_pairs, np.int32).reshape(-1, 2)
    listed_c6, listed_c12 = _flatten(term.listed_c6), _flatten(term.listed_c12)
    if term.listed_sigma is not None:
        sigma6 = _flatten(term.listed_sigma) ** 6
        listed_c6 = 4 * _flatten(term.listed_epsilon) * sigma6
        listed_c12 = listed_c6 * sigma6
    mixing, modifier, long_range = _get_choice_indices(term)
    return _core.LennardJones(
        sigma=_flatten(term.sigma),
        epsilon=_flatten(term.epsilon),
        mixing=mixing,
        types=_flatten(term.types, np.int32),
        c6=_flatten(term.c6),
        c12=_flatten(term.c12),
        cutoff=term.cutoff,
        modifier=modifier,
        switch_distance=term.switch_distance or 0.0,
        long_range=long_range,
        mesh_parameters=term.mesh_parameters,
        listed_pairs=pairs,
        listed_c6=np.broadcast_to(listed_c6, len(pairs)),
        listed_c12=np.broadcast_to(listed_c12, len(pairs)),
    )
