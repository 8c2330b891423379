"""What a reader returns."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ewaldine.files._errors import FormatError, TruncationError

NM_PER_ANGSTROM = 0.1
NM_PER_BOHR = 0.0529177210544

Floats = NDArray[np.float64]
Cell = Floats | str | None
"""Three row vectors in nm, the reason why the file's cell cannot be used, or None if the file has none."""
Periodicity = tuple[bool, ...] | str | None
"""A flag for each cell vector, the reason why the file's boundary conditions cannot be used, or None if unstated."""
_Chunk = TypeVar("_Chunk")


@dataclass(frozen=True, eq=False)
class Exclusions:
    pairs: NDArray[np.int64]
    scales: Floats
    rule: str
    """Their origin, for the report."""

    @classmethod
    def from_dict(cls, scales: dict[tuple[int, int], float], rule: str) -> "Exclusions":
        return cls(np.array(list(scales), np.int64).reshape(-1, 2), np.array(list(scales.values()), float), rule)


@dataclass(frozen=True, eq=False)
class Topology:
    charges: Any
    """Zeros if the file has none."""
    labels: dict[str, Any] = field(default_factory=dict)
    """Each atom's names, types, elements, resnames, resids and segids, or some of them."""
    bonds: Any = ()
    hosts: Any = None
    """For each atom its own index or, for a virtual site, that of the atom whose exclusions it shares."""
    build_exclusions: Callable[[], Exclusions] | None = None
    """Set if the file lists its exclusions."""
    bond_scales: Sequence[float] = (0, 0, 1)
    """Otherwise, the scales of pairs that are one, two and three bonds apart."""
    bond_scales_origin: str = "by default"
    extra_exclusions: Any = ()
    """Pairs that are excluded whatever the bond scales."""
    parameters: Mapping[str, float] = field(default_factory=dict)
    """The values of the global parameters on which the charges depend."""


@dataclass(frozen=True, eq=False)
class RawFrame:
    """A frame as its file states it."""

    positions: NDArray[Any]
    cell: Cell = None
    periodic: Periodicity = None
    time: float | None = None
    """In ps."""
    topology: Topology | None = None
    """Set if each frame is a system of its own. It is used unless another file is the topology."""
    charges: Floats | None = None
    """Set if the simulation wrote this frame's charges. They replace any topology's."""
    parameters: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class DeferredTopology:
    """A topology that is built from the first frame, once that is known to have `atom_count` atoms."""

    atom_count: int
    build: Callable[[RawFrame], Topology]


@dataclass(frozen=True)
class FrameReader:
    count: int
    """Of the complete frames."""
    read: Callable[[range], Iterator[RawFrame | None]]
    """Yields the frames with these indices, and None for one without positions."""
    is_trajectory: bool = False
    defect: str = ""
    """The word "truncated" or "corrupt", if the complete frames are not the whole file."""

    @classmethod
    def from_frames(cls, *frames: RawFrame) -> "FrameReader":
        return cls(len(frames), lambda indices: (frames[index] for index in indices))

    @classmethod
    def from_chunks(
        cls, split: Callable[[], Iterator[_Chunk]], parse: Callable[[_Chunk], RawFrame], is_trajectory: bool = False
    ) -> "FrameReader":
        """For a file without a frame index. `split` yields each frame's text: once to count, and once per `read`."""
        count, defect = 0, ""
        try:
            for _ in split():
                count += 1
        except TruncationError:
            if count == 0:
                raise
            defect = "truncated"
        if count == 0:
            raise FormatError("it has no atoms; it must have at least one frame with atom records")

        def read(indices: range) -> Iterator[RawFrame]:
            return map(parse, itertools.islice(split(), indices.start, indices.stop, indices.step))

        return cls(count, read, is_trajectory, defect)


@dataclass(frozen=True)
class Settings:
    """What a topology states about its simulation. It applies to the frames of every file."""

    periodic: Periodicity = None
    relative_permittivity: float = 1.0
    has_wrapped_slab: bool = False
    """Whether the simulation wrapped its atoms along the axis that `periodic` opens."""
    default_cell: Cell = None
    """For a single structure that has no cell."""
    cell_angles: Sequence[float] | None = None
    """For coordinates that store only the cell's edges."""
    lammps_units: str | None = None


@dataclass(frozen=True)
class TopologyHints:
    """What readers of coordinates need to know about the topology."""

    atom_count: int
    settings: Settings

    def check_atom_count(self, atom_count: int) -> None:
        if atom_count != self.atom_count:
            raise FormatError(
                f"it has {atom_count} atoms, but the topology has {self.atom_count}; pass files of the same system"
            )


@dataclass(frozen=True)
class Contents:
    topology: Topology | DeferredTopology | None = None
    frames: FrameReader | None = None
    cell: Floats | None = None
    """Of a file that holds nothing else."""
    settings: Settings = Settings()
    include_paths: Sequence[Path] = ()

    @classmethod
    def from_systems(cls, frames: FrameReader, settings: Settings | None = None) -> "Contents":
        """For a file whose frames have topologies. The first of them stands for the file."""
        first = next(frames.read(range(1)))
        assert first is not None
        frames = frames if frames.count > 1 or frames.defect else FrameReader.from_frames(first)
        return cls(first.topology, frames, settings=settings or Settings())


def sort_pair(i: int, j: int) -> tuple[int, int]:
    return (i, j) if i < j else (j, i)


def convert_to_nm(positions: Any) -> Floats:
    """From angstrom, in double precision."""
    return np.asarray(np.multiply(positions, NM_PER_ANGSTROM, dtype=np.float64))
