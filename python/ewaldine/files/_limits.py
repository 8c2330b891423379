"""Bounds on what a small file may expand to. docs/file-formats.md states them."""

from ewaldine.files._errors import FormatError

MAX_ATOM_COUNT = 50_000_000
"""Of a topology that is expanded from counts of molecules."""
MAX_EXCLUSION_COUNT = 500_000_000
MAX_EXCLUSION_DEPTH = 100
"""GROMACS's nrexcl."""
MAX_SYMMETRY_IMAGE_COUNT = 5_000_000
MAX_INCLUDE_DEPTH = 64
MAX_INCLUDE_COUNT = 5_000
MAX_MACRO_LINE_LENGTH = 2**16

_UNPACKED_BASE_MIB = 32
_UNPACKED_RATIO = 200
_PREPROCESSED_BASE_MIB = 1
_PREPROCESSED_RATIO = 8
_BOND_PATH_BASE_COUNT = 5_000_000
_BOND_PATHS_PER_ATOM = 200


def check_unpacked_size(unpacked_size: int, packed_size: int) -> None:
    """The limit is relative, so that it admits a trajectory of any length."""
    if unpacked_size > _UNPACKED_BASE_MIB * 2**20 + _UNPACKED_RATIO * packed_size:
        raise FormatError(
            f"{packed_size:,} compressed bytes unpack to {unpacked_size:,}, which exceeds the limit of "
            f"{_UNPACKED_BASE_MIB} MiB plus {_UNPACKED_RATIO} times the compressed size; pass it uncompressed"
        )


def check_preprocessed_size(preprocessed_size: int, source_size: int) -> None:
    """`source_size` counts each distinct file once."""
    if preprocessed_size > _PREPROCESSED_BASE_MIB * 2**20 + _PREPROCESSED_RATIO * source_size:
        raise FormatError(
            f"its includes and macros expand to {preprocessed_size:,} bytes, which exceeds the limit of "
            f"{_PREPROCESSED_BASE_MIB} MiB plus {_PREPROCESSED_RATIO} times the {source_size:,} bytes of its files; "
            "pass a .tpr file"
        )


def check_bond_path_count(path_count: int, atom_count: int) -> None:
    if path_count > _BOND_PATH_BASE_COUNT + _BOND_PATHS_PER_ATOM * atom_count:
        raise FormatError(
            f"finding its exclusions takes {path_count:,} paths along bonds, which exceeds the limit of "
            f"{_BOND_PATH_BASE_COUNT:,} plus {_BOND_PATHS_PER_ATOM} for each atom"
        )


def check_expanded_count(name: str, count: int, max_count: int) -> None:
    if count > max_count:
        raise FormatError(f"it expands to {count:,} {name}, which exceeds the limit of {max_count:,}")
