"""test_mpi.py runs this on every rank, with the device as its argument."""

import sys

import numpy as np
import pytest
from mpi4py import MPI
from numpy.testing import assert_allclose

import ewaldine

comm, device = MPI.COMM_WORLD, sys.argv[1]
rng = np.random.default_rng(1)
cell = np.array([[2.1, 0.1, -0.2], [0.6, 1.9, 0.1], [-0.5, 0.7, 2.4]])
positions, states = rng.random((300, 3)) @ cell, rng.uniform(-1, 1, (2, 300))
is_local = rng.integers(max(1, comm.size - 1), size=300) == comm.rank
is_last = comm.rank == comm.size - 1

parameters = ewaldine.mpi.choose_parameters(comm, positions[is_local], states[:, is_local], cell, 1e-6)
assert comm.allgather(parameters) == [parameters] * comm.size
options = {"weights": (0.7, 0.3), "virial": True, "potentials": True}
expected = ewaldine.compute(positions, states, cell, parameters=parameters, terms=ewaldine.mpi.TERMS, **options)
for layout in ("replicated", "slabs", "pencils"):
    plan = ewaldine.mpi.Plan(comm, cell, parameters, device=device, layout=layout)
    actual = plan.compute(positions[is_local], states[:, is_local], **options)
    assert plan.layout == layout
    assert (plan.traffic.bytes > 0) == (comm.size > 1)
    assert actual.terms == pytest.approx(expected.terms)
    assert_allclose(actual.state_energies, expected.state_energies)
    assert_allclose(actual.virial, expected.virial, atol=1e-7)
    assert_allclose(actual.forces, expected.forces[is_local], atol=1e-8)
    assert_allclose(actual.potentials, expected.potentials[is_local], atol=1e-8)

for invalid_call, message in [
    (lambda: plan.compute([[0, 0]] if is_last else positions[is_local], states[0, is_local]), "must have shape"),
    (lambda: plan.compute([[0, 0, np.nan if is_last else 0]], [1]), "position of atom 0"),
    (lambda: plan.set_cell(np.zeros((3, 3)) if is_last else cell), "is zero"),
    (lambda: plan.set_cell((1e5 if is_last else 1.3) * cell), "changed too much"),
    (lambda: plan.set_parameters(None if is_last else parameters), "must be an ewaldine.Parameters"),
    (lambda: ewaldine.mpi.Plan(comm, cell, parameters, layout="cubes" if is_last else "auto"), "layout"),
    (lambda: ewaldine.mpi.choose_parameters(comm, [], [], cell, "tight" if is_last else 1e-3), "incompatible"),
]:
    with pytest.raises(ValueError, match=f"rank {comm.size - 1}: .*{message}"):
        invalid_call()

assert (plan.cell == cell).all()
assert plan.set_cell(1.2 * cell)
moved = ewaldine.compute(1.2 * positions, states[0], 1.2 * cell, parameters=plan.parameters, terms="mesh")
assert plan.compute(1.2 * positions[is_local], states[0, is_local], terms="mesh").energy == pytest.approx(moved.energy)
