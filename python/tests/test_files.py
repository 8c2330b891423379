import bz2
import gzip
import itertools
import json
import lzma
import re
import struct
import tracemalloc
from codecs import BOM_UTF8

import MDAnalysis
import numpy as np
import parmed
import pytest
from file_helpers import compute_system_energy
from hypothesis import given
from hypothesis import strategies as st

import ewaldine
from ewaldine.files._bonds import find_shells

pytestmark = pytest.mark.filterwarnings("ignore")


def write_xsc(path, cell):
    labels = " ".join(f"{v}_{c}" for v in "abco" for c in "xyz")
    path.write_text(f"# NAMD\n#$LABELS step {labels}\n0 {' '.join(map(str, 10 * cell.ravel()))} 0 0 0\n")


@pytest.fixture(scope="module")
def saved(water_files, tmp_path_factory):
    """Twenty molecules of water in a skewed cell, as other programs' writers save them."""
    directory = tmp_path_factory.mktemp("saved")
    structure = parmed.load_file(*map(str, water_files))[:60]
    structure.coordinates, structure.box = structure.coordinates.round(2), [31, 32, 33, 80, 95, 110]
    for name in ("prmtop", "rst7", "ncrst", "psf", "pdb", "crd", "top", "gro", "pqr", "mol2"):
        structure.save(str(directory / f"water.{name}"))
    system = ewaldine.load(directory / "water.prmtop", directory / "water.rst7")
    arrays = {name: getattr(system, name) for name in ("positions", "charges", "cell")}
    np.savez(directory / "water.npz", **arrays, exclusions=system.exclusions)
    np.savez(directory / "bare.npz", **arrays)
    write_xsc(directory / "water.xsc", system.cell)
    universe = MDAnalysis.Universe(directory / "water.prmtop", directory / "water.pdb")
    universe.atoms.write(directory / "water.coor")
    for name in ("xtc", "trr", "dcd", "nc"):
        universe.atoms.positions, universe.dimensions = structure.coordinates, structure.box
        with MDAnalysis.Writer(str(directory / f"water.{name}"), 60) as writer:
            for _ in range(5):
                writer.write(universe)
                universe.atoms.positions *= 1.01
                universe.dimensions = universe.dimensions * [1.01, 1.01, 1.01, 1, 1, 1]
    return directory


COMBINATIONS = [
    "prmtop rst7", "prmtop ncrst", "psf pdb", "psf crd xsc", "psf xsc coor", "top gro", "mol2", "npz", "pqr",
    "prmtop nc", "psf dcd", "top xtc", "top trr",
]  # fmt: skip


@pytest.mark.parametrize("kinds", COMBINATIONS)
def test_every_format_with_any_compression_and_line_ending(saved, kinds, tmp_path):
    files = [saved / f"water.{kind}" for kind in kinds.split()]
    system = ewaldine.load(*files)
    # A PQR file has no bonds.
    expected = compute_system_energy(ewaldine.load(saved / ("bare.npz" if kinds == "pqr" else "water.npz")))
    assert compute_system_energy(system) == pytest.approx(expected, abs=2e-3)
    for suffix, compress in (("", bytes), (".GZ", gzip.compress), (".bz2", bz2.compress), (".xz", lzma.compress)):
        copies = [tmp_path / f"My \N{GREEK SMALL LETTER ALPHA} run{file.suffix.upper()}{suffix}" for file in files]
        for file, copy in zip(files, copies, strict=True):
            data = file.read_bytes()
            copy.write_bytes(compress(data if b"\0" in data else BOM_UTF8 + (data + b"\n").replace(b"\n", b"\r\n")))
        assert compute_system_energy(ewaldine.load(*copies)) == compute_system_energy(system)
    assert len(list(tmp_path.iterdir())) == 4 * len(files)


