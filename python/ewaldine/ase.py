"""An ASE calculator for point charges."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.calculators import calculator
from ase.stress import full_3x3_to_voigt_6_stress
from numpy.typing import ArrayLike, NDArray

from ewaldine import _core
from ewaldine._arrays import SETUP_OPTION_NAMES
from ewaldine._call import Result
from ewaldine._parameters import Parameters
from ewaldine._plan import Plan
from ewaldine._plan_cache import PlanCache

_EV_ANGSTROM = units.Hartree * units.Bohr
_PLAN_OPTIONS = (*SETUP_OPTION_NAMES, "coulomb_constant", "stream", "mixed")
_OPTIONS = ("tolerance", "charges", *_PLAN_OPTIONS)


class Calculator(calculator.Calculator):
    """The Coulomb energy in eV, with lengths in Å.

    The charges are the atoms' initial charges, unless `charges` gives one for each atom, or a dict of one for each
    element. `pbc` may be true along three axes, two or none. The other options are ASE's own, and those of
    `ewaldine.Plan` but for `periodic`, `time_stages` and `monitor_accuracy`. `coulomb_constant` is in eV Å.
    """

    implemented_properties = ["energy", "free_energy", "energies", "forces", "stress", "charges"]  # noqa: RUF012
    discard_results_on_any_change = True

    def __init__(
        self,
        tolerance: float = _core.DEFAULT_TOLERANCE,
        *,
        charges: ArrayLike | dict[str, float] | None = None,
        exclusions: ArrayLike | None = None,
        exclusion_scales: ArrayLike = 0.0,
        device: str = "cpu",
        precision: str = "double",
        threads: int | None = None,
        **options: Any,
    ) -> None:
        self._plan_cache: PlanCache | None = None
        plan_options = {
            "exclusions": exclusions,
            "exclusion_scales": exclusion_scales,
            "device": device,
            "precision": precision,
        }
        super().__init__(tolerance=tolerance, charges=charges, threads=threads, **plan_options, **options)

    def set(self, **options: Any) -> Any:
        if unknown := sorted(set(options).difference(_OPTIONS)):
            raise TypeError(f"the calculator has no option {unknown[0]!r}; its options are {', '.join(_OPTIONS)}")
        return super().set(**options)

    def reset(self) -> None:
        super().reset()
        self._plan_cache = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_plan_cache": None}

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = tuple(calculator.all_changes),
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        assert self.atoms is not None
        atoms, charges = self.atoms, self._get_charges(self.atoms)
        if atoms.pbc.sum() == 1:
            raise ValueError("the atoms are periodic along one axis; Ewaldine takes three, two or none")
        result = self._compute_periodic(atoms, charges) if atoms.pbc.any() else self._compute_isolated(atoms, charges)
        self.results = {
            "energy": result.energy,
            "free_energy": result.energy,
            "energies": np.asarray(result.atom_energies, float),
            "forces": np.asarray(result.forces, float),
            "charges": charges,
        }
        if atoms.cell.rank == 3:
            self.results["stress"] = full_3x3_to_voigt_6_stress(result.virial) / -atoms.get_volume()

    def _get_charges(self, atoms: Atoms) -> NDArray[np.float64]:
        charges = self.parameters["charges"]
        if isinstance(charges, dict):
            if missing := sorted(set(atoms.symbols) - set(charges)):
                raise ValueError(f"there is no charge for {', '.join(missing)}")
            charges = [charges[symbol] for symbol in atoms.symbols]
        elif charges is None:
            if len(atoms) and not atoms.has("initial_charges"):
                raise ValueError(
                    "the atoms have no charges: call set_initial_charges, or pass charges to the calculator"
                )
            charges = atoms.get_initial_charges()
        return np.array(charges, float)

    def _get_plan_options(self) -> dict[str, Any]:
        options = {name: self.parameters[name] for name in _PLAN_OPTIONS if name in self.parameters}
        return {"coulomb_constant": _EV_ANGSTROM, **options}

    def _compute_periodic(self, atoms: Atoms, charges: NDArray[np.float64]) -> Result:
        if self._plan_cache is None:
            self._plan_cache = PlanCache(
                {"tolerance": self.parameters["tolerance"]}, plan_type=Plan, **self._get_plan_options()
            )
        return self._plan_cache.compute(
            atoms.positions, charges, atoms.cell.array, atoms.pbc, virial=True, atom_energies=True
        )

    def _compute_isolated(self, atoms: Atoms, charges: NDArray[np.float64]) -> Result:
        """A split with a vanishing long-range part leaves the whole interaction to the pairs."""
        reach = 1 + float(np.nan_to_num(np.linalg.norm(np.ptp(atoms.positions, axis=0)), posinf=0)) if len(atoms) else 1
        negligible_alpha_cutoff = 1e-9 if self.parameters["precision"] == "single" else 1e-17
        plan = Plan(
            3 * reach * np.eye(3),
            Parameters.spme(alpha=negligible_alpha_cutoff / reach, cutoff=reach, grid=(4, 4, 4), skin=0),
            **self._get_plan_options(),
        )
        return plan.compute(atoms.positions, charges, terms=["pairs", "exclusions"], virial=True, atom_energies=True)
