"""Molecules with no periodicity, charges given by label, and repeated selections."""

import csv

import numpy as np
import pytest
from file_helpers import CASES, run_energy, write_file
from hypothesis import given
from hypothesis import strategies as st

import ewaldine
from ewaldine.cli._direct_sum import compute_direct_sum

MOLECULE, CRYSTAL = CASES / "xyz-molecule-pbc-false/a.xyz", CASES / "poscar/a.xyz"


@given(st.integers(0, 2**32), st.sampled_from([2, 7, 600]))
def test_the_direct_sum_matches_a_dense_matrix(tmp_path_factory, seed, atom_count):
    rng, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "molecule.npz"
    positions, charges = rng.uniform(50, 53, (atom_count, 3)), rng.uniform(-1, 1, atom_count)
    pairs, scales = rng.permutation(atom_count // 2 * 2).reshape(-1, 2), rng.uniform(0, 1, atom_count // 2)
    np.savez(path, positions=positions, charges=charges, exclusions=pairs, exclusion_scales=scales, periodic=False)
    actual = compute_direct_sum(next(ewaldine.load(path).frames()), charges, 1.0)
    offsets, weights = positions[:, None] - positions, 1 - np.eye(atom_count)
    weights[tuple(pairs.T)] = weights[tuple(pairs.T[::-1])] = scales
    distances = np.linalg.norm(offsets, axis=2) + np.eye(atom_count)
    np.testing.assert_allclose(actual.potentials, weights / distances @ charges, atol=1e-9)
    forces = np.einsum("i,j,ij,ijk->ik", charges, charges, weights / distances**3, offsets)
    np.testing.assert_allclose(actual.forces, forces, atol=1e-7)
    assert np.trace(actual.virial) == pytest.approx(actual.energy)


def test_every_output_of_a_molecule(cli, tmp_path):
    arguments = "--between", "index 0", "index 1", "--field", "index 2", "--forces", tmp_path / "f"
    (report,) = run_energy(cli, MOLECULE, *arguments)
    assert report["interaction"] == pytest.approx(-0.25 * ewaldine.COULOMB_CONSTANT / np.linalg.norm([0.3, 0.05, 0.4]))
    assert (report["periodic"], report["pressure"], report["parameters"]) == ([False] * 3, None, None)
    np.testing.assert_allclose(report["fields"]["2"], np.loadtxt(tmp_path / "f")[2])
    assert f"{report['energy']:.4f}" in cli("energy", MOLECULE, MOLECULE, MOLECULE)[1].splitlines()[-2]
    assert run_energy(cli, CRYSTAL, "--periodic", "none")[0]["energy"] == report["energy"]
    assert run_energy(cli, MOLECULE, "--cell", 30)[0]["energy"] == pytest.approx(report["energy"], rel=1e-3)
    for command in (["tune"], ["potential", "-o", tmp_path / "m.dx"]):
        assert "is not periodic" in cli(*command, MOLECULE)[2]
    invalid = write_file(tmp_path / "a.xyz", MOLECULE.read_text().replace("-0.5", "nan"))
    assert "charge of atom 1 is not finite" in cli("energy", invalid)[2]
    overlapping = write_file(tmp_path / "a.xyz", MOLECULE.read_text().replace("8 6 1", "1 2 3"))
    assert "atoms 0 and 2 are at the same position" in cli("energy", overlapping)[2]


def test_mol2_records_have_their_own_charges_and_bonds(cli, tmp_path):
    first = (CASES / "mol2-same-names/a.mol2").read_text()
    second = first.replace("-0.5000", "-0.2500").replace(" 5 4 0", " 5 3 0").replace("    4    4    5 1\n", "")
    # Atom IDs need not be consecutive, and the name may be blank.
    third = first.replace("    5 H", "   50 H").replace("    5 1\n", "   50 1\n").replace("\nm\n", "\n\n")
    for options in (("--cell", 2, "--tolerance", 1e-8), ("--periodic", "none")):
        actual = run_energy(cli, write_file(tmp_path / "all.mol2", first + second + third), *options)
        for report, text in zip(actual, (first, second, first), strict=True):
            (expected,) = run_energy(cli, write_file(tmp_path / "one.mol2", text), *options)
            assert report["energy"] == pytest.approx(expected["energy"], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.xyz", '2\nLattice="4 0 0 0 4 0 0 0 4"\nCs 0 0 0\nCl 2 2 2\n'),
        ("POSCAR", "salt\n4\n1 0 0\n0 1 0\n0 0 1\nCs Cl\n1 1\nDirect\n0 0 0\n.5 .5 .5\n"),
        (
            "a.gro",
            "salt\n2\n    1CS      Cs    1   0.000   0.000   0.000\n"
            "    2CL      Cl    2   0.200   0.200   0.200\n.4 .4 .4\n",
        ),
        (
            "a.pdb",
            "CRYST1    4.000    4.000    4.000  90.00  90.00  90.00 P 1\n"
            + "".join(f"{'ATOM      1 X    ION A   1':30}{f'{x:8.3f}' * 3:46}{e}\n" for x, e in ((0, "CS"), (2, "CL"))),
        ),
        ("a.data", "\n2 atoms\n0 4 xlo xhi\n0 4 ylo yhi\n0 4 zlo zhi\n\nAtoms\n\n1 Cs 0 0 0\n2 Cl 2 2 2\n"),
    ],
    ids=["xyz", "poscar", "gro", "pdb", "lammps"],
)
def test_charges_by_label(cli, name, text, tmp_path):
    path = write_file(tmp_path / name, text)
    (report,) = run_energy(cli, path, "--charges", "Cs=1, Cl=-1", "--tolerance", 1e-8)
    assert report["energy"] == pytest.approx(-1.762674773 * ewaldine.COULOMB_CONSTANT / (0.2 * 3**0.5))
    assert "--charges Mg=2,O=-2" in cli("energy", path)[2]
    assert "gives no charge for Cl" in cli("energy", path, "--charges", "Cs=1")[2]


