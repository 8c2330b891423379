"""Seeded families of systems that stress the error model, with a reference sum and the units of the tolerance."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

import ewaldine
from ewaldine._water import build_water_box


class System(NamedTuple):
    positions: np.ndarray
    charges: np.ndarray
    cell: np.ndarray
    exclusions: np.ndarray | None = None


FAMILIES = {}


def register_family(function):
    FAMILIES[function.__name__.removeprefix("make_")] = function
    return function


def draw_log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_directions(rng, count):
    directions = rng.normal(size=(count, 3))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def draw_signs(rng, count):
    return rng.permutation(np.arange(count) % 2 * 2.0 - 1)


def join_parts(cell, *parts):
    return System(np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts]), cell)


def draw_gas(rng, count, cell, min_distance=0.0):
    """Charges of +1 and -1. Those closer than `min_distance` to an earlier one are dropped."""
    positions = rng.random((count, 3)) @ cell
    positions = np.delete(positions, cKDTree(positions).query_pairs(min_distance, output_type="ndarray")[:, 1], 0)
    return positions, draw_signs(rng, len(positions))


def remove_overlaps(part, fixed_positions, min_distance):
    keep = cKDTree(fixed_positions).query(part[0])[0] > min_distance
    return part[0][keep], part[1][keep]


FCC = np.array([[0, 0, 0], [0.5, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0.5]])
UNIT_CELLS = [
    (0.564, np.vstack([FCC, (FCC + np.array([0.5, 0, 0])) % 1]), [1] * 4 + [-1] * 4),  # Rock salt.
    (0.412, np.array([[0, 0, 0], [0.5, 0.5, 0.5]]), [1, -1]),  # Caesium chloride.
    (0.541, np.vstack([FCC, FCC + 0.25]), [2] * 4 + [-2] * 4),  # Zinc blende.
    (0.546, np.vstack([FCC, FCC + 0.25, (FCC + 0.75) % 1]), [2] * 4 + [-1] * 8),  # Fluorite.
    (0.39, np.vstack([[[0, 0, 0], [0.5, 0.5, 0.5]], FCC[1:]]), [2, 4, -2, -2, -2]),  # Perovskite.
    (0.3, np.zeros((1, 3)), [1]),  # A Wigner crystal.
]


def draw_crystal(rng, atom_count, aspect=(1, 1, 1)):
    edge, sites, charges = UNIT_CELLS[rng.integers(len(UNIT_CELLS))]
    repeats = np.array(aspect) * np.cbrt(atom_count / len(sites) / np.prod(aspect)) * rng.uniform(0.85, 1.15, 3)
    repeats = np.maximum(1, repeats.round().astype(int))
    positions = edge * (np.indices(repeats).reshape(3, -1).T[:, None] + sites).reshape(-1, 3)
    return System(positions, np.tile(np.array(charges, float), np.prod(repeats)), np.diag(edge * repeats))


def draw_thermal_noise(rng, positions, max_amplitude=0.04):
    return positions + rng.normal(size=positions.shape) * draw_log_uniform(rng, 1e-3, max_amplitude)


def draw_water(rng, lengths):
    """Cut from the packaged box at a random orientation."""
    rotation = Rotation.random(rng=rng).as_matrix()
    box = build_water_box(np.diag(lengths) @ rotation)
    return System(box.positions @ rotation.T, box.charges, np.diag(lengths), box.exclusions)


def draw_water_outside(rng, lengths, fixed_positions):
    liquid = draw_water(rng, lengths)
    keep = np.repeat(cKDTree(fixed_positions % lengths, boxsize=lengths).query(liquid.positions[::3])[0] > 0.27, 3)
    return liquid.positions[keep], liquid.charges[keep]


@register_family
def make_random_charges(rng, count):
    cell = 0.3 * np.cbrt(count) * (np.eye(3) + 0.3 * rng.uniform(-1, 1, (3, 3)))
    positions, signs = draw_gas(rng, count, cell, rng.choice([0, 0.15]))
    return System(positions, signs * np.exp(rng.uniform(0, 1.5) * rng.normal(size=len(signs))), cell)


@register_family
def make_water(rng, count):
    return draw_water(rng, np.maximum(np.cbrt(count / 100) * rng.uniform(0.8, 1.25, 3), 0.9))


@register_family
def make_polarised_water(rng, count):
    system = make_water(rng, count)
    molecules = system.positions.reshape(-1, 3, 3)
    wave = np.cos(2 * np.pi * rng.integers(3) * molecules[:, 0, 2] / system.cell[2, 2])
    aligned = rng.random(len(molecules)) < rng.uniform(0.1, 1) * np.abs(wave)
    hydrogens = np.array([[0.0816, 0, 0.0577], [-0.0816, 0, 0.0577]]) * np.sign(wave)[:, None, None]
    molecules[aligned, 1:] = (molecules[:, :1] + hydrogens)[aligned]
    return system


@register_family
def make_warm_crystal(rng, count):
    crystal = draw_crystal(rng, count)
    return crystal._replace(positions=draw_thermal_noise(rng, crystal.positions, 0.15))


@register_family
def make_crystal_with_defects(rng, count):
    crystal = draw_crystal(rng, count)
    keep = rng.random(len(crystal.charges)) > draw_log_uniform(rng, 0.003, 0.6)
    charges = crystal.charges * np.where(rng.random(len(keep)) < draw_log_uniform(rng, 0.003, 0.5), -1, 1)
    host = crystal.positions[keep], charges[keep]
    return join_parts(crystal.cell, host, remove_overlaps(draw_gas(rng, 1 + count // 30, crystal.cell), host[0], 0.12))


@register_family
def make_partly_molten_crystal(rng, count):
    positions, charges, cell, _ = draw_crystal(rng, count, (1, 1, rng.choice([1, 3])))
    coordinate = positions[:, 2] / cell[2, 2] if rng.random() < 0.6 else rng.random(len(charges))
    molten = coordinate > draw_log_uniform(rng, 0.03, 0.9)
    positions = draw_thermal_noise(rng, positions, 0.02) + molten[:, None] * rng.normal(0, 0.2, positions.shape)
    return System(positions, charges, cell)


@register_family
def make_polycrystal(rng, count):
    edge, sites, charges = UNIT_CELLS[rng.integers(len(UNIT_CELLS))]
    length = edge * np.cbrt(count / len(sites))
    repeats = int(2 * length / edge) + 2
    lattice = edge * (np.indices([repeats] * 3).reshape(3, -1).T[:, None] + sites - repeats / 2).reshape(-1, 3)
    centres = rng.random((rng.integers(2, 16), 3)) * length
    grains = []
    for index, centre in enumerate(centres):
        positions = Rotation.random(rng=rng).apply(lattice) + length / 2 + centre % edge
        distances, nearest = cKDTree(centres).query(positions, 2)
        keep = (nearest[:, 0] == index) & (np.diff(distances)[:, 0] > 0.08)
        keep &= ((positions > 0.04) & (positions < length - 0.04)).all(1)
        grains.append((positions[keep], np.tile(np.array(charges, float), repeats**3)[keep]))
    return join_parts(length * np.eye(3), *grains)


@register_family
def make_crystallite_in_vapour(rng, count):
    fraction = rng.uniform(0.05, 0.9)
    positions, charges, bounds, _ = draw_crystal(rng, fraction * count)
    cell = bounds.max() * draw_log_uniform(rng, 1.3, 8) * np.eye(3)
    vapour = draw_gas(rng, int((1 - fraction) * count), cell, 0.3)
    return join_parts(cell, (draw_thermal_noise(rng, positions), charges), remove_overlaps(vapour, positions, 0.3))


@register_family
def make_crystallite_in_water(rng, count):
    positions, charges, bounds, _ = draw_crystal(rng, count * draw_log_uniform(rng, 0.005, 0.2))
    lengths = np.maximum(np.cbrt(count / 100), bounds.diagonal() + 0.5)
    crystallite = draw_thermal_noise(rng, positions, 0.02) + 0.2, charges
    return join_parts(np.diag(lengths), crystallite, draw_water_outside(rng, lengths, crystallite[0]))


def draw_sheet(rng, side, spacing, height, roughness, charge):
    sites = np.indices((side, side, 1)).reshape(3, -1).T * spacing + [0, 0, height]
    return sites + rng.normal(size=sites.shape) * roughness, np.full(len(sites), float(charge))


@register_family
def make_rough_sheets(rng, count):
    sheet_count = rng.choice([2, 4])
    side, spacing = max(3, int(np.sqrt(count / sheet_count))), rng.uniform(0.25, 0.6)
    cell = np.diag([side * spacing, side * spacing, rng.uniform(2, 14)])
    heights = np.array([0, 0.4, 0, 0.4]) + np.array([0, 0, 1, 1]) * rng.uniform(0.3, 0.5) * cell[2, 2]
    roughness = rng.uniform(0.02, 0.2)
    sheets = [draw_sheet(rng, side, spacing, heights[k], roughness, (-1) ** k) for k in range(sheet_count)]
    return join_parts(cell, *sheets, draw_gas(rng, int(rng.choice([0, rng.uniform(0, 1.5)]) * count), cell))


@register_family
def make_electrodes_in_water(rng, count):
    side, spacing = max(4, int(np.cbrt(count) / 1.6)), 0.3
    lengths = np.array([side * spacing, side * spacing, max(2, count / 100 / (side * spacing) ** 2)])
    charge, roughness = draw_log_uniform(rng, 0.05, 1), draw_log_uniform(rng, 1e-3, 0.05)
    heights = 0.3, 0.3 + rng.choice([0.2, lengths[2] / 2])
    plates = join_parts(
        None, *(draw_sheet(rng, side, spacing, heights[k], roughness, charge * (-1) ** k) for k in (0, 1))
    )
    return join_parts(np.diag(lengths), plates, draw_water_outside(rng, lengths, plates.positions))


@register_family
def make_bilayer(rng, count):
    """Two layers of zwitterionic head groups around a weakly charged core, in water."""
    side = max(3, int(np.sqrt(count) / 9))
    lengths = np.array([0.7 * side, 0.7 * side, rng.uniform(5, 7)])
    roughness = rng.uniform(0.02, 0.25)
    heads = [draw_sheet(rng, side, 0.7, height, roughness, -1) for height in (1, 4)]
    partners = [
        (layer + 0.3 * draw_directions(rng, len(layer)) + [0, 0, tilt], -charges)
        for (layer, charges), tilt in zip(heads, (-0.35, 0.35), strict=True)
    ]
    core, signs = draw_gas(rng, 20 * side**2, np.diag([*lengths[:2], 2.6]), 0.12)
    membrane = join_parts(None, *heads, *partners, (core + np.array([0, 0, 1.2]), rng.choice([0, 0.1]) * signs))
    return join_parts(np.diag(lengths), membrane, draw_water_outside(rng, lengths, membrane.positions))


@register_family
def make_wires(rng, count):
    wire_count, spacing = rng.choice([1, 2, 4, 7]), rng.uniform(0.1, 0.35)
    bead_count = int(np.clip(count / wire_count / 2, 8, 150))
    cell = np.diag([*rng.uniform(1.5, 8, 2), bead_count * spacing])
    beads = np.arange(bead_count)[:, None] * [0, 0, spacing]
    signs = np.ones(bead_count) if rng.random() < 0.6 else (-1.0) ** np.arange(bead_count)
    wires = [(draw_thermal_noise(rng, beads + rng.random(3) @ cell, 0.1), signs * (-1) ** k) for k in range(wire_count)]
    return join_parts(cell, *wires, draw_gas(rng, int(rng.uniform(0, 0.7) * count), cell))


@register_family
def make_colloids(rng, count):
    """Charged shells or balls among their counter-ions and salt."""
    colloid_count = rng.integers(1, 5)
    charge = max(6, int(count * rng.uniform(0.05, 0.45) / colloid_count))
    radius = np.sqrt(charge / (4 * np.pi)) * rng.uniform(0.2, 0.6)
    cell = radius * np.cbrt(colloid_count) * rng.uniform(4, 12) * np.eye(3)
    radii = radius * (1 if rng.random() < 0.6 else np.cbrt(rng.random((charge, 1))))
    colloids = [
        (rng.random(3) @ cell + radii * draw_directions(rng, charge), np.ones(charge)) for _ in range(colloid_count)
    ]
    ions = rng.random((charge * colloid_count, 3)) @ cell, -np.ones(charge * colloid_count)
    return join_parts(cell, *colloids, ions, draw_gas(rng, max(0, count - 2 * charge * colloid_count), cell))


@register_family
def make_mixed_densities(rng, count):
    cell = 0.3 * np.cbrt(count) * draw_log_uniform(rng, 1, 5) * np.eye(3)
    parts = [draw_gas(rng, max(10, int(count * rng.uniform(0.05, 0.8))), cell, 0.1)]
    for _ in range(rng.integers(1, 4)):
        blob_count = max(10, int(count * rng.uniform(0.03, 0.3)))
        bounds = np.diag(0.25 * np.cbrt(blob_count) * np.exp(rng.uniform(-0.7, 0.7, 3)))
        positions, signs = draw_gas(rng, blob_count, bounds, 0.1)
        parts.append((positions + rng.random(3) @ cell, signs * draw_log_uniform(rng, 0.3, 3)))
    return join_parts(cell, *parts)


@register_family
def make_droplet(rng, count):
    liquid = make_water(rng, count)
    return liquid._replace(cell=liquid.cell * np.where(rng.random(3) < 0.7, rng.uniform(1.2, 4), 1))


@register_family
def make_needle_cell(rng, count):
    aspect = rng.permutation([1, 1, draw_log_uniform(rng, 10, 200)] if rng.random() < 0.6 else [1, 25, 25])
    if rng.random() < 0.5:
        crystal = draw_crystal(rng, min(count, 600), aspect)
        return crystal._replace(positions=draw_thermal_noise(rng, crystal.positions, 0.15))
    cell = np.diag(0.35 * aspect * np.cbrt(min(count, 600) / np.prod(aspect)))
    return System(*draw_gas(rng, min(count, 600), cell, 0.1), cell)


@register_family
def make_close_pairs(rng, count):
    """A gas in which some or all charges have an opposite one nearby. None is excluded."""
    cell = 0.4 * np.cbrt(count) * np.eye(3)
    positions, charges = draw_gas(rng, count, cell, 0.2)
    pair_count = max(1, int(len(charges) * draw_log_uniform(rng, 0.002, 1)))
    charges[pair_count:] *= rng.choice([1, 0.03])
    offsets = draw_directions(rng, pair_count) * draw_log_uniform(rng, 0.003, 0.1)
    return join_parts(cell, (positions, charges), (positions[:pair_count] + offsets, -charges[:pair_count]))


@register_family
def make_few_charges(rng, count):
    cell = np.diag(rng.uniform(0.5, 6, 3))
    positions = rng.random((2 + count % 40, 3)) @ cell * rng.choice([1, 0.3])
    return System(positions, rng.uniform(-1, 1, len(positions)) + rng.choice([0, 1]), cell)


def make_system(family, seed, max_count=4000):
    """Its numbers are exact in float32, so that both precisions share one reference."""
    rng = np.random.default_rng([seed, *family.encode()])
    positions, charges, cell, exclusions = FAMILIES[family](rng, int(draw_log_uniform(rng, 100, max_count)))
    positions = positions + rng.choice([0, 1]) * rng.random(3)
    return System(*(array.astype(np.float32).astype(np.float64) for array in (positions, charges, cell)), exclusions)


def make_dispersion_system(family, seed):
    """The coefficients are the sizes of the charges or, for odd seeds, of the negative ones."""
    system = make_system(family, seed)
    has_negative_only = seed % 2 == 1 and system.charges.min() < 0
    return system._replace(charges=np.maximum(-system.charges, 0) if has_negative_only else np.abs(system.charges))


def compute_atom_spacing(system):
    """d in the tolerance's definition, with the exact median."""
    fractions = system.positions[system.charges != 0] @ np.linalg.inv(system.cell) % 1
    density = len(fractions) / abs(np.linalg.det(system.cell))
    radius = 2 / np.cbrt(density)  # A 32nd neighbour beyond this means a local density too low to count.
    reach = radius * np.linalg.norm(np.linalg.inv(system.cell), axis=0)
    shifts = np.indices(2 * np.ceil(reach).astype(int) + 1).reshape(3, -1).T - np.ceil(reach)
    images = (fractions[:, None] + shifts).reshape(-1, 3)
    images = images[(np.abs(images - 0.5) <= 0.5 + reach).all(1)]
    distances = cKDTree(images @ system.cell).query(fractions @ system.cell, [33], distance_upper_bound=radius)[0]
    local_density = 32 / (4 * np.pi / 3 * np.sort(distances[:, 0])[len(distances) // 2] ** 3)
    return 1 / np.cbrt(max(density, local_density / 2))


class Reference:
    """Classic smooth PME at order 12, with explicit parameters that are independent of the error model."""

    def __init__(self, system, interaction="coulomb"):
        self.system = system
        charged = system.charges != 0
        cutoff = 4 * np.cbrt(abs(np.linalg.det(system.cell)) / charged.sum())
        grid = [2 * max(6, int(8 * length / cutoff) + 1) for length in np.linalg.norm(system.cell, axis=1)]
        parameters = ewaldine.Parameters.spme(
            alpha=4.6 / cutoff, cutoff=cutoff, grid=grid, order=12, interaction=interaction
        )
        self.result = ewaldine.compute(
            *system[:3], parameters=parameters, exclusions=system.exclusions, potentials=True, virial=True
        )
        spacing, square_charge = compute_atom_spacing(system), np.mean(system.charges[charged] ** 2)
        scale = ewaldine.COULOMB_CONSTANT / spacing if interaction == "coulomb" else spacing**-6
        self.units = {
            "forces": scale * square_charge / spacing,
            "potentials": scale * np.sqrt(square_charge),
            "energy": scale * square_charge * charged.sum(),
            "virial": 10 * scale * square_charge * charged.sum(),
        }

    def measure_error(self, name, actual):
        """In the tolerance's units, beyond one unit in the last place of each output value."""
        actual, expected = np.asarray(actual), np.asarray(getattr(self.result, name))
        # The reference's own rounding: a close pair's separation loses digits to the cell's size.
        rounding = np.abs(expected) * max(np.finfo(actual.dtype).eps, 1e-11)
        excess = np.maximum(np.abs(actual - expected) - rounding, 0)
        if name in ("forces", "potentials"):
            excess = excess[self.system.charges != 0]
            return np.sqrt(np.sum(excess**2) / len(excess)) / self.units[name]
        return excess.max() / self.units[name]

    def measure_largest_error(self, result):
        outputs = {name: getattr(result, name) for name in self.units}
        return max(self.measure_error(name, value) for name, value in outputs.items() if value is not None)
