"""Equilibrated water of any size, for benchmarks."""

from importlib import resources
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

_CHARGES = (-0.8476, 0.4238, 0.4238)  # SPC/E.
_BOUNDARY_GAP = 0.06  # The empty layer, in nm, that keeps molecules apart across the cell's boundary.


class Water(NamedTuple):
    positions: NDArray[np.float64]
    charges: NDArray[np.float64]
    cell: NDArray[np.float64]
    exclusions: NDArray[np.int64]


def build_water_box(cell: ArrayLike) -> Water:
    """Fills a cell, or a cube of this edge, with copies of the packaged box. The molecules are in random order."""
    rows = np.array(cell, np.float64)
    if rows.ndim == 0:
        rows = np.diag(np.full(3, rows))
    numbers = (resources.files("ewaldine") / "data/water.rst7").read_text().split()
    edge = 0.1 * float(numbers[-6])
    box = 0.1 * np.array(numbers[2:-6], np.float64).reshape(-1, 3, 3)
    box -= np.floor(box[:, :1] / edge) * edge

    corners = np.indices((2, 2, 2)).reshape(3, -1).T @ rows
    low, high = np.floor(corners.min(0) / edge).astype(int), np.ceil(corners.max(0) / edge).astype(int)
    to_fraction = np.linalg.inv(rows)
    limit = 1 - _BOUNDARY_GAP * np.linalg.norm(to_fraction, axis=0)
    parts = []
    for tile_index in np.ndindex(*(high - low)):
        shifted = box + edge * (low + tile_index)
        fraction = shifted[:, 0] @ to_fraction
        parts.append(shifted[((fraction >= 0) & (fraction < limit)).all(1)])
    molecules = np.concatenate(parts)
    molecules = molecules[np.random.default_rng(1).permutation(len(molecules))]
    exclusions = 3 * np.arange(len(molecules))[:, None, None] + np.array([(0, 1), (0, 2), (1, 2)])
    return Water(molecules.reshape(-1, 3), np.tile(_CHARGES, len(molecules)), rows, exclusions.reshape(-1, 2))