@pytest.mark.parametrize("kinds", COMBINATIONS)
def test_truncated_file_is_rejected_or_complete(saved, kinds, tmp_path):
    files = [saved / f"water.{kind}" for kind in kinds.split()]
    complete = ewaldine.load(*files)
    for k, file in enumerate(files):
        data, truncated_path = file.read_bytes(), tmp_path / file.name
        for size in np.random.default_rng(1).integers(0, len(data), 25):
            if kinds == "pqr" and (b"\n" in data[size - 1 : size + 1] or data[:size].count(b"HETATM") == 1):
                continue  # It has no count, so whole lines are a smaller file.
            truncated_path.write_bytes(data[:size])
            try:
                system = ewaldine.load(*files[:k], truncated_path, *files[k + 1 :])
                frames = list(system.frames())
            except ewaldine.FileError as error:
                assert str(error).startswith(str(tmp_path)) or "topology has" in str(error)
                assert "\n" not in str(error)
            else:
                assert (len(frames), compute_system_energy(system)) == (
                    len(complete),
                    compute_system_energy(complete),
                ), f"{file.name} cut at {size}"


@pytest.mark.parametrize("kind", ["xtc", "trr", "dcd", "nc"])
def test_frames_of_several_files(saved, kind, tmp_path):
    path = saved / f"water.{kind}"
    system = ewaldine.load(saved / "water.psf", saved / "water.pdb", path, path)
    scales = [1, *2 * [1.01**k for k in range(5)]]
    assert len(system) == len(scales)
    for selection in (slice(None), slice(2, 9, 3), slice(-2, None), slice(6, 7), slice(4, 4), slice(None, None, 7)):
        frames = list(system.frames(selection.start, selection.stop, selection.step))
        assert [frame.number for frame in frames] == list(range(11))[selection]
        for frame, scale in zip(frames, scales[selection], strict=True):
            np.testing.assert_allclose(frame.cell, scale * system.cell, atol=1e-5)
            np.testing.assert_allclose(frame.positions, scale * system.positions, atol=6e-4)
    if kind != "nc":  # A simulation that is still writing.
        (truncated_path := tmp_path / path.name).write_bytes(path.read_bytes()[:-30])
        system = ewaldine.load(saved / "water.psf", truncated_path)
        with pytest.raises(ewaldine.FileError, match=r"truncated after 4 frames.*--frames :4"):
            list(system.frames())
        assert len(list(system.frames(0, 4))) == 4


@pytest.mark.parametrize(("kind", "offset"), [("xtc", 52), ("xtc", 84), ("xtc", 88), ("trr", 36), ("trr", 56)])
@pytest.mark.parametrize("value", [2**31 - 256, -92])
def test_a_wrong_size_in_a_frame_header(saved, kind, offset, value, tmp_path):
    data = bytearray((saved / f"water.{kind}").read_bytes())
    struct.pack_into(">i", data, data.index(data[:8], 8) + offset, value)
    (path := tmp_path / f"a.{kind}").write_bytes(data)
    system = ewaldine.load(saved / "water.npz", path)
    with pytest.raises(ewaldine.FileError, match=r"corrupt after 1 frames.*--frames :1"):
        list(system.frames())
    assert len(list(system.frames(0, 1))) == 1


def test_no_atom_of_a_pqr_file_is_skipped(saved, tmp_path):
    text, path = (saved / "water.pqr").read_text(), tmp_path / "w.pqr"
    path.write_text(text.replace("HETATM", "  HETATM", 2))
    assert compute_system_energy(ewaldine.load(path)) == compute_system_energy(ewaldine.load(saved / "water.pqr"))
    path.write_text("REMARK ATOM 1 . . . . .\nTER" + text[text.index("HETATM") :])
    with pytest.raises(ewaldine.FileError, match="line 2 has other text before its atom"):
        ewaldine.load(path)


@pytest.mark.parametrize(
    "line",
    [
        "HETATM10001  O   HOH A1234    -100.125-200.2501000.500 -0.8340 1.7000",
        "ATOM  10001 O   NHOH  1234A   -100.125-200.2501000.500 -0.8340 1.7000       O",
        "ATOM 2 O HOH A 1234 -100.125 -200.25 1000.5 -8.34e-1 2 0.3",
        "ATOM\t2\tO\tHOH\t1234\t-100.125\t-200.25\t1000.5\t-.834\t2",
    ],
)
def test_a_pqr_atom_in_columns_or_fields(line, tmp_path):
    (path := tmp_path / "a.pqr").write_text(f"ATOM 1 I ION 1 0 1 2 1.0 3\nEND\n{line}\n")
    system = ewaldine.load(path, cell=3)
    np.testing.assert_allclose(system.positions, [[0, 0.1, 0.2], [-10.0125, -20.025, 100.05]])
    assert (system.charges.tolist(), system.select("resid 1234 and name O").tolist()) == ([1, -0.834], [1])
    for short in ("ATOM 1 I ION 1 0.0 1.0 2.0 1.0", "ATOM 1 I ION A 1 0.0 1.0 2.0 1.0"):
        path.write_text(f"{short}\n{line}\n")
        with pytest.raises(ewaldine.FileError, match=r"expected an atom with .* a radius, found 'ATOM 1"):
            ewaldine.load(path, cell=3)


