"""Learns each element's charge from the forces in a batch of randomly displaced perovskite cells of different sizes."""

import torch

import ewaldine.torch

TRUE_CHARGES = torch.tensor([1.2, 2.4, -1.2])  # Sr, Ti, O
SITES = torch.tensor([[0, 0, 0], [1, 1, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]]) / 2
ELEMENTS = torch.tensor([0, 1, 2, 2, 2])


def make_batch(system_count: int) -> tuple[torch.Tensor, ...]:
    positions, elements, cells, batch = [], [], [], []
    for system in range(system_count):
        repeats, edge = torch.randint(1, 3, (3,)), 0.39 + 0.01 * torch.randn(())
        corners = torch.cartesian_prod(*map(torch.arange, repeats))
        sites = (corners[:, None] + SITES).reshape(-1, 3)
        positions.append(edge * sites + 0.01 * torch.randn_like(sites))
        elements.append(ELEMENTS.repeat(len(corners)))
        cells.append(edge * torch.diag(repeats))
        batch.append(torch.full((len(sites),), system))
    return torch.cat(positions).requires_grad_(), torch.cat(elements), torch.stack(cells), torch.cat(batch)


def learn_charges(device: str = "cpu") -> torch.Tensor:
    torch.manual_seed(1)
    coulomb = ewaldine.torch.Coulomb()
    charges = torch.tensor([0.5, 0.5, -0.5], device=device, requires_grad=True)
    optimiser = torch.optim.Adam([charges], lr=0.1, betas=(0.7, 0.99))
    for _ in range(100):
        positions, elements, cells, batch = (tensor.to(device) for tensor in make_batch(8))
        energies = (coulomb(positions, q[elements], cells, batch).sum() for q in (charges, TRUE_CHARGES.to(device)))
        model_gradient, target_gradient = (
            torch.autograd.grad(energy, positions, create_graph=True)[0] for energy in energies
        )
        optimiser.zero_grad()
        (model_gradient - target_gradient.detach()).square().mean().backward()
        optimiser.step()
    return charges.detach().cpu()


if __name__ == "__main__":
    print("learned", learn_charges("cuda" if torch.cuda.is_available() else "cpu"), "true", TRUE_CHARGES)
