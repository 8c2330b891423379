"""Calls in flight: whose result `wait` returns, how long arrays live, and which stream and device they use."""

import copy
import pickle
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ewaldine

CLASSIC = ewaldine.Parameters.spme(alpha=3.6, cutoff=1.0, grid=(30, 28, 36), order=6)


@pytest.fixture
def torch(cupy):
    return pytest.importorskip("torch")


def delay_current_stream(torch):
    torch.cuda._sleep(400_000_000)


def test_other_calls_keep_the_enqueued_result(system, device):
    positions, charges, cell = system
    plan = ewaldine.Plan(cell, CLASSIC, device=device)
    expected = plan.compute(positions, charges)
    stages = ewaldine.Stages(plan)

    def make_invalid_call():
        with pytest.raises(ValueError, match="63 charges"):
            plan.enqueue(positions, charges[1:])

    for interrupt in (
        lambda: plan.estimate_error(positions, 2 * charges),
        make_invalid_call,
        lambda: (stages.spread(positions, 2 * charges), stages.forward_fft(), stages.solve()),
        lambda: plan.set_parameters(ewaldine.Parameters.spme(alpha=3, cutoff=1, grid=(8, 8, 8))),
    ):
        plan.enqueue(positions, charges)
        interrupt()
        actual = plan.wait()
        assert (actual.energy, actual.parameters) == (pytest.approx(expected.energy, rel=1e-12), CLASSIC)
        assert_allclose(actual.forces, expected.forces, atol=1e-9)


def test_each_thread_waits_for_its_own_call(system, device):
    positions, charges, cell = system
    plan = ewaldine.Plan(cell, CLASSIC, device=device)
    energy = plan.compute(positions, charges).energy
    with ThreadPoolExecutor(1) as other:
        plan.enqueue(positions, charges)
        other.submit(plan.enqueue, positions, 2 * charges).result()
        assert plan.ready() and plan.wait().energy == pytest.approx(energy)
        assert plan.compute(positions, 3 * charges).energy == pytest.approx(9 * energy)
        assert other.submit(plan.wait).result().energy == pytest.approx(4 * energy)

        plan.enqueue(positions, charges)
        assert other.submit(plan.wait).result().energy == pytest.approx(energy)

        if device == "cuda":  # Only a GPU detects an input error after enqueue has returned.
            plan.enqueue(positions, np.nan * charges)
            assert other.submit(plan.compute, positions, charges).result().energy == pytest.approx(energy)
            with pytest.raises(ValueError, match="charge of atom 0"):
                plan.wait()


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_plan_cannot_be_copied(duplicate):
    with pytest.raises(TypeError, match="make a new one"):
        duplicate(ewaldine.Plan(np.eye(3), CLASSIC))


def test_arrays_live_until_their_work_ends(system, torch):
    stream = torch.cuda.Stream()
    plan = ewaldine.Plan(system[2], CLASSIC, device="cuda", stream=stream.cuda_stream)

    def enqueue_temporaries():
        r, q, cell = (torch.tensor(array, device="cuda") for array in system)
        outputs = {"forces": torch.empty_like(r), "device_result": r.new_empty(15)}
        plan.enqueue(r, q, terms="mesh", device_cell=cell, **outputs)
        return [weakref.ref(array) for array in (r, q, cell, *outputs.values())]

    enqueue_temporaries()
    plan.wait()
    with torch.cuda.stream(stream):
        delay_current_stream(torch)
    references = enqueue_temporaries() + enqueue_temporaries()
    assert not stream.query() and all(reference() is not None for reference in references)
    stream.synchronize()
    with torch.cuda.stream(stream):
        delay_current_stream(torch)
    last = enqueue_temporaries()
    assert all(reference() is None for reference in references)
    plan = None
    assert stream.query() and all(reference() is None for reference in last)


