"""A plan for calls whose positions are unrelated."""

from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from ewaldine._parameters import Parameters
from ewaldine._plan import Plan, check_parameters


class ZeroSkinPlan(Plan):
    """Works with skin = 0, since it could not reuse a neighbour list, but reports the skin that it was given."""

    def __init__(self, cell: ArrayLike, parameters: Parameters, **options: Any) -> None:
        self._reported_skin = check_parameters(parameters).skin
        super().__init__(cell, replace(parameters, skin=0), **options)

    def _read_parameters(self) -> Parameters:
        return Parameters.from_dict(self._plan.parameters() | {"skin": self._reported_skin})
