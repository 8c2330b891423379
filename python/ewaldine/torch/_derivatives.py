"""The operators' rules for reverse-mode and forward-mode differentiation.

With z for positions, charges and cells, `evaluate` gives the energies E(z) and their gradient g(z). `differentiate`
gives g(z) d and H(z) d for a direction d, where H is the Hessian. Its own derivatives need the third derivative T(z).
E is quadratic in the charges, so every part of T that involves a charge is exactly a central difference of H.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from ewaldine.torch._operators import Direction, Output, Outputs, differentiate, evaluate

_Triple = list[Tensor | None]
"""A direction or a gradient: its parts for positions, charges and cells. None stands for zero."""


class _Point(NamedTuple):
    """The operators' first arguments."""

    positions: Tensor
    charges: Tensor
    cells: Tensor
    batch: Tensor | None
    settings: Sequence[float]


def _get_presence_mask(direction: Direction) -> list[bool]:
    return [part is not None for part in direction]


def _add(first: Direction, second: Direction) -> _Triple:
    return [b if a is None else a if b is None else a + b for a, b in zip(first, second, strict=True)]


def _select_outputs(needs: Sequence[bool]) -> int:
    """The outputs that hold the needed parts of a gradient."""
    return Output.FORCES * needs[0] + Output.POTENTIALS * needs[1] + Output.CELL_GRADIENTS * needs[2]


def _to_direction(potentials: Tensor | None, forces: Tensor | None, cell_gradients: Tensor | None) -> _Triple:
    return [None if forces is None else -forces, potentials, cell_gradients]


def _get_system_indices(point: _Point) -> Tensor:
    if point.batch is None:
        return torch.zeros(point.charges.shape, dtype=torch.int64, device=point.charges.device)
    # A bad index has made all outputs NaN already, and must not trigger a device-side assertion.
    return point.batch.long().clamp(0, len(point.cells) - 1)


def _scale_gradient(point: _Point, weights: Tensor, outputs: Sequence[Tensor], needs: Sequence[bool]) -> _Triple:
    """The gradient of the energies' weighted sum, from the potentials, forces and cell gradients."""
    potentials, forces, cell_gradients = outputs
    by_atom = weights if point.batch is None else weights.index_select(0, _get_system_indices(point))
    return [
        forces * -by_atom[:, None] if needs[0] else None,
        potentials * by_atom if needs[1] else None,
        cell_gradients * weights[:, None, None] if needs[2] else None,
    ]


def _contract(point: _Point, direction: Direction, gradient: Direction) -> Tensor:
    """The inner product within each system."""
    total = point.cells.new_zeros(len(point.cells))
    for part, (change, slope) in enumerate(zip(direction, gradient, strict=True)):
        if change is None or slope is None:
            continue
        product = change * slope
        if part == 2:
            total = total + product.sum((1, 2))
        else:
            total = total.index_add(0, _get_system_indices(point), product.sum(1) if part == 0 else product)
    return total


def _multiply_hessian(point: _Point, direction: Direction, needs: Sequence[bool]) -> _Triple:
    if not any(_get_presence_mask(direction)) or not any(needs):
        return [None] * 3
    product = _to_direction(*differentiate(*point, *direction, _select_outputs(needs))[1:])
    return [part if is_needed else None for part, is_needed in zip(product, needs, strict=True)]


def _differentiate_hessian(point: _Point, changes: Tensor, direction: Direction, needs: Sequence[bool]) -> _Triple:
    """The derivative of H d along `changes` of the charges."""
    index = _get_system_indices(point)
    max_charge, max_change = (
        tensor.new_zeros(len(point.cells)).scatter_reduce(0, index, tensor.abs(), "amax")
        for tensor in (point.charges.detach(), changes.detach())
    )
    # A step as large as the charges loses the least to rounding.
    step = torch.where((max_charge > 0) & (max_change > 0), max_charge / max_change, 1)
    by_atom = step[index]
    forward_product, backward_product = (
        _multiply_hessian(point._replace(charges=point.charges + sign * by_atom * changes), direction, needs)
        for sign in (1, -1)
    )
    steps = by_atom[:, None], by_atom, step[:, None, None]
    return [
        None if a is None or b is None else (a - b) / (2 * h)
        for a, b, h in zip(forward_product, backward_product, steps, strict=True)
    ]


