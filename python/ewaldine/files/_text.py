"""Helpers that the readers of text formats share."""

import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ewaldine.files._contents import Floats
from ewaldine.files._errors import TruncationError, quote_line


def read_lines(stream: Iterator[str], line_count: int) -> list[str]:
    lines = list(itertools.islice(stream, line_count))
    if len(lines) < line_count:
        raise TruncationError
    return lines


def check_last_row(rows: Sequence[str]) -> None:
    """Rejects a table whose last row has no line end, and fewer fields or decimals than the rows before it."""
    if len(rows) < 2 or rows[-1].endswith("\n"):
        return
    *previous, last = (row.split() or [""] for row in rows[-10:])
    decimal_counts = {len(fields[-1].partition(".")[2]) for fields in previous}
    has_fixed_format = len(previous) > 2 and len(decimal_counts) == 1 and min(decimal_counts) > 2
    is_short = has_fixed_format and len(last[-1].partition(".")[2]) < min(decimal_counts)
    if is_short or len(last) < len(previous[-1]):
        raise TruncationError(f"it ends within the line {quote_line(rows[-1])}")


def wrap_lines(lines: Iterable[str]) -> Any:
    """Returns a stream that MDAnalysis's readers take in place of a file name."""
    from MDAnalysis.lib.util import NamedStream

    return NamedStream(io.StringIO("".join(lines)), "frame")


def restore_decimals(values: NDArray[np.float32]) -> Floats:
    """Returns the decimal numbers, of up to seven digits, that a library has rounded to float32."""
    return values.astype(str).astype(np.float64)
