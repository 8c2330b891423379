"""A topology's charges, with those that the user gives by label."""

from collections.abc import Mapping

import numpy as np

from ewaldine.files._contents import Floats, Topology
from ewaldine.files._errors import FormatError

NO_CHARGES = (
    "no atom has a charge; give the topology first, then the coordinates, or assign charges as in --charges Mg=2,O=-2"
)


def assign_charges(topology: Topology, charge_by_label: Mapping[str, float]) -> Floats:
    """Looks up each atom in `charge_by_label` by its name, then its type, then its element.

    If the file has charges, the other atoms keep theirs. If it has none, `charge_by_label` must cover every atom.
    """
    charges = np.array(topology.charges, np.float64)
    if charge_by_label:
        columns = [np.asarray(topology.labels[k], str) for k in ("elements", "types", "names") if k in topology.labels]
        if not columns:
            raise FormatError(
                "its atoms have no names, types or elements for --charges to match; "
                "omit --charges, or pass a topology that has them"
            )
        has_file_charges, is_assigned, unmatched = charges.any(), np.zeros(len(charges), bool), set(charge_by_label)
        for column in columns:
            for label in charge_by_label.keys() & set(column.tolist()):
                charges[column == label] = charge_by_label[label]
                is_assigned |= column == label
                unmatched.discard(label)
        if has_file_charges and unmatched:
            raise FormatError(
                f"no atom has the name, type or element {min(unmatched)!r}, which --charges lists; "
                "correct or remove that entry"
            )
        if not has_file_charges and not is_assigned.all():
            first_labels = (next(filter(None, labels), "?") for labels in zip(*columns, strict=True))
            missing = sorted({label for label, is_set in zip(first_labels, is_assigned, strict=True) if not is_set})
            raise FormatError(f"--charges gives no charge for {', '.join(missing[:10])}; add LABEL=CHARGE for each")
    if not charges.any():
        raise FormatError(NO_CHARGES)
    return charges
