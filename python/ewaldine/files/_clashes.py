"""Detects a cell that does not belong to its atoms, by atoms that overlap through their periodic images alone."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ewaldine.files._contents import Floats
from ewaldine.files._errors import FormatError

_RADII = np.array([0.08, 0.12, 0.3])
"""In nm. The first is below a bond to hydrogen and the second below a hydrogen bond. The last is the control."""
_MIN_CLASH_COUNT = 10
_MIN_CLASHES_PER_ATOM = 0.002
_MIN_EXCESS_FACTOR = 10
_MAX_SAMPLE_SIZE = 10_000
_MAX_UNSCREENED_ATOM_COUNT = 1000
_VOXEL_EDGE = 0.1
_IMAGE_HASH_BITS = 10


class ClashDetector:
    """Checks the frames of one file.

    Counting neighbours costs more than a frame's energy. So a large frame is first screened with a voxel hash, and is
    counted only if it has clearly more collisions than the last one that passed.
    """

    def __init__(self) -> None:
        self._accepted_collision_count = 0

    def check(self, positions: Floats, cell: Floats, periodic: tuple[bool, ...], exclusions: NDArray[np.int64]) -> None:
        basis = _complete_basis(cell, periodic)
        if basis is None or len(positions) < _MIN_CLASH_COUNT or not np.abs(positions).max() < 1e6:
            return
        inverse = np.linalg.inv(basis)
        heights = 1 / np.linalg.norm(inverse, axis=0)
        fractions = inverse.T @ positions.T  # Shape (3, atoms), whose rows reduce quickly.
        # Images cannot overlap if the atoms fit in one cell. One layer of images must cover the control radius.
        if (np.ptp(fractions, axis=1)[list(periodic)] <= 1).all() or heights.min() < _RADII[-1]:
            return
        images = np.floor(fractions) * np.array(periodic)[:, None]
        collision_count = 0
        if len(positions) > _MAX_UNSCREENED_ATOM_COUNT:
            collision_count = _count_voxel_collisions(fractions - images, images, np.linalg.norm(basis, axis=1))
            if collision_count <= 1.5 * self._accepted_collision_count:
                return
        wrapped = (fractions - images).T
        _check_neighbour_counts(positions, wrapped, basis, np.array(periodic), heights, exclusions)
        self._accepted_collision_count = collision_count


def _complete_basis(cell: Floats, periodic: tuple[bool, ...]) -> Floats | None:
    """Replaces a slab's open vector with its unit normal. Returns None for a cell that is flat or not periodic."""
    if sum(periodic) < 2:
        return None
    basis = np.array(cell, float)
    for axis in np.flatnonzero(np.logical_not(periodic)):
        normal = np.cross(basis[axis - 2], basis[axis - 1])
        basis[axis] = normal / (np.linalg.norm(normal) or 1)
    return basis if np.isfinite(basis).all() and abs(np.linalg.det(basis)) > 1e-12 else None


def _count_voxel_collisions(wrapped: Floats, images: Floats, edges: Floats) -> int:
    """Counts the atoms that share a voxel of the wrapped cell with an atom from another image."""
    x, y, z = (wrapped * (edges / _VOXEL_EDGE)[:, None]).astype(np.int64)
    image_hashes = (np.array([1.0, 10, 100]) @ images).astype(np.int64) & (2**_IMAGE_HASH_BITS - 1)
    keys = np.sort(((((x << 17) + y << 17) + z) << _IMAGE_HASH_BITS) + image_hashes)
    differences = keys[1:] ^ keys[:-1]
    return int(np.count_nonzero((differences > 0) & (differences < 2**_IMAGE_HASH_BITS)))


def _check_neighbour_counts(
    positions: Floats, wrapped: Floats, basis: Floats, periodic: Any, heights: Floats, exclusions: NDArray[np.int64]
) -> None:
    """Compares the non-excluded pairs that are close only through an image with those that are close as stored.

    With the right cell, the ratio of the two is no higher at a clash radius than at the control radius, however the
    atoms are wrapped. With a wrong one, atoms clash through images although they do not as stored.
    """
    from scipy.spatial import KDTree

    is_sampled = np.random.default_rng(0).permutation(len(positions)) < _MAX_SAMPLE_SIZE
    margins, padded = _RADII[-1] / heights, []
    for shift in itertools.product(*((-1, 0, 1) if is_periodic else (0,) for is_periodic in periodic)):
        is_near = np.ones(len(wrapped), bool)
        for axis in np.flatnonzero(shift):
            is_near &= np.abs(wrapped[:, axis] + shift[axis] - 0.5) <= 0.5 + margins[axis]
        padded.append(wrapped[is_near] + shift)

    def count_pairs(centres: Floats, neighbours: Floats, excluded_offsets: Floats) -> Any:
        """For each radius, half the number of non-excluded neighbours of the sampled atoms."""
        counts = KDTree(centres[is_sampled]).count_neighbors(KDTree(neighbours, balanced_tree=False), _RADII)
        is_within = np.linalg.norm(excluded_offsets, axis=1) <= _RADII[:, None]
        return (counts - is_sampled.sum() - is_within @ is_sampled[exclusions].sum(1)).clip(0) / 2

    offsets = positions[exclusions[:, 0]] - positions[exclusions[:, 1]]
    nearest_offsets = offsets - (np.round(offsets @ np.linalg.inv(basis)) * periodic) @ basis
    direct = count_pairs(positions, positions, offsets)
    imaged = count_pairs(wrapped @ basis, np.concatenate(padded) @ basis, nearest_offsets) - direct
    min_count = max(_MIN_CLASH_COUNT, _MIN_CLASHES_PER_ATOM * is_sampled.sum())
    for radius, clash_count, direct_count in zip(_RADII[:-1], imaged, direct, strict=False):
        if (
            clash_count >= min_count
            and clash_count * direct[-1] >= _MIN_EXCESS_FACTOR * (direct_count + 1) * imaged[-1]
        ):
            raise FormatError(
                f"the cell does not belong to the atoms: about {clash_count / is_sampled.mean():.0f} pairs of atoms "
                f"clash within {radius:g} nm through their periodic images alone. If the frames were fitted or "
                "rotated, pass the original trajectory; for NAMD's DCD, add its XSC file; if the cell is right, pass "
                "--allow-clashes"
            )
