"""The errors that readers raise."""

from pathlib import Path
from typing import Any


class FileError(ValueError):
    """A file cannot be used. The message names the file, the cause and, if there is one, the remedy."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path}: {' '.join(cause.split())}")
        self.path, self.cause = path, cause

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.cause)


class FormatError(Exception):
    """The cause of a FileError, raised by a reader, without the path. The caller adds that."""


class TruncationError(FormatError):
    """The file ends before its data do."""

    def __init__(self, detail: str = "it ends within a frame") -> None:
        super().__init__(f"the file is incomplete: {detail}; replace it with a complete copy")


def quote_line(line: str) -> str:
    """Returns the start of a line, quoted for an error message."""
    text = " ".join(line.split())
    return repr(text if len(text) <= 80 else f"{text[:80]}...")
