"""What charge states, dispersion, slabs and the other outputs cost, over a plain step on the same water."""

import dataclasses
import timeit
from typing import Any

import numpy as np

import ewaldine
from ewaldine import _bench
from ewaldine._water import Water, build_water_box
from report import format_microseconds, print_header, print_row

EDGES = (6.2, 21.6)
SQRT_C6 = (0.0512, 0.005, 0.005)


def make_charge_states(system: Water, count: int, fraction: float) -> np.ndarray:
    """The molecules that differ are scattered over the cell, which costs more than one ligand would."""
    charges = np.tile(system.charges, (count, 1))
    charges[:, : 3 * int(fraction * len(system.charges) / 3)] *= np.linspace(1, 0, count)[:, None]
    return charges


def time_steps(
    system: Water, baseline: ewaldine.Parameters, target: dict[str, Any], seconds: float
) -> dict[str, list[float]]:
    """The mesh step and the whole sum, for forces only."""
    tuning = {"cutoff": _bench.CUTOFF, "exclusions": system.exclusions, "strain": 0, "seconds": seconds, **target}
    sqrt_c6 = np.resize(SQRT_C6, len(system.charges))
    dispersion = ewaldine.tune(
        system.positions, sqrt_c6, system.cell, _bench.TOLERANCE, interaction="dispersion", **tuning
    )
    slab = ewaldine.tune(*system[:3], _bench.TOLERANCE, alpha=_bench.ALPHA, periodic=(True, True, False), **tuning)
    cases = {
        "plain": (system.charges, baseline),
        "two states, 0.9% of atoms differ": (make_charge_states(system, 2, 0.009), baseline),
        "five states, 0.9% differ": (make_charge_states(system, 5, 0.009), baseline),
        "two states, all differ": (make_charge_states(system, 2, 1), baseline),
        "dispersion": (sqrt_c6, dispersion),
        "dispersion, on the same grid": (
            sqrt_c6,
            dataclasses.replace(baseline, interaction="dispersion", promise=None),
        ),
        "slab": (system.charges, slab),
    }
    options = {"exclusions": system.exclusions, "sorts": 3, **target}
    return {
        name: [
            ewaldine.time_step(system.positions, charges, system.cell, parameters, terms=terms, **options).seconds
            for terms in ("mesh", None)
        ]
        for name, (charges, parameters) in cases.items()
    }


def time_calls(system: Water, baseline: ewaldine.Parameters, target: dict[str, Any]) -> dict[str, list[float]]:
    """Likewise through Plan.compute, with the energy, on arrays that are on the device."""
    arrays = np if target["device"] == "cpu" else __import__("cupy")
    positions, charges, two_states = (
        arrays.asarray(values, "float32")
        for values in (system.positions, system.charges, make_charge_states(system, 2, 0.009))
    )
    probes = np.random.default_rng(1).random((len(charges) // 10, 3)) @ system.cell
    plan = ewaldine.Plan(system.cell, baseline, exclusions=system.exclusions, **target)
    cases: dict[str, dict[str, Any]] = {
        "plain": {},
        "two states, 0.9% differ": {"charges": two_states, "weights": (0.7, 0.3)},
        "a probe for every ten atoms": {"probes": arrays.asarray(probes, "float32")},
        "the potential at 0.2 nm": {"potential_grid": [round(system.cell[0, 0] / 0.2)] * 3},
        "each atom's energy": {"atom_energies": True},
        "each atom's virial": {"atom_virials": True},
    }

    def time_call(options: dict[str, Any]) -> float:
        repeats = 4 if arrays is np and len(charges) > 1e5 else 30
        return min(timeit.repeat(lambda: plan.compute(positions, **options), number=1, repeat=repeats))

    return {
        name: [time_call({"charges": charges, "terms": terms, **options}) for terms in ("mesh", None)]
        for name, options in cases.items()
    }


def print_features(target: dict[str, Any], seconds: float) -> None:
    systems = [build_water_box(edge) for edge in EDGES]
    baseline = [_bench.tune_parameters(system, _bench.TOLERANCE, _bench.ALPHA, target, seconds) for system in systems]
    columns = [f"{len(system.charges):,} atoms, {part}" for system in systems for part in ("mesh", "whole sum")]
    for title, tables in {
        "Steps": [time_steps(*case, target, seconds) for case in zip(systems, baseline, strict=True)],
        "Calls from Python": [time_calls(*case, target) for case in zip(systems, baseline, strict=True)],
    }.items():
        print_header(f"{title}: the plain one in us, and the others over it", "", *columns)
        times = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        base = times.pop("plain")
        print_row("plain", *map(format_microseconds, base))
        for name, values in times.items():
            print_row(name, *(f"{ratio:.2f}x" for ratio in values / base))
