"""Batched Coulomb sums for PyTorch, with first and second derivatives."""

import torch
from torch import Tensor

from ewaldine import _core
from ewaldine._arrays import check_count
from ewaldine._parameters import Parameters
from ewaldine.torch import _derivatives  # noqa: F401  (registers the autograd rules)
from ewaldine.torch._operators import Output, evaluate, pack_settings

__all__ = ["Coulomb", "energy", "potentials"]

_COULOMB_CONSTANT = _core.COULOMB_CONSTANT
_MAX_ATOMS, _MAX_SYSTEMS = _core.MAX_ATOMS, _core.MAX_SYSTEMS


def _evaluate(
    positions: Tensor, charges: Tensor, cell: Tensor, batch: Tensor | None, settings: list[float], used: int
) -> tuple[Tensor, ...]:
    if not isinstance(positions, Tensor) or positions.dtype not in (torch.float32, torch.float64):
        raise TypeError("the positions must be a tensor of float32 or float64")
    if cell is None:
        raise ValueError("the cell is missing: pass its three row vectors")
    for array, ndim, limit, item_name in ((positions, 2, _MAX_ATOMS, "atoms"), (cell, 3, _MAX_SYSTEMS, "systems")):
        if getattr(array, "ndim", 0) == ndim:
            check_count(array.shape[0], limit, item_name)
    charges, cell = (
        torch.as_tensor(value, dtype=positions.dtype, device=positions.device) for value in (charges, cell)
    )
    if positions.ndim != 2 or positions.shape[1] != 3:
        raise ValueError(f"the positions must have shape (N, 3), not {tuple(positions.shape)}")
    if charges.shape != positions.shape[:1]:
        raise ValueError(f"the charges must have shape ({len(positions)},), not {tuple(charges.shape)}")
    if cell.ndim not in (2, 3) or cell.shape[-2:] != (3, 3):
        raise ValueError(f"the cell must have shape (3, 3) or (systems, 3, 3), not {tuple(cell.shape)}")
    if batch is not None:
        batch = torch.as_tensor(batch, device=positions.device)
        if batch.dtype.is_floating_point or batch.dtype.is_complex or batch.dtype == torch.bool:
            raise TypeError(f"batch must hold each atom's system as an integer, not {batch.dtype}")
        if batch.shape != charges.shape:
            raise ValueError(f"batch must have shape ({len(positions)},), not {tuple(batch.shape)}")
        if batch.dtype != torch.int32:
            batch = batch.long()
    outputs: tuple[Tensor, ...] = evaluate(
        positions, charges, cell if cell.ndim == 3 else cell[None], batch, settings, used
    )
    return outputs if cell.ndim == 3 or batch is not None else (outputs[0].squeeze(0), *outputs[1:])


def energy(
    positions: Tensor,
    charges: Tensor,
    cell: Tensor,
    batch: Tensor | None = None,
    tolerance: float | None = None,
    *,
    parameters: Parameters | None = None,
    coulomb_constant: float = _COULOMB_CONSTANT,
) -> Tensor:
    """Each system's periodic Coulomb energy, or a scalar for one cell of shape (3, 3) without `batch`.

    `cell` has each system's row vectors, and `batch` each atom's system. The tolerance is 1e-4 by default. On a GPU a
    call waits once, to raise any error. With `parameters` it never waits, and bad values give NaN.
    """
    return _evaluate(
        positions, charges, cell, batch, pack_settings(tolerance, parameters, coulomb_constant), Output.ENERGIES
    )[0]


def potentials(
    positions: Tensor,
    charges: Tensor,
    cell: Tensor,
    batch: Tensor | None = None,
    tolerance: float | None = None,
    *,
    parameters: Parameters | None = None,
    coulomb_constant: float = _COULOMB_CONSTANT,
) -> Tensor:
    """The potential at each atom: the derivative of `energy` by its charge."""
    return _evaluate(
        positions, charges, cell, batch, pack_settings(tolerance, parameters, coulomb_constant), Output.POTENTIALS
    )[1]


class Coulomb(torch.nn.Module):
    """`energy` as a module, which holds its options."""

    def __init__(
        self,
        tolerance: float | None = None,
        *,
        parameters: Parameters | None = None,
        coulomb_constant: float = _COULOMB_CONSTANT,
    ) -> None:
        super().__init__()
        self._settings = pack_settings(tolerance, parameters, coulomb_constant)

    def forward(self, positions: Tensor, charges: Tensor, cell: Tensor, batch: Tensor | None = None) -> Tensor:
        return _evaluate(positions, charges, cell, batch, self._settings, Output.ENERGIES)[0]

    def potentials(self, positions: Tensor, charges: Tensor, cell: Tensor, batch: Tensor | None = None) -> Tensor:
        return _evaluate(positions, charges, cell, batch, self._settings, Output.POTENTIALS)[1]
