"""Inputs that have broken other PME codes, and the sum's symmetries, through every interface but C++."""

import contextlib
import io
import json
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import c_api
import ewaldine
from ewaldine.cli import main

K = ewaldine.COULOMB_CONSTANT
TOLERANCES = {"single": 1e-4, "double": 1e-8}


class EwaldResult(NamedTuple):
    energy: float
    forces: np.ndarray
    virial: np.ndarray


def compute_with_numpy(r, q, cell, exclusions, options, _):
    result = ewaldine.compute(r, q, cell, exclusions=exclusions, virial=True, **options)
    return EwaldResult(result.energy, result.forces, result.virial)


def compute_with_c(r, q, cell, exclusions, options, _):
    forces = np.full((len(q), 3), np.nan)
    result = c_api.Plan(r, q, cell, exclusions or [], **options).bind(forces=forces, virial=True)()
    return EwaldResult(result.energy, forces, np.reshape(list(result.virial), (3, 3)))


def compute_with_torch(r, q, cell, exclusions, options, _):
    torch = pytest.importorskip("torch")
    if exclusions is not None:
        pytest.skip("batches have no exclusions")
    dtype = torch.float32 if options["precision"] == "single" else torch.float64
    positions, vectors = (
        torch.tensor(array, dtype=dtype, device=options["device"], requires_grad=True) for array in (r, cell)
    )
    energy = ewaldine.torch.energy(positions, q, vectors, tolerance=options["tolerance"])
    by_position, by_cell = (array.cpu().double().numpy() for array in torch.autograd.grad(energy, (positions, vectors)))
    return EwaldResult(energy.item(), -by_position, -(r.T @ by_position + cell.T @ by_cell))


def compute_with_ase(r, q, cell, exclusions, options, _):
    atoms = pytest.importorskip("ase").Atoms(positions=r, cell=cell, pbc=True, charges=q)
    atoms.calc = ewaldine.ase.Calculator(exclusions=exclusions, **options)
    scale = K / ewaldine.ase._EV_ANGSTROM
    energy, forces = atoms.get_potential_energy(), atoms.get_forces()
    return EwaldResult(scale * energy, scale * forces, -scale * atoms.get_volume() * atoms.get_stress(voigt=False))


def compute_with_cli(r, q, cell, exclusions, options, directory):
    if not q.any():
        pytest.skip("a file without charges is rejected")
    np.savez(
        directory / "s.npz", positions=r, charges=q, cell=cell, exclusions=[] if exclusions is None else exclusions
    )
    flags = [f"--{name}={value}" for name, value in options.items()]
    with contextlib.redirect_stdout(output := io.StringIO()), contextlib.redirect_stderr(message := io.StringIO()):
        if main(["energy", str(directory / "s.npz"), "--json", f"--forces={directory / 'f'}", *flags]):
            raise ValueError(message.getvalue())
    report = json.loads(output.getvalue())
    return EwaldResult(report["energy"], np.loadtxt(directory / "f", ndmin=2), np.array(report["virial"]))


class Interface:
    def __init__(self, call, device, precision, directory):
        self.tolerance = TOLERANCES[precision]
        self._call, self._directory = call, directory
        self._options = {"device": device, "precision": precision, "tolerance": self.tolerance}
        self.dtype = np.float32 if precision == "single" and call is compute_with_torch else np.float64

    def __call__(self, r, q, cell, exclusions=None):
        return self._call(
            *(np.array(array, float) for array in (r, q, cell)), exclusions, self._options, self._directory
        )

    def check(self, r, q, cell, exclusions=None, spacing=None):
        """Against the most accurate sum of the same numbers, in the tolerance's units."""
        r, q, cell = (np.array(array, self.dtype).astype(float) for array in (r, q, cell))
        exact = ewaldine.compute(r, q, cell, 1e-11, exclusions=exclusions, virial=True)
        self.assert_close(actual := self(r, q, cell, exclusions), exact, q, cell, spacing)
        return actual

    def assert_close(self, actual, expected, q, cell, spacing=None):
        spacing = spacing or np.cbrt(abs(np.linalg.det(cell)) / len(q))
        allowed = self.tolerance * K * np.sum(np.square(q)) / spacing
        assert actual.energy == pytest.approx(expected.energy, abs=allowed)
        assert np.linalg.norm(actual.forces - expected.forces) <= allowed / spacing / np.sqrt(len(q))
        np.testing.assert_allclose(actual.virial, expected.virial, atol=10 * allowed, rtol=0)


@pytest.fixture(params=TOLERANCES, scope="module")
def precision(request):
    return request.param


@pytest.fixture(
    params=[compute_with_c, compute_with_numpy, compute_with_torch, compute_with_ase, compute_with_cli], scope="module"
)
def run(request, device, precision, tmp_path_factory):
    return Interface(request.param, device, precision, tmp_path_factory.mktemp("interface"))


