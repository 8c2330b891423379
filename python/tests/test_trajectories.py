"""Cells, units and frame boundaries in coordinate files."""

import struct

import h5py
import numpy as np
import pytest
import scipy.linalg
from file_helpers import CASES, write_file, write_ions
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import netcdf_file

import ewaldine
from ewaldine.files._cells import build_cell

POSITIONS = np.array([[1.0, 2, 3], [4, 2.5, 7], [8, 6, 1], [3, 9, 5.5], [-100.5, -200.25, 2]])
"""In angstrom."""
PRMTOP = CASES / "amber-mdcrd/a.prmtop"
OCTAHEDRAL = 109.4712206


def load_dcd_cell(directory, numbers, version, title=""):
    records = [
        b"CORD" + struct.pack("<9if10i", 1, 0, 1, *[0] * 6, 1.0, 1, *[0] * 8, version),
        struct.pack("<i80s", 1, title.encode()),
        struct.pack("<i", len(POSITIONS)),
        struct.pack("<6d", *numbers),
        *(column.astype("<f4").tobytes() for column in POSITIONS.T),
    ]
    data = b"".join(struct.pack(f"<i{len(record)}si", len(record), record, len(record)) for record in records)
    return 10 * ewaldine.load(PRMTOP, write_file(directory / "a.dcd", data)).cell


def encode_cell(box, layout):
    """Returns the six numbers of a DCD file, and the cell that they stand for."""
    a, b, c, alpha, beta, gamma = box
    cell, cosines = build_cell(box), np.cos(np.radians([gamma, beta, alpha]))
    if layout == "matrix":
        matrix = scipy.linalg.sqrtm(cell @ cell.T)
        return matrix[np.tril_indices(3)], matrix
    second, fourth, fifth = cosines if layout == "cosines" else (gamma, beta, alpha)
    return box if layout == "edges first" else (a, second, b, fourth, fifth, c), cell


@given(
    st.tuples(*[st.floats(20, 250)] * 3, *[st.floats(70, 110)] * 3),
    st.sampled_from([("cosines", 24), ("degrees", 24), ("matrix", 36), ("edges first", 21)]),
)
def test_dcd_cell_is_correct_or_reported_ambiguous(tmp_path_factory, box, writer):
    numbers, expected = encode_cell(box, writer[0])
    try:
        actual = load_dcd_cell(tmp_path_factory.getbasetemp(), numbers, writer[1])
    except ewaldine.FileError as error:
        assert "ambiguous" in str(error)
    else:
        np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("layout", ["cosines", "degrees", "edges first", "matrix"])
@pytest.mark.parametrize("version", [21, 24, 35])
@pytest.mark.parametrize("box", [(42.4, 42.4, 42.4, *[OCTAHEDRAL] * 3), (151, 151, 151, 90, 90, 90)])
def test_a_symmetric_dcd_cell_needs_no_header(layout, version, box, tmp_path):
    numbers, expected = encode_cell(box, layout)
    np.testing.assert_allclose(load_dcd_cell(tmp_path, numbers, version, "Cpptraj"), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("numbers", "version", "title", "phrase"),
    [
        ((40, 0.3, 41, 0.2, 0.1, 42), 35, "Cpptraj Generated", "ambiguous.*cos gamma.*symmetric matrix"),
        ((40, 0.3, 41, 0.2, 0.1, 42), 24, "* CHARMM", "ambiguous"),
        ((50, 100, 55, 90, 90, 60), 24, "", "ambiguous.*a, gamma, b.*a, b, c"),
        ((-5, 3, 5, 3, 3, 5), 24, "", "not a cell in any layout"),
    ],
)
def test_an_undecidable_dcd_cell(numbers, version, title, phrase, tmp_path):
    with pytest.raises(ewaldine.FileError, match=f"{phrase}.*--cell"):
        load_dcd_cell(tmp_path, numbers, version, title)


