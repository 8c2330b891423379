import io
import itertools
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ewaldine

torch = pytest.importorskip("torch")
ops = pytest.importorskip("ewaldine.torch")

HEXAGONAL = np.array([[0.3, 0, 0], [-0.15, 0.15 * 3**0.5, 0], [0, 0, 0.5]])


def make_batch(device, counts, dtype=torch.float64, seed=0, cells=None):
    """Positions, charges, cells and the index, with the systems' atoms mixed."""
    rng = np.random.default_rng(seed)
    if cells is None:
        cells = [(np.eye(3) + rng.uniform(-0.25, 0.25, (3, 3))) * rng.uniform(0.5, 3) for _ in counts]
    index = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    positions = np.einsum("ia,iab->ib", rng.uniform(-1, 2, (len(index), 3)), np.array(cells)[index])
    arrays = positions, rng.uniform(-1, 1, len(index)), np.array(cells)
    inputs = [torch.tensor(array, dtype=dtype, device=device, requires_grad=True) for array in arrays]
    return inputs, torch.tensor(index, device=device)


def to_numpy(tensor):
    return tensor.detach().cpu().double().numpy()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-8)])
@given(counts=st.lists(st.integers(0, 40), min_size=1, max_size=4), seed=st.integers(0, 1000))
def test_each_batched_system_equals_its_unbatched_sum(device, dtype, tolerance, counts, seed):
    inputs, index = make_batch(device, counts, dtype, seed)
    energies = ops.energy(*inputs, batch=index, tolerance=tolerance)
    potentials = ops.potentials(*inputs, batch=index, tolerance=tolerance)
    assert (energies.shape, energies.dtype, energies.device) == ((len(counts),), dtype, index.device)
    weights = np.arange(1.0, len(counts) + 1)
    by_position, by_charge, by_cell = map(to_numpy, torch.autograd.grad(energies, inputs, energies.new_tensor(weights)))
    for system, (count, weight) in enumerate(zip(counts, weights, strict=True)):
        in_system = to_numpy(index) == system
        r, q, cell = to_numpy(inputs[0])[in_system], to_numpy(inputs[1])[in_system], to_numpy(inputs[2])[system]
        expected = ewaldine.compute(r, q, cell, 1e-11, virial=True, potentials=True)
        if count == 0:
            assert energies[system] == 0 and not by_cell[system].any()
            continue
        spacing, charge = np.cbrt(abs(np.linalg.det(cell)) / count), np.sqrt(np.mean(q**2))
        unit = tolerance * ewaldine.COULOMB_CONSTANT * charge / spacing
        assert energies[system].item() == pytest.approx(expected.energy, abs=count * charge * unit)
        assert (
            np.linalg.norm(by_position[in_system] / weight + expected.forces) < np.sqrt(count) * charge * unit / spacing
        )
        for actual in (to_numpy(potentials)[in_system], by_charge[in_system] / weight):
            assert np.linalg.norm(actual - expected.potentials) < np.sqrt(count) * unit
        virial = -(r.T @ by_position[in_system] + cell.T @ by_cell[system]) / weight
        np.testing.assert_allclose(virial, expected.virial, atol=10 * count * charge * unit, rtol=0)


