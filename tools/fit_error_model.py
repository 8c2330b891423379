"""Measures the ratios that the constants in src/parameters/error_model.hpp and src/parameters/rounding.hpp must exceed.

The gain is the actual error over the modelled one, which the choice of parameters brings close to tolerance / margin.
A margin is sufficient while it exceeds the largest gain of the systems that get it.
"""

import argparse
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np

import ewaldine

sys.path.insert(0, str(Path(__file__).parents[1] / "python/tests"))
from hard_systems import FAMILIES, Reference, make_dispersion_system, make_system

MARGINS = {2: "kRandomMargin = 2", 8: "kDispersionMargin = 8", 24: "kOrderedMargin = 24"}
GAIN_TOLERANCES = (1e-3, 1e-4, 1e-6)
ROUNDING_TOLERANCES = {"coulomb": 1e-5, "dispersion": 1e-4}
"""The tightest at which many systems stay in single precision."""


def measure_ratios(case: tuple[str, int, str]) -> list[tuple[str, float]]:
    """Returns pairs of a constant's name and a ratio that it must exceed."""
    family, seed, interaction = case
    system = (make_system if interaction == "coulomb" else make_dispersion_system)(family, seed)
    reference, ratios = Reference(system, interaction), []
    options = {"exclusions": system.exclusions, "threads": 1}
    for tolerance in GAIN_TOLERANCES:
        parameters = ewaldine.choose_parameters(*system[:3], tolerance, interaction=interaction, **options)
        result = ewaldine.compute(*system[:3], parameters=parameters, potentials=True, virial=True, **options)
        error, margin = reference.measure_largest_error(result) / tolerance, parameters.promise.margin
        is_raised = margin not in MARGINS
        ratios.append(
            ("1, the error with a margin that a measurement raised", error)
            if is_raised
            else (MARGINS[margin], error * margin)
        )

    tolerance = ROUNDING_TOLERANCES[interaction]
    # Chosen for double precision, so that only the model of rounding decides on the plan's precision.
    parameters = ewaldine.choose_parameters(*system[:3], tolerance, interaction=interaction, **options)
    plans = [
        ewaldine.Plan(system.cell, parameters, precision=precision, monitor_accuracy=False, **options)
        for precision in ("double", "single")
    ]
    if plans[1].precision == "single":
        reference.result, rounded = (plan.compute(*system[:2], potentials=True, virial=True) for plan in plans)
        ratios.append((f"kRoundingShare = 0.6, {interaction}", reference.measure_largest_error(rounded) / tolerance))
    return ratios


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=1000, help="the tests use seeds from 0")
    parser.add_argument("--seeds", type=int, default=40, help="how many for each family")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    cases = list(product(FAMILIES, seeds, ("coulomb", "dispersion")))
    table = defaultdict(list)
    with ProcessPoolExecutor() as pool:
        for case, ratios in zip(cases, pool.map(measure_ratios, cases), strict=True):
            for name, ratio in ratios:
                table[name].append((ratio, case))
    print("| constant | samples | median | largest | on |\n|---|--:|--:|--:|---|")
    for name, rows in sorted(table.items()):
        largest, (family, seed, interaction) = max(rows)
        median = np.median([ratio for ratio, _ in rows])
        print(f"| {name} | {len(rows)} | {median:.2f} | {largest:.2f} | {family}, seed {seed}, {interaction} |")