@pytest.mark.parametrize(
    ("kind", "layout"),
    [
        *((kind, "{cell}MODEL\n{atoms}TER\nENDMDL\n") for kind in ("pdb", "pqr")),
        ("pdb", "MODEL\n{cell}{atoms}ENDMDL\n"),
        ("pdb", "{cell}{atoms}END\n"),
    ],
)
def test_each_model_has_its_own_cell(saved, kind, layout, tmp_path):
    lines = [line for line in (saved / f"water.{kind}").read_text().splitlines(True) if line.startswith("HETATM")]
    atoms = "".join([*lines[:30], "END\n", *lines[30:]])
    models = (
        layout.format(cell=f"CRYST1{edge:9.3f}   32.000   33.000  90 90 90\n", atoms=atoms) for edge in (30, 31, 34)
    )
    (path := tmp_path / f"run.{kind}").write_text("".join(models))
    system = ewaldine.load(saved / "water.psf", path)
    assert [frame.cell[0, 0] for frame in system.frames()] == pytest.approx([3, 3.1, 3.4])
    (last,) = system.frames(2)
    np.testing.assert_allclose(last.positions, ewaldine.load(saved / "water.npz").positions)


def test_a_pqr_files_models_stream_with_their_own_charges(tmp_path):
    peaks = []
    for count in (2, 2, 100):
        atoms = "".join(f"ATOM {k} I ION {k} {k}.0 1.0 2.0 {{0}}.0 3.0\n" for k in range(100))
        (path := tmp_path / "a.pqr").write_text("".join(f"MODEL\n{atoms.format(q + 1)}ENDMDL\n" for q in range(count)))
        tracemalloc.start()
        assert [frame.charges[7] - 1 for frame in ewaldine.load(path, cell=11).frames()] == [*range(count)]
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 5e5


def test_a_pdb_files_numbers_and_alternate_locations(saved, tmp_path):
    lines = [line for line in (saved / "water.pdb").read_text().splitlines(True) if line.startswith("HETATM")]
    lines = [f"HETATM*****{line[11:22]}   0{line[26:]}" for line in lines]
    lines[:1] = [f"{lines[0][:16]}A{lines[0][17:]}", f"{lines[1][:12]}{lines[0][12:16]}B{lines[1][17:]}"]
    (tmp_path / "a.pdb").write_text("".join(lines))
    positions = ewaldine.load(saved / "water.psf", tmp_path / "a.pdb", cell=3).positions
    np.testing.assert_allclose(positions, ewaldine.load(saved / "water.npz").positions)


def test_an_xsc_file_orients_a_trajectorys_cell(saved, tmp_path):
    octahedron = 2.0 * np.array([[-1, 1, 1], [1, -1, 1], [1, 1, -1]])
    cells = [octahedron * stretch for stretch in ([1, 1, 1], [1.02, 0.97, 1.01])]
    universe = MDAnalysis.Universe(saved / "water.prmtop", saved / "water.pdb")
    with MDAnalysis.Writer(str(tmp_path / "run.dcd"), 60) as writer:
        for cell in cells:
            universe.dimensions = MDAnalysis.lib.mdamath.triclinic_box(*10 * cell)
            writer.write(universe)
    write_xsc(tmp_path / "run.xsc", octahedron)
    frames = ewaldine.load(saved / "water.psf", tmp_path / "run.dcd", tmp_path / "run.xsc").frames()
    np.testing.assert_allclose([frame.cell for frame in frames], cells, atol=1e-5)


