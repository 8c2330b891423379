"""The two custom operators. The second is the first's derivative along a direction, and so also its backward pass."""

import functools
import threading
import typing
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from ewaldine import _core
from ewaldine._arrays import may_overlap_itself
from ewaldine._parameters import Parameters
from ewaldine._plan import check_parameters

_DEFAULT_TOLERANCE = _core.DEFAULT_TOLERANCE
_Settings = typing.Sequence[float]  # PyTorch 2.6 infers no operator schema from collections.abc.Sequence.
Outputs = tuple[Tensor, Tensor, Tensor, Tensor]
"""Energies, potentials, forces, and the energies' gradients by the cells."""
Direction = Sequence[Tensor | None]
"""Changes of positions, charges and cells."""


class Output:
    """Bits of the operators' `used`. Forward mode cannot see which outputs its caller reads, and the tangents of the
    others may be costly or need a third derivative, so those are unspecified."""

    ENERGIES, POTENTIALS, FORCES, CELL_GRADIENTS, ALL = 1, 2, 4, 8, 15


def pack_settings(tolerance: float | None, parameters: Parameters | None, coulomb_constant: float) -> list[float]:
    """An operator takes numbers only: the constant, the tolerance, whether to wait, and any explicit parameters."""
    if parameters is None:
        return [coulomb_constant, _DEFAULT_TOLERANCE if tolerance is None else tolerance, 1.0]
    if tolerance is not None:
        raise ValueError(f"pass either parameters or a tolerance; got parameters and {tolerance=}")
    p = check_parameters(parameters)
    if p.interaction != "coulomb" or p.open_axis is not None:
        raise ValueError(
            "a batch holds Coulomb sums in periodic cells, and these parameters are for dispersion or a slab"
        )
    if p.promise is not None:
        return [coulomb_constant, p.promise.tolerance, 0.0]
    split = [p.cutoff, p.alpha or 0.0, p.bandwidth or 0.0]
    return [coulomb_constant, 0.0, 0.0, *split, p.smoothness or 0, p.shape or 0.0, p.order, *p.grid]


def _unpack_parameters(
    cutoff: float, alpha: float, bandwidth: float, smoothness: float, shape: float, order: float, *grid: float
) -> Parameters:
    split: dict[str, Any] = {"split": "erfc", "alpha": alpha} if alpha else {"split": "prolate", "bandwidth": bandwidth}
    window: dict[str, Any] = {"window": "bspline"}
    if smoothness:
        window = {"window": "prolate", "smoothness": int(smoothness), "shape": shape}
    return Parameters(cutoff=cutoff, order=int(order), grid=tuple(map(int, grid)), **split, **window)


@functools.lru_cache(64)
def _get_cached_plan(
    device: torch.device, dtype: torch.dtype, settings: tuple[float, ...]
) -> tuple[_core.BatchPlan, Any]:
    constant, tolerance, _, *explicit = settings
    parameters = _unpack_parameters(*explicit) if explicit else None
    precision = "single" if dtype == torch.float32 else "double"
    return _core.BatchPlan(tolerance, parameters, str(device), precision, constant), threading.Lock()


def _allocate_outputs(positions: Tensor, charges: Tensor, cells: Tensor, *_: Any) -> Outputs:
    new = positions.new_empty
    return new(cells.shape[0]), new(charges.shape), new(positions.shape), new(cells.shape)


def _export_dlpack(tensor: Tensor | None) -> Any:
    """Torch's own `__dlpack__` would order streams, and this work is on the current one."""
    if tensor is None:
        return None
    needs_copy = tensor.ndim == 3 or (tensor.ndim == 2 and may_overlap_itself(len(tensor), tensor.stride()))
    return to_dlpack(tensor.contiguous() if needs_copy else tensor)


def _run(inputs: Sequence[Any], settings: Sequence[float], direction: Direction | None = None) -> Outputs:
    positions, charges, cells, batch = inputs
    device = positions.device
    plan, lock = _get_cached_plan(device, positions.dtype, tuple(settings))
    energies, potentials, forces, cell_gradients = outputs = _allocate_outputs(*inputs)
    stream, workspace = 0, None
    if device.type == "cuda":
        # PyTorch's allocator is stream-ordered, supports graph capture, and does not synchronize.
        size = plan.workspace_bytes(positions.shape[0], cells.shape[0], direction is not None)
        stream, workspace = torch.cuda.current_stream(device).cuda_stream, positions.new_empty(size, dtype=torch.uint8)
    with lock:
        plan.run(
            _export_dlpack(positions),
            _export_dlpack(charges),
            _export_dlpack(cells),
            _export_dlpack(batch),
            direction=None if direction is None else [_export_dlpack(change) for change in direction],
            outputs=[_export_dlpack(output) for output in (energies, forces, potentials, cell_gradients)],
            threads=torch.get_num_threads(),
            stream=stream,
            wait=direction is None and bool(settings[2]),
            workspace=_export_dlpack(workspace),
        )
    return outputs


@torch.library.custom_op("ewaldine::evaluate", mutates_args=())
def evaluate(
    positions: Tensor,
    charges: Tensor,
    cells: Tensor,
    batch: Tensor | None,
    settings: _Settings,
    used: int = Output.ALL,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return _run((positions, charges, cells, batch), settings)


@torch.library.custom_op("ewaldine::differentiate", mutates_args=())
def differentiate(
    positions: Tensor,
    charges: Tensor,
    cells: Tensor,
    batch: Tensor | None,
    settings: _Settings,
    moves: Tensor | None,
    charge_changes: Tensor | None,
    cell_changes: Tensor | None,
    used: int = Output.ALL,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return _run((positions, charges, cells, batch), settings, (moves, charge_changes, cell_changes))


def _map_operator(operator: Any, info: Any, axes: Sequence[Any], *arguments: Any) -> tuple[Outputs, tuple[int, ...]]:
    """The rule for torch.vmap. Merging its slices into one batch would change their parameters, so it loops."""

    def select_slice(index: int) -> list[Any]:
        pairs = zip(arguments, axes, strict=True)
        return [argument.select(axis, index) if isinstance(axis, int) else argument for argument, axis in pairs]

    if info.batch_size == 0:
        slices = (
            argument if axis is None else argument.sum(axis)
            for argument, axis in zip(arguments[:3], axes, strict=False)
        )
        stacked = [output.new_empty(0, *output.shape) for output in _allocate_outputs(*slices)]
    else:
        results = [operator(*select_slice(index)) for index in range(info.batch_size)]
        stacked = [torch.stack(outputs) for outputs in zip(*results, strict=True)]
    energies, potentials, forces, cell_gradients = stacked
    return (energies, potentials, forces, cell_gradients), (0, 0, 0, 0)


for _operator in (evaluate, differentiate):
    _operator.register_fake(_allocate_outputs)
    _operator.register_vmap(functools.partial(_map_operator, _operator))
