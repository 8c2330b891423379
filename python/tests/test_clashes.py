"""Frames whose cell does not belong to their atoms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import ewaldine


@pytest.fixture(scope="module")
def water(water_files):
    return ewaldine.load(*water_files)


def save_frames(path, system, positions, has_exclusions=True):
    exclusions = system.exclusions if has_exclusions else np.empty((0, 2), int)
    np.savez(path, positions=positions, charges=system.charges, cell=system.cell, exclusions=exclusions)
    return path


@pytest.mark.parametrize("has_exclusions", [True, False])
@pytest.mark.parametrize("degrees", [10, 40])
def test_a_fitted_frame_is_rejected(cli, water, degrees, has_exclusions, tmp_path):
    rotated = Rotation.from_rotvec(degrees * np.array([0.6, 0.48, 0.64]), degrees=True).apply(water.positions)
    path = save_frames(tmp_path / "a.npz", water, [water.positions, water.positions, rotated], has_exclusions)
    frames = ewaldine.load(path).frames()
    assert [next(frames).number, next(frames).number] == [0, 1]
    with pytest.raises(ewaldine.FileError, match=r"frame 2: the cell does not belong to the atoms.*fitted"):
        next(frames)
    assert cli("energy", path, "--frames", 2, "--allow-clashes", "--tolerance", 0.1)[0] == 0


@given(st.integers(0, 2**32), st.sampled_from([1, 3]), st.sampled_from([0.01, 0.3, 1]), st.booleans())
def test_no_choice_of_images_is_rejected(tmp_path_factory, water, seed, group_size, fraction, has_exclusions):
    rng, count = np.random.default_rng(seed), len(water.charges) // group_size
    images = rng.integers(-1, 2, (count, 3)) * (rng.uniform(size=(count, 1)) < fraction)
    positions = water.positions + rng.uniform(0, 3, 3) + images.repeat(group_size, 0) @ water.cell
    path = save_frames(tmp_path_factory.getbasetemp() / "images.npz", water, positions, has_exclusions)
    np.testing.assert_array_equal(ewaldine.load(path).positions, positions)


def test_random_positions_in_many_cells_are_accepted(water, tmp_path):
    positions = np.random.default_rng(1).uniform(0, 1, (3, *water.positions.shape)) * [[[3.2]], [[5]], [[50]]]
    assert len(list(ewaldine.load(save_frames(tmp_path / "a.npz", water, positions)).frames())) == 3


@pytest.mark.parametrize(
    ("pattern", "suffixes"),
    [
        ("systems/dhfr_jac_amber/JAC.{}.gz", "prmtop inpcrd"),
        ("systems/trpzip2_truncoct/tz2.truncoct.{}.gz", "parm7 rst7"),
        ("systems/water_triclinic_namd/triclinic_waterbox.{}", "psf.gz pdb.gz xsc"),
        ("formats/amber/tip4p.{}", "parm7 rst7"),
        ("formats/gro/ala3.solv.{}", "top gro"),
        ("formats/lammps/data.{}", "peptide"),
        ("formats/extxyz/NaCl.{}", "xyz"),
    ],
)
def test_reference_systems_are_accepted(reference, pattern, suffixes):
    system = ewaldine.load(*(reference / pattern.format(suffix) for suffix in suffixes.split()))
    assert len(list(system.frames())) == len(system)
