"""Validates and converts array arguments. An array is copied only if its type or layout requires it."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ewaldine import _core

Precision = Literal["single", "double"]

Array = Any
"""A NumPy array, or any other that has DLPack."""

_FLOAT_TYPES = (np.dtype(np.float32), np.dtype(np.float64))
_DLPACK_CUDA = 2
_DLPACK_DEFAULT_STREAM = 1


def is_on_gpu(array: Any) -> bool:
    if array is None or isinstance(array, np.ndarray):
        return False
    if hasattr(array, "is_cuda"):  # PyTorch's __dlpack_device__ takes microseconds.
        return bool(array.is_cuda)
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] == _DLPACK_CUDA


def get_device(array: Any) -> str:
    return f"cuda:{array.__dlpack_device__()[1]}" if is_on_gpu(array) else "cpu"


def _get_library_name(array: Any) -> str:
    return "jax" if type(array).__module__.startswith("jax") else "torch" if hasattr(array, "new_empty") else ""


def _is_cupy(array: Any) -> bool:
    return type(array).__module__ == "cupy"


def _get_torch_stream(device_index: int) -> int:
    """The address of the current stream, without the cost of a torch.cuda.Stream."""
    return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(device_index))


def make_stream_getter(array: Array) -> Callable[[], tuple[int, object]] | None:
    """For a GPU array, a function that returns its library's current stream on its device, as an address and any object
    that must stay alive for it. None if the library has no current stream, like JAX."""
    if _get_library_name(array) == "torch":
        device_index = array.get_device()
        return lambda: (_get_torch_stream(device_index), None)
    if _is_cupy(array):
        device_index = array.device.id
        return lambda: ((stream := sys.modules["cupy"].cuda.get_current_stream(device_index)).ptr, stream)
    return None


def _lacks_float64(library: str) -> bool:
    return library == "jax" and not sys.modules["jax"].config.jax_enable_x64


def _is_float32(dtype: Any) -> bool:
    return bool(dtype == _FLOAT_TYPES[0]) if isinstance(dtype, np.dtype) else str(dtype).endswith("float32")


def check_output_precision(library: str, precision: Precision) -> None:
    """Without x64, JAX would round double-precision outputs to float32."""
    if precision == "double" and _lacks_float64(library):
        raise ValueError(
            'the precision is "double", but JAX has float64 disabled and would round the outputs to float32: '
            'call jax.config.update("jax_enable_x64", True), or pass precision="single"'
        )


def check_count(count: int, limit: int, item_name: str) -> None:
    """Repeats the library's limit check, for use before an array of that size is converted or allocated."""
    if count > limit:
        raise ValueError(f"{count} {item_name} are too many: the limit is {limit}")


def _count_rows(values: Any) -> int:
    return len(values) if hasattr(values, "__len__") and getattr(values, "ndim", 1) > 0 else 0


def _count_columns(values: Any) -> int:
    return int(values.shape[-1]) if getattr(values, "ndim", 0) > 0 else 0


def may_overlap_itself(row_count: int, strides: Sequence[int]) -> bool:
    """Whether an (N, 3) array with these strides needs a copy: the library rejects overlapping elements."""
    row, column = abs(strides[0]), abs(strides[1])
    return 0 < row < 3 * column and column < row_count * row


def to_array_library(array: Array, library: str) -> Array:
    """Wraps a NumPy array as an array of `library` ("torch" or "jax"), without a copy."""
    if not library or not isinstance(array, np.ndarray):
        return array
    check_output_precision(library, "double" if array.dtype == np.float64 else "single")
    return (
        sys.modules["torch"].from_numpy(array) if library == "torch" else sys.modules["jax"].dlpack.from_dlpack(array)
    )


def _check_no_gradient(array: Any, name: str) -> Any:
    if getattr(array, "requires_grad", False):
        raise ValueError(f"the {name} require a gradient: detach them, or use ewaldine.torch, which has derivatives")
    return array


def export_dlpack(array: Array, stream: int = 0) -> Any:
    """Returns a host array unchanged, and a GPU array as a DLPack capsule that is synchronized with `stream`."""
    if not is_on_gpu(array):
        return array
    # PyTorch exports only from its current device, and CuPy orders only that device's current stream.
    device_scope: AbstractContextManager[Any] = nullcontext()
    if _get_library_name(array) == "torch":
        if _get_torch_stream(array.get_device()) == stream and not array.requires_grad:
            return sys.modules["torch"].utils.dlpack.to_dlpack(array)  # Same stream, so no synchronization.
        device_scope = sys.modules["torch"].cuda.device(array.device)
    elif _is_cupy(array) and array.device.id != sys.modules["cupy"].cuda.runtime.getDevice():
        device_scope = array.device
    with device_scope:
        return array.__dlpack__(stream=stream or _DLPACK_DEFAULT_STREAM)


