"""The Python interface of the Lennard-Jones term and the neighbour lists. The C++ tests check the values in depth."""

import dataclasses
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ewaldine
from ewaldine import LennardJones

CLASSIC = ewaldine.Parameters.spme(alpha=3.6, cutoff=1.0, grid=(30, 28, 36), order=6)
ENERGY_NAMES = ("lennard_jones", "lennard_jones_listed", "lennard_jones_long_range")
SIGMA, EPSILON = np.tile([0.2, 0.25], 32), np.tile([0.5, 0.8], 32)
TERM = LennardJones(
    sigma=SIGMA,
    epsilon=EPSILON,
    cutoff=0.8,
    long_range="tail",
    listed_pairs=[(0, 1)],
    listed_sigma=0.3,
    listed_epsilon=0.1,
)


def compute_pair_energy(distance, sigma=0.3, epsilon=0.5):
    return 4 * epsilon * ((sigma / distance) ** 12 - (sigma / distance) ** 6)


def compute_two_atoms(device, **fields):
    term = LennardJones(**{"sigma": [0.2, 0.4], "epsilon": [0.25, 1], "cutoff": 1, **fields})
    return ewaldine.compute([[0, 0, 0], [0.5, 0, 0]], [0, 0], 3 * np.eye(3), lennard_jones=term, device=device)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, compute_pair_energy(0.5)),
        ({"mixing": "geometric"}, compute_pair_energy(0.5, sigma=0.08**0.5)),
        ({"modifier": "potential_shift"}, compute_pair_energy(0.5) - compute_pair_energy(1)),
        ({"modifier": "potential_switch", "switch_distance": 0.25, "cutoff": 0.75}, compute_pair_energy(0.5) / 2),
        ({"sigma": None, "epsilon": None, "types": [1, 0], "c6": [[9, 2], [2, 9]], "c12": np.eye(2)}, -2 / 0.5**6),
        ({"listed_pairs": [(1, 0)], "listed_sigma": [0.4], "listed_epsilon": 2}, compute_pair_energy(0.5, 0.4, 2)),
        ({"listed_pairs": [(1, 0)], "listed_c6": 1, "listed_c12": [3], "cutoff": 0.2}, 3 / 0.5**12 - 1 / 0.5**6),
        ({"listed_pairs": [], "listed_c6": [], "listed_c12": 0}, compute_pair_energy(0.5)),
    ],
)
def test_two_atoms(fields, expected, device):
    assert compute_two_atoms(device, **fields).energy == pytest.approx(expected, rel=1e-12)


def test_terms_add_up_and_can_be_selected(system, device):
    options = {"parameters": CLASSIC, "device": device}
    whole = ewaldine.compute(*system, lennard_jones=TERM, **options)
    assert tuple(whole.terms) == ewaldine.TERMS + ENERGY_NAMES and all(whole.terms[name] for name in ENERGY_NAMES)
    assert whole.energy == pytest.approx(sum(whole.terms.values()), rel=1e-12)
    alone = ewaldine.compute(*system, lennard_jones=TERM, terms="lennard_jones", **options)
    assert alone.terms == pytest.approx({name: whole.terms[name] for name in ENERGY_NAMES}, rel=1e-12)
    coulomb = ewaldine.compute(*system, **options)
    assert_allclose(coulomb.forces + alone.forces, whole.forces, atol=1e-9)
    assert ewaldine.compute(*system, lennard_jones=TERM, terms=ewaldine.TERMS, **options).terms == coulomb.terms
    assert ewaldine.compute(*system, terms="lennard_jones", **options).terms == {}


def test_any_array_layout_is_copied(system):
    columns = np.column_stack([SIGMA, EPSILON])
    term = dataclasses.replace(TERM, sigma=columns[:, 0], epsilon=EPSILON.tolist(), cutoff=np.array(0.8))
    columns[:] = 0
    for copy in (term, pickle.loads(pickle.dumps(term))):
        actual, expected = (ewaldine.compute(*system, parameters=CLASSIC, lennard_jones=lj) for lj in (copy, TERM))
        assert actual.terms == expected.terms
    with pytest.raises(ValueError, match="read-only"):
        term.sigma[0] = 1