@pytest.mark.parametrize("function", [ops.energy, ops.potentials])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tolerance": 1e-2},
        {"parameters": ewaldine.Parameters.spme(alpha=4, cutoff=1.23, grid=(9, 10, 11), order=6)},
    ],
    ids=["default", "loose", "explicit"],
)
def test_gradcheck(device, function, options):
    inputs, index = make_batch(device, [3, 2, 1], cells=[2 * np.eye(3), HEXAGONAL, -np.eye(3)])
    with torch.no_grad():
        inputs[1][0] = 0

    def call(*arguments):
        return function(*arguments, batch=index, coulomb_constant=1, **options)

    assert torch.autograd.gradcheck(call, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(call, inputs, check_fwd_over_rev=True)


def make_function(device, function):
    """A scalar function of positions, charges and cells that is not linear in the sum, and its arguments."""
    inputs, index = make_batch(device, [2, 1], cells=[np.eye(3), 2 * HEXAGONAL])
    return lambda *arguments: function(*arguments, index, 1e-2, coulomb_constant=1).sin().sum(), tuple(inputs)


@pytest.mark.parametrize("function", [ops.energy, ops.potentials])
def test_function_transforms_agree_with_autograd(device, function):
    call, inputs = make_function(device, function)
    jacfwd, jacrev, all_argnums = torch.func.jacfwd, torch.func.jacrev, (0, 1, 2)
    gradient = torch.autograd.grad(call(*inputs), inputs)
    for transform in (jacfwd, jacrev, torch.func.grad):
        torch.testing.assert_close(transform(call, all_argnums)(*inputs), gradient)

    hessian = torch.autograd.functional.hessian(call, inputs)
    for outer, inner in itertools.product((jacfwd, jacrev), repeat=2):
        torch.testing.assert_close(outer(inner(call, 0), (0, 1))(*inputs), hessian[0][:2])

    torch.manual_seed(0)
    direction = tuple(map(torch.randn_like, inputs))
    product = tuple(
        sum(torch.tensordot(*pair, pair[1].ndim) for pair in zip(row, direction, strict=True)) for row in hessian
    )
    torch.testing.assert_close(torch.autograd.functional.hvp(call, inputs, direction)[1], product)
    torch.testing.assert_close(torch.func.jvp(torch.func.grad(call, all_argnums), inputs, direction)[1], product)

    charges = torch.stack([inputs[1], 2 * inputs[1]])
    mapped = torch.vmap(call, (None, 0, None))(inputs[0], charges, inputs[2])
    torch.testing.assert_close(mapped, torch.stack([call(inputs[0], q, inputs[2]) for q in charges]))


def test_forward_mode_is_compiled(device):
    call, inputs = make_function(device, ops.energy)
    inputs = tuple(tensor.detach() for tensor in inputs)
    direction = tuple(tensor.square() for tensor in inputs)
    gradient = torch.func.grad(call, (0, 1, 2))(*inputs)
    torch.compiler.reset()
    compiled = torch.compile(lambda *at: torch.func.jvp(call, at, direction)[1], fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*inputs), sum((g * d).sum() for g, d in zip(gradient, direction, strict=True)))


def test_a_hessian_is_differentiated_by_the_charges(device):
    (r, q, cells), index = make_batch(device, [3, 2])
    torch.manual_seed(0)
    first, second = ((torch.randn_like(r), torch.randn_like(cells)) for _ in range(2))

    def compute_curvature(charges):
        def call(positions, vectors):
            return ops.energy(positions, charges, vectors, index, 1e-2, coulomb_constant=1).sum()

        product = torch.autograd.functional.vhp(call, (r, cells), first, create_graph=True)[1]
        return sum((a * b).sum() for a, b in zip(product, second, strict=True))

    # The curvature is quadratic in the charges, so a central difference of any step is exact.
    steps = torch.eye(len(q), dtype=q.dtype, device=device)
    expected = torch.stack([compute_curvature(q + step) - compute_curvature(q - step) for step in steps]) / 2
    torch.testing.assert_close(torch.autograd.grad(compute_curvature(q), q)[0], expected)

    def compute_forward_curvature(charges):
        def call(*geometry):
            return ops.energy(geometry[0], charges, geometry[1], index, 1e-2, coulomb_constant=1).sum()

        return torch.func.jvp(lambda *at: torch.func.jvp(call, at, first)[1], (r, cells), second)[1]

    for transform in (torch.func.jacfwd, torch.func.jacrev):
        torch.testing.assert_close(transform(compute_forward_curvature)(q), expected)


