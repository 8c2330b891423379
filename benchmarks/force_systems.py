"""The systems that the whole nonbonded force is timed on, for both Ewaldine and GROMACS."""

import dataclasses
import gzip
import itertools
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

import ewaldine
from ewaldine._water import build_water_box

# SPC/E, and the ions, as GROMACS's OPLS-AA has them.
OXYGEN_SIGMA, OXYGEN_EPSILON = 0.316557, 0.650194
SALT_SIGMAS, SALT_EPSILONS = (0.333045, 0.441724), (0.011598, 0.492833)
# GROMACS's defaults.
TRUNCATION = {"cutoff": 1.0, "modifier": "potential_shift"}


@dataclasses.dataclass(frozen=True)
class System:
    positions: np.ndarray
    charges: np.ndarray
    cell: np.ndarray
    exclusions: np.ndarray
    exclusion_scales: np.ndarray
    lennard_jones: ewaldine.LennardJones | None
    topology: str = ""
    """The text of GROMACS's TOP file."""
    temperature: float = 300
    annealing_temperature: float | None = None
    """The temperature at which the equilibration starts."""


def _format_opls_topology(molecule_file: str, molecules: str) -> str:
    includes = "".join(f'#include "oplsaa.ff/{name}.itp"\n' for name in ("forcefield", molecule_file))
    return f"{includes}[ system ]\nBenchmark\n[ molecules ]\n{molecules}\n"


