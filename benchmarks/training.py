"""`ewaldine.torch` beside torch-pme and nvalchemi-toolkit-ops, in float32 and at a measured force error.

Each peer runs the fastest of its methods and settings that is as accurate or, if its rounding forbids that, as
accurate as it gets. Its neighbour list counts.
"""

import argparse
import functools
import importlib.util
import itertools
import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import ewaldine.torch
from ewaldine._water import build_water_box
from report import print_header, print_row

ACCURACY_SEQUENCE = np.linspace(2.9, 3.8, 10), 0.8 * 1.13 ** np.arange(10)
"""Alpha times the cutoff, and how fine the mesh is."""
Model = Callable[[Tensor, Tensor, Tensor], Tensor]
"""The total energy of positions, charges and cells, with a Coulomb constant of one."""
Family = Iterator[Model]
"""Models in order of increasing accuracy."""


class Case(NamedTuple):
    positions: Tensor
    charges: Tensor
    cells: Tensor
    batch: Tensor
    counts: list[int]


def make_case(edges: np.ndarray, device: str) -> Case:
    systems = [build_water_box(np.diag(lengths)) for lengths in edges]
    counts = [len(system.charges) for system in systems]
    arrays = (np.concatenate([system[k] for system in systems]) for k in range(3))
    positions, charges, cells = (torch.tensor(array, dtype=torch.float32, device=device) for array in arrays)
    batch = torch.repeat_interleave(torch.tensor(counts)).int().to(device)
    return Case(positions, charges, cells.view(-1, 3, 3), batch, counts)


def make_nvalchemi_search(case: Case, cutoff: float) -> Callable[..., tuple[Tensor, ...]]:
    from nvalchemiops.torch.neighbors import neighbor_list

    options = {"max_neighbors": 32 * math.ceil((1.25 * 420 * cutoff**3 + 16) / 32)}
    options["pbc"] = torch.ones(len(case.counts), 3, dtype=torch.bool, device=case.batch.device)
    if len(case.counts) > 1:
        starts = torch.tensor([0, *itertools.accumulate(case.counts)], dtype=torch.int32, device=case.batch.device)
        options |= {"batch_idx": case.batch, "batch_ptr": starts}
    options["method"] = "naive" if max(case.counts) < 2000 else "cell_list"
    return lambda r, cells, **extra_options: neighbor_list(
        r.detach(), cutoff, cells.detach(), **options, **extra_options
    )


def make_nvalchemi_models(case: Case, cutoff: float, order: int | None) -> Family:
    """Without an order it is plain Ewald."""
    from nvalchemiops.torch.interactions.electrostatics import ewald_summation, particle_mesh_ewald

    search, longest = make_nvalchemi_search(case, cutoff), float(case.cells.max())
    for decay, resolution in zip(*ACCURACY_SEQUENCE, strict=True):
        alpha = decay / cutoff
        options = {"alpha": torch.full((len(case.counts),), alpha, device=case.batch.device)}
        options["batch_idx"] = case.batch if len(case.counts) > 1 else None
        if order:
            points = 4 * math.ceil(longest * alpha * 2.6 * resolution / 4)
            method, options = particle_mesh_ewald, options | {"mesh_dimensions": (points,) * 3, "spline_order": order}
        else:
            bound = math.ceil(alpha * decay * longest / math.pi)
            extra_options = {
                "k_cutoff": 2 * alpha * decay,
                "miller_bounds": (bound,) * 3,
                "max_atoms_per_system": max(case.counts),
            }
            method, options = ewald_summation, options | extra_options

        def model(r: Tensor, q: Tensor, cells: Tensor, method=method, options=options) -> Tensor:
            matrix, _, shifts = search(r, cells)
            return method(r, q, cells, neighbor_matrix=matrix, neighbor_matrix_shifts=shifts, **options).sum()

        yield model


