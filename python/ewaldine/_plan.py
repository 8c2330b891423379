"""Plans, which are reused for every step of a simulation."""

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ewaldine import _core
from ewaldine._arrays import (
    Array,
    Atoms,
    Precision,
    allocate_array,
    as_cell_rows,
    as_exclusion_arrays,
    export_dlpack,
    get_device,
    get_periodic_axes,
    is_on_gpu,
    make_setup,
    make_stream_getter,
)
from ewaldine._call import Call, Result, make_term_mask
from ewaldine._in_flight import InFlightCalls
from ewaldine._lennard_jones import LennardJones, export_lennard_jones
from ewaldine._parameters import Parameters

STAGES = ("atoms", "pairs", "spread", "convolve", "gather", "lennard_jones")
COPY_ERROR = (
    "a plan cannot be copied or pickled, since it owns its buffers: make a new one from its cell and parameters"
)


class Errors(NamedTuple):
    """In the tolerance's units: each is at most the tolerance when the promise holds."""

    force: float
    potential: float
    energy: float
    virial: float


class Statistics(NamedTuple):
    seconds: dict[str, float]
    """Of each stage of the last call, if the plan has `time_stages`."""
    sorts: int
    device_bytes: int
    estimated_error: float | None
    """At the last accuracy check, in the tolerance's units. None for explicit parameters or before any check."""
    list_builds: int
    """Of the Coulomb pairs' neighbour list."""
    lennard_jones_list_builds: int
    """Since the Lennard-Jones term or the exclusions were set."""

    @classmethod
    def from_core(cls, values: tuple[tuple[float, ...], int, int, float, int, int]) -> "Statistics":
        seconds, sorts, device_bytes, error, list_builds, lennard_jones_list_builds = values
        return cls(
            dict(zip(STAGES, seconds, strict=True)),
            sorts,
            device_bytes,
            None if math.isnan(error) else error,
            list_builds,
            lennard_jones_list_builds,
        )


class _PendingCall(NamedTuple):
    call: Call
    parameters: Parameters
    thread: threading.Thread


def _create_plan(
    cell: Sequence[Sequence[float]],
    periodic: Sequence[bool],
    parameters: Parameters,
    device: str,
    exclusions: tuple[ArrayLike, ArrayLike],
    options: dict[str, Any],
) -> _core.Plan:
    setup = make_setup(device, exclusions=exclusions[0], exclusion_scales=exclusions[1], **options)
    return _core.Plan(cell, periodic, parameters, setup)