def test_a_live_plan_takes_a_new_term(system, device):
    positions, charges, cell = system
    plan = ewaldine.Plan(cell, CLASSIC, device=device, time_stages=True)
    plan.set_lennard_jones(TERM)
    plan.enqueue(positions, charges)
    first = plan.wait()
    assert plan.statistics().seconds["lennard_jones"] > 0
    with pytest.raises(ValueError, match="cutoff"):
        plan.set_lennard_jones(dataclasses.replace(TERM, cutoff=-1))
    assert plan.compute(positions, charges).terms == first.terms
    plan.set_lennard_jones(dataclasses.replace(TERM, epsilon=2 * EPSILON))
    assert plan.compute(positions, charges).terms["lennard_jones"] == pytest.approx(2 * first.terms["lennard_jones"])
    plan.set_lennard_jones(None)
    assert tuple(plan.compute(positions, charges).terms) == ewaldine.TERMS


def test_lists_are_kept_until_they_are_reset(system, device):
    positions, charges, cell = system
    # A GPU keeps no list in a cell that is shorter than twice the cutoff and the skin.
    parameters = dataclasses.replace(ewaldine.Parameters.spme(alpha=3.5, cutoff=0.8, grid=(24, 24, 24)), skin=0.1)
    used, new = (ewaldine.Plan(cell, parameters, device=device, lennard_jones=TERM) for _ in range(2))
    assert used.parameters.skin == 0.1
    for shift in (0, 0.01, 0.02):
        used.compute(positions + shift, charges)
    assert (used.statistics().list_builds, used.statistics().lennard_jones_list_builds) == (1, 1)
    used.reset_neighbour_lists()
    assert_array_equal(used.compute(positions + 0.02, charges).forces, new.compute(positions + 0.02, charges).forces)
    assert (used.statistics().list_builds, used.statistics().lennard_jones_list_builds) == (2, 2)


@pytest.mark.parametrize("skin", [None, 0.3])
def test_one_call_uses_no_skin_but_reports_the_given_one(system, skin, device):
    positions, charges, cell = system
    parameters = dataclasses.replace(CLASSIC, skin=skin)
    result = ewaldine.compute(*system, parameters=parameters, lennard_jones=TERM, device=device)
    assert result.parameters == parameters
    plan = ewaldine.Plan(cell, dataclasses.replace(CLASSIC, skin=0), lennard_jones=TERM, device=device)
    assert_array_equal(result.forces, plan.compute(positions, charges).forces)


def test_tune_and_time_step_take_the_term(system, device):
    parameters = ewaldine.tune(*system, 1e-3, lennard_jones=TERM, device=device, seconds=0.1)
    options = {"lennard_jones": TERM, "device": device, "seconds": 0.01, "time_stages": True}
    assert ewaldine.time_step(*system, parameters, **options).statistics.seconds["lennard_jones"] > 0