def test_a_loss_on_forces_and_stress_in_single_precision(device):
    def compute_gradients(dtype):
        inputs, index = make_batch(device, [30, 50], torch.float32)
        r, q, cells = (tensor.to(dtype) for tensor in inputs)
        strain = torch.zeros_like(cells, requires_grad=True)
        moved = r + (r[:, :, None] * strain[index]).sum(1)
        total = ops.energy(moved, q, cells + cells @ strain, index, 1e-5).sum()
        total = total + ops.potentials(moved, q, cells + cells @ strain, index, 1e-5).square().sum() / 1000
        forces, stress = torch.autograd.grad(total, (r, strain), create_graph=True)
        return torch.autograd.grad(forces.square().mean() + stress.square().mean(), inputs)

    for single, double in zip(compute_gradients(torch.float32), compute_gradients(torch.float64), strict=True):
        assert (single - double).norm() < 1e-4 * double.norm()


def test_a_third_derivative_is_rejected(device):
    (r, q, cells), index = make_batch(device, [3])
    value = ops.energy(r, q, cells, index)
    with pytest.raises(NotImplementedError, match="third"):
        for _ in range(3):
            value = torch.autograd.grad(value, r, create_graph=True)[0].square().sum()
    for outer, middle, inner in itertools.product((torch.func.jacfwd, torch.func.jacrev), repeat=3):
        with pytest.raises(NotImplementedError, match="third"):
            outer(middle(inner(lambda x: ops.energy(x, q[:1], cells, tolerance=1e-2))))(r[:1])


def test_opcheck(device):
    inputs, index = make_batch(device, [5, 0, 3])
    arguments = *inputs, index, [1.0, 1e-4, 1.0]
    torch.library.opcheck(torch.ops.ewaldine.evaluate, arguments)
    changes = torch.ones_like(inputs[1], requires_grad=True)
    torch.library.opcheck(torch.ops.ewaldine.differentiate, (*arguments, None, changes, None))


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiling_has_no_graph_break(device, dynamic):
    module = ops.Coulomb(1e-5)
    explicit = ewaldine.Parameters.spme(alpha=3, cutoff=1, grid=(12, 12, 12))

    def model(r, q, cells, index):
        whole = module(r, 2 * q, cells, index) + ops.energy(r, q, cells, index, parameters=explicit)
        return whole.square().sum() + ops.potentials(r, q, cells, index, tolerance=1e-3).sum()

    torch.compiler.reset()
    compiled = torch.compile(
        model, fullgraph=True, dynamic=dynamic, backend="aot_eager" if device == "cpu" else "inductor"
    )
    for counts in ([4, 6], [7, 2, 5])[: 1 + dynamic]:
        inputs, index = make_batch(device, counts)
        values = [function(*inputs, index) for function in (model, compiled)]
        torch.testing.assert_close(*values)
        torch.testing.assert_close(*(torch.autograd.grad(value, inputs) for value in values))


def test_shapes_layouts_and_parameters(device):
    (r, q, cells), index = make_batch(device, [12])
    unbatched = ops.energy(r, q, cells[0])
    assert unbatched.shape == ()
    assert torch.equal(ops.energy(r, q, cells), unbatched[None])
    assert torch.equal(ops.energy(r, q, cells[0], index.short()), unbatched[None])
    xyzq = torch.cat([r, q[:, None]], 1).T.contiguous().T
    assert torch.equal(ops.energy(xyzq[:, :3], xyzq[:, 3], cells[0].T.contiguous().T), unbatched)
    window = r.flatten()[:14].unfold(0, 3, 1)
    assert torch.equal(ops.energy(window, q, cells[0]), ops.energy(window.contiguous(), q, cells[0]))
    assert torch.equal(ops.energy(r, q.tolist(), to_numpy(cells[0])), unbatched)
    assert torch.equal(ops.energy(r[:0], q[:0], cells.expand(2, 3, 3), index[:0]), r.new_zeros(2))

    chosen = ewaldine.choose_parameters(to_numpy(r), to_numpy(q), to_numpy(cells[0]), 1e-7)
    assert ops.energy(3 * r, q, 3 * cells[0], parameters=chosen).item() == pytest.approx(unbatched.item() / 3, rel=1e-4)
    explicit = ewaldine.Parameters.from_dict({**chosen.to_dict(), "promise": None})
    expected = ewaldine.compute(to_numpy(r), to_numpy(q), to_numpy(cells[0]), parameters=explicit).energy
    torch.save(ops.Coulomb(parameters=explicit), file := io.BytesIO())
    module = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert module(r, q, cells[0]).item() == pytest.approx(expected, rel=1e-12)
    assert (module.potentials(r, q, cells[0]) @ q).item() == pytest.approx(2 * expected, rel=1e-12)