def _differentiate_potentials_twice(point: _Point, first: Direction, second: Direction) -> Tensor:
    """Along two changes of positions and cells. That is the gradient of second H first by the charges, and takes one
    central difference for each atom of the largest system."""
    index = _get_system_indices(point)
    sorted_index, order = index.sort()
    sorted_ranks = torch.arange(len(index), device=index.device) - torch.searchsorted(sorted_index, sorted_index)
    ranks = sorted_ranks[order.argsort()]
    result = torch.zeros_like(point.charges)
    for rank in range(int(ranks.max()) + 1 if len(ranks) else 0):
        selected = (ranks == rank).to(result.dtype)
        gradient = _differentiate_hessian(point, selected, first, _get_presence_mask(second))
        result = result + selected * _contract(point, second, gradient)[index]
    return result


def _multiply_third_derivative(point: _Point, first: Direction, second: Direction, needs: Sequence[bool]) -> _Triple:
    """T contracted with two directions."""
    result: _Triple = [None] * 3
    if not any(needs):
        return result
    first_geometry, second_geometry = (
        [position_changes, None, cell_changes] for position_changes, _, cell_changes in (first, second)
    )
    if any(_get_presence_mask(first_geometry)) and any(_get_presence_mask(second_geometry)):
        if needs[0] or needs[2]:
            raise NotImplementedError(
                "Ewaldine has two derivatives by positions and cells, and this needs a third; to differentiate a "
                "Hessian by the charges or a model's parameters alone, pass those as `inputs`"
            )
        result[1] = _differentiate_potentials_twice(point, first_geometry, second_geometry)
    for changes, direction in ((first[1], second), (second[1], first_geometry)):
        if changes is not None and any(_get_presence_mask(direction)):
            result = _add(result, _differentiate_hessian(point, changes, direction, needs))
    return result


def _find_requested_inputs(ctx: Any) -> list[bool]:
    """Which gradients by positions, charges and cells this backward pass will use. `needs_input_grad` alone is true for
    every input that requires a gradient, even one that the caller did not ask for."""

    def will_execute(node: Any) -> bool:
        try:
            return bool(torch._C._will_engine_execute_node(node))
        except RuntimeError:  # The node is a leaf that was passed to torch.autograd.grad.
            return True

    return [ctx.needs_input_grad[k] and will_execute(ctx.next_functions[k][0]) for k in range(3)]


def _load_saved(ctx: Any, operator: Callable[..., Outputs]) -> tuple[_Point, Direction, Callable[..., Any]]:
    """Returns the point, any direction, and a function from `needs` to the potentials, forces and cell gradients."""
    positions, charges, cells, batch, *direction, potentials, forces, cell_gradients = ctx.saved_tensors
    point = _Point(positions, charges, cells, batch, ctx.settings)

    def get_outputs(needs: Sequence[bool]) -> Sequence[Tensor]:
        # The saved outputs were not declared as used, so they may lack tangents.
        if forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
            return operator(*point, *direction, _select_outputs(needs))[1:]
        return potentials, forces, cell_gradients

    return point, direction, get_outputs


def _compute_evaluate_vjp(ctx: Any, weights: Tensor | None, *cotangents: Tensor | None) -> _Triple:
    point, _, get_outputs = _load_saved(ctx, evaluate)
    needs = ctx.needs_input_grad[:3]
    by_inputs = _multiply_hessian(point, _to_direction(*cotangents), needs)
    if weights is not None:
        by_inputs = _add(by_inputs, _scale_gradient(point, weights, get_outputs(needs), needs))
    return [*by_inputs, None, None]


def _compute_differentiate_vjp(ctx: Any, weights: Tensor | None, *cotangents: Tensor | None) -> _Triple:
    point, direction, get_outputs = _load_saved(ctx, differentiate)
    needs, direction_needs = _find_requested_inputs(ctx), ctx.needs_input_grad[5:8]
    other = _to_direction(*cotangents)
    by_inputs = _multiply_third_derivative(point, direction, other, needs)
    by_direction = _multiply_hessian(point, other, direction_needs)
    if weights is not None and any(needs):
        by_inputs = _add(by_inputs, _scale_gradient(point, weights, get_outputs(needs), needs))
    if weights is not None and any(direction_needs):
        values = evaluate(*point, _select_outputs(direction_needs))[1:]
        by_direction = _add(by_direction, _scale_gradient(point, weights, values, direction_needs))
    return [*by_inputs, None, None, *by_direction]


