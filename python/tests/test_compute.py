import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import ewaldine

K = ewaldine.COULOMB_CONSTANT
CLASSIC = ewaldine.Parameters.spme(alpha=3.6, cutoff=1.0, grid=(30, 28, 36), order=6)


def test_single_ion(device):
    result = ewaldine.compute([[0.1, 0.2, 0.3]], [1], np.eye(3), 1e-10, virial=True, potentials=True, device=device)
    assert result.energy == pytest.approx(-1.4186487397 * K, rel=1e-9)
    assert result.energy == pytest.approx(sum(result.terms.values()))
    assert tuple(result.terms) == ewaldine.TERMS
    assert_allclose(result.virial, np.eye(3) * result.energy / 3, atol=1e-6)
    assert_allclose(result.potentials, [2 * result.energy])
    assert_allclose(result.forces, 0, atol=1e-7)


def test_precision_matches_the_positions(system, device):
    positions, charges, cell = system
    single = ewaldine.compute(positions.astype(np.float32), charges, cell, device=device)
    double = ewaldine.compute(positions, charges, cell, 1e-8, device=device)
    assert (single.forces.dtype, double.forces.dtype) == (np.float32, np.float64)
    assert np.std(single.forces - double.forces) < 1e-4 * np.std(double.forces)
    with pytest.raises(ValueError, match="single precision cannot reach"):
        ewaldine.compute(positions.astype(np.float32), charges, cell, 1e-7)


def test_any_layout_of_arrays(system, device):
    positions, charges, cell = system
    plan = ewaldine.Plan(cell, CLASSIC, device=device)
    expected = plan.compute(positions, charges).forces
    xyzq = np.column_stack([positions, charges])
    read_only = positions.copy()
    read_only.flags.writeable = False
    for r, q in [
        (np.asfortranarray(positions), charges),
        (xyzq[:, :3], xyzq[:, 3]),
        (read_only, charges.astype(">f8")),
        (positions[::-1].copy()[::-1], charges),
        (positions.tolist(), charges.tolist()),
    ]:
        assert_array_equal(plan.compute(r, q).forces, expected)
    whole = np.array([[0, 0, 0], [1, 1, 0]])
    assert plan.compute(whole, [1, -1]).energy == plan.compute(whole * 1.0, [1.0, -1.0]).energy
    assert plan.compute([], []).forces.shape == (0, 3)


def test_writes_and_adds_to_the_callers_arrays(system, device):
    positions, charges, cell = system
    plan = ewaldine.Plan(cell, CLASSIC, device=device)
    expected = plan.compute(positions, charges, potentials=True)
    out = np.ones((len(charges), 4))
    result = plan.compute(positions, charges, forces=out[:, :3], potentials=out[:, 3], accumulate=True, energy=False)
    assert (result.energy, result.terms, result.virial) == (None, None, None)
    assert_allclose(out - 1, np.column_stack([expected.forces, expected.potentials]), atol=1e-10)
    with pytest.raises(ValueError, match="nothing to accumulate"):
        plan.compute(positions, charges, accumulate=True)
    with pytest.raises(ValueError, match="must have shape"):
        plan.compute(positions, charges, forces=out)


def test_overlapping_arrays(system, device):
    positions, charges, cell = system
    plan = ewaldine.Plan(cell, CLASSIC, device=device)
    r, q, out = positions.copy(), charges.copy(), np.zeros((len(charges), 3))
    for outputs, phrase in [
        ({"potentials": q}, "potentials overlap the charges"),
        ({"forces": r[::-1]}, "forces overlap the positions"),
        ({"forces": out, "potentials": out[:, 2]}, "forces overlap the potentials"),
    ]:
        with pytest.raises(ValueError, match=phrase):
            plan.compute(r, q, **outputs)
    assert_array_equal(r, positions)
    assert_array_equal(q, charges)

    # Inputs may share their elements.
    window = np.lib.stride_tricks.sliding_window_view(positions.ravel()[:12], 3)
    actual, expected = plan.compute(window, np.broadcast_to(0.5, 10)), plan.compute(window.copy(), np.full(10, 0.5))
    assert_allclose(actual.forces, expected.forces, atol=1e-9)


def test_terms_and_exclusions(system, device):
    positions, charges, _ = system
    options = {"parameters": CLASSIC, "device": device}
    whole = ewaldine.compute(*system, **options)
    parts = [ewaldine.compute(*system, terms=[name], **options) for name in ewaldine.TERMS]
    assert_allclose(sum(part.forces for part in parts), whole.forces, atol=1e-9)
    scaled = ewaldine.compute(*system, exclusions=[(1, 0)], exclusion_scales=0.25, **options)
    direct = K * charges[0] * charges[1] / np.linalg.norm(positions[0] - positions[1])
    assert scaled.energy - whole.energy == pytest.approx(-0.75 * direct, abs=1e-9)