def make_half_list_search(case: Case, cutoff: float) -> Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]:
    """The pairs and their shifts, from the faster library for the device."""
    if case.batch.is_cuda:
        search = make_nvalchemi_search(case, cutoff)

        def search_on_gpu(r: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
            pairs, _, shifts = search(r, cells, half_fill=True, return_neighbor_list=True)
            return pairs.T.long(), shifts

        return search_on_gpu
    import vesin

    lists, starts = vesin.NeighborList(cutoff=cutoff, full_list=False), [0, *itertools.accumulate(case.counts)]

    def search_on_cpu(r: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        parts = zip(r.detach().double().split(case.counts), cells.detach().double(), strict=True)
        neighbour_lists = [lists.compute(points.numpy(), cell.numpy(), True, "PS") for points, cell in parts]
        pairs = np.concatenate(
            [
                system_pairs.astype(np.int64) + start
                for (system_pairs, _), start in zip(neighbour_lists, starts, strict=False)
            ]
        )
        return torch.from_numpy(pairs), torch.from_numpy(np.concatenate([shifts for _, shifts in neighbour_lists]))

    return search_on_cpu


def make_torch_pme_models(case: Case, cutoff: float) -> Family:
    """Its meshes take one system at a time, so a batch runs its Ewald sum under vmap, as its manual shows."""
    import torchpme
    from torch.nn.utils.rnn import pad_sequence

    search, device = make_half_list_search(case, cutoff), case.batch.device

    def pad_values(values: Tensor, counts: list[int]) -> Tensor:
        return pad_sequence(list(values.split(counts)), batch_first=True)

    starts = torch.tensor([0, *itertools.accumulate(case.counts)], device=device)
    real_atoms = pad_values(torch.ones_like(case.batch, dtype=torch.bool), case.counts)
    periodic = torch.ones(len(case.counts), 3, dtype=torch.bool, device=device)

    def model(r: Tensor, q: Tensor, cells: Tensor, calculator: torchpme.Calculator) -> Tensor:
        pairs, shifts = search(r, cells)
        ends = r.index_select(0, pairs[:, 1]) - r.index_select(0, pairs[:, 0])
        if len(cells) == 1:
            return q @ calculator(q[:, None], cells[0], r, pairs, (ends + shifts.to(r) @ cells[0]).norm(dim=1))[:, 0]
        owners = case.batch.long()[pairs[:, 0]]
        distances = (ends + (shifts.to(r)[:, :, None] * cells.index_select(0, owners)).sum(1)).norm(dim=1)
        counts = owners.bincount().tolist()
        real_pairs, charges = (
            pad_values(torch.ones_like(owners, dtype=torch.bool), counts),
            pad_values(q[:, None], case.counts),
        )
        lists = pad_values(pairs - starts[owners, None], counts), pad_values(distances, counts) + ~real_pairs
        wave_vectors = torchpme.lib.compute_batched_kvectors(calculator.lr_wavelength, cells)
        inputs = charges, cells, pad_values(r, case.counts), *lists, periodic, real_atoms, real_pairs, wave_vectors
        return (charges * torch.vmap(calculator.forward)(*inputs)).sum()

    for decay, resolution in zip(*ACCURACY_SEQUENCE, strict=True):
        alpha = decay / cutoff
        potential = torchpme.CoulombPotential(smearing=0.5**0.5 / alpha)
        if len(case.counts) > 1:
            calculator = torchpme.EwaldCalculator(potential, lr_wavelength=math.pi / (2 * alpha * decay))
        else:
            calculator = torchpme.P3MCalculator(potential, 0.9 / (alpha * resolution), interpolation_nodes=5)
        yield functools.partial(model, calculator=calculator.to(device, torch.float32))


def compute_forces(model: Model, case: Case) -> Tensor:
    r = case.positions.clone().requires_grad_()
    return -torch.autograd.grad(model(r, case.charges, case.cells), r)[0]


def forward(model: Model, case: Case) -> None:
    with torch.no_grad():
        model(*case[:3])


def backward(model: Model, case: Case) -> None:
    inputs = [tensor.detach().requires_grad_() for tensor in case[:3]]
    torch.autograd.grad(model(*inputs), inputs)


def training_step(model: Model, case: Case) -> None:
    r, q = (tensor.detach().requires_grad_() for tensor in case[:2])
    torch.autograd.grad(torch.autograd.grad(model(r, q, case.cells), r, create_graph=True)[0].square().mean(), q)


def time_task(task: Callable[[Model, Case], None], model: Model, case: Case) -> float:
    """Returns the minimum time in seconds, after one call to warm up."""
    times: list[float] = []
    while len(times) < 2 or (sum(times[1:]) < 0.15 and len(times) < 30):
        start = time.perf_counter()
        task(model, case)
        if case.batch.is_cuda:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def compare(name: str, case: Case, tolerance: float, peers: list[str]) -> None:
    def compute_energy(r: Tensor, q: Tensor, cells: Tensor, tolerance: float = tolerance) -> Tensor:
        return ewaldine.torch.energy(r, q, cells, case.batch, tolerance, coulomb_constant=1).sum()

    exact = compute_forces(lambda r, q, cells: compute_energy(r.double(), q, cells, 1e-9), case)
    unit = case.charges.square().mean() * (len(exact) / torch.linalg.det(case.cells.cpu()).sum().item()) ** (2 / 3)

    def measure_error(model: Model) -> float:
        return float((compute_forces(model, case) - exact).square().sum(1).mean().sqrt() / unit)

    ewaldine_error, cutoffs = (
        measure_error(compute_energy),
        (0.5, 0.7, 0.9) if len(exact) < 50_000 or case.batch.is_cuda else (0.5,),
    )
    orders = (5, None) if max(case.counts) < 2000 else (5, 6)
    families = {
        "torchpme": (make_torch_pme_models(case, cutoff) for cutoff in cutoffs),
        "nvalchemiops": (make_nvalchemi_models(case, cutoff, order) for cutoff in cutoffs for order in orders),
    }

    def find_accurate_model(family: Family) -> tuple[float, Model]:
        evaluated: list[tuple[float, Model]] = []
        for model in family:
            evaluated.append((measure_error(model), model))
            if evaluated[-1][0] <= ewaldine_error:
                break
            if len(evaluated) > 2 and evaluated[-1][0] > 0.85 * evaluated[-3][0]:
                return evaluated[-3]
        return evaluated[-1]

    candidates = [[find_accurate_model(family) for family in families[peer]] for peer in peers]
    candidates = [
        [
            entry
            for entry in peer_candidates
            if entry[0] <= max(ewaldine_error, 1.5 * min(e for e, _ in peer_candidates))
        ]
        for peer_candidates in candidates
    ]
    for task in (forward, backward, training_step):
        ewaldine_seconds = time_task(task, compute_energy, case)
        peer_timings = (
            min((time_task(task, model, case), peer_error) for peer_error, model in models) for models in candidates
        )
        cells = (
            f"{1e3 * entry:,.1f} ({entry / ewaldine_seconds:.1f}x) at {peer_error:.0e}"
            for entry, peer_error in peer_timings
        )
        print_row(
            name, f"{ewaldine_error:.1e}", task.__name__.replace("_", " "), f"{1e3 * ewaldine_seconds:.2f}", *cells
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device")
    parser.add_argument("--tolerance", type=float, default=1e-2, help="ours, which is far above its error on water")
    parser.add_argument("--peers", nargs="*", default=["torchpme", "nvalchemiops"])
    parser.add_argument("--edges", type=float, nargs="*", default=[2.2, 4.7, 10.1], help="of the single cells, in nm")
    options = parser.parse_args()
    peers = [peer for peer in options.peers if importlib.util.find_spec(peer)]
    print_header("In ms", "atoms", "error", "task", "Ewaldine", *peers)
    rng = np.random.default_rng(1)
    edges = np.cbrt(rng.uniform(0.65, 3.3, (64, 1))) * rng.uniform(0.95, 1.05, (64, 3))
    for lengths in (edges, *(np.full((1, 3), edge) for edge in options.edges)):
        case = make_case(lengths, options.device)
        low, high = min(case.counts), max(case.counts)
        compare(f"{high:,}" if len(lengths) == 1 else f"64 of {low} to {high}", case, options.tolerance, peers)


if __name__ == "__main__":
    main()