@pytest.mark.parametrize(
    ("fields", "error_type", "pattern"),
    [
        ({"epsilon": None}, ValueError, r"either \(sigma, epsilon\) or \(types, c6, c12\), but got \(sigma\)"),
        ({"types": [0, 0]}, ValueError, "either"),
        ({"sigma": [1, 2, 3]}, ValueError, r"not \(3,\) and \(2,\)"),
        ({"sigma": 1, "epsilon": 1}, ValueError, r"shape \(N,\)"),
        ({"sigma": ["a", "b"]}, TypeError, "sigma must be real numbers"),
        ({"sigma": [np.nan, 1]}, ValueError, r"sigma\[0\] must be finite"),
        ({"sigma": [1], "epsilon": [1]}, ValueError, "there are 2 atoms, but lennard_jones has parameters for 1"),
        ({"mixing": "arithmetic"}, ValueError, "lorentz_berthelot, geometric, not 'arithmetic'"),
        ({"modifier": "shift"}, ValueError, "modifier must be one of"),
        ({"modifier": "force_switch"}, ValueError, "switch_distance must be positive"),
        ({"long_range": True}, ValueError, "long_range must be one of"),
        ({"mesh_parameters": {}}, TypeError, "mesh_parameters must be an ewaldine.Parameters"),
        ({"mesh_parameters": CLASSIC, "long_range": "mesh"}, ValueError, "interaction = dispersion"),
        ({"listed_c6": 1}, ValueError, "listed_c6 needs listed_pairs"),
        ({"listed_pairs": [(0, 1)], "listed_c6": 1, "listed_epsilon": 1}, ValueError, "either"),
        ({"listed_pairs": [0, 1], "listed_c6": 1, "listed_c12": 1}, ValueError, r"shape \(M, 2\)"),
        ({"listed_pairs": [(0, 1.0)], "listed_c6": 1, "listed_c12": 1}, TypeError, "must be integers"),
        ({"listed_pairs": [(0, 2**32 + 1)], "listed_c6": 1, "listed_c12": 1}, ValueError, "out of range"),
        ({"listed_pairs": [(0, 1)], "listed_c6": [1, 2], "listed_c12": 1}, ValueError, r"listed_c6 has shape \(2,\)"),
        ({"listed_pairs": [(0, 1)], "listed_sigma": -1, "listed_epsilon": 1}, ValueError, "listed_sigma must be"),
    ],
)
def test_invalid_fields_are_refused(fields, error_type, pattern):
    with pytest.raises(error_type, match=pattern):
        compute_two_atoms("cpu", **fields)


def test_invalid_tables_and_arguments_are_refused(system):
    with pytest.raises(ValueError, match="square matrices"):
        LennardJones(types=[0], c6=np.ones((1, 4)), c12=np.ones((1, 4)), cutoff=1)
    with pytest.raises(TypeError, match="types must be integers"):
        LennardJones(types=[0.5], c6=[[1]], c12=[[1]], cutoff=1)
    with pytest.raises(ValueError, match="the limit is 4096"):
        LennardJones(types=[0], **dict.fromkeys(("c6", "c12"), np.broadcast_to(0.0, (10**5, 10**5))), cutoff=1)
    with pytest.raises(TypeError, match=r"must be an ewaldine\.LennardJones"):
        ewaldine.compute(*system, lennard_jones={"cutoff": 1})
    with pytest.raises(ValueError, match="skin must be"):
        dataclasses.replace(CLASSIC, skin=-0.1)


@pytest.mark.parametrize(("term", "size", "wrong_size"), [(None, 15, 18), (TERM, 18, 15)])
def test_device_result_of_the_wrong_size_is_refused(system, term, size, wrong_size):
    plan = ewaldine.Plan(system[2], CLASSIC, lennard_jones=term)
    with pytest.raises(ValueError, match=rf"device_result must have shape \({size},\)"):
        plan.enqueue(*system[:2], terms="mesh", device_result=np.zeros(wrong_size))


def test_a_graph_has_every_energy(system, cupy):
    positions, charges, cell = system
    with cupy.cuda.Stream(non_blocking=True) as stream:
        plan = ewaldine.Plan(cell, CLASSIC)
        plan.set_lennard_jones(TERM)
        r, q = cupy.asarray(positions), cupy.asarray(charges)
        forces, totals = cupy.zeros_like(r), cupy.zeros(18)
        plan.compute(r, q, virial=True)  # This moves the plan to the GPU, with its term.
        stream.begin_capture()
        plan.enqueue(r, q, forces=forces, virial=True, device_result=totals)
        captured = plan.compute(r, q, forces=False, virial=True)
        graph = stream.end_capture()
        r[0] += 0.05
        graph.launch(stream)
        plan.wait()
    expected = ewaldine.compute(r.get(), charges, cell, parameters=CLASSIC, lennard_jones=TERM, virial=True)
    energies = list(expected.terms.values())
    assert_allclose(totals.get(), [expected.energy, *energies[:5], *expected.virial.flat, *energies[5:]], atol=1e-8)
    assert_allclose(forces.get(), expected.forces, atol=1e-8)
    assert {name: value.item() for name, value in captured.terms.items()} == pytest.approx(expected.terms)
    assert_allclose(captured.virial.get(), expected.virial, atol=1e-8)
