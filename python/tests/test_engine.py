"""Parameters, stages and GPU arrays."""

import dataclasses
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ewaldine

CLASSIC = ewaldine.Parameters.spme(alpha=3.6, cutoff=1.0, grid=(30, 28, 36), order=6)


def test_parameters_formatting_and_round_trip(system, device):
    tuned = ewaldine.tune(*system, 1e-3, cutoff=0.9, device=device, seconds=0.1)
    assert tuned.cutoff == 0.9
    assert max(ewaldine.Plan(system[2], tuned, device=device).estimate_error(*system[:2])) <= 1e-3
    for parameters in (tuned, CLASSIC, ewaldine.choose_parameters(*system)):
        assert ewaldine.Parameters.from_json(parameters.to_json()) == parameters
        assert eval(repr(parameters), vars(ewaldine)) == parameters
        assert f"order {parameters.order}" in str(parameters)
    with pytest.raises(ValueError, match="order must be from 3 to 12"):
        dataclasses.replace(CLASSIC, order=13)


def test_parameters_take_numpy_scalars(system):
    slab = {"open_axis": np.int8(2), "thickness": np.float32(0.7)}
    explicit = ewaldine.Parameters.spme(
        alpha=np.float32(3.6), cutoff=np.array(0.9), grid=np.array([8, 9, 10]), order=np.int64(5), **slab
    )
    chosen = ewaldine.choose_parameters(*system)
    promise = dataclasses.replace(chosen.promise, cell=system[2], strain=np.float32(0.01), measured=np.False_)
    for parameters in (explicit, dataclasses.replace(chosen, promise=promise)):
        assert ewaldine.Parameters.from_json(parameters.to_json()) == parameters
    assert explicit.alpha == np.float32(3.6)


def test_format_1_is_readable():
    stored = """{"format": 1, "split": "prolate", "cutoff": 1.0, "alpha": null, "bandwidth": 10.0, "grid": [20, 20, 20],
        "window": "prolate", "order": 5, "smoothness": 1, "shape": 1.2, "promise": {"tolerance": 0.00045,
        "cell": [[6.2, 0, 0], [0, 6.2, 0], [0, 0, 6.2]], "volume": 238.328, "atom_spacing": 0.217, "crowding": 1.05,
        "kurtosis": 1.5, "margin": 0.17, "potential": 2.5, "force": 0.0, "strain": 0.01, "measured": true}}"""
    parameters = ewaldine.Parameters.from_json(stored)
    assert (parameters.grid, parameters.bandwidth, parameters.promise.margin) == ((20, 20, 20), 10, 0.17)
    with pytest.raises(ValueError, match="format 5"):
        ewaldine.Parameters.from_json(stored.replace('"format": 1', '"format": 5'))


def test_format_2_is_readable():
    stored = """{"format": 2, "split": "erfc", "cutoff": 6.14418252513505, "alpha": 0.5519310303184874, "bandwidth":
        null, "grid": [2, 2, 64], "window": "prolate", "order": 7, "smoothness": 2, "shape": 1.3, "promise":
        {"tolerance": 0.0001, "cell": [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 50.02098018233724]],
        "volume": 50.02098018233724, "atom_spacing": 1.4597470388726932, "crowding": 1.555634826161291,
        "kurtosis": 1.3599999999999999, "margin": 8.0, "potential": 0.0, "force": 859.494277344811,
        "strain": 0.03, "measured": false}, "interaction": "dispersion", "open_axis": 2, "thickness":
        1.7747470388726931, "height": 50.02098018233724}"""
    fields, expected = ewaldine.Parameters.from_json(stored).to_dict(), json.loads(stored)
    expected["promise"]["fingerprint"] = 0
    assert json.loads(json.dumps(fields)) == expected | {"format": 3}


def test_format_3_is_readable_and_is_written_without_a_skin():
    stored = """{"format": 3, "split": "prolate", "cutoff": 0.9, "alpha": null, "bandwidth": 10.5, "grid": [8, 8, 9],
        "window": "prolate", "order": 6, "smoothness": 2, "shape": 1.25, "promise": {"tolerance": 0.0001,
        "cell": [[2.0, 0.0, 0.0], [0.0, 2.0, 0.0], [0.0, 0.0, 2.25]], "volume": 9.0, "atom_spacing": 0.52,
        "crowding": 1.1, "kurtosis": 1.8, "margin": 1.4, "potential": 0.5, "force": 2.5, "strain": 0.03,
        "measured": false, "fingerprint": 3735928559}, "interaction": "coulomb", "open_axis": null, "thickness": null,
        "height": null}"""
    parameters = ewaldine.Parameters.from_json(stored)
    assert parameters.skin is None
    assert json.loads(parameters.to_json()) == json.loads(stored)
    for skin in (0, 0.125):
        with_skin = dataclasses.replace(parameters, skin=skin)
        assert json.loads(with_skin.to_json()) == json.loads(stored) | {"format": 4, "skin": skin}
        assert ewaldine.Parameters.from_json(with_skin.to_json()) == with_skin