def as_float_array(values: ArrayLike, name: str) -> NDArray[Any]:
    _check_no_gradient(values, name)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"the {name} are not a regular array: {error}") from None
    if array.dtype.kind not in "fiu":
        raise TypeError(f"the {name} must be real numbers, not {array.dtype}")
    if array.dtype in _FLOAT_TYPES and array.flags.aligned:
        return array
    return array.astype(np.float32 if array.dtype.kind == "f" and array.itemsize == 4 else np.float64)


def as_point_array(values: ArrayLike, name: str) -> Array:
    check_count(_count_rows(values), _core.MAX_ATOMS, name)
    array: Any = _check_no_gradient(values, name) if is_on_gpu(values) else as_float_array(values, name)
    if tuple(array.shape) == (0,):
        array = array.reshape(0, 3)
    if array.ndim != 2 or array.shape[1] != 3:
        raise ValueError(f"the {name} must have shape (N, 3), not {tuple(array.shape)}")
    return array.copy() if isinstance(array, np.ndarray) and may_overlap_itself(len(array), array.strides) else array


def allocate_array(like: Array, shape: tuple[int, ...], precision: Precision, zeroed: bool = False) -> Array:
    """Allocates with the library and device of `like` if that is on a GPU, and otherwise with NumPy."""
    dtype, factory_name = "float32" if precision == "single" else "float64", "zeros" if zeroed else "empty"
    if is_on_gpu(like):
        if _get_library_name(like) == "torch":
            return getattr(like, f"new_{factory_name}")(shape, dtype=getattr(sys.modules["torch"], dtype))
        if _get_library_name(like) == "jax":
            check_output_precision("jax", precision)
            # JAX arrays are immutable, but this buffer has no other reference yet, so writing to it is safe.
            return getattr(sys.modules["jax"].numpy, factory_name)(shape, dtype, device=like.device)
        if _is_cupy(like):
            with like.device:
                return getattr(sys.modules["cupy"], factory_name)(shape, dtype)
    return getattr(np, factory_name)(shape, dtype)


def get_output_array(
    request: bool | Array, name: str, like: Array, shape: tuple[int, ...], precision: Precision
) -> Array | None:
    """Returns `request` if it is an array, a new array if it is true, and otherwise None."""
    if hasattr(request, "shape") and request.shape:
        if tuple(request.shape) != shape:
            raise ValueError(f"the array for the {name} must have shape {shape}, not {tuple(request.shape)}")
        is_unwritable = isinstance(request, np.ndarray) and not (request.flags.writeable and request.flags.aligned)
        if is_unwritable or _get_library_name(request) == "jax":
            raise ValueError(f"the array for the {name} is read-only or misaligned")
        return request
    if not isinstance(request, bool | int | np.bool_ | None):
        raise TypeError(f"{name} must be True, False or an array to write to, not {type(request).__name__}")
    return allocate_array(like, shape, precision) if request else None


def _as_charge_arrays(values: Any, count: int) -> Any:
    """One array, or a list with one for each state."""
    is_list = isinstance(values, list | tuple) and bool(values) and getattr(values[0], "ndim", 0) == 1
    if is_list or getattr(values, "ndim", 0) == 2:
        check_count(len(values), _core.MAX_STATES, "charge states")
    check_count(max(map(_count_rows, values)) if is_list else _count_columns(values), _core.MAX_ATOMS, "charges")
    if is_list:
        states = [state if is_on_gpu(state) else as_float_array(state, "charges") for state in values]
        shapes = [tuple(state.shape) for state in states]
        if set(shapes) != {(count,)}:
            raise ValueError(f"the charges of each state must have shape ({count},), not {shapes}")
        return states
    array = _check_no_gradient(values, "charges") if is_on_gpu(values) else as_float_array(values, "charges")
    if array.ndim != 1 and not (array.ndim == 2 and array.shape[0] > 0 and array.shape[1] == count):
        raise ValueError(f"the charges must have shape (N,), or (states, N), not {tuple(array.shape)}")
    return array


@dataclass(frozen=True)
class Atoms:
    """Positions and charges of matching shapes, in host or device memory."""

    positions: Any
    charges: Any
    """An array, or the states as its rows or as a list."""
    library: str = ""
    """The array library of the caller's positions: "torch", "jax", or empty for any other."""

    @classmethod
    def check(cls, positions: ArrayLike, charges: ArrayLike) -> "Atoms":
        position_array = as_point_array(positions, "positions")
        return cls(position_array, _as_charge_arrays(charges, len(position_array)), _get_library_name(positions))

    def export_dlpack(self, stream: int = 0) -> tuple[Any, Any]:
        if isinstance(self.charges, list):
            return export_dlpack(self.positions, stream), [export_dlpack(state, stream) for state in self.charges]
        return export_dlpack(self.positions, stream), export_dlpack(self.charges, stream)

    @property
    def state_count(self) -> int:
        return len(self.charges) if isinstance(self.charges, list) or self.charges.ndim == 2 else 0

    @property
    def precision(self) -> Precision:
        return "single" if _is_float32(self.positions.dtype) or _lacks_float64(self.library) else "double"

    @property
    def device(self) -> str:
        return get_device(self.positions)


