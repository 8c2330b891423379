"""One mesh over the ranks of an mpi4py communicator.

Every call but the properties is collective, and bad input on one rank raises on all.
"""

import ctypes
import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple, NoReturn, get_args

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike, NDArray

from ewaldine import _core
from ewaldine._arrays import Array, Atoms, Precision, as_cell_rows, get_choice_index, get_periodic_axes, make_setup
from ewaldine._call import Call, Result, make_term_mask
from ewaldine._parameters import Interaction, Parameters, Split
from ewaldine._plan import COPY_ERROR, check_parameters

Layout = Literal["auto", "replicated", "slabs", "pencils"]
Transport = Literal["auto", "host", "cuda-aware", "direct"]

TERMS = ("mesh", "self", "background")


class Traffic(NamedTuple):
    """Of this rank, in the last step."""

    bytes: int
    messages: int
    grid_bytes: int
    """The grids and buffers that it holds."""


class _Messenger:
    """Passes the library's messages through mpi4py, so that it works with whichever MPI that has."""

    def __init__(self, comm: MPI.Comm) -> None:
        self._comm = comm.Dup()
        self._requests: dict[int, MPI.Request] = {}
        self._tickets = itertools.count()

    def __del__(self) -> None:
        self._comm.free()

    def start(self, is_send: int, peer: int, tag: int, address: int, size: int) -> int:
        ticket = next(self._tickets)
        memory = (MPI.buffer.fromaddress(address, size), MPI.BYTE)
        self._requests[ticket] = self._comm.Isend(memory, peer, tag) if is_send else self._comm.Irecv(memory, peer, tag)
        return ticket

    def finish(self, ticket: int, is_blocking: int) -> bool:
        request = self._requests[ticket]
        is_complete = request.Wait() if is_blocking else request.Test()
        if is_complete:
            del self._requests[ticket]
        return is_complete


def _create_ranks(comm: MPI.Comm) -> _core.Ranks:
    if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
        raise TypeError(f"the communicator must be one of mpi4py's, such as MPI.COMM_WORLD, not {comm!r}")
    query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
    return _core.Ranks(_Messenger(comm), comm.rank, comm.size, bool(query and query()))


@contextmanager
def _propagate_errors(ranks: _core.Ranks, error_type: type[Exception] = Exception) -> Iterator[None]:
    """Raises a local `error_type` on all ranks, so that none blocks in a collective call.

    The library's collective calls raise no TypeError once they have begun.
    """
    try:
        yield
    except error_type as error:
        ranks.fail(str(error))


def choose_parameters(
    comm: MPI.Comm,
    positions: ArrayLike,
    charges: ArrayLike,
    cell: ArrayLike,
    tolerance: float = _core.DEFAULT_TOLERANCE,
    *,
    cutoff: float | None = None,
    alpha: float | None = None,
    split: Split | None = None,
    device: str | None = None,
    precision: Precision = "double",
    periodic: Sequence[bool] | None = None,
    thickness: float | None = None,
    interaction: Interaction = "coulomb",
) -> Parameters:
    """As `ewaldine.choose_parameters`, where each rank passes its own atoms. Rank 0 holds them all while it chooses."""
    ranks = _create_ranks(comm)
    with _propagate_errors(ranks):
        atoms = Atoms.check(positions, charges)
        setup = make_setup(device or atoms.device, precision, None, 0.0, None)
        system = *atoms.export_dlpack(), as_cell_rows(cell), get_periodic_axes(periodic), setup
    with _propagate_errors(ranks, TypeError):
        fields = _core.choose_parameters(*system, tolerance, cutoff, alpha, split, interaction, thickness, None, ranks)
    return Parameters.from_dict(fields)


class Plan:
    """Each rank passes its own atoms, however they are distributed, and gets their forces with the global sums.

    The terms are mesh, self and background: pairs and exclusions stay with the engine. The rest is as in
    `ewaldine.Plan`.
    """

    def __init__(
        self,
        comm: MPI.Comm,
        cell: ArrayLike,
        parameters: Parameters,
        *,
        device: str = "cpu",
        precision: Precision = "double",
        coulomb_constant: float = _core.COULOMB_CONSTANT,
        threads: int | None = None,
        stream: int = 0,
        periodic: Sequence[bool] | None = None,
        layout: Layout = "auto",
        transport: Transport = "auto",
        monitor_accuracy: bool = True,
    ) -> None:
        self._ranks = _create_ranks(comm)
        with _propagate_errors(self._ranks):
            setup = make_setup(
                device, precision, None, 0.0, threads, coulomb_constant, stream, monitor_accuracy=monitor_accuracy
            )
            geometry = as_cell_rows(cell), get_periodic_axes(periodic, check_parameters(parameters).open_axis)
            choices = (
                get_choice_index("layout", layout, get_args(Layout)),
                get_choice_index("transport", transport, get_args(Transport)),
            )
        self._plan = _core.DistributedPlan(self._ranks, *geometry, parameters, setup, *choices)
        self._precision = precision
        self._stream = stream
        self._parameters = Parameters.from_dict(self._plan.parameters())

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
    ) -> Result:
        """All ranks must ask for the same terms and weights."""
        with _propagate_errors(self._ranks):
            atoms = Atoms.check(positions, charges)
            mask = make_term_mask(TERMS if terms is None else terms)
            call = Call(atoms, self._precision, bool(accumulate), bool(energy), bool(virial), mask)
            call.add_forces(atoms, forces, potentials)
            call.add_states(atoms, weights, None)
            arrays = *atoms.export_dlpack(self._stream), call.export_outputs(self._stream)
        with _propagate_errors(self._ranks, TypeError):
            sums, is_refined = self._plan.compute(
                *arrays, call.accumulate, call.energy, call.virial, mask, call.weights
            )
        result = call.make_result(*sums, self._parameters)
        if is_refined:
            self._parameters = Parameters.from_dict(self._plan.parameters())
        return result

    def set_cell(self, cell: ArrayLike) -> bool:
        with _propagate_errors(self._ranks):
            rows = as_cell_rows(cell)
        regridded = self._plan.set_cell(self._ranks, rows)
        self._parameters = Parameters.from_dict(self._plan.parameters())
        return regridded

    def set_parameters(self, parameters: Parameters) -> None:
        with _propagate_errors(self._ranks):
            check_parameters(parameters)
        self._plan.set_parameters(parameters)
        self._parameters = Parameters.from_dict(self._plan.parameters())

    @property
    def cell(self) -> NDArray[np.float64]:
        return np.array(self._plan.cell())

    @property
    def parameters(self) -> Parameters:
        return self._parameters

    @property
    def layout(self) -> str:
        return str(get_args(Layout)[self._plan.choices()[0]])

    @property
    def transport(self) -> str:
        return str(get_args(Transport)[self._plan.choices()[1]])

    @property
    def traffic(self) -> Traffic:
        return Traffic(*self._plan.traffic())