def test_a_graph_keeps_its_arrays_alive(system, torch):
    r, q = (torch.tensor(array, device="cuda") for array in system[:2])
    plan = ewaldine.Plan(system[2], CLASSIC)
    expected = plan.compute(r, q).forces
    forces, charges = torch.empty_like(r), q.clone()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        plan.enqueue(r, charges, forces=forces, energy=False)
    reference = weakref.ref(charges)
    del plan, charges
    graph.replay()
    torch.testing.assert_close(forces, expected)
    assert reference() is not None
    del graph
    for _ in range(
        500
    ):  # CUDA reports the graph's destruction from another thread, and a plan's destructor polls that.
        ewaldine.Plan(system[2], CLASSIC)
        if reference() is None:
            break
        time.sleep(0.01)
    assert reference() is None


@pytest.mark.parametrize("options", [{}, {"device": "cuda"}, {"device": "cuda:0"}])
def test_compute_is_captured_on_torchs_current_stream(system, torch, options):
    positions, charges, cell = system
    r, q = torch.tensor(positions, device="cuda"), torch.tensor(charges, device="cuda")
    plan = ewaldine.Plan(cell, CLASSIC, exclusions=[(2, 3)], **options)
    plan.set_exclusions([(0, 1)])
    plan.compute(r, q)
    assert plan.device == "cuda:0"
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = plan.compute(r, q, virial=True)
    q *= 2
    graph.replay()
    expected = ewaldine.compute(positions, 2 * charges, cell, parameters=CLASSIC, exclusions=[(0, 1)], virial=True)
    assert (captured.energy.item(), captured.terms["mesh"].item()) == pytest.approx(
        (expected.energy, expected.terms["mesh"])
    )
    assert_allclose(captured.forces.cpu(), expected.forces, atol=1e-8)
    assert_allclose(captured.virial.cpu(), expected.virial, atol=1e-8)

    delay_current_stream(torch)
    q[5] = torch.nan
    graph.replay()
    with pytest.raises(ValueError, match="charge of atom 5"):
        plan.wait()


@pytest.mark.parametrize("non_blocking", [False, True])
def test_enqueue_is_captured_on_cupys_current_stream(system, cupy, non_blocking):
    r, q = map(cupy.asarray, system[:2])
    plan = ewaldine.Plan(system[2], CLASSIC, device="cuda")
    expected, forces = plan.compute(r, q).forces, cupy.empty_like(r)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=non_blocking) as stream:
        stream.begin_capture()
        plan.enqueue(r, q, forces=forces, energy=False)
        graph = stream.end_capture()
        q *= 2
        graph.launch(stream)
        assert_allclose(forces.get(), 4 * expected.get(), atol=1e-8)


def test_enqueue_is_ordered_on_each_current_stream(system, torch):
    r, q = (torch.tensor(array, device="cuda") for array in system[:2])
    plan = ewaldine.Plan(system[2], CLASSIC)
    expected = plan.compute(r, q).forces
    for factor in (2, 3):
        with torch.cuda.stream(torch.cuda.Stream()):
            forces = torch.zeros_like(r)
            delay_current_stream(torch)
            plan.enqueue(r, factor * q, forces=forces)
            assert torch.cuda.default_stream().query()
            torch.testing.assert_close(forces, factor**2 * expected)


def test_arrays_on_a_gpu_that_is_not_current(system, torch, cupy):
    if torch.cuda.device_count() < 2:
        pytest.skip("it needs two GPUs")
    positions, charges, cell = system
    expected = ewaldine.compute(*system, parameters=CLASSIC).forces
    with cupy.cuda.Device(1):
        cupy_arrays = cupy.asarray(positions), cupy.asarray(charges)
    for r, q in (cupy_arrays, [torch.tensor(array, device="cuda:1") for array in (positions, charges)]):
        for result in (ewaldine.compute(r, q, cell, parameters=CLASSIC), ewaldine.Plan(cell, CLASSIC).compute(r, q)):
            assert result.forces.device == r.device and torch.cuda.current_device() == 0
            assert_allclose(result.forces.tolist(), expected, atol=1e-8)
