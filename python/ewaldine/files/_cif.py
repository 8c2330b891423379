"""CIF and mmCIF files, through gemmi. Each data block and each model is a frame."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from ewaldine.files._cells import build_cell_from_box, orient_by_scale_matrix
from ewaldine.files._contents import Cell, Contents, Floats, FrameReader, RawFrame, Topology, convert_to_nm
from ewaldine.files._errors import FormatError, quote_line
from ewaldine.files._source import Source
from ewaldine.files._symmetry import expand_sites, find_operations

_CELL_ITEMS = "length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma"
_SITE_CHARGE_TAGS = "atom_site_charge", "atom_site_partial_charge", "atom_site_partial_charges"
_TYPE_CHARGE_TAGS = "atom_type_partial_charge", "atom_type_oxidation_number"
_ION = re.compile(r"[A-Za-z]+(\d*\.?\d*)([-+])")


class _Block:
    """A data block's values by tag, in lower case and with "_" for the "." of mmCIF. A null value is ""."""

    def __init__(self, block: Any) -> None:
        self._block = block
        self._loops = [item.loop.tags if item.loop else item.pair[:1] for item in block if item.loop or item.pair]
        self._tags = {tag[1:].lower().replace(".", "_"): tag for tags in self._loops for tag in tags}
        self.is_macromolecular = "." in self._tags.get("atom_site_cartn_x", "")

    def get_column(self, *tags: str) -> list[str]:
        """Returns the values of the first of the tags that has any."""
        from gemmi.cif import as_string

        columns = ([*map(as_string, self._block.find_values(self._tags[tag]))] for tag in tags if tag in self._tags)
        return next((column for column in columns if any(column)), [])

    def get_value(self, *tags: str) -> str:
        return "".join(self.get_column(*tags)[:1]).strip()

    def get_numbers(self, *tags: str) -> Floats:
        """Drops standard uncertainties, and returns NaN for null values."""
        return np.array([value.partition("(")[0] or "nan" for value in self.get_column(*tags)], float)

    def is_in_site_loop(self, tag: str) -> bool:
        site_tag = self._tags.get("atom_site_fract_x") or self._tags.get("atom_site_cartn_x")
        return any(site_tag in tags and self._tags.get(tag) in tags for tags in self._loops)


def _read_blocks(source: Source) -> list[_Block]:
    from gemmi import cif

    text = source.read_text()
    # Databases have files with notes before the first block, and with no block header.
    if start := re.search(r"^[ \t]*data_", text, re.MULTILINE | re.IGNORECASE):
        text = "\n" * text.count("\n", 0, start.start()) + text[start.start() :]
    else:
        text = f"data_unnamed {text}"
    try:
        document = cif.read_string(text, check_level=0)
    except (ValueError, RuntimeError) as error:
        number = int(location[1]) if (location := re.search(r":(\d+)", str(error))) else 1
        if "number of values" in str(error):
            raise FormatError(
                f"the values of the loop at line {number} do not fill its last row; "
                "their count must be a multiple of the loop's tag count"
            ) from None
        line = "".join(text.split("\n")[number - 1 : number])
        raise FormatError(f"line {number} is not valid CIF syntax: {quote_line(line)}") from None
    return [_Block(block) for block in document]


def _read_cell(block: _Block) -> Cell:
    values = [block.get_numbers(f"cell_{item}") for item in _CELL_ITEMS]
    if not all(len(value) for value in values[:3]):
        return None
    cell = build_cell_from_box([value[0] if len(value) else 90.0 for value in values])
    templates = "atom_sites_fract_transf_matrix[{}][{}]", "atom_sites_fract_tran_matrix_{}{}"
    entries = [block.get_numbers(*(tag.format(i, j) for tag in templates)) for i in "123" for j in "123"]
    has_matrix = all(len(entry) == 1 for entry in entries)
    return orient_by_scale_matrix(cell, np.reshape(entries, (3, 3))) if has_matrix else cell


def _get_element(symbol: str) -> str:
    return re.split(r"[^A-Za-z]", symbol)[0].capitalize()


def _read_charges(block: _Block, symbols: list[str]) -> Floats:
    """From the sites, else from their types, else from symbols such as O2-. Zeros if the file has none."""
    for tag in (*_SITE_CHARGE_TAGS, *_TYPE_CHARGE_TAGS):
        values = block.get_numbers(tag)
        if not np.nan_to_num(values).any():
            continue
        if tag in _SITE_CHARGE_TAGS or block.is_in_site_loop(tag):
            if len(values) != len(symbols):
                raise FormatError(
                    f"it has {len(values)} values of _{tag} for {len(symbols)} sites; each site must have one"
                )
            return values
        by_type = dict(zip(block.get_column("atom_type_symbol"), values, strict=True))
        by_element: dict[str, set[float]] = {}
        for symbol, charge in by_type.items():
            by_element.setdefault(_get_element(symbol), set()).add(charge)
        unique = {element: charges.pop() for element, charges in by_element.items() if len(charges) == 1}
        return np.array([by_type.get(symbol, unique.get(_get_element(symbol), np.nan)) for symbol in symbols])
    ions = [_ION.fullmatch(symbol) for symbol in symbols]
    return np.array([float(ion[2] + (ion[1] or "1")) for ion in ions if ion] if all(ions) else [0.0] * len(symbols))