def test_charmms_own_dcd_has_a_symmetric_cell(saved, tmp_path):
    data = bytearray((saved / "water.dcd").read_bytes())
    struct.pack_into("<i", data, 84, 36)
    struct.pack_into("<6d", data, data.index(struct.pack("<id", 48, 31)) + 4, 30, 2, 31, 3, 4, 32)
    (tmp_path / "c.dcd").write_bytes(data)
    expected = [[3, 0.2, 0.3], [0.2, 3.1, 0.4], [0.3, 0.4, 3.2]]
    np.testing.assert_allclose(ewaldine.load(saved / "water.psf", tmp_path / "c.dcd").cell, expected)


def test_a_gro_file_of_several_frames(saved, tmp_path):
    text = (saved / "water.gro").read_text()
    (tmp_path / "two.gro").write_text(text + text.rsplit("\n", 2)[0] + "\n4 4 5\n\n")
    first, second = ewaldine.load(saved / "water.top", tmp_path / "two.gro").frames()
    np.testing.assert_array_equal(first.positions, second.positions)
    np.testing.assert_array_equal(second.cell, np.diag([4, 4, 5]))


def test_psf_explicit_exclusion_list(saved, tmp_path):
    head, tail = (saved / "water.psf").read_text().split("0 !NNB")
    section = "2 !NNB\n 10 7\n" + "".join(f"{2 * (atom >= 3):8}" for atom in range(60))
    (tmp_path / "l.psf").write_text(head + section + "\n\n" + tail[tail.rindex("\n", 0, tail.index("!NGRP")) + 1 :])
    baseline, listed = (
        set(map(tuple, ewaldine.load(psf, saved / "water.pdb").exclusions.tolist()))
        for psf in (saved / "water.psf", tmp_path / "l.psf")
    )
    assert listed - baseline == {(3, 6), (3, 9)} and baseline < listed


def build_chain_with_site(name):
    """Six atoms in a row, and a massless one that is bonded to the second as any other atom would be."""
    structure = parmed.Structure()
    for k in range(7):
        kind, mass = ("C", 12) if k < 6 else (name, 0)
        structure.add_atom(parmed.Atom(name=kind, type=kind, charge=0.1, mass=mass), "X", 1, segid="X")
    atoms = structure.atoms
    structure.bonds += [parmed.Bond(atoms[i], atoms[j]) for i, j in [*itertools.pairwise(range(6)), (1, 6)]]
    structure.coordinates, structure.box = np.arange(21.0), [30, 30, 30, 90, 90, 90]
    return structure


def load_site_scales(topology):
    system = ewaldine.load(topology, topology.with_suffix(".pdb"))
    return {
        i: scale for (i, j), scale in zip(system.exclusions.tolist(), system.exclusion_scales, strict=True) if j == 6
    }


def test_an_extra_point_has_its_hosts_pairs_as_in_amber(tmp_path):
    structure = build_chain_with_site("EP")
    atoms = structure.atoms
    structure.bond_types.append(parmed.BondType(1, 1, list=structure.bond_types))
    structure.dihedral_types.append(parmed.DihedralType(1, 1, 0, scee=2, scnb=1, list=structure.dihedral_types))
    for atom in atoms:
        atom.atom_type = parmed.AtomType(atom.type, 1, atom.mass)
        atom.atom_type.set_lj_params(1, 1)
    for bond in structure.bonds:
        bond.type = structure.bond_types[0]
    for path in ((0, 1, 2, 3), (1, 2, 3, 4), (2, 3, 4, 5), (6, 1, 2, 3)):
        structure.dihedrals.append(parmed.Dihedral(*(atoms[k] for k in path), type=structure.dihedral_types[0]))
    structure.save(str(tmp_path / "a.pdb"))
    parmed.amber.AmberParm.from_structure(structure).write_parm(str(tmp_path / "a.prmtop"))
    assert load_site_scales(tmp_path / "a.prmtop") == {0: 0, 1: 0, 2: 0, 3: 0, 4: 0.5}


@pytest.mark.parametrize(("bonded", "listed"), [(True, True), (False, True), (True, False), (False, False)])
def test_a_lone_pair_has_its_hosts_exclusions(bonded, listed, tmp_path):
    structure, path = build_chain_with_site("LP"), tmp_path / "a.psf"
    if not bonded:
        structure.bonds.pop().delete()
    for file in (path, tmp_path / "a.pdb"):
        structure.save(str(file))
    section = "1 3 !NUMLP NUMLPH\n2 1 F 1.64 0 0\n7 2 3" if listed else "0 0 !NUMLP NUMLPH"
    path.write_text(re.sub(r"0 +0 !NUMLP NUMLPH", section, path.read_text()))
    if bonded or listed:
        assert load_site_scales(path) == {0: 0, 1: 0, 2: 0, 3: 0}
    else:
        with pytest.raises(ewaldine.FileError, match="atom 7 is a lone pair without a host atom"):
            load_site_scales(path)


