import copy

import numpy as np
import pytest
from hard_systems import Reference, System

import ewaldine

ase = pytest.importorskip("ase")
Calculator = pytest.importorskip("ewaldine.ase").Calculator
build, fd, lj, mixing = (
    pytest.importorskip(f"ase.{name}") for name in ("build", "calculators.fd", "calculators.lj", "calculators.mixing")
)

EV_ANGSTROM = 14.399645
IONS = {"Na": 1, "Cl": -1}


@pytest.fixture
def salt():
    atoms = build.bulk("NaCl", "rocksalt", 5.64, orthorhombic=True) * (2, 1, 1)
    atoms.set_cell(atoms.cell @ [[1, 0.1, 0], [0, 1.1, 0], [0, 0, 1]], scale_atoms=True)
    atoms.rattle(0.1, seed=1)
    atoms.set_initial_charges([IONS[symbol] for symbol in atoms.symbols])
    return atoms


def test_madelung_in_ases_units(device):
    atoms = build.bulk("NaCl", "rocksalt", 5.64)
    atoms.calc = Calculator(1e-8, charges=IONS, device=device)
    energy = -1.747564595 * EV_ANGSTROM / 2.82
    assert atoms.get_potential_energy() == pytest.approx(energy, rel=1e-7)
    assert atoms.get_potential_energies().sum() == pytest.approx(energy, rel=1e-7)
    np.testing.assert_allclose(atoms.get_stress(), -energy / (3 * atoms.get_volume()) * np.repeat([1, 0], 3), atol=1e-7)


@pytest.mark.parametrize("pbc", [True, (True, True, False), (False, True, True), False])
def test_derivatives_in_a_sum(salt, pbc):
    salt.pbc = pbc
    salt.calc = mixing.SumCalculator([Calculator(1e-10), lj.LennardJones(sigma=2.5, epsilon=0.01, smooth=True)])
    np.testing.assert_allclose(salt.get_forces(), fd.calculate_numerical_forces(salt, 1e-4), atol=1e-6)
    np.testing.assert_allclose(salt.get_stress(), fd.calculate_numerical_stress(salt, 1e-5), atol=1e-7)


def test_calculator_tracks_every_change(salt):
    salt.calc = calculator = Calculator(1e-8)
    energies = []
    for change in (
        lambda: None,
        lambda: salt.set_pbc((True, True, False)),
        lambda: salt.set_positions(salt.positions * [1, 1, 1.3]),
        lambda: salt.set_pbc(True),
        lambda: salt.set_cell(4 * salt.cell.array, scale_atoms=True),
        lambda: salt.set_initial_charges(np.arange(len(salt))),
        lambda: salt.pop(),
        lambda: calculator.set(charges=IONS),
        lambda: salt.set_pbc(False),
    ):
        change()
        energies.append(salt.get_potential_energy())
        new_calculator = Calculator(1e-9, charges=calculator.parameters["charges"])
        assert energies[-1] == pytest.approx(new_calculator.get_potential_energy(salt), rel=1e-7)
    assert len(set(energies)) == len(energies)
    assert copy.deepcopy(salt).get_potential_energy() == energies[-1]


def test_a_molecule_without_a_cell():
    atoms = ase.Atoms("NaClNa", [(0, 0, 0), (2, 0, 0), (2, 30, 0)], charges=[1, -1, 2])
    atoms.calc = Calculator(exclusions=[(0, 1)], exclusion_scales=0.5)
    assert atoms.get_potential_energy() == pytest.approx(EV_ANGSTROM * (-0.25 - 2 / 30 + 2 / np.hypot(2, 30)), rel=1e-7)
    with pytest.raises(NotImplementedError):
        atoms.get_stress()


def test_calculator_rejects_invalid_atoms(salt):
    for atoms, calculator, phrase in [
        (build.bulk("Cu"), Calculator(), "no charges"),
        (salt, Calculator(charges={"Na": 1}), "no charge for Cl"),
        (salt, Calculator(charges=[1, -1]), "8 positions but 2 charges"),
        (ase.Atoms("H", cell=[3, 3, 3], pbc=[1, 0, 0], charges=[1]), Calculator(), "one axis"),
        (ase.Atoms("H", pbc=True, charges=[1]), Calculator(), "is zero"),
    ]:
        with pytest.raises(ValueError, match=phrase):
            calculator.get_potential_energy(atoms)


@pytest.mark.parametrize("pbc", [True, False])
@pytest.mark.parametrize("precision", ["single", "double"])
def test_the_coulomb_constant_is_used(salt, pbc, precision):
    salt.pbc = pbc
    energy = Calculator().get_potential_energy(salt)
    calculator = Calculator(coulomb_constant=EV_ANGSTROM / 80, precision=precision)
    assert calculator.get_potential_energy(salt) == pytest.approx(energy / 80, rel=1e-4)
    calculator.set(coulomb_constant=EV_ANGSTROM / 2)
    assert calculator.get_potential_energy(salt) == pytest.approx(energy / 2, rel=1e-4)


def test_an_unknown_option_is_rejected(salt):
    for call in (Calculator, Calculator().set):
        with pytest.raises(TypeError, match="no option 'tolerence'"):
            call(tolerence=1e-8)
    assert Calculator(atoms=salt, label="salt") is salt.calc


def test_keeps_the_tolerance_when_one_small_move_changes_the_atoms(device):
    """In single precision, two ions that nearly coincide require an immediate switch to double precision."""
    rng = np.random.default_rng(1)
    positions = 4.0 * (np.indices((6, 6, 6)).reshape(3, -1).T + rng.uniform(0, 0.6, (216, 3)))
    atoms = ase.Atoms("H216", positions, cell=24 * np.eye(3), pbc=True, charges=rng.choice([-1.0, 1.0], 216))
    atoms.calc = Calculator(1e-5, precision="single", device=device, coulomb_constant=ewaldine.COULOMB_CONSTANT)
    for separation in (2.0, 0.1):
        atoms.positions[1] = atoms.positions[0] + separation / np.sqrt(3)
        reference = Reference(System(atoms.positions, atoms.get_initial_charges(), atoms.cell.array))
        assert reference.measure_error("forces", atoms.get_forces().astype(np.float32)) <= 1e-5
