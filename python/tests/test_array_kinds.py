"""Outputs use the array library of the inputs."""

import contextlib
import os

import numpy as np
import pytest

import ewaldine
from ewaldine._arrays import Atoms

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(params=["torch", "jax", "cupy"])
def convert(request, device):
    if (request.param, device) == ("cupy", "cpu"):
        pytest.skip("CuPy has no arrays on the CPU")
    library = pytest.importorskip(request.param)
    if request.param == "jax":
        return lambda array: library.device_put(array, library.devices(device)[0])
    return library.asarray if request.param == "cupy" else lambda array: library.tensor(array, device=device)


def test_outputs_use_the_callers_array_library(system, convert):
    positions, charges, cell = (array.astype(np.float32) for array in system)
    requested = {
        "potentials": True,
        "atom_energies": True,
        "atom_virials": True,
        "potential_grid": (3, 4, 5),
        "alpha": 3,
    }
    expected = ewaldine.compute(positions, charges, cell, probes=positions[:4] + 0.1, **requested)
    converted_positions = convert(positions)
    actual = ewaldine.compute(
        converted_positions, convert(charges), convert(cell), probes=convert(positions[:4] + 0.1), **requested
    )
    for name in ("forces", "potentials", "atom_energies", "atom_virials", "potential_grid", "probe_fields"):
        array, values = getattr(actual, name), getattr(expected, name)
        assert (type(array), array.dtype, array.device) == (
            type(converted_positions),
            converted_positions.dtype,
            converted_positions.device,
        )
        np.testing.assert_allclose(array.tolist(), values, atol=1e-3 * np.abs(values).max())
    assert actual.energy == pytest.approx(expected.energy, rel=1e-4)

    # A second call does not modify the first call's arrays.
    plan = ewaldine.Plan(
        cell, actual.parameters, device=Atoms.check(converted_positions, charges).device, precision="single"
    )
    first = plan.compute(converted_positions, convert(charges)).forces
    second = plan.compute(converted_positions, convert(2 * charges)).forces
    np.testing.assert_allclose(second.tolist(), 4 * np.array(first.tolist()), atol=1e-4 * np.abs(expected.forces).max())


def test_host_arrays_are_not_copied(system):
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    tensor = torch.tensor(system[0])
    assert Atoms.check(tensor, system[1]).positions.ctypes.data == tensor.data_ptr()
    array = jax.device_put(system[0].astype(np.float32), jax.devices("cpu")[0])
    assert Atoms.check(array, system[1]).positions.ctypes.data == array.unsafe_buffer_pointer()

    plan = ewaldine.Plan(system[2], ewaldine.choose_parameters(*system))
    forces = torch.empty_like(tensor)
    assert plan.compute(tensor, system[1], forces=forces).forces is forces
    np.testing.assert_array_equal(forces, plan.compute(*system[:2]).forces)
    with pytest.raises(ValueError, match="read-only"):
        plan.compute(array, system[1], forces=array)
    with pytest.raises(ValueError, match=r"use ewaldine\.torch"):
        plan.compute(tensor.requires_grad_(), system[1])


@contextlib.contextmanager
def set_jax_x64(jax, is_enabled):
    previous = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", is_enabled)
    try:
        yield
    finally:
        jax.config.update("jax_enable_x64", previous)


def test_jax_never_rounds_double_precision(system, device):
    jax = pytest.importorskip("jax")
    expected = ewaldine.compute(*system, device=device)

    def compute(**options):
        positions, charges = (jax.device_put(array, jax.devices(device)[0]) for array in system[:2])
        return ewaldine.compute(positions, charges, system[2], parameters=expected.parameters, **options)

    for outputs in ({}, {"forces": False, "atom_energies": True}):
        with set_jax_x64(jax, False), pytest.raises(ValueError, match="jax_enable_x64"):
            compute(precision="double", **outputs)
    with set_jax_x64(jax, False):
        assert compute(precision="double", forces=False).energy == pytest.approx(expected.energy, rel=1e-5)
    with set_jax_x64(jax, True):
        np.testing.assert_allclose(compute(precision="double").forces, expected.forces, rtol=0, atol=1e-9)
