"""Space groups, charges and models in CIF and mmCIF files."""

import gemmi
import numpy as np
import pytest
from file_helpers import CASES, compute_system_energy, write_file, write_ions
from hypothesis import given
from hypothesis import strategies as st

import ewaldine

CUBIC, HEXAGONAL = (8, 8, 8, 90, 90, 90), (8, 8, 9, 90, 90, 120)
GENERAL_SITES = "Na1 0.11 0.23 0.37 1\nCl1 0.41 0.07 0.29 -1\n"
NAME = "_symmetry_space_group_name_H-M"


def format_cif(box, header, sites=GENERAL_SITES, last_column="_atom_site_charge"):
    items = "length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma"
    cell = "".join(f"_cell_{item} {value}\n" for item, value in zip(items, box, strict=True))
    columns = "".join(f"_atom_site_{name}\n" for name in ("label", "fract_x", "fract_y", "fract_z"))
    return f"data_x\n{cell}{header}\nloop_\n{columns}{last_column}\n{sites}"


def list_operations(group):
    return "loop_\n_space_group_symop_operation_xyz\n" + "\n".join(f"'{op.triplet()}'" for op in group.operations())


def load_sites(path, box, header):
    system = ewaldine.load(write_file(path, format_cif(box, header)))
    fractions = (system.positions @ np.linalg.inv(system.cell)).round(6) % 1
    return sorted(np.c_[system.charges, fractions].round(6).tolist())


@given(st.sampled_from([group.xhm() for group in gemmi.spacegroup_table_itb()]))
def test_a_name_or_hall_symbol_expands_like_its_operations(tmp_path_factory, name):
    group, path = gemmi.SpaceGroup(name), tmp_path_factory.getbasetemp() / "group.cif"
    box = HEXAGONAL if 143 <= group.number <= 194 and group.ext != "R" else CUBIC
    expected = load_sites(path, box, list_operations(group))
    assert load_sites(path, box, f"{NAME} '{name}'") == expected
    assert load_sites(path, box, f"_space_group_name_Hall '{group.hall}'") == expected


@pytest.mark.parametrize(
    ("header", "box", "setting"),
    [
        (f"{NAME} 'F d -3 m Z'", CUBIC, "F d -3 m:2"),
        (f"{NAME} 'F d -3 m S'", CUBIC, "F d -3 m:1"),
        (f"{NAME} 'P n -3 m (origin choice 2)'", CUBIC, "P n -3 m:2"),
        (f"{NAME} 'P 4/n m m'\n_space_group_IT_coordinate_system_code 2", CUBIC, "P 4/n m m:2"),
        (f"{NAME} 'R -3 c'", (8, 8, 8, 55, 55, 55), "R -3 c:R"),
        (f"{NAME} 'R -3 2/c'", HEXAGONAL, "R -3 c:H"),
        (f"{NAME} 'P 21/b 21/n 21/m'", (6, 7, 8, 90, 90, 90), "P b n m"),
        (f"{NAME} P2_1/c", (6, 7, 8, 90, 100, 90), "P 1 21/c 1"),
        (f"{NAME} P2(1)/n", (6, 7, 8, 90, 90, 100), "P 1 1 21/n"),
        ("_space_group_IT_number 225", CUBIC, "F m -3 m"),
        (
            f"{NAME} 'F m -3 m'\n_space_group_name_Hall '-P 1'\nloop_\n_symmetry_equiv_pos_as_xyz\n+X,+Y,+Z",
            CUBIC,
            "P 1",
        ),
    ],
)
def test_space_group_setting_aliases(header, box, setting, tmp_path):
    expected = load_sites(tmp_path / "a.cif", box, list_operations(gemmi.SpaceGroup(setting)))
    assert load_sites(tmp_path / "a.cif", box, header) == expected


@pytest.mark.parametrize(
    ("header", "box", "phrase"),
    [
        (f"{NAME} 'F d -3 m'", CUBIC, "ambiguous.*'F d -3 m:1' or 'F d -3 m:2'"),
        ("_space_group_IT_number 14", (6, 7, 8, 90, 100, 90), "ambiguous.*P 1 21/n 1"),
        (f"{NAME} 'F m -3 m'", HEXAGONAL, "does not have the symmetry"),
        (f"{NAME} 'Q 9'", CUBIC, "'Q 9' is unknown"),
        ("loop_\n_symmetry_equiv_pos_as_xyz\nx,y,z\nx,y", CUBIC, "'x,y' is not a valid symmetry operation"),
        ("_note 'unclosed", CUBIC, "line 8 is not valid CIF syntax"),
        ("loop_\n_a\n_b\n1 2 3", CUBIC, "loop at line 8"),
    ],
)
def test_a_group_that_cannot_be_expanded(header, box, phrase, tmp_path):
    with pytest.raises(ewaldine.FileError, match=phrase):
        load_sites(tmp_path / "a.cif", box, header)


