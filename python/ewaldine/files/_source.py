"""Opens and decompresses a user's file, and turns its parser's exceptions into a FileError."""

import bz2
import gzip
import lzma
import re
import tempfile
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import IO, Any, TextIO

from ewaldine.files._contents import TopologyHints
from ewaldine.files._errors import FileError, FormatError, TruncationError, quote_line
from ewaldine.files._limits import check_unpacked_size

_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_COMPRESSION_SUFFIXES = ".gz", ".bz2", ".xz"
_CHUNK_SIZE = 2**20
# How Python and NumPy report a field that is not a number.
_CONVERSION_ERROR = re.compile(r"(?:could not convert string|invalid literal for int)[^']*'([^']*)'")


class Source:
    """A user's file. `name` is the path of a regular file with its uncompressed bytes, in which parsers can seek.

    `hints` describe the topology that its coordinates are for. They are None if it is the topology itself.
    """

    def __init__(self, path: Path, hints: TopologyHints | None = None) -> None:
        self.path, self.hints = path, hints
        self.bare_name = (path.stem if path.suffix.lower() in _COMPRESSION_SUFFIXES else path.name).lower()
        self.name = str(path.absolute())  # An absolute path is never taken for a URL.
        with self.translate_parser_errors("file"):
            if path.is_char_device():
                raise FormatError("it is a device; pass a file or a pipe")
            if not path.is_file():
                with path.open("rb") as pipe:
                    self._store(iter(lambda: pipe.read(_CHUNK_SIZE), b""))
            with Path(self.name).open("rb") as stream:
                for magic, decompress in _DECOMPRESSORS.items():
                    if re.match(magic, stream.peek(8)):
                        self._store(_decompress_chunks(stream, decompress))
                        break

    def _store(self, chunks: Iterator[bytes]) -> None:
        copy = tempfile.NamedTemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        copy.writelines(chunks)
        copy.flush()
        self._copy, self.name = copy, copy.name

    @property
    def size(self) -> int:
        return Path(self.name).stat().st_size

    def read_bytes(self, size: int = -1) -> bytes:
        with Path(self.name).open("rb") as stream:
            return stream.read(size)

    def open_text(self) -> TextIO:
        return Path(self.name).open(encoding="utf-8-sig", errors="replace")

    def read_text(self, size: int = -1) -> str:
        with self.open_text() as stream:
            return stream.read(size)

    def check_atom_count(self, atom_count: int, min_bytes_per_atom: float) -> None:
        """Checks a header's count against the file's size, before anything is allocated for it."""
        if atom_count < 0:
            raise FormatError(f"its header declares {atom_count} atoms; the count must be at least 0")
        if atom_count * min_bytes_per_atom > self.size:
            raise TruncationError(f"its header declares {atom_count} atoms, which do not fit in {self.size} bytes")

    @contextmanager
    def translate_parser_errors(self, format_name: str) -> Iterator[None]:
        """Turns whatever a reader or its library raises into a FileError, and silences the library's warnings."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield
        except (FileError, MemoryError, ImportError):
            raise
        except FormatError as error:
            raise FileError(self.path, str(error)) from None
        except Exception as error:
            raise FileError(self.path, self._describe_failure(error, format_name)) from error

    def _describe_failure(self, error: Exception, format_name: str) -> str:
        if isinstance(error, OSError) and error.errno and error.strerror:
            is_other_file = error.filename and Path(error.filename).name != self.path.name
            return f"{error.filename}: {error.strerror}" if is_other_file else error.strerror
        summary = f"it is not a valid {format_name}"
        if b"\0" in self.read_bytes(4096):
            return f"{summary}: its data are corrupt or incomplete; replace it with an intact copy"
        conversion = _CONVERSION_ERROR.search(f"{error} {error.__context__}")
        field = conversion[1].removesuffix(r"\n").strip() if conversion else ""
        pattern, line = re.compile(rf"(?<![A-Za-z]){re.escape(field)}(?![A-Za-z])"), ""
        with self.open_text() as stream:
            for number, line in enumerate(stream, 1):
                if field and number > 1 and pattern.search(line):
                    return f"{summary}: expected a number, found {quote_line(field)}, which is on line {number}"
        if not line.endswith("\n"):
            return f"{summary}, and may be incomplete: it ends within the line {quote_line(line)}"
        return f"{summary}: a required section, line or field is missing or misplaced; correct or regenerate the file"


def _decompress_chunks(stream: BufferedReader, decompress: Callable[[IO[bytes]], Any]) -> Iterator[bytes]:
    try:
        with decompress(stream) as unpacked:
            while chunk := unpacked.read(_CHUNK_SIZE):
                check_unpacked_size(unpacked.tell(), stream.tell())
                yield chunk
    except EOFError:
        raise TruncationError("its compressed data end early") from None
    except (OSError, zlib.error, lzma.LZMAError):
        raise FormatError("its compressed data are corrupt; replace it with an intact copy") from None
