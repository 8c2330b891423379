"""What a plan's accuracy checks add to a run: two plans, with and without them, alternate on the same moving water."""

import argparse
import time

import numpy as np

import ewaldine
from ewaldine._water import Water, build_water_box
from report import print_header, print_row


def measure_overhead(system: Water, device: str, is_tuned: bool, terms: list[str] | None, seconds: float) -> str:
    atoms, target = system[:3], {"device": device, "precision": "single", "exclusions": system.exclusions}
    parameters = (
        ewaldine.tune(*atoms, cutoff=1.0, seconds=1, **target)
        if is_tuned
        else ewaldine.choose_parameters(*atoms, **target)
    )
    plans = [ewaldine.Plan(system.cell, parameters, monitor_accuracy=flag, **target) for flag in (False, True)]
    arrays = np if device == "cpu" else __import__("cupy")
    positions, charges = (arrays.asarray(array, np.float32) for array in system[:2])
    forces, rng, totals, step_count = arrays.empty_like(positions), np.random.default_rng(1), np.zeros(2), 0
    for plan in plans:
        plan.compute(positions, charges, terms=terms, forces=forces)
    while totals[0] < seconds:
        # All atoms take the same step of 0.005 nm, so that they diffuse and never clash.
        positions += arrays.asarray(rng.normal(0, 0.005 / np.sqrt(3), 3), np.float32)
        for index in (0, 1) if step_count % 2 else (1, 0):
            start = time.perf_counter()
            plans[index].compute(positions, charges, terms=terms, forces=forces)
            totals[index] += time.perf_counter() - start
        step_count += 1
    return f"{totals[1] / totals[0] - 1:+.1%} in {step_count:,} steps"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="+")
    parser.add_argument("--edge", type=float, default=6.2, help="of the cube of water, in nm")
    parser.add_argument("--seconds", type=float, default=5, help="for each plan")
    options = parser.parse_args()
    box = build_water_box(options.edge)
    print_header(
        f"The time that checks add, for {len(box.charges):,} atoms",
        "device",
        "chosen, whole sum",
        "tuned, whole sum",
        "tuned, mesh",
    )
    for name in options.devices:
        cases = (False, None), (True, None), (True, ["mesh"])
        print_row(name, *(measure_overhead(box, name, *case, options.seconds) for case in cases))