def test_netcdf_units_scale_factors_and_open_axes(tmp_path):
    with netcdf_file(tmp_path / "a.nc", "w") as file:
        for name, size in (("frame", None), ("atom", 5), ("spatial", 3)):
            file.createDimension(name, size)
        for name, dimensions, values, units, factor in [
            ("coordinates", ("atom", "spatial"), POSITIONS / 5, "nanometers", 0.5),
            ("cell_lengths", ("spatial",), [10, 15, 0], "Angstrom", 2.0),
            ("cell_angles", ("spatial",), [0, 0, 60], "degree", 1.0),
            ("time", (), 250, "femtosecond", 4.0),
        ]:
            variable = file.createVariable(name, "d", ("frame", *dimensions))
            variable[0], variable.units, variable.scale_factor = values, units, factor
    (frame,) = ewaldine.load(PRMTOP, tmp_path / "a.nc").frames()
    np.testing.assert_allclose(frame.positions, POSITIONS / 10)
    np.testing.assert_allclose(frame.cell[:2], [[2, 0, 0], [1.5, 1.5 * 3**0.5, 0]])
    assert (frame.periodic, frame.time) == ((True, True, False), pytest.approx(1))


@pytest.mark.parametrize("has_constant_cell", [True, False])
def test_h5md(has_constant_cell, tmp_path):
    cell, order = np.array([[0, 20.0, 21], [22, 0, 23], [24, 25, 0]]), [3, 0, 4, 1, 2]
    with h5py.File(tmp_path / "a.h5md", "w") as file:
        file["particles/a_subset/position/value"] = np.zeros((2, 1, 3))
        group = file.create_group("particles/all")
        group["position/value"], group["id"] = [100 * POSITIONS[order], 200 * POSITIONS[order]], order
        group["position/step"], group["position/time"] = [0, 10], 500.0
        group["position/value"].attrs["unit"], group["position/time"].attrs["unit"] = "pm", "fs"
        if has_constant_cell:
            group["box/edges"] = 100 * cell
        else:
            group["box/edges/value"], group["box/edges/step"] = [2 * cell, 3 * cell, cell], [0, 5, 10]
            group["box/edges/value"].attrs["unit"] = "Angstrom"
        group["box"].attrs["boundary"] = np.array([b"periodic", b"none", b"periodic"])
    _, frame = ewaldine.load(PRMTOP, tmp_path / "a.h5md").frames()
    np.testing.assert_allclose(frame.positions, POSITIONS / 5)
    np.testing.assert_allclose(frame.cell, cell / 10)
    assert (frame.periodic, frame.time) == ((True, False, True), 0.5)
    with h5py.File(tmp_path / "a.h5md", "a") as file:
        del file["particles/all/position/value"].attrs["unit"]
    with pytest.raises(ewaldine.FileError, match="position has no attribute unit"):
        list(ewaldine.load(PRMTOP, tmp_path / "a.h5md").frames())


def format_mdcrd(box):
    rows = [*np.split(POSITIONS.ravel(), [10]), box]
    return "title\n" + 2 * "".join("".join(f"{value:8.3f}" for value in row) + "\n" for row in rows if len(row))


def test_amber_boxes(tmp_path):
    text = PRMTOP.read_text().replace("       1       5       0\n", "       2       5       0\n")
    octahedron = write_file(tmp_path / "a.prmtop", text.replace("9.00000000E+01", "1.09471219E+02"))
    for topology, box, angles in [
        (PRMTOP, [30, 31, 32], [90] * 3),
        (PRMTOP, [30, 31, 32, 60, 70, 80], [60, 70, 80]),
        (octahedron, [30, 31, 32], [OCTAHEDRAL] * 3),
    ]:
        _, frame = ewaldine.load(topology, write_file(tmp_path / "a.mdcrd", format_mdcrd(box))).frames()
        np.testing.assert_allclose(frame.positions, POSITIONS / 10)
        np.testing.assert_allclose(frame.cell, build_cell([3, 3.1, 3.2, *angles]), atol=1e-7)
    restart = CASES / "prmtop-box-only/a.rst7"
    np.testing.assert_allclose(ewaldine.load(octahedron, restart).cell, build_cell([2, 2, 2, *[OCTAHEDRAL] * 3]))
    for topology, text, phrase in [
        (PRMTOP, format_mdcrd([]), "no periodic cell"),
        (write_ions(tmp_path, 5), format_mdcrd([30, 31, 32]), "does not define the angles"),
        (CASES / "poscar/a.xyz", format_mdcrd([30, 31, 32]), "frames of the topology's 4 atoms"),
        (PRMTOP, format_mdcrd([30, 31, 32]).replace("-100.500", "********"), "overflowed"),
    ]:
        with pytest.raises(ewaldine.FileError, match=phrase):
            list(ewaldine.load(topology, write_file(tmp_path / "a.mdcrd", text)).frames())


