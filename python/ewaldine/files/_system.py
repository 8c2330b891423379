"""Combines a topology, coordinate files and the user's overrides into complete frames."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ewaldine import COULOMB_CONSTANT
from ewaldine._arrays import get_periodic_axes
from ewaldine.files._bonds import build_exclusions
from ewaldine.files._cells import build_cell, orient_cell
from ewaldine.files._charges import NO_CHARGES, assign_charges
from ewaldine.files._clashes import ClashDetector
from ewaldine.files._contents import (
    DeferredTopology,
    Exclusions,
    Floats,
    FrameReader,
    RawFrame,
    TopologyHints,
)
from ewaldine.files._errors import FileError, FormatError
from ewaldine.files._formats import read_file
from ewaldine.files._selection import select_atoms
from ewaldine.files._source import Source


@dataclass(frozen=True, eq=False)
class Frame:
    positions: Floats
    cell: Floats
    """Three row vectors. They are zero for a molecule without a cell."""
    periodic: tuple[bool, ...]
    charges: Floats
    exclusions: NDArray[np.int64]
    """The system's, unless each frame of the file is a molecule of its own."""
    exclusion_scales: Floats
    exclusion_rule: str
    time: float | None
    """In ps, where the file has it."""
    file: Path
    number: int
    """The index among the frames of all files."""


class _FrameFile(NamedTuple):
    source: Source
    format_name: str
    frames: FrameReader