def test_plan_tracks_cell_changes(system, device):
    positions, charges, cell = system
    plan = ewaldine.Plan(cell, ewaldine.choose_parameters(*system, 1e-6), device=device)
    energy = plan.compute(positions, charges).energy
    assert not plan.set_cell(1.01 * cell)
    assert plan.set_cell(1.5 * cell)
    assert_array_equal(plan.cell, 1.5 * cell)
    assert plan.compute(1.5 * positions, charges).energy == pytest.approx(energy / 1.5, rel=1e-4)
    assert max(plan.estimate_error(1.5 * positions, charges)) < 1e-6


def test_one_plan_on_many_threads(system, device):
    positions, charges, cell = system
    plan = ewaldine.Plan(cell, CLASSIC, device=device)

    def compute_energy(count):
        return plan.compute(positions[:count], charges[:count]).energy

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compute_energy, range(40))) == pytest.approx(
            [compute_energy(count) for count in range(40)], rel=1e-12
        )


@pytest.mark.parametrize(
    ("change", "error", "phrase"),
    [
        ({"cell": None}, ValueError, "cell is missing"),
        ({"cell": np.zeros((3, 3))}, ValueError, "is zero"),
        ({"cell": [1, 2, 3]}, ValueError, "three row vectors"),
        ({"cell": [[1, 0, 0], [0, 1, 0], [1, 1, 0]]}, ValueError, "flat"),
        ({"positions": np.zeros((3, 2))}, ValueError, "shape"),
        ({"positions": [[0, 0, 0], [0, np.nan, 0]]}, ValueError, "position of atom 1"),
        ({"positions": [[0, 0, 0], [1, 0, 0]]}, ValueError, "atoms 0 and 1"),
        ({"charges": [1]}, ValueError, "2 positions but 1 charges"),
        ({"charges": [1j, 1]}, TypeError, "real numbers"),
        ({"charges": [1, np.inf]}, ValueError, "charge of atom 1"),
        ({"exclusions": [(0, 2)]}, ValueError, "out of range"),
        ({"exclusions": [(0, 2**32 + 1)]}, ValueError, "out of range"),
        ({"exclusions": [(0, 0.5)]}, TypeError, "integers"),
        ({"terms": ["recip"]}, ValueError, "no term 'recip'"),
        ({"tolerance": 0}, ValueError, "tolerance"),
        ({"tolerance": 1e-4, "parameters": CLASSIC}, ValueError, "either"),
        ({"device": "gpu"}, ValueError, "'cpu', 'cuda' or 'cuda:N'"),
        ({"device": "cuda:99"}, RuntimeError, "(?i)cuda"),
    ],
)
def test_invalid_input_errors_name_the_cause(change, error, phrase, device):
    valid_arguments = {"positions": [[0, 0, 0], [0.3, 0, 0]], "charges": [1, -1], "cell": np.eye(3), "device": device}
    with pytest.raises(error, match=phrase):
        ewaldine.compute(**{**valid_arguments, **change})


@given(seed=st.integers(0, 2**32), count=st.integers(1, 40))
def test_symmetries(seed, count, device):
    """Translation, rotation, permutation, a change of basis, and scaling of charges and lengths, all at once."""
    rng = np.random.default_rng(seed)
    cell = np.diag(rng.uniform(0.5, 3, 3)) + rng.uniform(-0.2, 0.2, (3, 3))
    positions, charges = rng.uniform(0, 1, (count, 3)) @ cell, rng.normal(size=count)
    rotation = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    basis = np.eye(3) + np.triu(rng.integers(-3, 4, (3, 3)), 1)
    order = rng.permutation(count)
    length, charge = 10 ** rng.uniform(-2, 2, 2)

    baseline = ewaldine.compute(positions, charges, cell, 1e-9, virial=True, device=device)
    moved = length * (positions[order] + rng.normal(size=3)) @ rotation
    other = ewaldine.compute(
        moved, charge * charges[order], length * basis @ cell @ rotation, 1e-9, virial=True, device=device
    )
    unit = charge**2 / length
    assert other.energy / unit == pytest.approx(baseline.energy, rel=1e-9, abs=1e-4)
    assert_allclose(other.forces * length / unit, baseline.forces[order] @ rotation, rtol=1e-8, atol=1e-4)
    assert_allclose(other.virial / unit, rotation.T @ baseline.virial @ rotation, rtol=1e-8, atol=1e-3)


def test_twenty_million_atoms(device):
    sites = np.indices((272, 272, 272), np.int16).reshape(3, -1).T
    charges = (1 - 2 * (sites.sum(1) % 2)).astype(np.float32)
    r = ewaldine.compute(sites.astype(np.float32), charges, 272 * np.eye(3), device=device, coulomb_constant=1)
    assert r.energy / len(sites) == pytest.approx(-1.747564594633 / 2, abs=1e-4)
    assert np.abs(r.forces).max() < 1e-3


def test_a_forked_process_may_use_threads():
    code = """
import multiprocessing, ewaldine, ewaldine._water
def energy(_=None):
    return ewaldine.compute(*ewaldine._water.build_water_box(7.0)[:3], threads=2).energy
before = energy()
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map_async(energy, range(2)).get(30) == [before, energy()]
"""
    subprocess.run([sys.executable, "-c", code], check=True)
