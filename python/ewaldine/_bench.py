"""The mesh step on moving water, at a measured error."""

from typing import Any, NamedTuple

from ewaldine._parameters import Parameters
from ewaldine._plan import Plan
from ewaldine._tune import Timing, time_step, tune
from ewaldine._water import Water

# GROMACS's defaults, and the error that they give on water.
CUTOFF = 1.0
ALPHA = 3.1234
TOLERANCE = 4.5e-4


class Measurement(NamedTuple):
    parameters: Parameters
    error: float
    """Of the whole sum's forces."""
    timing: Timing


def measure_step(system: Water, parameters: Parameters, target: dict[str, Any], **timing: Any) -> Measurement:
    """Times the mesh term through five sorts, unless `timing` says otherwise."""
    atoms = system.positions, system.charges
    error = Plan(system.cell, parameters, exclusions=system.exclusions, **target).estimate_error(*atoms).force
    options = {"terms": "mesh", "sorts": 5, **target, **timing}
    return Measurement(parameters, error, time_step(*atoms, system.cell, parameters, **options))


def tune_parameters(
    system: Water, tolerance: float, alpha: float | None, target: dict[str, Any], seconds: float = 5
) -> Parameters:
    """Tunes for a fixed cell (strain = 0) and the cutoff `CUTOFF`."""
    return tune(
        system.positions,
        system.charges,
        system.cell,
        tolerance,
        cutoff=CUTOFF,
        alpha=alpha,
        exclusions=system.exclusions,
        strain=0,
        seconds=seconds,
        **target,
    )
