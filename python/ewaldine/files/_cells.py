"""Conversions from the ways in which files and users state a cell."""

from typing import Any

import numpy as np

from ewaldine.files._contents import NM_PER_ANGSTROM, Cell, Floats


def build_cell(numbers: Any) -> Floats:
    """From a cube's edge, three edges, three edges and three angles in degrees, or three row vectors."""
    values = np.array(numbers, np.float64).ravel()
    if len(values) == 9:
        return values.reshape(3, 3)
    if len(values) not in (1, 3, 6):
        raise ValueError(f"cell must have 1, 3, 6 or 9 numbers, not {len(values)}")
    edges = np.broadcast_to(values[:3], 3)
    if not (edges > 0).all():
        raise ValueError(f"the cell's edges must be positive, not {edges.tolist()}")
    angles = values[3:] if len(values) == 6 else np.full(3, 90.0)
    if not ((angles > 0) & (angles < 180)).all() or not 2 * angles.max() < angles.sum() < 360:
        raise ValueError(
            f"no cell has the angles {angles.tolist()}: each must be between 0 and 180 degrees and less than the sum "
            "of the other two, and their sum must be less than 360"
        )
    cos_a, cos_b, cos_c = np.sin(np.radians(90 - angles))  # Exactly zero at a right angle.
    sin_c = np.sqrt(1 - cos_c**2)
    y = (cos_a - cos_b * cos_c) / sin_c
    directions = np.array([[1, 0, 0], [cos_c, sin_c, 0], [cos_b, y, np.sqrt(1 - cos_b**2 - y**2)]])
    return np.asarray(edges[:, None] * directions)


def build_cell_from_box(box: Any) -> Cell:
    """From edges in angstrom and angles. An invalid box is no error yet, since the user may have given a cell."""
    # Files mark the lack of a cell with edges of zero or one.
    if box is None or all(edge in (0, 1) for edge in box[:3]):
        return None
    try:
        return NM_PER_ANGSTROM * build_cell(box)
    except ValueError as error:
        return str(error)


def orient_cell(cell: Floats, reference: Floats) -> Floats:
    """Returns the cell with the edges and angles of `cell` into which `reference` stretches without rotation."""
    if not np.triu(reference, 1).any() and (np.diag(reference) > 0).all():
        return cell  # Edges and angles imply this orientation.
    _, stretches, axes = np.linalg.svd((np.linalg.pinv(reference) @ cell).T)
    return np.asarray(reference @ (axes.T * stretches) @ axes)


def orient_by_scale_matrix(cell: Cell, scale_matrix: Any) -> Cell:
    """Applies the orientation of a PDB or mmCIF file's matrix from angstrom to fractional coordinates.

    The matrix has few digits, so it is ignored unless it describes the same cell in another orientation.
    """
    matrix = np.array(scale_matrix, float)
    if not isinstance(cell, np.ndarray) or matrix.shape != (3, 3) or not np.linalg.det(matrix) > 0:
        return cell
    reference, tolerance = NM_PER_ANGSTROM * np.linalg.inv(matrix).T, 3e-3 * np.abs(cell).max()
    oriented = orient_cell(cell, reference)
    is_rotated = np.abs(oriented - reference).max() < tolerance < np.abs(cell - reference).max()
    return oriented if is_rotated else cell
