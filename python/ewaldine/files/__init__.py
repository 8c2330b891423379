"""Readers of users' molecular files. Lengths are returned in nm."""

from ewaldine.files._errors import FileError
from ewaldine.files._system import Frame, System, load

__all__ = ["FileError", "Frame", "System", "load"]
