"""The frames that a command iterates over."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ewaldine.files import Frame, System


class FrameStream:
    """Reads each frame while the one before is computed, with a progress bar on a terminal."""

    def __init__(self, system: "System", frames: tuple[int | None, ...]) -> None:
        self._system, self._range = system, frames
        self.count = len(system.get_frame_range(*frames))
        if not self.count:
            bounds = ":".join("" if bound is None else str(bound) for bound in frames) or ":"
            raise ValueError(f"--frames {bounds} selects none of the {len(system)} frames, whose indices start at 0")
        self._has_bar = self.count > 1 and sys.stderr.isatty()

    def __iter__(self) -> Iterator["Frame"]:
        frames = self._prefetch_frames()
        if self._has_bar:
            from tqdm import tqdm

            frames = iter(tqdm(frames, total=self.count, unit="frame", leave=False))
        frame = None
        for frame in frames:  # noqa: UP028: the last frame is needed below.
            yield frame
        if frame is None:
            raise ValueError(f"none of the {self.count} selected frames has positions; select others with --frames")

    def _prefetch_frames(self) -> Iterator["Frame"]:
        frames = self._system.frames(*self._range)
        with ThreadPoolExecutor(1) as reader:
            pending = reader.submit(next, frames, None)
            while (frame := pending.result()) is not None:
                pending = reader.submit(next, frames, None)
                yield frame

    def print(self, text: str) -> None:
        if self._has_bar and sys.stdout.isatty():
            sys.modules["tqdm"].tqdm.write(text)
        else:
            print(text, flush=True)


def check_periodic(frame: "Frame", command: str) -> None:
    if not any(frame.periodic):
        remedy = "give it one with --cell, or with --periodic xyz if the file has a cell"
        raise ValueError(f"{frame.file} is not periodic, and `{command}` needs a periodic cell; {remedy}")


@contextmanager
def add_frame_context(frame: "Frame") -> Iterator[None]:
    """Adds the file and the frame number to the library's errors."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{frame.file}, frame {frame.number}: {error}") from None