class System:
    """Charges, exclusions and frames. `positions`, `cell` and `periodic` are the first frame's."""

    def __init__(
        self,
        paths: Sequence[Path],
        cell: ArrayLike | None,
        periodic: Sequence[bool] | None,
        bond_scales: Sequence[float] | None,
        charges: Mapping[str, float],
        allow_clashes: bool,
    ) -> None:
        if bond_scales is not None and (len(bond_scales) != 3 or not np.isfinite(bond_scales).all()):
            raise ValueError(f"bond_scales must be three finite numbers, not {bond_scales}")
        self._given_cell = None if cell is None else build_cell(cell)
        self._given_periodic = None if periodic is None else tuple(get_periodic_axes(periodic))
        self._bond_scales, self._given_charges, self._allow_clashes = bond_scales, charges, allow_clashes

        source = Source(paths[0])
        format_name, contents = read_file(source)
        topology, self._settings = contents.topology, contents.settings
        if topology is None:
            raise FileError(source.path, f"this {format_name} has no charges; give the topology first")
        self.input_paths = [*paths, *contents.include_paths]
        self.coulomb_constant: float = COULOMB_CONSTANT / self._settings.relative_permittivity
        atom_count = topology.atom_count if isinstance(topology, DeferredTopology) else len(topology.charges)
        self._hints = TopologyHints(atom_count, self._settings)

        self._files: list[_FrameFile] = []
        self._xsc_cell: Floats | None = None
        for path in paths[1:]:
            self._add_coordinates(Source(path, self._hints))
        self._has_own_frames = not self._files
        if self._has_own_frames:
            if contents.frames is None:
                raise FileError(source.path, f"this {format_name} has no coordinates; add a file with them after it")
            self._files = [_FrameFile(source, format_name, contents.frames)]

        with source.translate_parser_errors(format_name):
            if isinstance(topology, DeferredTopology):
                topology = topology.build(self._read_first_raw_frame())
            self._topology = topology
            # A simulation with variable charges may start from a topology that has none.
            has_charges = bool(charges) or np.any(topology.charges)
            frame_charges = None if has_charges else self._read_first_raw_frame().charges
            self.charges = assign_charges(topology, charges) if frame_charges is None else frame_charges
            if not self.charges.any():
                raise FormatError(NO_CHARGES)
            if bond_scales is not None and not len(topology.bonds) and set(bond_scales) != {1}:
                raise FormatError("it has no bonds for --bond-scales to act on; use a topology that has them")
            self._exclusions = build_exclusions(topology, bond_scales)
        self.exclusions, self.exclusion_scales = self._exclusions.pairs, self._exclusions.scales

    def _add_coordinates(self, source: Source) -> None:
        format_name, contents = read_file(source)
        if contents.frames is not None:
            self._files.append(_FrameFile(source, format_name, contents.frames))
        elif contents.cell is None:
            raise FileError(source.path, f"this {format_name} has no coordinates; give one topology, and give it first")
        elif self._xsc_cell is not None:
            raise FileError(source.path, "it is the second XSC file; pass at most one")
        else:
            self._xsc_cell = contents.cell

    def __len__(self) -> int:
        return sum(file.frames.count for file in self._files)

    def get_frame_range(self, start: int | None = None, stop: int | None = None, step: int | None = None) -> range:
        """Returns the indices of a slice of the frames. It must stop before any truncated or corrupt frame."""
        if step is not None and step < 1:
            raise ValueError(f"the frame step must be at least 1, not {step}")
        end = 0
        for source, _, frames in self._files:
            end += frames.count
            if frames.defect and not (stop is not None and 0 <= stop <= end):
                remedy = f"; read the complete frames with --frames :{end}" if end else ""
                raise FileError(source.path, f"it is {frames.defect} after {frames.count} frames{remedy}")
        return range(len(self))[start:stop:step]

    def frames(self, start: int | None = None, stop: int | None = None, step: int | None = None) -> Iterator[Frame]:
        """Reads a slice of the frames, one at a time. Those without positions, as in a TRR file, are skipped."""
        detector = ClashDetector()
        for file, number, raw in self._read_raw_frames(self.get_frame_range(start, stop, step)):
            try:
                frame = self._complete_frame(raw, file, number)
                if not self._allow_clashes:
                    detector.check(frame.positions, frame.cell, frame.periodic, frame.exclusions)
            except FormatError as error:
                raise FileError(file.source.path, f"frame {number}: {error}" if number else str(error)) from None
            yield frame

    def _read_raw_frames(self, requested: range) -> Iterator[tuple[_FrameFile, int, RawFrame]]:
        offset = 0
        for file in self._files:
            ends = offset, offset + file.frames.count
            numbers = requested[slice(*(len(range(requested.start, end, requested.step)) for end in ends))]
            if numbers:
                frames = file.frames.read(range(numbers.start - offset, numbers.stop - offset, numbers.step))
            for number in numbers:
                with file.source.translate_parser_errors(file.format_name):
                    raw = next(frames)
                    if raw is not None and not (self._has_own_frames and raw.topology is not None):
                        self._hints.check_atom_count(len(raw.positions))
                if raw is not None:
                    yield file, number, raw
            offset += file.frames.count

    def _read_first_raw_frame(self) -> RawFrame:
        for _, _, raw in self._read_raw_frames(range(len(self))):
            return raw
        raise self._make_no_frames_error()

    def _make_no_frames_error(self) -> FileError:
        return FileError(
            self._files[0].source.path, "it has no complete frame with positions; pass a file with coordinates"
        )

    def _complete_frame(self, raw: RawFrame, file: _FrameFile, number: int) -> Frame:
        charges, exclusions = self._get_charges_and_exclusions(raw)
        positions, periodic = np.asarray(raw.positions, np.float64), self._get_periodicity(raw)
        cell = self._get_cell(raw, file.frames, any(periodic))
        if self._settings.has_wrapped_slab and periodic == self._settings.periodic:
            positions = _unwrap_slab(positions, cell)
        rule = exclusions.rule
        return Frame(
            positions,
            cell,
            periodic,
            charges,
            exclusions.pairs,
            exclusions.scales,
            rule,
            raw.time,
            file.source.path,
            number,
        )

    def _get_charges_and_exclusions(self, raw: RawFrame) -> tuple[Floats, Exclusions]:
        for name, value in self._topology.parameters.items():
            if raw.parameters.get(name, value) != value:
                raise FormatError(
                    f"it sets the parameter {name}, on which the charges depend, to {raw.parameters[name]:g}, but the "
                    f"first frame has {value:g}; compute it in a separate run"
                )
        if self._has_own_frames and raw.topology is not None:
            if raw.topology is self._topology:
                return self.charges, self._exclusions
            return assign_charges(raw.topology, self._given_charges), build_exclusions(raw.topology, self._bond_scales)
        # A dump rounds constant charges to six digits.
        if raw.charges is None or self._given_charges or np.allclose(raw.charges, self.charges, rtol=5e-6, atol=0):
            return self.charges, self._exclusions
        return raw.charges, self._exclusions

    def _get_periodicity(self, raw: RawFrame) -> tuple[bool, ...]:
        periodic = self._given_periodic or self._settings.periodic or raw.periodic or (True, True, True)
        if isinstance(periodic, str):
            raise FormatError(f"{periodic}; override its boundary conditions with --periodic")
        if sum(periodic) == 1:
            raise FormatError(
                f"it is periodic along {'xyz'[periodic.index(True)]}, one axis only, but must be periodic along 0, 2 "
                "or 3 axes; override that with --periodic"
            )
        if not any(periodic) and self._given_periodic is None and self._given_cell is not None:
            return True, True, True
        return periodic

    def _get_cell(self, raw: RawFrame, frames: FrameReader, is_required: bool) -> Floats:
        if self._given_cell is not None:
            return self._given_cell
        cell = None if isinstance(raw.cell, np.ndarray) and not raw.cell.any() else raw.cell
        if self._xsc_cell is not None:
            is_variable = isinstance(cell, np.ndarray) and frames.is_trajectory
            return orient_cell(np.asarray(cell), self._xsc_cell) if is_variable else self._xsc_cell
        # A topology's cell is that of the initial structure, so it cannot replace a trajectory's.
        if cell is None and frames.count == 1 and not frames.is_trajectory:
            cell = self._settings.default_cell
        if isinstance(cell, np.ndarray):
            return cell
        if not is_required:
            return np.zeros((3, 3))
        if cell is None:
            raise FormatError("the file has no periodic cell; give it with --cell, or pass --periodic none")
        raise FormatError(f"{cell}; give the cell with --cell")

    @functools.cached_property
    def _first_frame(self) -> Frame:
        for frame in self.frames(stop=len(self)):
            return frame
        raise self._make_no_frames_error()

    @property
    def positions(self) -> Floats:
        return self._first_frame.positions

    @property
    def cell(self) -> Floats:
        return self._first_frame.cell

    @property
    def periodic(self) -> tuple[bool, ...]:
        return self._first_frame.periodic

    def select(self, selection: str) -> NDArray[np.int64]:
        """Returns the indices of the atoms that an MDAnalysis selection matches in the first frame."""
        cell = self.cell if any(self.periodic) else None
        return select_atoms(selection, self._topology.labels, self.charges, self.positions, cell)