def _compute_evaluate_jvp(point: _Point, _: Direction, tangents: Direction, used: int) -> Sequence[Tensor]:
    outputs: Outputs = differentiate(*point, *tangents[:3], used)
    return outputs


def _compute_differentiate_jvp(point: _Point, direction: Direction, tangents: Direction, used: int) -> _Triple:
    by_inputs, by_direction = tangents[:3], tangents[5:8]
    needs = [bool(used & output) for output in (Output.FORCES, Output.POTENTIALS, Output.CELL_GRADIENTS)]
    by_positions, by_charges, by_cells = _multiply_third_derivative(point, direction, by_inputs, needs)
    energies = None
    if used & Output.ENERGIES:
        energies = _contract(point, direction, _multiply_hessian(point, by_inputs, _get_presence_mask(direction)))
    result = [energies, by_charges, None if by_positions is None else -by_positions, by_cells]
    if any(_get_presence_mask(by_direction)):
        return _add(result, differentiate(*point, *by_direction, used))
    like = point.cells[:, 0, 0], point.charges, point.positions, point.cells
    return [torch.zeros_like(tensor) if part is None else part for part, tensor in zip(result, like, strict=True)]


def _register_rules(
    operator: Any, name: str, tensor_count: int, compute_vjp: Callable[..., Any], compute_jvp: Callable[..., Any]
) -> None:
    """Replaces the operator's autograd kernel, which has no forward mode and would drop tangents.

    An autograd.Function wrapper is insufficient: torch.compile breaks the graph at its `jvp`, or ignores it.
    Like those of PyTorch's own operators, this kernel handles one level of torch.func's transforms at a time.
    """

    def forward(ctx: Any, *arguments: Any) -> Outputs:
        *inputs, (ctx.used, is_grad_enabled, is_forward_grad_enabled) = arguments
        ctx.settings = inputs[4]
        # `apply` has turned both modes off, and outer transforms need them.
        with (
            torch.set_grad_enabled(is_grad_enabled),
            forward_ad._set_fwd_grad_enabled(is_forward_grad_enabled),
            torch._C._AutoDispatchBelowAutograd(),
        ):
            outputs: Outputs = operator(*inputs, ctx.used)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs[:4], *inputs[5:], *outputs[1:])
        ctx.save_for_forward(*inputs[:4], *inputs[5:])
        return outputs

    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        return *compute_vjp(ctx, *cotangents), None

    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor, ...]:
        # Forward mode is off here, which would drop the tangents of outer transforms.
        with forward_ad._set_fwd_grad_enabled(True):
            unpack_dual: Any = forward_ad.unpack_dual
            saved = [tensor if tensor is None else unpack_dual(tensor, level=0).primal for tensor in ctx.saved_tensors]
            point = _Point._make([*saved[:4], ctx.settings])
            return tuple(compute_jvp(point, saved[4:], tangents, ctx.used))

    methods = {method.__name__: staticmethod(method) for method in (forward, backward, jvp)}
    function: Any = type(name.capitalize(), (torch.autograd.function._SingleLevelFunction,), methods)

    def run_autograd_kernel(*arguments: Any) -> Any:
        # The dispatcher omits `used` if it has its default value.
        inputs, used = arguments[: tensor_count + 1], (*arguments, Output.ALL)[tensor_count + 1]
        modes = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()
        with enable_single_level_autograd_function():
            return function.apply(*inputs, (used, *modes))

    for key in ("AutogradCPU", "AutogradCUDA", "AutogradMeta"):
        _LIBRARY.impl(name, run_autograd_kernel, key)


_LIBRARY: Any = torch.library.Library("ewaldine", "IMPL")  # type: ignore[no-untyped-call]
_register_rules(evaluate, "evaluate", 4, _compute_evaluate_vjp, _compute_evaluate_jvp)
_register_rules(differentiate, "differentiate", 7, _compute_differentiate_vjp, _compute_differentiate_jvp)
