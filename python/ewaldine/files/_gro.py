"""GROMACS's text coordinates: GRO and GROMOS-96."""

import re
from collections.abc import Iterator

import numpy as np

from ewaldine.files._contents import Contents, Floats, FrameReader, RawFrame, Topology
from ewaldine.files._errors import FormatError, TruncationError, quote_line
from ewaldine.files._source import Source
from ewaldine.files._text import read_lines, restore_decimals, wrap_lines

_G96_LABEL_WIDTH = 24
_BOX_FIELD_WITHOUT_SEPARATOR = re.compile(r"\.\d{5}(?=-?\d+\.)")


def _parse_box(line: str) -> Floats:
    """The order is xx yy zz, and then optionally xy xz yx yz zx zy."""
    numbers = [*map(float, _BOX_FIELD_WITHOUT_SEPARATOR.sub(r"\g<0> ", line).split())]
    if len(numbers) not in (3, 9):
        raise FormatError(f"expected a box of 3 or 9 numbers, found {quote_line(line)}")
    return np.array([*numbers, *[0] * 6])[[0, 3, 4, 5, 1, 6, 7, 8, 2]].reshape(3, 3)


def _split_gro_frames(source: Source) -> Iterator[list[str]]:
    with source.open_text() as stream:
        for title in stream:
            count_line = next(stream, "")
            # A title may be blank, and so may any number of lines before it.
            while count_line and not title.strip() and not count_line.strip().isdigit():
                title, count_line = count_line, next(stream, "")
            if not count_line:
                if title.strip():
                    raise TruncationError
                return
            source.check_atom_count(int(count_line), 20)
            lines = read_lines(stream, int(count_line) + 1)
            if not lines[-1].endswith("\n") and len(lines[-1].split()) not in (3, 9):
                raise TruncationError
            yield [title, count_line, *lines]


def _parse_gro_frame(lines: list[str], has_topology: bool) -> RawFrame:
    from MDAnalysis.coordinates.GRO import GROReader

    cell = _parse_box(lines[-1])
    positions = restore_decimals(GROReader(wrap_lines(lines), convert_units=False).ts.positions)
    time = re.search(r"\bt= *(-?\d+\.?\d*)", lines[0])
    topology = None
    if has_topology:
        atoms = lines[2:-1]
        labels = {"names": [a[10:15].strip() for a in atoms], "resnames": [a[5:10].strip() for a in atoms]}
        topology = Topology(np.zeros(len(atoms)), {**labels, "resids": [int(a[:5]) for a in atoms]})
    return RawFrame(positions, cell, time=float(time[1]) if time else None, topology=topology)


def read_gro(source: Source) -> Contents:
    is_topology = source.hints is None
    frames = FrameReader.from_chunks(lambda: _split_gro_frames(source), lambda x: _parse_gro_frame(x, is_topology))
    return Contents.from_systems(frames) if is_topology else Contents(frames=frames)


def _split_g96_frames(source: Source) -> Iterator[dict[str, list[str]]]:
    """Yields the lines of each frame's blocks, by block name. A block that repeats starts the next frame."""
    blocks: dict[str, list[str]] = {}
    name, had_box = "", False
    with source.open_text() as stream:
        for line in stream:
            text = line.strip()
            if not text or text.startswith("#"):
                continue
            if name and text != "END":
                blocks[name].append(line)
            elif name:
                name = ""
            else:
                name = text
                if name in blocks or (name == "TIMESTEP" and blocks.keys() & {"POSITION", "POSITIONRED"}):
                    had_box = "BOX" in blocks
                    yield blocks
                    blocks = {}
                blocks[name] = []
    if name or not blocks.keys() & {"POSITION", "POSITIONRED"} or (had_box and "BOX" not in blocks):
        raise TruncationError
    yield blocks


def _parse_g96_frame(blocks: dict[str, list[str]]) -> RawFrame:
    rows = blocks.get("POSITIONRED") or [line[_G96_LABEL_WIDTH:] for line in blocks["POSITION"]]
    positions = np.loadtxt(rows, usecols=(0, 1, 2), ndmin=2)
    cell = _parse_box(blocks["BOX"][0]) if "BOX" in blocks else None
    time = float(blocks["TIMESTEP"][0].split()[1]) if "TIMESTEP" in blocks else None
    return RawFrame(positions, cell, time=time)


def read_g96(source: Source) -> Contents:
    """ASE's reader fails on POSITIONRED blocks and merges frames, and the other libraries have none."""
    return Contents(frames=FrameReader.from_chunks(lambda: _split_g96_frames(source), _parse_g96_frame))