def _find_boundary_clashes(molecules: np.ndarray, cell: np.ndarray) -> np.ndarray:
    """Returns one water of each pair that is too close across the cell's boundary."""
    to_fraction = np.linalg.inv(cell)
    fractions, margin = molecules[:, 0] @ to_fraction, 0.4 * np.linalg.norm(to_fraction, axis=0)
    (near,) = np.nonzero(((fractions < margin) | (fractions > 1 - margin)).any(1))
    clashes = []
    for atoms, min_distance in ((molecules[near, :1], 0.25), (molecules[near], 0.15)):
        points = atoms.reshape(-1, 3)
        tree = KDTree(points)
        for shift in itertools.product((-1, 0, 1), repeat=3):
            if shift > (0, 0, 0):
                distances, _ = tree.query(points + shift @ cell, distance_upper_bound=min_distance)
                clashes.append(near[np.nonzero(np.isfinite(distances))[0] // atoms.shape[1]])
    return np.concatenate(clashes)


def build_water(cell: ArrayLike, vacuum_height: float = 0) -> System:
    """SPC/E in random order, in a cell or a cube of this edge. `vacuum_height` lengthens the cell along z."""
    water = build_water_box(cell)
    molecules = water.positions.reshape(-1, 3, 3)
    positions = np.delete(molecules, _find_boundary_clashes(molecules, water.cell), axis=0).reshape(-1, 3)
    count = len(positions)
    is_oxygen = np.arange(count) % 3 == 0
    return System(
        positions,
        water.charges[:count],
        water.cell + np.diag([0, 0, vacuum_height]),
        water.exclusions[:count],
        np.zeros(count),
        ewaldine.LennardJones(sigma=OXYGEN_SIGMA * is_oxygen, epsilon=OXYGEN_EPSILON * is_oxygen, **TRUNCATION),
        _format_opls_topology("spce", f"SOL {count // 3}"),
    )


def build_molten_salt(atom_count: float) -> System:
    """About this many ions of NaCl, in random order, on a lattice that the equilibration melts."""
    size, spacing = 2 * round(atom_count ** (1 / 3) / 2), 0.32
    rng = np.random.default_rng(1)
    sites = rng.permutation(np.indices((size,) * 3).reshape(3, -1).T)
    sites = sites[np.argsort(sites.sum(1) % 2, kind="stable")]
    half = len(sites) // 2
    sigma, epsilon = np.repeat(SALT_SIGMAS, half), np.repeat(SALT_EPSILONS, half)
    return System(
        spacing * (sites + rng.uniform(0.4, 0.6, sites.shape)),
        np.repeat([1.0, -1.0], half),
        size * spacing * np.eye(3),
        np.empty((0, 2), int),
        np.empty(0),
        ewaldine.LennardJones(sigma=sigma, epsilon=epsilon, mixing="geometric", **TRUNCATION),
        _format_opls_topology("ions", f"NA {half}\nCL {half}"),
        temperature=1500,
        annealing_temperature=6000,
    )


def select_atoms(system: System, blocks: list[tuple[range, int]]) -> System:
    """Returns the system of each block of consecutive atoms, repeated that often. No pair may span two blocks."""
    atoms = np.concatenate([np.tile(np.arange(block.start, block.stop), count) for block, count in blocks])

    def repeat_pairs(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the new pairs, and the row of `pairs` that each comes from."""
        new_pairs, rows, start = [], [], 0
        for block, count in blocks:
            (inside,) = np.nonzero((pairs[:, 0] >= block.start) & (pairs[:, 0] < block.stop))
            offsets = start - block.start + len(block) * np.arange(count)
            new_pairs.append((pairs[inside] + offsets[:, None, None]).reshape(-1, 2))
            rows.append(np.tile(inside, count))
            start += len(block) * count
        return np.concatenate(new_pairs), np.concatenate(rows)

    term = system.lennard_jones
    fields = {
        name: getattr(term, name)[atoms] for name in ("sigma", "epsilon", "types") if getattr(term, name) is not None
    }
    if term.listed_pairs is not None:
        fields["listed_pairs"], rows = repeat_pairs(term.listed_pairs)
        fields |= {name: getattr(term, name)[rows] for name in ("listed_sigma", "listed_epsilon")}
    exclusions, rows = repeat_pairs(system.exclusions)
    return dataclasses.replace(
        system,
        positions=system.positions[atoms],
        charges=system.charges[atoms],
        exclusions=exclusions,
        exclusion_scales=system.exclusion_scales[rows],
        lennard_jones=dataclasses.replace(term, **fields),
    )


def _convert_openmm_system(
    model: Any, solute_size: int, solute_count: int, positions: np.ndarray, cell: np.ndarray, **truncation: Any
) -> System:
    """`model` starts with one solute and one water. `positions` has `solute_count` solutes, and then the waters."""
    from gromacs_topology import format_topology
    from openmm_terms import read_nonbonded_terms

    terms = read_nonbonded_terms(model)
    water_count = (len(positions) - solute_count * solute_size) // 3
    term = ewaldine.LennardJones(**terms.lennard_jones_arrays, **truncation)
    topology = format_topology(model, terms, solute_size, solute_count, water_count)
    source = System(positions, terms.charges, cell, terms.exclusions, terms.exclusion_scales, term, topology)
    blocks = [(range(solute_size), solute_count), (range(solute_size, solute_size + 3), water_count)]
    return dataclasses.replace(select_atoms(source, blocks), positions=positions)


def _to_nanometres(quantity: Any) -> np.ndarray:
    from openmm import unit

    return np.array(quantity.value_in_unit(unit.nanometer))


def load_dhfr(reference: Path) -> System:
    """AMBER's JAC benchmark."""
    from openmm import app

    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, name) for name in ("JAC.prmtop", "JAC.inpcrd")]
        for path in paths:
            path.write_bytes(gzip.decompress((reference / f"systems/dhfr_jac_amber/{path.name}.gz").read_bytes()))
        prmtop, restart = app.AmberPrmtopFile(str(paths[0])), app.AmberInpcrdFile(str(paths[1]))
    solute_size = next(atom.index for atom in prmtop.topology.atoms() if atom.residue.name == "HOH")
    cell = np.array([_to_nanometres(vector) for vector in restart.boxVectors])
    model = prmtop.createSystem(constraints=app.HBonds)
    return _convert_openmm_system(model, solute_size, 1, _to_nanometres(restart.positions), cell, **TRUNCATION)


def build_membrane(tile_count: int) -> System:
    """OpenMM's patch of 128 POPC with CHARMM36, `tile_count` times along both axes of its plane."""
    from openmm import app

    from openmm_terms import POPC_ATOM_COUNT, create_charmm_system, read_membrane_patch

    model = create_charmm_system(read_membrane_patch(1, 1).topology, constraints=app.HBonds)
    patch = read_membrane_patch()
    cell, positions = _to_nanometres(patch.topology.getPeriodicBoxVectors()), _to_nanometres(patch.positions)
    lipid_count = sum(residue.name == "POP" for residue in patch.topology.residues())
    shifts = np.indices((tile_count, tile_count, 1)).reshape(3, -1).T @ cell
    parts = [(part + shifts[:, None]).reshape(-1, 3) for part in np.split(positions, [lipid_count * POPC_ATOM_COUNT])]
    return _convert_openmm_system(
        model,
        POPC_ATOM_COUNT,
        lipid_count * len(shifts),
        np.concatenate(parts),
        cell * [tile_count, tile_count, 1],
        cutoff=1.2,
        modifier="force_switch",
        switch_distance=1.0,
    )


def estimate_pair_count(system: System) -> float:
    """Counts a sample of the pairs of any atoms within the Lennard-Jones cutoff. The cell must exceed twice that."""
    cutoff, to_fraction = system.lennard_jones.cutoff, np.linalg.inv(system.cell)
    fractions = system.positions @ to_fraction
    # A search in fractions finds a superset of the neighbours. The second modulo takes a rounded 1.0 to 0.
    tree = KDTree(fractions % 1 % 1, boxsize=1, balanced_tree=False)
    neighbour_counts = []
    for origin in np.random.default_rng(1).choice(fractions, 1000):
        separations = fractions[tree.query_ball_point(origin, cutoff * np.linalg.norm(to_fraction, 2))] - origin
        distances = np.linalg.norm((separations - np.rint(separations)) @ system.cell, axis=1)
        neighbour_counts.append((distances < cutoff).sum() - 1)
    return len(fractions) * np.mean(neighbour_counts) / 2


def join_waters(positions: np.ndarray, cell: np.ndarray) -> np.ndarray:
    """Moves each hydrogen to the image that is nearest its oxygen. The cell must be rectangular."""
    molecules, edges = positions.reshape(-1, 3, 3), np.diag(cell).astype(positions.dtype)
    return (molecules - edges * np.rint((molecules - molecules[:, :1]) / edges)).reshape(-1, 3)