def as_cell_rows(cell: ArrayLike | None) -> list[list[float]]:
    if cell is None:
        raise ValueError("the cell is missing: pass its three row vectors")
    rows = as_float_array(cell.tolist() if hasattr(cell, "tolist") else cell, "cell vectors")
    if rows.shape != (3, 3):
        raise ValueError(f"the cell must be three row vectors, of shape (3, 3), not {rows.shape}")
    row_lists: list[list[float]] = rows.tolist()
    return row_lists


def get_periodic_axes(periodic: Sequence[bool] | None, open_axis: int | None = None) -> list[bool]:
    """Returns a flag for each axis. If `periodic` is None, every axis but `open_axis` is periodic."""
    if periodic is None:
        return [axis != open_axis for axis in range(3)]
    flags = np.asarray(periodic)
    if flags.shape not in ((), (3,)) or not np.isin(flags, (0, 1)).all():
        raise ValueError(f"periodic must be three of True and False, not {periodic!r}")
    return [bool(flag) for flag in np.broadcast_to(flags, 3)]


def get_choice_index(name: str, value: str, choices: Sequence[str]) -> int:
    if value not in choices:
        raise ValueError(f"the {name} must be one of {', '.join(choices)}, not {value!r}")
    return choices.index(value)


def as_index_array(values: ArrayLike, name: str, type_hint: str = "") -> NDArray[np.int32]:
    """Returns `values` itself if it is int32 already. `type_hint` ends the message for other types than integers."""
    indices = np.asarray(values)
    if indices.dtype.kind not in "iu" and indices.size:
        raise TypeError(f"the {name} must be integers, not {indices.dtype}{type_hint}")
    int32_indices = indices.astype(np.int32, copy=False)
    if int32_indices is not indices and (is_overflow := int32_indices != indices).any():
        raise ValueError(f"the index {indices[is_overflow][0]} in the {name} is out of range")
    return int32_indices


def as_pair_array(pairs: ArrayLike | None, name: str, type_hint: str = "") -> NDArray[np.int32]:
    check_count(_count_rows(pairs), _core.MAX_EXCLUSIONS, name)
    indices = np.asarray([] if pairs is None else pairs)
    if indices.size == 0:
        indices = np.empty((0, 2), np.int32)
    if indices.ndim != 2 or indices.shape[1] != 2:
        raise ValueError(f"the {name} must be pairs of atoms, of shape (M, 2), not {indices.shape}")
    return as_index_array(indices, name, type_hint)


def as_exclusion_arrays(pairs: ArrayLike | None, scales: ArrayLike) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    """Returns the arguments themselves if they have these types already."""
    indices = as_pair_array(pairs, "exclusions", "; scales go in exclusion_scales")
    factors = as_float_array(scales, "exclusion scales")
    if factors.shape not in ((), (len(indices),)):
        raise ValueError(f"there are {len(indices)} exclusions, but their scales have shape {factors.shape}")
    return indices, factors.astype(np.float64, copy=False) if factors.ndim else np.full(len(indices), factors, float)


class SetupOptions(TypedDict):
    """The options that `choose_parameters` and `Plan` share. A plan needs the values that its parameters assumed."""

    exclusions: ArrayLike | None
    exclusion_scales: ArrayLike
    device: str
    precision: Precision
    threads: int | None


SETUP_OPTION_NAMES = tuple(SetupOptions.__annotations__)


def make_setup(
    device: str,
    precision: Precision,
    exclusions: ArrayLike | None,
    exclusion_scales: ArrayLike,
    threads: int | None,
    coulomb_constant: float = _core.COULOMB_CONSTANT,
    stream: int = 0,
    mixed: bool = False,
    time_stages: bool = False,
    monitor_accuracy: bool = True,
    lennard_jones: _core.LennardJones | None = None,
) -> _core.Setup:
    pairs, scales = as_exclusion_arrays(exclusions, exclusion_scales)
    return _core.Setup(
        str(device),
        precision,
        pairs,
        scales,
        coulomb_constant,
        threads or 0,
        stream,
        mixed,
        time_stages,
        monitor_accuracy,
        lennard_jones,
    )
