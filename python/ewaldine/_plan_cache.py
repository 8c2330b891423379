"""One plan for a series of configurations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ewaldine._arrays import SETUP_OPTION_NAMES
from ewaldine._call import Result
from ewaldine._parameters import Parameters, choose_parameters
from ewaldine._plan import Plan
from ewaldine._zero_skin_plan import ZeroSkinPlan


class PlanCache:
    """Checks every configuration, and keeps one plan for as long as that can keep the tolerance.

    `choose_options` go to `choose_parameters`, and `options` to `Plan`. Explicit `parameters` are never
    replaced by others with another split. The default `plan_type` suits unrelated configurations, and `Plan`
    those that follow one another closely.
    """

    def __init__(
        self,
        choose_options: dict[str, Any],
        parameters: Parameters | None = None,
        plan_type: type[Plan] = ZeroSkinPlan,
        **options: Any,
    ) -> None:
        self._choose_options = choose_options | {name: options[name] for name in SETUP_OPTION_NAMES if name in options}
        self._explicit_parameters, self._plan_type, self._options = parameters, plan_type, options
        self._periodic: tuple[bool, ...] = ()
        self.plan: Plan | None = None

    def compute(
        self,
        positions: ArrayLike,
        charges: ArrayLike,
        cell: ArrayLike,
        periodic: Sequence[bool],
        *,
        extra_points: ArrayLike | None = None,
        **request: Any,
    ) -> Result:
        """A slab's thickness also covers `extra_points`."""
        plan, previous_periodic, self._periodic = self.plan, self._periodic, tuple(np.asarray(periodic).tolist())
        if plan is not None and previous_periodic == self._periodic:
            try:
                plan.set_cell(cell)
                _check_tolerance(plan, positions, charges)
                return plan.compute(positions, charges, **request)
            except ValueError:
                pass  # The cell, a slab or the error has grown too much. The new plan reports any bad input.
        parameters = self._explicit_parameters or choose_parameters(
            positions, charges, cell, periodic=periodic, probes=extra_points, **self._choose_options
        )
        self.plan = self._plan_type(cell, parameters, periodic=periodic, monitor_accuracy=False, **self._options)
        if self._explicit_parameters:
            _check_tolerance(self.plan, positions, charges)
        return self.plan.compute(positions, charges, **request)


def _check_tolerance(plan: Plan, positions: ArrayLike, charges: ArrayLike) -> None:
    promise = plan.parameters.promise
    if promise is not None and not (error := plan.check_accuracy(positions, charges)) <= promise.tolerance:
        raise ValueError(
            f"the parameters' split reaches an error of {error:.2g} on these atoms, which exceeds their tolerance of "
            f"{promise.tolerance:g}; choose or tune parameters for these atoms"
        )
