from collections.abc import Sequence
from typing import Any, NoReturn

from numpy.typing import NDArray

from ewaldine._arrays import Precision
from ewaldine._parameters import Parameters

VERSION: str
COULOMB_CONSTANT: float
DEFAULT_TOLERANCE: float
MAX_ATOMS: int
MAX_STATES: int
MAX_EXCLUSIONS: int
MAX_LENNARD_JONES_TYPES: int
MAX_SYSTEMS: int
MAX_GRID_POINTS: float

_Matrix = Sequence[Sequence[float]]
_Statistics = tuple[tuple[float, ...], int, int, float, int, int]

def devices() -> list[tuple[str, str, int]]: ...
def validate(parameters: Parameters, /) -> None: ...
def describe(parameters: Parameters, /) -> str: ...
def choose_parameters(
    positions: object,
    charges: object,
    cell: _Matrix,
    periodic: Sequence[bool],
    setup: Setup,
    tolerance: float,
    cutoff: float | None,
    alpha: float | None,
    split: str | None,
    interaction: str,
    thickness: float | None,
    probes: object,
    ranks: Ranks | None = None,
) -> dict[str, Any]: ...
def pair_polynomial(parameters: Parameters, precision: str, /) -> tuple[float, list[float], list[float]]: ...

class LennardJones:
    def __init__(
        self,
        sigma: NDArray[Any],
        epsilon: NDArray[Any],
        mixing: int,
        types: NDArray[Any],
        c6: NDArray[Any],
        c12: NDArray[Any],
        cutoff: float,
        modifier: int,
        switch_distance: float,
        long_range: int,
        mesh_parameters: Parameters | None,
        listed_pairs: NDArray[Any],
        listed_c6: NDArray[Any],
        listed_c12: NDArray[Any],
    ) -> None: ...

class Setup:
    def __init__(
        self,
        device: str,
        precision: str,
        pairs: NDArray[Any],
        scales: NDArray[Any],
        coulomb_constant: float,
        threads: int,
        stream: int,
        mixed: bool,
        time_stages: bool,
        monitor_accuracy: bool,
        lennard_jones: LennardJones | None,
    ) -> None: ...

class Fence:
    def is_complete(self) -> bool: ...
    def wait(self) -> None: ...

class Plan:
    def __init__(self, cell: _Matrix, periodic: Sequence[bool], parameters: Parameters, setup: Setup, /) -> None: ...
    def enqueue(
        self,
        positions: object,
        charges: object,
        outputs: Sequence[object],
        accumulate: bool,
        energy: bool,
        virial: bool,
        terms: int,
        weights: Sequence[float],
        same_atoms_differ: bool,
        probes: object,
        grid: tuple[Sequence[int], Sequence[float], _Matrix],
        result: object,
        cell: object,
        positions_ready: int,
        forces_ready: int,
        may_block: bool,
    ) -> bool: ...
    def wait(self) -> tuple[tuple[float, tuple[float, ...], list[list[float]]], bool]: ...
    def ready(self) -> bool: ...
    def record_fence(self) -> Fence | None: ...
    def is_capturing_graph(self) -> bool: ...
    def set_stream(self, stream: int, /) -> None: ...
    def statistics(self) -> _Statistics: ...
    def check_accuracy(self, positions: object, charges: object, /) -> float: ...
    def estimate_error(self, positions: object, charges: object, /) -> list[float]: ...
    def set_cell(self, cell: _Matrix, /) -> bool: ...
    def set_parameters(self, parameters: Parameters, /) -> None: ...
    def set_exclusions(self, pairs: NDArray[Any], scales: NDArray[Any], /) -> None: ...
    def set_lennard_jones(self, lennard_jones: LennardJones | None) -> None: ...
    def reset_neighbour_lists(self) -> None: ...
    def cell(self) -> list[list[float]]: ...
    def parameters(self) -> dict[str, Any]: ...
    def device(self) -> str: ...
    def precision(self) -> Precision: ...

class Ranks:
    def __init__(self, messenger: object, rank: int, size: int, cuda_aware: bool, /) -> None: ...
    def fail(self, message: str, /) -> NoReturn: ...

class DistributedPlan:
    def __init__(
        self,
        ranks: Ranks,
        cell: _Matrix,
        periodic: Sequence[bool],
        parameters: Parameters,
        setup: Setup,
        layout: int,
        transport: int,
        /,
    ) -> None: ...
    def compute(
        self,
        positions: object,
        charges: object,
        outputs: Sequence[object],
        accumulate: bool,
        energy: bool,
        virial: bool,
        terms: int,
        weights: Sequence[float],
        /,
    ) -> tuple[tuple[float, tuple[float, ...], list[list[float]]], bool]: ...
    def set_cell(self, ranks: Ranks, cell: _Matrix, /) -> bool: ...
    def set_parameters(self, parameters: Parameters, /) -> None: ...
    def cell(self) -> list[list[float]]: ...
    def parameters(self) -> dict[str, Any]: ...
    def choices(self) -> list[int]: ...
    def traffic(self) -> list[int]: ...

class Stages:
    def __init__(self, plan: Plan, state: int, /) -> None: ...
    def window_weights(self, positions: object, charges: object, /) -> tuple[NDArray[Any], ...]: ...
    def spread(self, positions: object, charges: object, /) -> None: ...
    def forward_fft(self) -> None: ...
    def solve(self) -> None: ...
    def inverse_fft(self) -> None: ...
    def gather(self, forces: object, potentials: object, accumulate: bool, weight: float) -> None: ...
    def read(self, fourier: bool, array: object) -> None: ...
    def write(self, fourier: bool, array: object, /) -> None: ...

class BatchPlan:
    def __init__(
        self, tolerance: float, parameters: object, device: str, precision: str, coulomb_constant: float
    ) -> None: ...
    def run(
        self,
        positions: object,
        charges: object,
        cells: object,
        systems: object,
        direction: Sequence[object] | None,
        outputs: Sequence[object],
        threads: int,
        stream: int,
        wait: bool,
        workspace: object,
    ) -> None: ...
    def workspace_bytes(self, atoms: int, systems: int, differentiates: bool, /) -> int: ...

def match_accuracy(
    positions: object, charges: object, cell: _Matrix, rival: object, setup: Setup, strain: float
) -> dict[str, Any]: ...
def tune(
    positions: object,
    charges: object,
    cell: _Matrix,
    periodic: Sequence[bool],
    setup: Setup,
    tolerance: float,
    cutoff: float | None,
    alpha: float | None,
    split: str | None,
    strain: float,
    smoothness: int,
    seconds: float,
    interaction: str,
    thickness: float | None,
) -> dict[str, Any]: ...
def time_step(
    positions: object,
    charges: object,
    cell: _Matrix,
    parameters: Parameters,
    setup: Setup,
    terms: int,
    energy_and_virial: bool,
    new_cell: bool,
    step_length: float,
    seconds: float,
    sorts: int,
    graph: bool,
    /,
) -> tuple[float, int, _Statistics]: ...
def to_text(table: object, per_line: int, width: int, decimals: int, /) -> bytes: ...