def test_invalid_input_is_rejected(device):
    (r, q, cells), index = make_batch(device, [4, 4], torch.float32)
    duplicated = r.detach().clone()
    first, second = (index == 1).nonzero()[:2, 0].tolist()
    duplicated[second] = duplicated[first]
    for arguments, error, phrase in [
        ((r.half(), q, cells, index), TypeError, "float32 or float64"),
        ((r[:, :2], q, cells, index), ValueError, "positions must have shape"),
        ((r, q[:, None], cells, index), ValueError, "charges must have shape"),
        ((r, q, None, index), ValueError, "cell is missing"),
        ((r, q, cells[:, 0], index), ValueError, "cell must have shape"),
        ((r, q, cells, index.float()), TypeError, "integer"),
        ((r, q, cells), ValueError, "which system"),
        ((r, q, cells[0], index), ValueError, "out of range"),
        ((r, q, 0 * cells, index), ValueError, "cell of system 0"),
        ((r / 0, q, cells, index), ValueError, "position of atom 0"),
        ((duplicated, q, cells, index), ValueError, f"atoms {first} and {second}"),
        ((r, q, cells, index, 1e-8), ValueError, "single precision"),
    ]:
        with pytest.raises(error, match=phrase):
            ops.energy(*arguments)
    assert ops.energy(r, q, cells, index).isfinite().all()


def test_a_gpu_never_waits_with_parameters_and_takes_a_fixed_number_of_launches(device):
    if device == "cpu":
        pytest.skip("it is about streams")
    chosen = ewaldine.choose_parameters([[0, 0, 0]], [1], np.eye(3))

    def run_step(inputs, index, **options):
        by_position = torch.autograd.grad(ops.energy(*inputs, index, **options).sum(), inputs[0], create_graph=True)[0]
        return torch.autograd.grad(by_position.square().sum(), inputs[1])[0]

    def count_calls(counts, **options):
        batch = make_batch(device, counts)
        run_step(*batch, **options)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            run_step(*batch, **options)
        names = [event.name for event in profile.events()]
        return sum("ewaldine" in name for name in names), names.count("cudaStreamSynchronize")

    launches, waits = count_calls([20] * 2)
    assert launches > 0 and waits == 1
    assert count_calls(list(range(200)), parameters=chosen) == (launches, 0)

    # Nothing that waits could be captured, and a graph follows its inputs on any stream.
    with torch.cuda.stream(torch.cuda.Stream()):
        inputs, index = make_batch(device, [30, 5])
        run_step(inputs, index, parameters=chosen)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=torch.cuda.current_stream()):
            captured = run_step(inputs, index, parameters=chosen)
        with torch.no_grad():
            inputs[2] *= 1.7
            index[:10] = 1
        graph.replay()
        torch.testing.assert_close(captured, run_step(inputs, index, parameters=chosen))
        index[0] = 5
        assert run_step(inputs, index, parameters=chosen).isnan().all()


def test_the_example_learns_charges():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/learn_charges.py"))
    torch.testing.assert_close(example["learn_charges"](), example["TRUE_CHARGES"], atol=5e-3, rtol=0)


def test_importing_the_package_loads_no_extra():
    code = "import sys, ewaldine; sys.exit(bool({'torch', 'ase', 'jax', 'openmm', 'mpi4py'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
