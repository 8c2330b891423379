"""Draws the speed-ups in a JSON file that run.py wrote. Usage: plot.py RESULTS PICTURE"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

SERIES = {"classic": "GROMACS's parameters", "erfc": "same erfc split", "prolate": "prolate split"}
COLOURS = ("#a6bddb", "#3690c0", "#034e7b")


def main(results_path: str, image_path: str) -> None:
    tables = json.loads(Path(results_path).read_text())
    figure, panels = plt.subplots(1, len(tables), figsize=(4 + 3 * len(tables), 3.4), squeeze=False, sharey=True)
    for axes, (title, rows) in zip(panels[0], tables.items(), strict=True):
        x_positions = np.arange(len(rows))
        for shift, (name, label), colour in zip((-0.27, 0, 0.27), SERIES.items(), COLOURS, strict=True):
            ratios = [row["gromacs"] / row[name]["seconds"] for row in rows]
            axes.bar_label(
                axes.bar(x_positions + shift, ratios, 0.27, label=label, color=colour), fmt="%.1f", fontsize=8
            )
        axes.axhline(1, color="grey", linewidth=0.8, zorder=0)
        axes.set_xticks(x_positions, [f"{row['atoms']:,}" for row in rows])
        axes.set(title=title, xlabel="water atoms")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0, 0].set_ylabel("mesh step, times as fast as GROMACS")
    panels[0, 0].legend(frameon=False, loc="upper left")
    figure.savefig(image_path, dpi=110, bbox_inches="tight")


if __name__ == "__main__":
    main(*sys.argv[1:])