def test_small_cells(run):
    single_ion = run.check([[0.3, 0.1, 0.9]], [1], np.eye(3))
    assert single_ion.energy == pytest.approx(-1.41864874 * K, rel=max(run.tolerance, 1e-8))
    np.testing.assert_allclose(single_ion.virial, single_ion.energy / 3 * np.eye(3), atol=10 * K * run.tolerance)
    salt = run.check([[0, 0, 0], [0.25, 0, 0]], [1, -1], 0.25 * (1 - np.eye(3)))
    assert salt.energy == pytest.approx(-1.747564594633 * K / 0.25, rel=2 * run.tolerance)


def test_exclusions(run):
    cell, q = 2 * np.eye(3), [1, -1]
    whole = run.check([[0.05, 1, 1], [-0.05, 1, 1]], q, cell, [(0, 1)])
    run.assert_close(run([[0.05, 1, 1], [1.95, 1, 1]], q, cell, [(0, 1), (1, 0), (0, 1)]), whole, q, cell)
    for separation in (0, 1e-7):
        actual = run([[1, 1, 1], [1 + separation, 1, 1]], q, cell, [(0, 1)])
        image_force = 4 * np.pi * K * separation / (3 * 8)  # Of the dipole's images.
        run.assert_close(
            actual, EwaldResult(0, image_force * np.array([[-1, 0, 0], [1, 0, 0]]), np.zeros((3, 3))), q, cell
        )
    with pytest.raises(ValueError, match="out of range"):
        run([[0, 0, 0], [1, 1, 1]], q, cell, [(0, 2)])


def test_atoms_on_the_boundary_and_in_distant_images(run, system):
    below = np.nextafter(run.dtype(2), run.dtype(0))
    edges = [[x, 0.37 * k, 0.4 * k] for k, x in enumerate([0, -0.0, -1e-20, 2, below])]
    run.check(edges, [1, -1, 1, -1, 1], 2 * np.eye(3))
    r, q, cell = system
    run.check(r + np.eye(len(r), 3) * [3, -3, 1000 if run.dtype is np.float64 else 30] @ cell, q, cell)


def test_invalid_numbers_are_rejected(run, system):
    r, q, cell = system
    duplicated = np.r_[r[:9], r[2:3], r[10:]]
    for arguments, phrase in [
        ((duplicated, q, cell), "atoms 2 and 9"),
        ((np.where(np.arange(64)[:, None] == 5, np.nan, r), q, cell), "position of atom 5"),
        ((r, np.where(np.arange(64) == 7, np.inf, q), cell), "charge of atom 7"),
        ((r, q, 0 * cell), "zero|no periodic cell"),
        ((r, q, cell[[0, 1, 1]]), "flat"),
        ((r, q, cell * [1, 1, np.nan]), "not finite"),
    ]:
        with pytest.raises(ValueError, match=phrase):
            run(*arguments)
    run.check(r, q, cell)


def test_no_charges(run, system):
    r, q, cell = system
    for count in (6, 0, 6):
        actual = run(r[:count], 0 * q[:count], cell)
        assert (actual.energy, actual.forces.shape) == (0, (count, 3))
        assert not actual.forces.any() and not actual.virial.any()


def test_clusters_sheets_and_scales(run, system):
    r, q, cell = system
    run.check(r, q, 6 * cell, spacing=0.7)
    sheets = np.c_[np.indices((5, 5)).reshape(2, -1).T.repeat(2, 0) / 5, np.tile([1, 2.5], 25)]
    run.check(sheets, np.tile([0.1, -0.1], 25), np.diag([1, 1, 6]))
    for scale in (1e6, 1e-6):
        run.check(r, scale * q, cell)
    run.check(np.random.default_rng(1).uniform(0, 5, (2000, 3)), np.tile([1, -1], 1000), 5 * np.eye(3))


@settings(max_examples=5)
@given(st.integers(0, 10**6), st.integers(1, 30))
def test_symmetries(run, seed, count):
    rng = np.random.default_rng(seed)
    cell = np.eye(3) + rng.uniform(-0.3, 0.3, (3, 3))
    sites = rng.permutation(np.indices((4, 4, 4)).reshape(3, -1).T)[:count]
    r, q = (sites + rng.uniform(0, 0.3, (count, 3))) / 4 @ cell, rng.uniform(-1, 1, count)
    exact = ewaldine.compute(r, q, cell, 1e-11, virial=True)
    e, f, w = exact.energy, exact.forces, exact.virial
    rotation, order = -Rotation.random(random_state=seed).as_matrix(), rng.permutation(count)
    basis = rng.permutation(np.eye(3) + np.tril(rng.integers(-2, 3, (3, 3)), -1))
    length, charge = 10 ** rng.uniform(-2, 2, 2)
    size = charge**2 / length
    for arguments, expected in [
        ((r + rng.uniform(-2, 2, 3), q, cell), (e, f, w)),
        ((r @ rotation, q, cell @ rotation), (e, f @ rotation, rotation.T @ w @ rotation)),
        ((r[order], q[order], cell), (e, f[order], w)),
        ((r, q, basis @ cell), (e, f, w)),
        ((np.r_[r, r + cell[1]], np.r_[q, q], cell * [[1], [2], [1]]), (2 * e, np.r_[f, f], 2 * w)),
        ((length * r, charge * q, length * cell), (size * e, size / length * f, size * w)),
    ]:
        run.assert_close(run(*arguments), EwaldResult(*expected), *arguments[1:])
