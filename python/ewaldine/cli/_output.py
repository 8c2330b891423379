"""Output files, which never destroy data."""

import errno
import fcntl
import os
import secrets
import signal
import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ewaldine import _core

_NUMBERS_PER_WRITE = 2**16


def _find_inherited_descriptor(path: Path) -> int | None:
    """Returns a descriptor on which this process has the file open for writing, as after `>> path` or `3> path`."""
    for descriptor in sorted(int(entry.name) for entry in Path("/dev/fd").iterdir()):
        with suppress(OSError):
            is_writable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
            if is_writable and os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
    return None


@contextmanager
def _replace_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Writes a temporary file, which replaces `path` once it is complete, with the old file's mode and owner."""
    target = path.resolve()
    if not target.parent.is_dir():
        raise ValueError(f"{path}: its directory does not exist; create {target.parent} or choose another path")
    existing_stat = target.stat() if target.exists() else None
    if existing_stat and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    temporary_path = target.with_name(f".ewaldine-{secrets.token_hex(8)}.partial")
    try:
        descriptor = os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if existing_stat else 0o666)
    except OSError as error:
        raise ValueError(
            f"{path}: cannot create a file in its directory: {error.strerror}; choose a writable directory"
        ) from None
    try:
        with os.fdopen(descriptor, "wb") as stream:
            if existing_stat:
                for owner, group in ((-1, existing_stat.st_gid), (existing_stat.st_uid, -1)):
                    with suppress(OSError):  # Only root may change a file's owner.
                        os.fchown(descriptor, owner, group)
                os.fchmod(descriptor, stat.S_IMODE(existing_stat.st_mode))
            yield stream
            stream.flush()
            os.fsync(descriptor)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def _open_output(path: Path) -> AbstractContextManager[IO[bytes]]:
    # Opening /dev/stdout again would truncate or replace the file behind it. A duplicate shares its offset and mode.
    if (descriptor := _find_inherited_descriptor(path)) is not None:
        return os.fdopen(os.dup(descriptor), "wb")
    if path.exists() and not path.is_file():  # A pipe or a device.
        return path.open("wb")
    return _replace_atomically(path)


def _is_same_file(path: Path, other: Path) -> bool:
    if path.exists() and other.exists():
        return path.is_file() and path.samefile(other)
    return os.path.realpath(path) == os.path.realpath(other)


@contextmanager
def open_outputs(paths: Sequence[Path | None], input_paths: Sequence[Path]) -> Iterator[list[IO[bytes] | None]]:
    """Yields a stream for each path, and None for None. An old file is replaced only if the block succeeds."""
    outputs = [path for path in paths if path]
    for index, path in enumerate(outputs):
        if conflict := next((other for other in input_paths if _is_same_file(path, other)), None):
            raise ValueError(f"{path} would overwrite {conflict}, one of the inputs or includes; choose another name")
        if any(_is_same_file(path, other) for other in outputs[:index]) and _find_inherited_descriptor(path) is None:
            raise ValueError(f"{path} is also another output; choose another name")
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            # A batch scheduler's SIGTERM then leaves no partial file either.
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        yield [stack.enter_context(_open_output(path)) if path else None for path in paths]


def write_rows(stream: IO[bytes], rows: NDArray[Any], decimals: int, *, per_line: int = 3, width: int = 0) -> None:
    """Writes a table in scientific notation. Each row starts a line."""
    step = 1 + _NUMBERS_PER_WRITE // max(1, rows.shape[1])
    for first in range(0, len(rows), step):
        stream.write(_core.to_text(np.ascontiguousarray(rows[first : first + step], float), per_line, width, decimals))
