"""Atom selections in MDAnalysis's language."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ewaldine.files._contents import NM_PER_ANGSTROM, Floats


def select_atoms(
    selection: str, labels: dict[str, Any], charges: Floats, positions: Floats, cell: Floats | None
) -> NDArray[np.int64]:
    """Returns the indices of the selected atoms. Without `cell`, distances are not periodic."""
    import MDAnalysis

    atom_count = len(charges)
    by_residue = {name: np.asarray(labels[name]) for name in ("resids", "resnames", "segids") if name in labels}
    starts_residue = np.arange(atom_count) == 0
    for values in by_residue.values():
        starts_residue[1:] |= values[1:] != values[:-1]
    segids = by_residue.pop("segids", np.full(atom_count, ""))
    segments, segment_indices = np.unique(segids[starts_residue], return_inverse=True)
    universe = MDAnalysis.Universe.empty(
        atom_count,
        starts_residue.sum(),
        len(segments),
        atom_resindex=np.cumsum(starts_residue) - 1,
        residue_segindex=segment_indices,
        trajectory=True,
    )
    per_atom = {name: labels[name] for name in ("names", "types", "elements") if name in labels}
    per_residue = {name: values[starts_residue] for name, values in by_residue.items()}
    for name, column in (per_atom | per_residue | {"segids": segments, "charges": charges}).items():
        universe.add_TopologyAttr(name, column)
    # MDAnalysis uses angstrom, and cells whose first vector is along x.
    if cell is not None:
        rotation, triangular = np.linalg.qr(cell.T)
        positions = positions @ (rotation * np.where(np.diag(triangular) < 0, -1, 1))
        universe.dimensions = MDAnalysis.lib.mdamath.triclinic_box(*(cell / NM_PER_ANGSTROM))
    universe.atoms.positions = positions / NM_PER_ANGSTROM
    try:
        indices = universe.select_atoms(selection).indices
    except Exception as error:
        raise ValueError(
            f"the selection {selection!r} is not a valid MDAnalysis selection for this topology: "
            f"{' '.join(str(error).split())}"
        ) from None
    if not len(indices):
        raise ValueError(f"the selection {selection!r} matches no atom; it must match at least 1 of the {atom_count}")
    return np.asarray(indices, np.int64)