def test_pair_polynomial_is_erfc():
    import math

    reach, potential, force = CLASSIC.pair_polynomial()
    for r in (0.1, 0.5, 0.99):
        t = 2 * (r / reach) ** 2 - 1
        energy = math.erfc(3.6 * r) / r
        assert 1 / r - potential(t) == pytest.approx(energy, abs=1e-13)
        assert (r**-3 + force(t)) * r**2 == pytest.approx(
            energy + 7.2 * math.exp(-((3.6 * r) ** 2)) / math.pi**0.5, abs=1e-11
        )


def test_stages_with_numpys_fft(system, device):
    positions, charges, cell = system
    plan = ewaldine.Plan(cell, CLASSIC, device=device)
    expected = plan.compute(positions, charges, terms="mesh", virial=True)
    stages = ewaldine.Stages(plan)
    assert_allclose(stages.window_weights(positions).weights.sum(-1), np.ones((len(charges), 3)))
    stages.spread(positions, charges)
    charge = stages.read("real")
    assert charge.sum() == pytest.approx(charges.sum())
    stages.forward_fft()
    assert_allclose(stages.read("fourier"), np.fft.rfftn(charge), atol=1e-12)
    solved = stages.solve()
    assert solved.energy == pytest.approx(expected.energy)
    assert_allclose(solved.virial, expected.virial, atol=1e-9)
    stages.write("real", np.fft.irfftn(stages.read("fourier"), norm="forward"))
    assert_allclose(stages.gather().forces, expected.forces, atol=1e-9)
    with pytest.raises(ValueError, match="30 x 28 x 36"):
        stages.write("real", charge[1:])


def test_gpu_arrays_stay_on_the_gpu(system, cupy):
    torch = pytest.importorskip("torch")
    positions, charges, cell = system
    expected = ewaldine.compute(*system, 1e-9).forces
    for convert in (cupy.asarray, lambda values: torch.tensor(values, device="cuda")):
        xyzq = convert(np.column_stack([positions, charges]))
        forces = ewaldine.compute(xyzq[:, :3], xyzq[:, 3], cell, 1e-9).forces
        assert type(forces) is type(xyzq)
        assert_allclose(forces.tolist(), expected, atol=1e-5)


def test_graph_with_a_device_cell(system, cupy):
    positions, charges, cell = system
    with cupy.cuda.Stream(non_blocking=True) as stream:
        plan = ewaldine.Plan(cell, CLASSIC, device="cuda", stream=stream.ptr)
        r, q, box = map(cupy.asarray, system)
        forces, totals = cupy.zeros_like(r), cupy.zeros(15)
        stream.begin_capture()
        plan.enqueue(r, q, terms="mesh", forces=forces, device_result=totals, device_cell=box)
        graph = stream.end_capture()
        r *= 1.1
        box *= 1.1
        graph.launch(stream)
        plan.wait()
        assert plan.ready()
    expected = ewaldine.compute(1.1 * positions, charges, 1.1 * cell, parameters=CLASSIC, terms="mesh")
    assert_allclose(forces.get(), expected.forces, atol=1e-9)
    assert totals.get()[0] == pytest.approx(expected.energy)


def test_a_plan_refines_its_mesh_and_reports_its_error(system, device):
    positions, charges, cell = system
    chosen = ewaldine.choose_parameters(positions + 0.1, charges, cell)
    coarse = dataclasses.replace(chosen, grid=tuple(points // 2 for points in chosen.grid))
    fixed = ewaldine.Plan(cell, coarse, device=device, monitor_accuracy=False)
    assert fixed.compute(positions, charges).parameters == coarse
    assert fixed.statistics().estimated_error is None
    assert fixed.estimate_error(positions, charges).force > 1e-4
    assert fixed.check_accuracy(positions, charges) <= 1e-4

    plan = ewaldine.Plan(cell, coarse, device=device)
    assert plan.parameters == coarse
    assert plan.compute(positions, charges).parameters == plan.parameters == fixed.parameters != coarse
    assert plan.estimate_error(positions, charges).force == pytest.approx(plan.statistics().estimated_error, rel=0.3)