@pytest.mark.parametrize(
    ("topology", "name"),
    [
        ("g96/a.top", "g96/a.g96"),
        ("g96/a.top", "top-pairs-type2/a.gro"),
        ("g96/a.top", "mol2-spaces-line/a.mol2"),
        ("lmp-dump/a.data", "lmp-dump/a.lammpstrj"),
        ("lmp-dump/a.data", "poscar/a.xyz"),
    ],
)
def test_no_frame_of_a_text_file_is_dropped(topology, name, tmp_path):
    text, path = (CASES / name).read_text(), tmp_path / name.partition("/")[2]
    expected = ewaldine.load(CASES / topology, CASES / name)
    frames = list(ewaldine.load(CASES / topology, write_file(path, f"{text}{text}\n \n\n{text}\n")).frames())
    assert len(frames) == 3
    np.testing.assert_array_equal(frames[2].positions, expected.positions)
    np.testing.assert_array_equal(frames[2].cell, expected.cell)
    system = ewaldine.load(CASES / topology, write_file(path, 2 * text + text[: len(text) * 3 // 4]))
    with pytest.raises(ewaldine.FileError, match=r"truncated after 2 frames.*--frames :2"):
        list(system.frames())


def test_a_dumps_charges_units_and_boundary(tmp_path):
    text = (CASES / "lmp-dump/a.lammpstrj").read_text().replace("pp pp pp", "pp pp fm").replace("0.5 ", "0.25 ")
    dump = write_file(tmp_path / "dump.run", f"ITEM: UNITS\nnano\nITEM: TIME\n0.5\n{text}{text}")
    for files in ((CASES / "lmp-dump/a.data", dump), (dump,)):
        first, second = ewaldine.load(*files).frames()
        assert (first.time, second.periodic) == (500, (True, True, False))
        assert second.charges.tolist() == [0.25, -0.25, 1, -1]
        np.testing.assert_allclose(second.positions, POSITIONS[:4])
    with pytest.raises(ewaldine.FileError, match="no column id"):
        list(ewaldine.load(CASES / "lmp-dump/a.data", write_file(dump, text.replace("id type", "mol type"))).frames())
    with pytest.raises(ewaldine.FileError, match="units = lj"):
        ewaldine.load(write_file(dump, f"ITEM: UNITS\nlj\n{text}"))


def test_xyz_keys_in_any_case_and_species_that_are_not_elements(tmp_path):
    text = (CASES / "poscar/a.xyz").read_text()
    expected = ewaldine.load(CASES / "poscar/a.xyz")
    system = ewaldine.load(write_file(tmp_path / "a.xyz", text.lower().replace("t t t", "T T F").replace("na", "MW")))
    assert (system.periodic, system.charges.tolist()) == ((True, True, False), expected.charges.tolist())
    np.testing.assert_array_equal(system.cell, expected.cell)


def test_poscar_dialects(tmp_path):
    head = "Mg O\n-27\n1 0 0\n0 1 0\n0 0 1\n"
    for text in (
        "Mg_pv O\n1 1\nSelective dynamics\nDirect\n0 0 0 T T F\n.5 .5 .5 T T T\n\n0 0 0\n0 0 0\n",
        "1 1 ! counts\ncart\n0 0 0 Mg\n.5 .5 .5 O\n",
    ):
        system = ewaldine.load(write_file(tmp_path / "CONTCAR", head + text), charges={"Mg": 2, "O": -2})
        assert system.charges.tolist() == [2, -2]
        np.testing.assert_allclose(system.positions, [[0, 0, 0], [0.15, 0.15, 0.15]])
