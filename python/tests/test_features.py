"""Charge states, dispersion, slabs, probes and per-atom outputs, through the Python API."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import erf

import ewaldine

SLAB = (True, True, False)


@given(weights=st.lists(st.sampled_from([0, 0.3, 1, -0.5]), min_size=1, max_size=6), differing=st.integers(0, 64))
def test_states_are_the_weighted_sum_of_single_state_results(system, device, weights, differing):
    positions, charges, cell = system
    states = np.tile(charges, (len(weights), 1))
    states[:, :differing] = np.random.default_rng(differing).uniform(-1, 1, (len(weights), differing))
    options = {"device": device, "exclusions": [(0, 1), (1, 40)], "exclusion_scales": 0.5, "virial": True}
    actual = ewaldine.compute(positions, states, cell, 1e-8, weights=weights, **options)
    state_results = [
        ewaldine.compute(positions, state, cell, parameters=actual.parameters, **options) for state in states
    ]
    assert_allclose(actual.state_energies, [result.energy for result in state_results], atol=1e-8)
    for name in ("energy", "forces", "virial"):
        assert_allclose(
            getattr(actual, name),
            np.tensordot(weights, [getattr(result, name) for result in state_results], 1),
            atol=1e-8,
        )


def test_states_may_be_lists_or_arrays_of_any_type(system, device):
    positions, charges, cell = system
    states = [np.sign(charges), np.sign(charges) * (charges > -0.9)]
    expected = ewaldine.compute(positions, np.array(states), cell, weights=(0.7, 0.3), device=device)
    for form in (
        states,
        np.asfortranarray(states),
        [state.tolist() for state in states],
        (states[0].astype(int), states[1].astype("f4")),
    ):
        actual = ewaldine.compute(positions, form, cell, weights=np.array([0.7, 0.3]), device=device)
        assert_allclose(actual.state_energies, expected.state_energies, rtol=1e-12)
    assert ewaldine.compute(positions, states, cell, weights=(1, 0), energy=False).state_energies is None
    assert ewaldine.compute(np.empty((0, 3)), np.empty((2, 0)), cell, weights=(1, 0)).state_energies.tolist() == [0, 0]


def test_dispersion_is_the_lattice_sum(device):
    r = ewaldine.dispersion([[0, 0, 0]], [3], 0.5 * np.eye(3), 1e-9, virial=True, device=device)
    assert r.energy == pytest.approx(-9 * 8.40192397482754 / 2 / 0.5**6)
    assert np.trace(r.virial) == pytest.approx(6 * r.energy)
    reach, potential, _ = r.parameters.pair_polynomial()
    x = (r.parameters.alpha * reach / 2) ** 2
    assert 1 - potential(-0.5) * (reach / 2) ** 6 == pytest.approx(np.exp(-x) * (1 + x + x * x / 2))


@pytest.mark.parametrize("axis", range(3))
def test_capacitor_potential(axis, device):
    """Two square lattices of opposite charge, with probes between and far outside them."""
    net = np.indices((4, 4, 1)).reshape(3, -1).T * 0.25
    positions, probes = np.vstack([net, net + np.array([0, 0, 3])]), [[0.1, 0.2, 1.5], [0.3, 0.1, -20], [0, 0, 25]]
    order = np.roll(range(3), axis + 1)
    r = ewaldine.compute(
        positions[:, order],
        np.repeat([1, -1], 16),
        np.diag(np.array([1, 1, 0])[order]),
        1e-7,
        periodic=np.array(SLAB)[order],
        probes=np.array(probes)[:, order],
        coulomb_constant=1,
        device=device,
    )
    assert_allclose(r.probe_fields[:, axis], [4 * np.pi * 16, 0, 0], atol=1e-5)
    assert_allclose(r.probe_potentials, 2 * np.pi * 16 * np.array([0, 3, -3]), atol=1e-5)
    assert ewaldine.Parameters.from_json(r.parameters.to_json()) == r.parameters


def test_the_smoothed_potential_of_a_charged_sheet(device):
    net = np.indices((8, 8, 1)).reshape(3, -1).T / 8 + np.array([0, 0, 1])
    options = {"periodic": SLAB, "coulomb_constant": 1, "device": device}
    # More points than one chunk holds.
    values = ewaldine.smoothed_potential(net, np.ones(64), np.diag([1, 1, 4]), (70, 80, 200), 0.2, 1e-6, **options)
    z = np.arange(200) / 50 - 1
    smooth_size = z * erf(z / 0.08**0.5) + 0.2 * (2 / np.pi) ** 0.5 * np.exp(-z * z / 0.08)
    assert np.abs(values + 2 * np.pi * 64 * smooth_size).max() < 1e-5


@pytest.mark.parametrize("periodic", [None, SLAB])
def test_grid_region_with_any_origin(system, device, periodic):
    region = np.array([[-3, 1, 4], [0.5, 0, 0.4], [0, -2, -1], [0.1, 0.2, 0.9]])
    points = region[0] + np.indices((3, 1, 4)).reshape(3, -1).T / [3, 1, 4] @ region[1:]
    options = {"periodic": periodic, "device": device}
    values = ewaldine.smoothed_potential(*system, (3, 1, 4), 0.2, 1e-8, grid_region=region, **options)
    terms = ["mesh", "background"] if periodic else ["mesh"]
    expected = ewaldine.compute(*system, 1e-8, alpha=0.5**0.5 / 0.2, terms=terms, probes=points, **options)
    assert_allclose(values.ravel(), expected.probe_potentials, atol=1e-4)
    if periodic:
        plan = ewaldine.Plan(system[2], expected.parameters, device=device)
        with pytest.raises(ValueError, match="thickness"):
            plan.compute(*system[:2], potential_grid=(2, 1, 1), grid_region=[[0, 0, 0], [0, 0, 99], *np.eye(3)[:2]])


def test_spme_parameters_support_a_slab(system, device):
    classic = ewaldine.Parameters.spme(alpha=3.6, cutoff=1.1, grid=(32, 32, 120), order=8, open_axis=2, thickness=3)
    expected = ewaldine.compute(*system, 1e-8, periodic=SLAB).energy
    assert ewaldine.compute(*system, parameters=classic, device=device).energy == pytest.approx(expected, abs=1e-2)
    with pytest.raises(ValueError, match=r"at least 8\.2"):
        dataclasses.replace(classic, height=8)


def test_per_atom_outputs_sum_to_the_totals(system, device):
    r = ewaldine.compute(*system, virial=True, atom_energies=True, atom_virials=True, device=device)
    assert r.atom_energies.sum() == pytest.approx(r.energy)
    assert_allclose(r.atom_virials.sum(0), r.virial, atol=1e-8)
    plan = ewaldine.Plan(system[2], r.parameters, device=device)
    accumulated = plan.compute(*system[:2], forces=r.forces, accumulate=True, atom_virials=True, probes=[])
    assert_allclose(accumulated.atom_virials, r.atom_virials, atol=1e-9)
    assert accumulated.probe_fields.shape == (0, 3)


def test_outputs_stay_on_the_gpu(system, cupy):
    torch = pytest.importorskip("torch")
    positions, charges, cell = system
    states = np.array([charges, charges * (np.arange(64) > 3)])
    options = {"weights": [0.4, 0.6], "atom_virials": True, "potential_grid": (2, 3, 4), "alpha": 4, "periodic": SLAB}
    expected = ewaldine.compute(positions, states, cell, 1e-9, probes=positions[:5] + 0.1, **options)
    for convert in (cupy.asarray, lambda values: torch.tensor(values, device="cuda")):
        r, q = convert(positions), convert(states)
        for form in (q, [q[0], q[1]]):
            actual = ewaldine.compute(r, form, cell, 1e-9, probes=r[:5] + 0.1, **options)
            assert_allclose(actual.state_energies, expected.state_energies, atol=1e-4)
            for name in ("forces", "atom_virials", "probe_fields", "potential_grid"):
                assert type(getattr(actual, name)) is type(r)
                assert_allclose(getattr(actual, name).tolist(), getattr(expected, name), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"periodic": (True, False, False)}, "two or three axes"),
        ({"periodic": False}, "two or three axes"),
        ({"periodic": "xy"}, "three of True and False"),
        ({"weights": [1]}, "0 charge states"),
        ({"probes": [0, 0, 0]}, "probes must have shape"),
        ({"probes": [[0, np.nan, 0]]}, "probe 0"),
        ({"potential_grid": (4, 4), "alpha": 3}, "three positive integers"),
        ({"potential_grid": (4000, 4000, 4000), "alpha": 3}, "limit is 2\\^30"),
        ({"potential_grid": (4, 4, 4)}, "pass alpha"),
        ({"potential_grid": (4, 4, 4), "alpha": 3, "grid_region": np.eye(3)}, "four finite rows"),
        ({"potential_grid": (4, 4, 4), "alpha": 3, "grid_region": np.full((4, 3), 1e30)}, "far too long"),
        ({"interaction": "gravity"}, "'coulomb' or 'dispersion'"),
        (
            {"interaction": "dispersion", "parameters": ewaldine.Parameters.spme(alpha=3, cutoff=1, grid=(8, 8, 8))},
            "not for",
        ),
    ],
)
def test_invalid_option_errors_name_the_cause(system, options, message):
    with pytest.raises(ValueError, match=message):
        ewaldine.compute(*system, **options)


def test_invalid_state_errors_name_the_cause(system):
    positions, charges, cell = system
    with pytest.raises(ValueError, match="needs a weight"):
        ewaldine.compute(positions, [charges, charges], cell)
    with pytest.raises(ValueError, match="2 charge states"):
        ewaldine.compute(positions, [charges, charges], cell, weights=[1, 2, 3])
    with pytest.raises(ValueError, match=r"each state must have shape \(64,\)"):
        ewaldine.compute(positions, [charges, charges[1:]], cell, weights=[1, 2])
