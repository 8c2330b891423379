"""The request, output arrays and result of one call."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ewaldine import _core
from ewaldine._arrays import (
    Array,
    Atoms,
    Precision,
    allocate_array,
    as_float_array,
    as_point_array,
    check_output_precision,
    export_dlpack,
    get_output_array,
    to_array_library,
)
from ewaldine._parameters import Parameters

TERMS = ("mesh", "pairs", "self", "exclusions", "background")
"""The terms that every plan has."""
# In the order of their bits.
_SELECTABLE_TERMS = (*TERMS, "lennard_jones")
# The one selectable term "lennard_jones" has these three energies.
_LENNARD_JONES_ENERGIES = ("lennard_jones", "lennard_jones_listed", "lennard_jones_long_range")
# A device result holds the energy, the five TERMS, the virial and then any Lennard-Jones energies.
_DEVICE_VIRIAL = slice(6, 15)
# In the library's order.
_OUTPUT_NAMES = (
    "forces",
    "potentials",
    "atom_energies",
    "atom_virials",
    "probe_potentials",
    "probe_fields",
    "potential_grid",
    "state_energies",
)


@dataclass(frozen=True, eq=False)
class Result:
    """What was not requested is None. Every output holds the selected terms only, weighted over any charge states.

    From a call that is captured in a CUDA graph, the energies and the virial are GPU arrays that each replay fills.
    """

    energy: float | None
    terms: dict[str, float] | None
    """They add up to the energy. A Lennard-Jones term has three: "lennard_jones" for the pairs within its cutoff,
    "lennard_jones_listed" and "lennard_jones_long_range"."""
    forces: Array | None
    virial: NDArray[np.float64] | None
    """The sum of r (x) F, or -dE/d(strain)."""
    potentials: Array | None
    """dE/dq for each atom."""
    parameters: Parameters
    state_energies: NDArray[np.float64] | None = None
    """Of each charge state, unweighted."""
    atom_energies: Array | None = None
    atom_virials: Array | None = None
    probe_potentials: Array | None = None
    probe_fields: Array | None = None
    potential_grid: Array | None = None


def make_term_mask(terms: Iterable[str] | None) -> int:
    if terms is None:
        return (1 << len(_SELECTABLE_TERMS)) - 1
    names = set([terms] if isinstance(terms, str) else terms)
    if unknown := names.difference(_SELECTABLE_TERMS):
        raise ValueError(f"there is no term {unknown.pop()!r}; the terms are {', '.join(_SELECTABLE_TERMS)}")
    return sum(1 << bit for bit, name in enumerate(_SELECTABLE_TERMS) if name in names)


def as_region_rows(region: ArrayLike) -> NDArray[np.float64]:
    rows = as_float_array(region, "grid region's rows")
    if rows.shape != (4, 3) or not np.isfinite(rows).all() or not rows[1:].any():
        raise ValueError(
            "grid_region must be four finite rows of 3 (an origin, and three vectors that are not all zero), "
            f"not {np.array2string(rows, threshold=12, separator=', ')}"
        )
    return rows


def compute_grid_corners(region: ArrayLike) -> NDArray[np.float64]:
    """Returns the region's eight corners, which must lie within a slab's thickness."""
    return np.asarray([(1, *ends) for ends in itertools.product((0, 1), repeat=3)] @ as_region_rows(region))


@dataclass
class Call:
    """A call's request, and references to all of its arrays."""

    atoms: Atoms | None = None
    precision: Precision = "double"
    accumulate: bool = False
    energy: bool = False
    virial: bool = False
    terms: int = 0
    same_atoms_differ: bool = False
    weights: Sequence[float] = ()
    probes: Array | None = None
    grid_shape: tuple[int, ...] = (0, 0, 0)
    grid_region: Sequence[Sequence[float]] = ((0, 0, 0),) * 4
    arrays: dict[str, Array] = field(default_factory=dict)
    """The output arrays by name, in the library's shapes."""
    caller_arrays: tuple[Any, ...] = ()
    """The caller's `forces` and `potentials` arguments. Arrays among them are returned unconverted."""
    device_result: Array | None = None
    device_cell: Array | None = None
    has_lennard_jones: bool = False
    """Whether the plan has the term, selected or not."""

    @property
    def device_result_size(self) -> int:
        return _DEVICE_VIRIAL.stop + self.has_lennard_jones * len(_LENNARD_JONES_ENERGIES)

    def check_device_result(self) -> None:
        if self.device_result is not None and (shape := tuple(self.device_result.shape)) != (self.device_result_size,):
            raise ValueError(
                f"device_result must have shape ({self.device_result_size},) for a plan "
                f"{'with' if self.has_lennard_jones else 'without'} lennard_jones, not {shape}"
            )

    def add_forces(self, atoms: Atoms, forces: bool | Array, potentials: bool | Array) -> None:
        count, self.caller_arrays = len(atoms.positions), (forces, potentials)
        for name, request, shape in (("forces", forces, (count, 3)), ("potentials", potentials, (count,))):
            array = self.arrays[name] = get_output_array(request, name, atoms.positions, shape, self.precision)
            if array is None or array is request:
                continue
            if self.accumulate:
                raise ValueError(
                    f"accumulate=True, but there is nothing to accumulate into: {name} must be an array or False"
                )
            check_output_precision(atoms.library, self.precision)

    def allocate_output(self, name: str, like: Array, shape: tuple[int, ...]) -> None:
        self.arrays[name] = allocate_array(like, shape, self.precision, zeroed=self.accumulate)

    def add_states(self, atoms: Atoms, weights: ArrayLike | None, energies: Array | None) -> None:
        if weights is None and not atoms.state_count:
            return
        if weights is None:
            raise ValueError(f"the charges have shape ({atoms.state_count}, N), so each of those states needs a weight")
        factors = as_float_array(weights.tolist() if hasattr(weights, "tolist") else weights, "weights")
        if factors.shape != (atoms.state_count,) or not atoms.state_count:
            raise ValueError(f"there are {atoms.state_count} charge states, but the weights have shape {factors.shape}")
        self.weights = factors.tolist()
        request = self.energy if energies is None else energies
        # JAX may lack float64, and cannot be captured in a graph, so it gets a NumPy array.
        like = None if atoms.library == "jax" else atoms.positions
        self.arrays["state_energies"] = get_output_array(request, "state energies", like, factors.shape, "double")

    def add_optional_outputs(
        self,
        atoms: Atoms,
        probes: ArrayLike | None,
        potential_grid: Sequence[int] | None,
        grid_region: ArrayLike | None,
        atom_energies: bool,
        atom_virials: bool,
    ) -> None:
        if probes is not None:
            self.add_probes(probes)
        if potential_grid is not None or grid_region is not None:
            self.add_potential_grid(atoms, potential_grid, grid_region)
        if atom_energies:
            self.allocate_output("atom_energies", atoms.positions, (len(atoms.positions),))
        if atom_virials:
            self.allocate_output("atom_virials", atoms.positions, (len(atoms.positions), 9))

    def add_probes(self, probes: ArrayLike) -> None:
        self.probes = as_point_array(probes, "probes")
        self.allocate_output("probe_potentials", self.probes, (len(self.probes),))
        self.allocate_output("probe_fields", self.probes, (len(self.probes), 3))

    def add_potential_grid(self, atoms: Atoms, shape: Sequence[int] | None, region: ArrayLike | None) -> None:
        counts = np.asarray(shape)
        if counts.shape != (3,) or counts.dtype.kind not in "iu" or counts.min() < 1:
            raise ValueError(f"potential_grid must be three positive integers, not {shape!r}")
        if (size := counts.prod(dtype=float)) > _core.MAX_GRID_POINTS:
            raise ValueError(f"potential_grid has {size:g} points, and the limit is 2^30")
        self.grid_shape = tuple(counts.tolist())
        if region is not None:
            self.grid_region = as_region_rows(region).tolist()
        self.allocate_output("potential_grid", atoms.positions, (int(size),))

    def export_outputs(self, stream: int) -> list[Any]:
        return [
            None if array is None else export_dlpack(array, stream) for array in map(self.arrays.get, _OUTPUT_NAMES)
        ]

    def make_captured_result(self, parameters: Parameters) -> Result:
        """Reads nothing from the device: the sums are views of `device_result`."""
        sums = np.zeros(self.device_result_size) if self.device_result is None else self.device_result
        term_energies = [*sums[1 : _DEVICE_VIRIAL.start], *sums[_DEVICE_VIRIAL.stop :]]
        return self.make_result(
            sums[0], term_energies, sums[_DEVICE_VIRIAL].reshape(3, 3), parameters, is_captured=True
        )

    def make_result(
        self, total: float, term_energies: Array, virial: Array, parameters: Parameters, *, is_captured: bool = False
    ) -> Result:
        arrays: dict[str, Any] = {"forces": None, "potentials": None}
        for name, array in self.arrays.items():
            if array is None or any(array is caller_array for caller_array in self.caller_arrays):
                arrays[name] = array
            elif name == "state_energies":
                arrays[name] = array if is_captured else np.array(array.tolist())
            else:
                shape = {"atom_virials": (-1, 3, 3), "potential_grid": self.grid_shape}.get(name)
                arrays[name] = to_array_library(
                    array.reshape(shape) if shape else array, self.atoms.library if self.atoms else ""
                )
        terms = {name: term_energies[bit] for bit, name in enumerate(TERMS) if self.terms >> bit & 1}
        if self.has_lennard_jones and self.terms >> len(TERMS) & 1:
            terms.update(zip(_LENNARD_JONES_ENERGIES, term_energies[len(TERMS) :], strict=True))
        return Result(
            energy=total if self.energy else None,
            terms=terms if self.energy else None,
            virial=None if not self.virial else virial if is_captured else np.array(virial),
            parameters=parameters,
            **arrays,
        )