class Plan:
    """Owns the buffers for one device and precision, and is reused for every step of a simulation.

    `exclusions` are pairs of atom indices. Each pair keeps `exclusion_scales` (one number, or one for each pair)
    times its direct Coulomb interaction. `lennard_jones` adds that term, for all pairs but the exclusions.

    `threads` is for the CPU, and follows OpenMP by default. `mixed` runs a GPU plan's FFTs on the CPU, and
    `time_stages` fills in `statistics().seconds`. `periodic` follows the parameters, and if it is given must agree with
    them. With parameters from a tolerance and `monitor_accuracy`, the plan runs `check_accuracy` on its first call and
    then as the atoms move, in about 1% of its time.

    Without a `device` the plan starts on the CPU, and with "cuda" on the first GPU. In both cases it moves to the GPU
    of any arrays that it is given. `stream` is the address of a CUDA stream. Without it, each call on PyTorch's or
    CuPy's arrays works on that library's current stream.
    """

    def __init__(
        self,
        cell: ArrayLike,
        parameters: Parameters,
        *,
        device: str | None = None,
        precision: Precision = "double",
        exclusions: ArrayLike | None = None,
        exclusion_scales: ArrayLike = 0.0,
        lennard_jones: LennardJones | None = None,
        coulomb_constant: float = _core.COULOMB_CONSTANT,
        threads: int | None = None,
        stream: int | None = None,
        mixed: bool = False,
        time_stages: bool = False,
        periodic: Sequence[bool] | None = None,
        monitor_accuracy: bool = True,
    ) -> None:
        self._output_precision = precision
        self._stream = stream or 0
        self._options: dict[str, Any] = {
            "precision": precision,
            "threads": threads,
            "coulomb_constant": coulomb_constant,
            "stream": self._stream,
            "mixed": mixed,
            "time_stages": time_stages,
            "monitor_accuracy": monitor_accuracy,
            "lennard_jones": export_lennard_jones(lennard_jones),
        }
        pairs = as_exclusion_arrays(exclusions, exclusion_scales)
        axes = get_periodic_axes(periodic, check_parameters(parameters).open_axis)
        self._plan = _create_plan(as_cell_rows(cell), axes, parameters, device or "cpu", pairs, self._options)
        self._device = self._plan.device()
        # A plan that may move to another device needs its exclusions again.
        self._exclusions = (pairs[0].copy(), pairs[1].copy()) if device in (None, "cuda") else None
        self._uses_current_stream = stream is None
        self._get_current_stream: Callable[[], tuple[int, object]] | None = None
        self._stream_owner: object = None
        self._was_captured = False
        self._parameters: Parameters | None = None
        self._pending: _PendingCall | None = None
        self._in_flight = InFlightCalls()
        # The outcomes of calls that had to be finished before their threads called `wait`.
        self._outcomes: WeakKeyDictionary[threading.Thread, Result | Exception] = WeakKeyDictionary()
        # Calls release the GIL, and the library takes one at a time on each plan.
        self._lock = threading.RLock()

    def __reduce__(self) -> NoReturn:
        raise TypeError(COPY_ERROR)

    def compute(
        self,
        positions: ArrayLike,
        charges: ArrayLike,
        *,
        terms: Iterable[str] | None = None,
        energy: bool = True,
        forces: bool | Array = True,
        virial: bool = False,
        potentials: bool | Array = False,
        accumulate: bool = False,
        weights: ArrayLike | None = None,
        same_atoms_differ: bool = False,
        probes: ArrayLike | None = None,
        potential_grid: Sequence[int] | None = None,
        grid_region: ArrayLike | None = None,
        atom_energies: bool = False,
        atom_virials: bool = False,
    ) -> Result:
        """Charges may differ from call to call, and without a Lennard-Jones term so may atom count and order.

        `forces` and `potentials` may be arrays to write to or, with `accumulate`, to add to. With `weights`, the
        charges are one array for each state; `same_atoms_differ` promises that no atoms differ between them but those
        that did before, which avoids a GPU sync. `probes` are points at which to find the potential and the field,
        and `potential_grid` is the shape of a grid that takes the mesh's smooth potential. It spans the cell or
        `grid_region`, whose rows are an origin and three vectors.

        While a CUDA graph is captured it does not wait, and returns GPU arrays that each replay fills.
        """
        atoms = Atoms.check(positions, charges)
        call = self._make_call(atoms, accumulate, energy, virial, terms, same_atoms_differ)
        call.add_forces(atoms, forces, potentials)
        call.add_optional_outputs(atoms, probes, potential_grid, grid_region, atom_energies, atom_virials)
        with self._lock:
            self._prepare_call(call, atoms.positions, forces)
            if not self._plan.is_capturing_graph():
                call.add_states(atoms, weights, np.empty(atoms.state_count) if energy and atoms.state_count else None)
                self._submit_call(atoms, call, may_block=True)
                return self._finish_call()
            call.add_states(atoms, weights, None)
            if energy or virial:
                call.device_result = allocate_array(atoms.positions, (call.device_result_size,), "double")
            self._submit_call(atoms, call)
            self._retain_arrays(call)
            return call.make_captured_result(self.parameters)

    def enqueue(
        self,
        positions: ArrayLike,
        charges: ArrayLike,
        *,
        terms: Iterable[str] | None = None,
        energy: bool = True,
        forces: bool | Array = True,
        virial: bool = False,
        potentials: bool | Array = False,
        accumulate: bool = False,
        weights: ArrayLike | None = None,
        same_atoms_differ: bool = False,
        probes: ArrayLike | None = None,
        potential_grid: Sequence[int] | None = None,
        grid_region: ArrayLike | None = None,
        atom_energies: bool = False,
        atom_virials: bool = False,
        device_result: Array | None = None,
        state_energies: Array | None = None,
        device_cell: Array | None = None,
        positions_ready: int = 0,
        forces_ready: int = 0,
    ) -> None:
        """Starts `compute`. With GPU arrays it does not block, and a CUDA graph can capture it.

        `device_result` is 15 float64 on the GPU that take the energy, its five terms and the virial. If the plan
        has a Lennard-Jones term it is 18, and ends with that term's three energies. `state_energies` is an array that
        takes those. `device_cell` is a (3, 3) GPU array that overrides the plan's cell. The last two are addresses of
        CUDA events, to wait for and to record. The plan holds a reference to every array until its work has ended, or
        its graph is destroyed.
        """
        atoms = Atoms.check(positions, charges)
        if device_cell is not None and tuple(device_cell.shape) != (3, 3):
            raise ValueError(f"device_cell must have shape (3, 3), not {tuple(device_cell.shape)}")
        call = self._make_call(atoms, accumulate, energy, virial, terms, same_atoms_differ)
        call.device_result, call.device_cell = device_result, device_cell
        call.add_forces(atoms, forces, potentials)
        call.add_states(atoms, weights, state_energies)
        call.add_optional_outputs(atoms, probes, potential_grid, grid_region, atom_energies, atom_virials)
        with self._lock:
            self._prepare_call(call, atoms.positions, forces)
            call.check_device_result()
            self._submit_call(atoms, call, positions_ready, forces_ready)
            self._retain_arrays(call)

    def wait(self) -> Result:
        """Returns the result of this thread's last `enqueue`, or raises the first error since the last wait.

        A thread that has no unfinished call gets the plan's last, so one thread may enqueue and another wait.
        """
        with self._lock:
            result = self._take_outcome()
            if result is not None:
                return result
            self._leave_capture_stream()
            return self._finish_call()

    def ready(self) -> bool:
        """Whether `wait` would return without blocking."""
        with self._lock:
            self._leave_capture_stream()
            return threading.current_thread() in self._outcomes or self._plan.ready()

    def statistics(self) -> Statistics:
        with self._lock:
            self._leave_capture_stream()
            return Statistics.from_core(self._plan.statistics())

    def estimate_error(self, positions: ArrayLike, charges: ArrayLike) -> Errors:
        """Measures the error of the whole sum on these atoms, against a far more accurate one."""
        atoms = Atoms.check(positions, charges)
        with self._lock:
            return Errors(*self._plan.estimate_error(*atoms.export_dlpack(self._stream)))

    def check_accuracy(self, positions: ArrayLike, charges: ArrayLike) -> float:
        """Estimates the error on these atoms, and returns what remains of it in the tolerance's units.

        If it exceeds the tolerance, the plan takes a finer grid and window or double precision, never another split.
        That makes captured graphs stale. The parameters must come from a tolerance.
        """
        atoms = Atoms.check(positions, charges)
        with self._lock:
            self._leave_capture_stream()
            self._parameters = None
            return self._plan.check_accuracy(*atoms.export_dlpack(self._stream))

    def set_cell(self, cell: ArrayLike) -> bool:
        """Never changes the split. Returns whether the plan took a new grid or window to keep its tolerance."""
        with self._lock:
            self._leave_capture_stream()
            self._parameters = None
            return self._plan.set_cell(as_cell_rows(cell))

    def set_parameters(self, parameters: Parameters) -> None:
        with self._lock:
            self._leave_capture_stream()
            self._parameters = None
            self._plan.set_parameters(check_parameters(parameters))

    def set_exclusions(self, exclusions: ArrayLike | None, scales: ArrayLike = 0.0) -> None:
        pairs = as_exclusion_arrays(exclusions, scales)
        with self._lock:
            self._leave_capture_stream()
            self._plan.set_exclusions(*pairs)
            if self._exclusions is not None:
                self._exclusions = pairs[0].copy(), pairs[1].copy()

    def set_lennard_jones(self, lennard_jones: LennardJones | None) -> None:
        """Replaces or removes the Lennard-Jones term. That makes captured graphs stale."""
        exported = export_lennard_jones(lennard_jones)
        with self._lock:
            self._leave_capture_stream()
            self._plan.set_lennard_jones(exported)
            self._options["lennard_jones"] = exported

    def reset_neighbour_lists(self) -> None:
        """Discards the neighbour lists, so that the following calls give the bits that they would on a new plan."""
        with self._lock:
            self._leave_capture_stream()
            self._plan.reset_neighbour_lists()

    @property
    def cell(self) -> NDArray[np.float64]:
        with self._lock:
            return np.array(self._plan.cell())

    @property
    def parameters(self) -> Parameters:
        with self._lock:
            if self._parameters is None:
                self._parameters = self._read_parameters()
            return self._parameters

    @property
    def device(self) -> str:
        return self._device

    @property
    def precision(self) -> Precision:
        """The one requested, unless only double precision can keep the tolerance."""
        return self._plan.precision()

    def _make_call(
        self,
        atoms: Atoms,
        accumulate: bool,
        energy: bool,
        virial: bool,
        terms: Iterable[str] | None,
        same_atoms_differ: bool,
    ) -> Call:
        flags = bool(accumulate), bool(energy), bool(virial)
        return Call(atoms, self._output_precision, *flags, make_term_mask(terms), bool(same_atoms_differ))

    # The remaining methods need the lock.

    def _read_parameters(self) -> Parameters:
        return Parameters.from_dict(self._plan.parameters())

    def _prepare_call(self, call: Call, *arrays: Array) -> None:
        """Finishes another thread's pending call, adopts the arrays' stream, and raises this thread's stored error."""
        call.has_lennard_jones = self._options["lennard_jones"] is not None
        if self._pending is not None and self._pending.thread is not threading.current_thread():
            self._store_outcome()
        self._adopt_device_and_stream(*arrays)
        if self._outcomes and isinstance(self._outcomes.get(threading.current_thread()), Exception):
            self._take_outcome()

    def _submit_call(
        self, atoms: Atoms, call: Call, positions_ready: int = 0, forces_ready: int = 0, may_block: bool = False
    ) -> None:
        stream = self._stream
        try:
            is_refined = self._plan.enqueue(
                *atoms.export_dlpack(stream),
                call.export_outputs(stream),
                call.accumulate,
                call.energy,
                call.virial,
                call.terms,
                call.weights,
                call.same_atoms_differ,
                export_dlpack(call.probes, stream),
                (call.grid_shape, call.grid_region[0], call.grid_region[1:]),
                export_dlpack(call.device_result, stream),
                export_dlpack(call.device_cell, stream),
                positions_ready,
                forces_ready,
                may_block,
            )
        except BaseException:
            self._parameters = None
            self._retain_arrays(call)  # Some of its kernels may have been launched.
            raise
        if is_refined:
            self._parameters = None
        self._pending = _PendingCall(call, self.parameters, threading.current_thread())
        if self._outcomes:
            self._outcomes.pop(self._pending.thread, None)

    def _retain_arrays(self, call: Call) -> None:
        self._in_flight.add(self._plan, call)
        self._was_captured |= self._plan.is_capturing_graph()

    def _finish_call(self, call: Call | None = None) -> Result:
        """Waits for the device, and returns the result of `call` or else of the pending call."""
        pending, self._pending = self._pending, None
        sums, is_refined = self._plan.wait()
        if is_refined:
            self._parameters = None
        self._in_flight.clear()
        if call is None and pending is not None:
            return pending.call.make_result(*sums, pending.parameters)
        return (call or Call()).make_result(*sums, self.parameters)

    def _store_outcome(self) -> None:
        """Finishes any pending call, and keeps its result or its error for its thread's `wait`."""
        if self._pending is None:
            return
        thread = self._pending.thread
        self._leave_capture_stream()
        try:
            self._outcomes[thread] = self._finish_call()
        except (ValueError, MemoryError, RuntimeError) as error:
            self._outcomes[thread] = error.with_traceback(None)

    def _take_outcome(self) -> Result | None:
        outcome = self._outcomes.pop(threading.current_thread(), None)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _adopt_device_and_stream(self, *arrays: Array) -> None:
        """Adopts the device and the current stream of the first of `arrays` that is on a GPU."""
        array = next(filter(is_on_gpu, arrays), None)
        if array is None:
            return self._leave_capture_stream()
        device = get_device(array)
        if device != self._device and self._exclusions is not None:
            self._store_outcome()
            axes = get_periodic_axes(None, self.parameters.open_axis)
            self._plan = _create_plan(self._plan.cell(), axes, self.parameters, device, self._exclusions, self._options)
            self._device, self._parameters, self._get_current_stream = device, None, None
            self._stream = self._options["stream"]
        if device == self._device and self._uses_current_stream:
            self._get_current_stream = make_stream_getter(array) or self._get_current_stream
            self._adopt_current_stream()

    def _leave_capture_stream(self) -> None:
        """A graph is replayed on the current stream, which need not be the one that it was captured on."""
        if self._was_captured:
            self._adopt_current_stream()

    def _adopt_current_stream(self) -> None:
        if self._get_current_stream is None:
            return
        stream, owner = self._get_current_stream()
        if stream != self._stream:
            self._plan.set_stream(stream)
        self._stream, self._stream_owner = stream, owner


def check_parameters(parameters: Parameters) -> Parameters:
    if not isinstance(parameters, Parameters):
        raise TypeError(f"the parameters must be an ewaldine.Parameters, not {type(parameters).__name__}")
    return parameters
