"""A map, and its files."""

from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ewaldine.cli._output import write_rows
from ewaldine.cli._units import BOHR

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Map:
    """Value [x, y, z] is at the origin plus the fractions (x, y, z) / shape of the vectors, in nm."""

    values: Floats
    origin: Floats
    vectors: Floats
    units: str

    @property
    def steps(self) -> Floats:
        return np.asarray(self.vectors / np.array(self.values.shape)[:, None])


def _format_numbers(values: Any) -> str:
    return " ".join(f"{value:.8f}" for value in values)


def write_dx(stream: IO[bytes], grid: Map) -> None:
    """In APBS's dialect of OpenDX, which every viewer reads."""
    counts = " ".join(map(str, grid.values.shape))
    lines = [
        f"# Electrostatic potential in {grid.units}, with lengths in angstrom",
        f"object 1 class gridpositions counts {counts}",
        f"origin {_format_numbers(10 * grid.origin)}",
        *(f"delta {_format_numbers(10 * step)}" for step in np.diag(np.diag(grid.steps))),
        f"object 2 class gridconnections counts {counts}",
        f"object 3 class array type double rank 0 items {grid.values.size} data follows\n",
    ]
    stream.write("\n".join(lines).encode())
    full_rows, remainder = np.split(grid.values.ravel(), [grid.values.size // 3 * 3])
    write_rows(stream, full_rows.reshape(-1, 3), 6)
    write_rows(stream, remainder[None], 6)
    stream.write(b'attribute "dep" string "positions"\nobject "potential" class field\n')
    stream.write(b'component "positions" value 1\ncomponent "connections" value 2\ncomponent "data" value 3\n')


def write_cube(stream: IO[bytes], grid: Map) -> None:
    def format_line(count: int, values: Any) -> str:
        return f"{count:5d}" + "".join(f" {value / BOHR:11.6f}" for value in values)

    # Some readers need an atom, so there is a dummy at the origin.
    lines = [
        f"Electrostatic potential in {grid.units}",
        "OUTER LOOP: X, MIDDLE LOOP: Y, INNER LOOP: Z",
        format_line(1, grid.origin),
    ]
    lines += [*map(format_line, grid.values.shape, np.diag(np.diag(grid.steps))), format_line(0, [0, *grid.origin]), ""]
    stream.write("\n".join(lines).encode())
    write_rows(stream, grid.values.reshape(-1, grid.values.shape[2]), 5, per_line=6, width=12)


WRITERS = {".dx": write_dx, ".cube": write_cube, ".cub": write_cube}
