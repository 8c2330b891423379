"""The Coulomb sum of a molecule with no periodic images: exact, over all pairs, in double precision on the CPU."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ewaldine import TERMS

if TYPE_CHECKING:
    from ewaldine.files import Frame

MAX_ATOM_COUNT = 100_000
_PAIRS_PER_BLOCK = 2**18


@dataclass(frozen=True, eq=False)
class DirectSum:
    """The fields mean the same as those of `Result`."""

    energy: float
    terms: dict[str, float]
    forces: NDArray[np.float64]
    virial: NDArray[np.float64]
    potentials: NDArray[np.float64]


def compute_direct_sum(frame: "Frame", charges: NDArray[np.float64], coulomb_constant: float) -> DirectSum:
    """Uses the frame's positions and exclusions. The time grows with the square of the atom count."""
    from scipy.spatial.distance import cdist

    atom_count = len(charges)
    if atom_count > MAX_ATOM_COUNT:
        raise ValueError(
            f"it has {atom_count:,} atoms, which exceeds the limit of {MAX_ATOM_COUNT:,} without a cell; "
            "give one with --cell"
        )
    for name, values in (("position", frame.positions), ("charge", charges)):
        is_finite = np.isfinite(values).reshape(atom_count, -1).all(1)
        if not is_finite.all():
            atom = is_finite.argmin()
            raise ValueError(f"the {name} of atom {atom} is not finite: {values[atom].tolist()}")
    positions = frame.positions - frame.positions.mean(0)
    # Both orders of each exclusion, and each atom with itself, sorted by row.
    atom_indices = np.arange(atom_count)
    rows, columns = np.r_[frame.exclusions, frame.exclusions[:, ::-1], np.c_[atom_indices, atom_indices]].T
    scales, order = (
        np.r_[frame.exclusion_scales, frame.exclusion_scales, 0.0 * atom_indices],
        np.argsort(rows, kind="stable"),
    )
    rows, columns, scales = rows[order], columns[order], scales[order]

    potentials, fields = np.empty(atom_count), np.empty((atom_count, 3))
    block_size = max(1, _PAIRS_PER_BLOCK // atom_count)
    for start in range(0, atom_count, block_size):
        block, exclusion_slice = (
            slice(start, start + block_size),
            slice(*np.searchsorted(rows, [start, start + block_size])),
        )
        distances = cdist(positions[block], positions)
        weights = np.tile(charges, (len(distances), 1))
        weights[rows[exclusion_slice] - start, columns[exclusion_slice]] = (
            scales[exclusion_slice] * charges[columns[exclusion_slice]]
        )
        i, j = np.nonzero(distances < 1e-10)
        if (is_singular := (weights[i, j] != 0) & (np.abs(charges[start + i] * charges[j]) > 1e-15)).any():
            raise ValueError(
                f"atoms {start + i[is_singular][0]} and {j[is_singular][0]} are at the same position; "
                "separate them or exclude the pair"
            )
        distances[i, j] = np.inf
        weights /= distances
        potentials[block] = coulomb_constant * weights.sum(1)
        weights /= distances**2
        fields[block] = coulomb_constant * (positions[block] * weights.sum(1)[:, None] - weights @ positions)
    energy, forces = float(charges @ potentials / 2), charges[:, None] * fields
    return DirectSum(energy, dict.fromkeys(TERMS, 0.0) | {"pairs": energy}, forces, positions.T @ forces, potentials)
