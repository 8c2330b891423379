"""The mesh term one stage at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ewaldine import _core
from ewaldine._arrays import Array, Atoms, as_point_array, export_dlpack, is_on_gpu
from ewaldine._call import Call, Result, make_term_mask
from ewaldine._plan import Plan

GridKind = Literal["real", "fourier"]


class WindowWeights(NamedTuple):
    """Along axis a, atom i touches the points first[i, a] + j, modulo the grid's size, with weights[i, a, j]."""

    first: NDArray[np.int32]
    weights: NDArray[np.float64]
    slopes: NDArray[np.float64]


class Stages:
    """In order, the stages give what the plan does for the mesh term. The Fourier grid is laid out as NumPy's rfftn.

    Each charge `state` has grids of its own.
    """

    def __init__(self, plan: Plan, state: int = 0) -> None:
        self._plan = plan
        self._state = state
        _core.Stages(plan._plan, state)  # Validates the state.
        self._atoms: Atoms | None = None

    def window_weights(self, positions: ArrayLike) -> WindowWeights:
        positions = as_point_array(positions, "positions")
        atoms = Atoms.check(positions, np.zeros(np.shape(positions)[:1]))
        with self._plan._lock:
            stages = _core.Stages(self._plan._plan, self._state)
            first, weights, slopes = stages.window_weights(*atoms.export_dlpack(self._plan._stream))
        shape = (len(atoms.positions), 3, self._plan.parameters.order)
        return WindowWeights(first.reshape(shape[:2]), weights.reshape(shape), slopes.reshape(shape))

    def spread(self, positions: ArrayLike, charges: ArrayLike) -> None:
        """Overwrites the real grid with the atoms' charge: this state's, if they have states."""
        atoms = Atoms.check(positions, charges)
        with self._use_plan(atoms.positions) as stages:
            stages.spread(*atoms.export_dlpack(self._plan._stream))
            self._plan._finish_call()
        self._atoms = atoms

    def forward_fft(self) -> None:
        """Neither transform is normalised, and each destroys its input."""
        with self._use_plan() as stages:
            stages.forward_fft()

    def solve(self) -> Result:
        """Multiplies the Fourier grid by the influence function, and returns the energy and the virial."""
        with self._use_plan() as stages:
            stages.solve()
            return self._plan._finish_call(Call(energy=True, virial=True, terms=make_term_mask("mesh")))

    def inverse_fft(self) -> None:
        with self._use_plan() as stages:
            stages.inverse_fft()

    def gather(
        self,
        *,
        forces: bool | Array = True,
        potentials: bool | Array = False,
        accumulate: bool = False,
        weight: float = 1,
    ) -> Result:
        """Interpolates the real grid, times the Coulomb constant and the weight, at the atoms of the last spread."""
        if self._atoms is None:
            raise ValueError("there are no atoms to gather for: call spread first")
        call = Call(self._atoms, self._plan._output_precision, bool(accumulate))
        call.add_forces(self._atoms, forces, potentials)
        with self._use_plan(self._atoms.positions, forces) as stages:
            exported_forces, exported_potentials, *_ = call.export_outputs(self._plan._stream)
            stages.gather(exported_forces, exported_potentials, call.accumulate, weight)
            return self._plan._finish_call(call)

    def read(self, kind: GridKind, out: Array | None = None) -> Array:
        """A copy of a grid, in a new NumPy array or in a contiguous one of the caller's."""
        dtype = self._get_dtype(kind)
        if out is None:
            x, y, z = self._plan.parameters.grid
            out = np.empty((x, y, z // 2 + 1 if kind == "fourier" else z), dtype)
        with self._use_plan(out) as stages:
            stages.read(kind == "fourier", export_dlpack(out, self._plan._stream))
            self._plan._finish_call()
        return out

    def write(self, kind: GridKind, values: ArrayLike) -> None:
        dtype = self._get_dtype(kind)
        array = values if is_on_gpu(values) else np.asarray(values).astype(dtype, order="C", casting="same_kind")
        with self._use_plan(array) as stages:
            stages.write(kind == "fourier", export_dlpack(array, self._plan._stream))
            self._plan._finish_call()

    @contextmanager
    def _use_plan(self, *arrays: Array) -> Iterator[_core.Stages]:
        """Locks the plan, and keeps the result of any `enqueue` for its `wait`."""
        plan = self._plan
        with plan._lock:
            plan._store_outcome()
            plan._adopt_device_and_stream(*arrays)
            plan._exclusions = None  # A move to another device would now lose the grids.
            yield _core.Stages(plan._plan, self._state)

    def _get_dtype(self, kind: GridKind) -> np.dtype[Any]:
        if kind not in ("real", "fourier"):
            raise ValueError(f"the grid must be 'real' or 'fourier', not {kind!r}")
        real = np.dtype(np.float32 if self._plan.precision == "single" else np.float64)
        return np.result_type(real, np.complex64) if kind == "fourier" else real