def test_given_charges_replace_only_those_that_they_name(cli):
    path = CASES / "mol2-spaces-line/a.mol2"
    assert ewaldine.load(path, charges={"C2": 1}).charges.tolist() == [0.3, 1, 0.2, 0.4, -0.5]
    assert ewaldine.load(path, charges={"C2": 1, "C": -1}).charges.tolist() == [-1, 1, -1, -1, -1]
    assert "element 'Zn'" in cli("energy", path, "--charges", "Zn=2")[2]
    assert "both 1 and 2" in cli("energy", path, "--charges", "C=1", "--charges", "C=2")[2]


def test_repeated_selections_are_all_reported(cli):
    requests = [("--between", "index 0", f"index {k}", "--field", f"index {k}") for k in (1, 2)]
    first, second, both = (run_energy(cli, CRYSTAL, *a)[0] for a in (*requests, requests[0] + requests[1]))
    assert both["interactions"] == [
        {"between": ["index 0", "index 1"], "energy": first["interaction"]},
        {"between": ["index 0", "index 2"], "energy": second["interaction"]},
    ]
    assert both["fields"] == first["fields"] | second["fields"]
    assert both["field_selections"] == {"index 1": [1], "index 2": [2]}
    (row,) = csv.DictReader(cli("energy", CRYSTAL, *requests[0], *requests[1], "--csv")[1].splitlines())
    assert float(row["interaction(index 0; index 1)"]) == first["interaction"]
    assert float(row["field_2_x"]) == second["fields"]["2"][0]
    table = cli("energy", CRYSTAL, *requests[0], *requests[1])[1]
    assert f"{second['interaction']:.4f}  between 'index 0' and 'index 2'" in table and "atom of 'index 1'" in table