@pytest.mark.parametrize("thirds", ["0.33333 0.66667", "0.333 0.667", "0.333 0.666", "0.33 0.67"])
def test_rounded_special_positions_have_no_extra_images(thirds, tmp_path):
    cell = {
        "length_a": 3.25,
        "length_b": 3.25,
        "length_c": 5.2,
        "angle_alpha": 90,
        "angle_beta": 90,
        "angle_gamma": 120,
    }
    lines = [
        "data_x",
        "_symmetry_space_group_name_H-M 'P 63 m c'",
        *(f"_cell_{k} {v}" for k, v in cell.items()),
        "loop_",
    ]
    lines += [f"_atom_site_{name}" for name in ("type_symbol", "fract_x", "fract_y", "fract_z", "charge")]
    (tmp_path / "a.cif").write_text("\n".join([*lines, f"Zn {thirds} 0 1", f"O {thirds} 0.375 -1", ""]))
    system = ewaldine.load(tmp_path / "a.cif")
    assert system.charges.tolist() == [1, 1, -1, -1]
    # Wurtzite's Madelung constant, to the 1% by which this cell is not ideal.
    assert compute_system_energy(system) == pytest.approx(-2 * 1.6413 * ewaldine.COULOMB_CONSTANT / 0.1975, rel=0.01)


def test_crystals_and_data_sets(tmp_path):
    io, build = pytest.importorskip("ase.io"), pytest.importorskip("ase.build")
    madelung = -1.747564595 * ewaldine.COULOMB_CONSTANT / 0.282
    head = "data_x\n_symmetry_space_group_name_H-M 'F m -3 m'\n"
    head += "".join(
        f"_cell_length_{a} 5.640(2)\n_cell_angle_{b} 90\n"
        for a, b in zip("abc", ("alpha", "beta", "gamma"), strict=True)
    )
    sites = "loop_\n" + "".join(f"_atom_site_{name}\n" for name in ("type_symbol", "fract_x", "fract_y", "fract_z"))
    types = "loop_\n_atom_type_symbol\n_atom_type_oxidation_number\nCl- -1\nNa+ 1\n"
    for text in (f"{sites}_atom_site_charge\nNa 0 0 0 1\nCl .5 .5 .5 -1\n", f"{types}{sites}Na+ 0 0 0\nCl- .5 .5 .5\n"):
        (tmp_path / "salt.cif").write_text(head + text)
        assert compute_system_energy(ewaldine.load(tmp_path / "salt.cif")) == pytest.approx(4 * madelung)
    (tmp_path / "salt.cif").write_text(f"{head}{sites}_atom_site_occupancy\n_atom_site_charge\nNa 0 0 0 0.5 1\n")
    with pytest.raises(ewaldine.FileError, match=r"_atom_site_occupancy = 0\.5, but it must be 0 or 1"):
        ewaldine.load(tmp_path / "salt.cif")

    salt = build.bulk("NaCl", "rocksalt", 5.64)
    salt.set_initial_charges([1, -1])
    slab = salt * (1, 1, 2)
    slab.pbc[2] = False
    io.write(tmp_path / "set.xyz", [salt, slab, salt * 2])
    system = ewaldine.load(tmp_path / "set.xyz")
    assert compute_system_energy(system) == pytest.approx(madelung)
    assert [(len(f.charges), f.periodic[2]) for f in system.frames()] == [(2, True), (4, False), (16, True)]
    (tmp_path / "set.xyz").write_text((tmp_path / "set.xyz").read_text()[:-40])
    with pytest.raises(ewaldine.FileError, match="truncated after 2 frames"):
        list(ewaldine.load(tmp_path / "set.xyz").frames())