def test_sources_of_charges(tmp_path):
    path, header, sites = tmp_path / "a.cif", f"{NAME} 'F m -3 m'", "Mg1 0 0 0 {}\nO1 .5 .5 .5 {}\n"
    by_type = f"{header}\nloop_\n_atom_type_symbol\n_atom_type_partial_charge\nO -2\nMg 2"
    box, expected = (4.2, 4.2, 4.2, 90, 90, 90), -16 * 1.747564595 * ewaldine.COULOMB_CONSTANT / 0.21
    for text, charges in [
        (format_cif(box, by_type, sites.format("Mg", "O"), "_atom_site_type_symbol"), None),
        (format_cif(box, header, sites.format("Mg2+", "O2-"), "_atom_site_type_symbol"), None),
        (format_cif(box, header, sites.format("2.0(1)", -2), "_atom_type_partial_charge"), None),
        (format_cif(box, header, sites.format(1, 1), "_atom_site_occupancy"), {"Mg": 2, "O1": -2}),
    ]:
        assert compute_system_energy(ewaldine.load(write_file(path, text), charges=charges)) == pytest.approx(expected)
    with pytest.raises(ewaldine.FileError, match="site O1 has no charge"):
        ewaldine.load(write_file(path, format_cif(box, header, sites.format(2, "?"))))


def test_each_block_is_a_frame(tmp_path):
    text = "data_global\n_title x\n" + format_cif(CUBIC, "") + format_cif(HEXAGONAL, f"{NAME} 'P -1'")
    assert [len(frame.charges) for frame in ewaldine.load(write_file(tmp_path / "a.cif", text)).frames()] == [2, 4]


def test_mmcif_models_and_alternate_locations_keep_their_order(tmp_path):
    head = (CASES / "mmcif/a.cif").read_text().partition("loop_")[0] + "_symmetry.space_group_name_H-M 'P 21 21 21'\n"
    names = "label_atom_id", "label_alt_id", "label_asym_id", "Cartn_x", "Cartn_y", "Cartn_z", "pdbx_PDB_model_num"
    rows = "N . A 1 0 {0} {0}\nO A B 2 0 {0} {0}\nO B B 9 9 9 {0}\nC . A 3 0 {0} {0}\n"
    text = head + "loop_\n" + "".join(f"_atom_site.{name}\n" for name in names) + rows.format(1) + rows.format(2)
    frames = ewaldine.load(write_ions(tmp_path, 3), write_file(tmp_path / "a.cif", text)).frames()
    expected = [[[x, 0, model] for x in (1, 2, 3)] for model in (1, 2)]
    np.testing.assert_allclose([10 * frame.positions for frame in frames], expected)


def test_a_scale_matrix_orients_the_cell(tmp_path):
    cell = np.array([[8.660254, 5, 0], [0, 10, 0], [0, 0, 12]])
    rows = np.linalg.inv(cell).T
    pdb = "CRYST1   10.000   10.000   12.000  90.00  90.00  60.00 P 1\n"
    pdb += "".join(f"SCALE{k}    {x:10.6f}{y:10.6f}{z:10.6f}        0.00000\n" for k, (x, y, z) in enumerate(rows, 1))
    pdb += "ATOM      1  C   LIG A   1       0.000   0.000   0.000\n"
    matrix = "\n".join(
        f"_atom_sites.fract_transf_matrix[{i + 1}][{j + 1}] {v:.6f}" for (i, j), v in np.ndenumerate(rows)
    )
    cif = format_cif((10, 10, 12, 90, 90, 60), matrix, "C 0 0 0 1\n").replace("site_fract_", "site.Cartn_")
    for path in (write_file(tmp_path / "a.pdb", pdb), write_file(tmp_path / "a.cif", cif)):
        np.testing.assert_allclose(ewaldine.load(write_ions(tmp_path, 1), path).cell, cell / 10, atol=1e-5)
