"""The preprocessor for GROMACS topologies, which follows grompp's.

ParmEd's skips indented directives, and searches the working directory first for includes.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ewaldine.files._errors import FileError
from ewaldine.files._limits import (
    MAX_INCLUDE_COUNT,
    MAX_INCLUDE_DEPTH,
    MAX_MACRO_LINE_LENGTH,
    check_preprocessed_size,
)
from ewaldine.files._source import Source

_DIRECTIVE = re.compile(r"\s*#\s*(\w+)(.*)")


class Line(NamedTuple):
    path: Path
    number: int
    text: str

    def make_error(self, cause: str) -> FileError:
        return FileError(self.path, f"line {self.number}: {cause}")


class Preprocessor:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._macros: dict[str, str] = {}
        self._lines_by_file: dict[Path, list[tuple[int, str]]] = {}
        self._source_size = self._expanded_size = self._include_count = 0
        self.include_paths: set[Path] = set()
        """Of every include that exists, even in a branch that is skipped."""

    def iterate_entries(self) -> Iterator[tuple[str, list[str], Line]]:
        """Yields each line's section and fields. A section's name is in lower case, without hyphens or underscores."""
        section, parts = "", []
        for line in self._iterate_lines(self._source.path, []):
            # Even a comment continues after a backslash.
            if line.text.endswith("\\"):
                parts.append(line.text[:-1])
                continue
            text, parts = " ".join([*parts, line.text]).partition(";")[0].strip(), []
            if text.startswith("["):
                section = re.sub(r"[-_\s]", "", text[1:].partition("]")[0]).lower()
            elif text:
                yield section, text.split(), line

    def _load_lines(self, path: Path) -> list[tuple[int, str]]:
        """Returns the lines with their numbers. Of consecutive blank lines it keeps the first."""
        key = path.resolve()
        if key not in self._lines_by_file:
            source = self._source if path is self._source.path else Source(path)
            lines = self._lines_by_file[key] = []
            with source.open_text() as stream:
                for number, text in enumerate(map(str.rstrip, stream), 1):
                    if text or (lines and lines[-1][1]):
                        lines.append((number, text))
            self._source_size += source.size
        return self._lines_by_file[key]

    def _count_expansion(self, size: int) -> None:
        self._expanded_size += size
        check_preprocessed_size(self._expanded_size, self._source_size)

    def _expand_macros(self, line: Line) -> Line:
        """Each macro is substituted once, in the order of definition, so its value may name later ones."""
        text = line.text
        if not self._macros or self._macros.keys().isdisjoint(re.findall(r"\w+", text)):
            return line
        for name, value in self._macros.items():
            if value and name in text:
                parts = re.split(rf"\b{re.escape(name)}\b", text)
                if len(text) + (len(parts) - 1) * len(value) > MAX_MACRO_LINE_LENGTH:
                    raise line.make_error(
                        f"expanding macro {name} exceeds the limit of {MAX_MACRO_LINE_LENGTH} characters; "
                        "shorten the macro or pass a .tpr file"
                    )
                text = value.join(parts)
        self._count_expansion(len(text))
        return line._replace(text=text)

    def _find_include(self, name: str, directories: list[Path]) -> Path | None:
        def iterate_directories() -> Iterator[Path]:
            yield from directories
            yield from map(Path, filter(None, os.environ.get("GMXLIB", "").split(os.pathsep)))
            from parmed.gromacs import GROMACS_TOPDIR

            yield Path(GROMACS_TOPDIR)

        path = next((directory / name for directory in iterate_directories() if (directory / name).is_file()), None)
        if path is not None:
            self.include_paths.add(path)
        return path

    def _include(self, line: Line, name: str, directories: list[Path]) -> Iterator[Line]:
        path = self._find_include(name, directories)
        if path is None:
            remedy = "put included files in its directory or in a directory that GMXLIB names, or pass a .tpr file"
            raise FileError(line.path, f"it includes {name}, which is not found; {remedy}")
        self._include_count += 1
        if len(directories) > MAX_INCLUDE_DEPTH:
            raise line.make_error(
                f"including {name} exceeds the limit of {MAX_INCLUDE_DEPTH} nested includes; "
                "remove any include cycle, or pass a .tpr file"
            )
        if self._include_count > MAX_INCLUDE_COUNT:
            raise line.make_error(
                f"including {name} exceeds the limit of {MAX_INCLUDE_COUNT:,} includes; pass a .tpr file"
            )
        return self._iterate_lines(path, directories)

    def _iterate_lines(self, path: Path, parent_directories: list[Path]) -> Iterator[Line]:
        directories, lines = [path.parent, *parent_directories], self._load_lines(path)
        self._count_expansion(sum(len(text) + 1 for _, text in lines))
        conditions: list[bool] = []
        for number, text in lines:
            line = Line(path, number, text)
            if not (directive := _DIRECTIVE.match(text)):
                if all(conditions):
                    yield self._expand_macros(line)
                continue
            command, argument = directive[1], directive[2].strip()
            include = re.match(r'["<](.+?)[">]', argument) if command == "include" else None
            if command in ("ifdef", "ifndef"):
                conditions.append((argument in self._macros) == (command == "ifdef"))
            elif command == "else" and conditions:
                conditions[-1] = not conditions[-1]
            elif command == "endif" and conditions:
                conditions.pop()
            elif not all(conditions):
                if include:
                    self._find_include(include[1], directories)
            elif command == "define" and argument:
                name, *value = argument.split()
                self._macros[name] = " ".join(value)
            elif command == "undef":
                self._macros.pop(argument, None)
            elif include:
                yield from self._include(line, include[1], directories)
            else:
                raise line.make_error(f"grompp would stop at '{text.strip()}'; correct it or pass a .tpr file")
        if conditions:
            raise FileError(path, f"the file is incomplete: an #ifdef has no #endif; add {len(conditions)} #endif")
