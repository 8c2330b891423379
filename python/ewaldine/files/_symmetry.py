"""Space groups, through gemmi, and the images of a crystal's sites."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ewaldine.files._contents import Floats
from ewaldine.files._errors import FormatError
from ewaldine.files._limits import MAX_SYMMETRY_IMAGE_COUNT, check_expanded_count

_SAME_SITE_DISTANCE = 0.05
"""In nm. It is this large because files write a third as 0.33."""
_ORIGIN_SUFFIX = re.compile(r"(?:\s*:\s*|\s+O|\s*origin\s*(?:choice)?\s*)([12])$|\s*([SZ])$")
_REMEDY = "list the symmetry operations, or give the full Hermann-Mauguin or Hall symbol"


def _convert_operations(operations: Any) -> Floats:
    """Returns the distinct affine matrices, with shape (operations, 3, 4)."""
    matrices = {operation.wrap().triplet(): operation.float_seitz()[:3] for operation in operations}
    return np.array(list(matrices.values()), float)


def _preserves_metric(operations: Floats, cell: Floats) -> bool:
    metric, rotations = cell @ cell.T, operations[:, :, :3]
    edges = np.sqrt(np.diag(metric))
    return bool(
        (np.abs(rotations.transpose(0, 2, 1) @ metric @ rotations - metric) < 0.01 * np.outer(edges, edges)).all()
    )


def _find_settings_by_name(name: str, setting_code: str) -> list[Any]:
    """Returns the tabulated settings that a Hermann-Mauguin symbol may mean."""
    import gemmi

    name = re.sub(r"\s+\(\d+\)$|[_()]", "", name).strip()
    if suffix := _ORIGIN_SUFFIX.search(name):  # The ICSD writes S and Z for origin choices 1 and 2.
        name, setting_code = name[: suffix.start()], suffix[1] or {"S": "1", "Z": "2"}[suffix[2]]
    spellings = [name]
    if name.count("/") > 1 or "-3" in name:  # gemmi knows short symbols, which omit the axes normal to planes.
        lattice, *positions = name.split()
        planes = [position.rpartition("/")[2] for position in positions]
        spellings += [" ".join([lattice, *positions[:1], *planes[1:]]), " ".join([lattice, *planes])]
    group = next(filter(None, map(gemmi.find_spacegroup_by_name, spellings)), None)
    if group is None:
        return []
    settings = [other for other in gemmi.spacegroup_table_itb() if other.hm == group.hm] or [group]
    # A short monoclinic symbol leaves the unique axis to the cell.
    settings += [
        other
        for other in gemmi.spacegroup_table_itb()
        if other.number == group.number
        and other.hm != group.hm
        and other.hm.replace(" 1", "").replace(" ", "") == name.replace(" ", "")
    ]
    return [other for other in settings if other.ext == setting_code[:1].upper()] or settings


def find_operations(triplets: list[str], hall: str, name: str, number: str, setting_code: str, cell: Floats) -> Floats:
    """Returns the operations that a file lists or else those of its Hall symbol, its group's name or its number."""
    import gemmi

    if triplets or hall:
        operations: list[Any] = []
        for text in triplets or [hall]:
            try:
                operations += [gemmi.Op(text)] if triplets else list(gemmi.symops_from_hall(text.replace(";", " ")))
            except (RuntimeError, ValueError):
                kind, example = ("symmetry operation", "-x,y+1/2,z") if triplets else ("Hall symbol", "-P 2ybc")
                raise FormatError(f"{text!r} is not a valid {kind}; expected a form such as {example!r}") from None
        return _convert_operations(operations)
    if not name and not number:
        return np.eye(3, 4)[None]
    if name and not name.isdigit():
        settings = _find_settings_by_name(name, setting_code)
    else:
        settings = [group for group in gemmi.spacegroup_table_itb() if str(group.number) == (name or number)]
        settings = [group for group in settings if group.ext == setting_code[:1].upper()] or settings
    if not settings:
        raise FormatError(f"its space group {name or number!r} is unknown; {_REMEDY}")
    fitting = {g.hall: g for g in settings if _preserves_metric(_convert_operations(g.operations()), cell)}
    if not fitting:
        raise FormatError(f"its cell does not have the symmetry of its space group {name or number!r}; {_REMEDY}")
    if len(fitting) > 1:
        choices = " or ".join(repr(group.xhm()) for group in list(fitting.values())[:4])
        raise FormatError(
            f"its space group {name or number!r} is ambiguous: it has several settings or origin choices; "
            f"name one, such as {choices}, or list the symmetry operations"
        )
    return _convert_operations(fitting.popitem()[1].operations())


def expand_sites(fractions: Floats, kinds: Any, operations: Floats, cell: Floats) -> tuple[Floats, NDArray[np.int64]]:
    """Returns the fractional coordinates of the sites' images, and each image's site.

    Images of equal `kinds` that coincide count once.
    """
    from scipy.spatial import KDTree

    check_expanded_count("symmetry images", len(fractions) * len(operations), MAX_SYMMETRY_IMAGE_COUNT)
    # A tiny negative number wraps to 1 the first time.
    images = np.einsum("oij,sj->soi", operations, np.c_[fractions, np.ones(len(fractions))]).reshape(-1, 3) % 1 % 1
    sites, edges = np.arange(len(fractions)).repeat(len(operations)), np.linalg.norm(cell, axis=1)
    # Removes exact duplicates first, since their pair count is quadratic.
    unique_indices = np.sort(np.unique(np.c_[images.round(6), kinds[sites]], axis=0, return_index=True)[1])
    images, sites = images[unique_indices], sites[unique_indices]
    first, second = (
        KDTree(images * edges % edges, boxsize=edges).query_pairs(_SAME_SITE_DISTANCE, output_type="ndarray").T
    )
    unique_indices = np.setdiff1d(np.arange(len(images)), second[kinds[sites[first]] == kinds[sites[second]]])
    # Without symmetry the sites are not wrapped, which would split a slab or a molecule.
    return images[unique_indices] if len(operations) > 1 else fractions[sites[unique_indices]], sites[unique_indices]