def _read_labels(block: _Block, site_count: int) -> dict[str, Any]:
    names = block.get_column("atom_site_label", "atom_site_auth_atom_id", "atom_site_label_atom_id")
    symbols = block.get_column("atom_site_type_symbol") or names or [""] * site_count
    residues = block.get_column("atom_site_auth_seq_id", "atom_site_label_seq_id")
    labels: dict[str, Any] = {
        "names": names or symbols,
        "types": symbols,
        "elements": [*map(_get_element, symbols)],
        "resnames": block.get_column("atom_site_auth_comp_id", "atom_site_label_comp_id"),
        "resids": [int(number) if number.lstrip("-").isdigit() else 0 for number in residues],
        "segids": block.get_column("atom_site_auth_asym_id", "atom_site_label_asym_id"),
    }
    return {name: np.array(column) for name, column in labels.items() if len(column) == site_count}


def _split_models(block: _Block, labels: dict[str, Any]) -> Iterator[Any]:
    """Yields each model's site indices, without dummy sites, and with the first of any alternate locations."""
    site_count = len(labels["names"])
    is_kept = np.array([flag != "dum" for flag in block.get_column("atom_site_calc_flag")] or [True] * site_count)
    if block.is_macromolecular:
        columns = [labels.get(name, [0] * site_count) for name in ("names", "resids", "segids")]
        first: dict[Any, str] = {}
        for index, location in enumerate(block.get_column("atom_site_label_alt_id")):
            if location:
                is_kept[index] &= first.setdefault(tuple(column[index] for column in columns), location) == location
    models = np.array(block.get_column("atom_site_pdbx_pdb_model_num") or [""] * site_count)
    for model in dict.fromkeys(models.tolist()):
        yield np.flatnonzero(is_kept & (models == model))


def _read_operations(block: _Block, cell: Floats) -> Floats:
    return find_operations(
        block.get_column("space_group_symop_operation_xyz", "symmetry_equiv_pos_as_xyz"),
        block.get_value("space_group_name_hall", "symmetry_space_group_name_hall"),
        block.get_value("space_group_name_h-m_alt", "symmetry_space_group_name_h-m", "space_group_name_h-m_full"),
        block.get_value("space_group_it_number", "symmetry_int_tables_number"),
        block.get_value("space_group_it_coordinate_system_code"),
        cell,
    )


def _read_frames(block: _Block, is_topology: bool) -> Iterator[RawFrame]:
    kind = "fract" if block.get_column("atom_site_fract_x") and not block.is_macromolecular else "cartn"
    columns = [block.get_numbers(f"atom_site_{kind}_{axis}") for axis in "xyz"]
    if not len(columns[0]):
        return
    coordinates, cell = np.column_stack(columns), _read_cell(block)
    if kind == "fract" and not isinstance(cell, np.ndarray):
        raise FormatError(cell or "it has fractional coordinates, but no cell; add _cell_length_a, _b and _c")
    labels = _read_labels(block, len(coordinates))
    charges = _read_charges(block, labels["types"].tolist()) if is_topology else np.zeros(len(coordinates))
    occupancies = block.get_numbers("atom_site_occupancy")
    # As coordinates, an mmCIF file holds a simulation's atoms, like a PDB file.
    is_crystal = is_topology or not block.is_macromolecular
    for sites in _split_models(block, labels):
        if is_crystal and occupancies.any():  # OpenMM writes zero for every atom.
            sites = sites[occupancies[sites] != 0]
            if len(partial := sites[np.abs(occupancies[sites] - 1) > 1e-3]):
                raise FormatError(
                    f"site {labels['names'][partial[0]]} has _atom_site_occupancy = {occupancies[partial[0]]:g}, but "
                    "it must be 0 or 1; order the structure first"
                )
        for name, values in (("position", coordinates.sum(1)), ("charge", charges)):
            if len(unknown := sites[np.isnan(values[sites])]):
                raise FormatError(f"site {labels['names'][unknown[0]]} has no {name}; give it one, or delete the site")
        positions = convert_to_nm(coordinates[sites])
        if is_crystal and isinstance(cell, np.ndarray):
            fractions = coordinates[sites] if kind == "fract" else positions @ np.linalg.inv(cell)
            keys = np.c_[np.unique(labels["elements"], return_inverse=True)[1], charges][sites]
            kinds = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
            fractions, owners = expand_sites(fractions, kinds, _read_operations(block, cell), cell)
            positions, sites = fractions @ cell, sites[owners]
        yield RawFrame(positions, cell, topology=Topology(charges[sites], {k: v[sites] for k, v in labels.items()}))


def read_cif(source: Source) -> Contents:
    frames = [frame for block in _read_blocks(source) for frame in _read_frames(block, source.hints is None)]
    if not frames:
        raise FormatError(
            "this CIF file has no atom sites with coordinates; it must have _atom_site_fract_x or _atom_site_Cartn_x"
        )
    return Contents.from_systems(FrameReader.from_frames(*frames))