@pytest.mark.parametrize(
    ("columns", "phrase"),
    [
        pytest.param("1 {0} {0} 0 0", "'Atoms # charge'", id="molecular"),
        pytest.param("1 {0} {0} 0 0 0 0 -1", "'Atoms # charge'", id="molecular with images"),
        pytest.param("1 1 2.5 {0} 0 0", "'Atoms # full'", id="sphere"),
        pytest.param("1 -{0} 0 0 0.0 0.0 1.0 2.2", "match no supported style", id="spin"),
        pytest.param("1 -{0} 0 0 0 0 1 2", "could be coordinates", id="spin in integers"),
        pytest.param("1 -{0}.5 0 0 0.4", "could be coordinates", id="hybrid atomic charge"),
        pytest.param("1 {0}.5 -1 0 1 0.4 0 0 0", "match no supported style", id="hybrid molecular charge"),
    ],
)
def test_other_lammps_styles_are_not_parsed_as_full_or_charge(columns, phrase, tmp_path):
    head = "title\n\n2 atoms\n2 atom types\n" + "".join(f"-9 9 {c}lo {c}hi\n" for c in "xyz")
    rows = "".join(f"{k} {columns.format(k)}\n" for k in (1, 2))
    (tmp_path / "a.data").write_text(f"{head}\nAtoms\n\n{rows}")
    with pytest.raises(ewaldine.FileError, match=phrase):
        ewaldine.load(tmp_path / "a.data")
    if phrase.startswith("'"):
        (tmp_path / "a.data").write_text(f"{head}\n{phrase[1:-1]}\n\n{rows}")
        assert ewaldine.load(tmp_path / "a.data").charges.tolist() == ([1, 2] if "charge" in phrase else [2.5, 2.5])


def test_missing_temporary_directory_is_named_in_the_error(water_files, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    with pytest.raises(ewaldine.FileError, match=r"prmtop\.gz: .*gone.*: No such file"):
        ewaldine.load(*water_files)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), max_size=15), st.integers(0, 9))
def test_shells_are_shortest_paths(bonds, host):
    hosts = [*range(10), host]
    distances = np.where(np.eye(10), 0, 99)
    for i, j in bonds:
        distances[i, j] = distances[j, i] = int(i != j)
    for intermediate in range(10):
        distances = np.minimum(distances, distances[:, [intermediate]] + distances[intermediate])
    distances = distances[np.ix_(hosts, hosts)].clip(1)
    for steps, shell in enumerate(find_shells(bonds, 11, 3, hosts), 1):
        assert sorted(shell.tolist()) == np.argwhere(np.triu(distances == steps, 1)).tolist()


def test_other_projects_files(reference):
    inventory = json.loads((reference / "inventory.json").read_text())
    partners = {
        "alad-wb29.psf": "alad-wb_mineq29.pdb",
        "chlb_cgenff.psf": "chlb_cgenff.crd",
        "watdyn.psf": "watdyn.dcd",
    }
    suffixes = {".psf": ".pdb", ".xpsf": ".pdb", ".top": ".gro", ".parm7": ".rst7", ".prmtop": ".inpcrd"}
    partners["watbox216.prmtop"] = "watbox216.crd"
    for name, metadata in inventory.items():
        if not name.startswith("formats") or not metadata.get("sum_q2"):
            continue
        path = next(reference.glob(f"{name}*"))
        others = (
            [path.with_name(partners.get(path.name, path.stem + suffixes[path.suffix]))]
            if path.suffix in suffixes
            else []
        )
        system = ewaldine.load(path, *others, cell=9)
        assert system.positions.shape == (metadata["atoms"], 3), name
        assert np.sum(system.charges**2) == pytest.approx(metadata["sum_q2"], rel=1e-5, abs=1e-5), name

    formats = reference / "formats"
    for files, phrase in [
        (["amber/watbox216.prmtop", "amber/watbox216.crd"], "watbox216.crd: no cell has the angles.*--cell"),
        (["psf/namd_cgenff.psf", "psf/namd_cgenff.pdb"], "pdb: the file has no periodic cell"),
        (["lammps/data.tatb"], "data.tatb: no atom has a charge"),
        (["extxyz/extended.xyz"], "no atom has a charge"),
        (["gro/spc216.gro"], "topology first"),
        (["gro/ala3.solv.top", "gro/triclinic.gro"], "8 atoms, but the topology has 2091"),
    ]:
        with pytest.raises(ewaldine.FileError, match=phrase):
            next(ewaldine.load(*(formats / file for file in files)).frames())