def _unwrap_slab(positions: Floats, cell: Floats) -> Floats:
    """Shifts atoms by the third cell vector, so that the widest gap along z lies outside the slab."""
    fractions = positions[:, 2] / cell[2, 2]
    wrapped = np.sort(fractions % 1)
    gaps = np.diff(wrapped, prepend=wrapped[-1] - 1)
    middle = wrapped[gaps.argmax()] - gaps.max() / 2
    return np.asarray(positions - np.floor(fractions - middle)[:, None] * cell[2])


def load(
    topology: str | PathLike[str],
    *coordinates: str | PathLike[str],
    cell: ArrayLike | None = None,
    periodic: Sequence[bool] | None = None,
    bond_scales: Sequence[float] | None = None,
    charges: Mapping[str, float] | None = None,
    allow_clashes: bool = False,
) -> System:
    """Reads a file with charges, and any files with coordinates, as the command line does.

    `cell` and `periodic` replace the files'. `bond_scales` replace their exclusions: they are the scales of pairs that
    are one, two and three bonds apart. `charges` maps atom names, types or elements to charges. `allow_clashes` accepts
    frames in which many atoms overlap through their periodic images.
    """
    paths = [Path(path) for path in (topology, *coordinates)]
    return System(paths, cell, periodic, bond_scales, charges or {}, allow_clashes)
