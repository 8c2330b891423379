"""The `ewaldine` command."""

import argparse
import sys
from collections.abc import Sequence

import ewaldine
from ewaldine.cli import _bench, _devices, _energy, _potential, _tune

_COMMANDS = {"energy": _energy, "potential": _potential, "tune": _tune, "bench": _bench, "devices": _devices}


def _describe_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or "out of memory"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="ewaldine", description="Periodic electrostatics by particle-mesh Ewald.")
    parser.add_argument("--version", action="version", version=ewaldine.__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, command in _COMMANDS.items():
        command.register(commands.add_parser(name, help=command.__doc__, description=command.__doc__))
    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except BrokenPipeError:
        sys.stdout = None  # Or flushing it at exit would fail again.
        return 141
    except (ValueError, RuntimeError, MemoryError, OSError, ImportError) as error:
        print(f"ewaldine: {_describe_error(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
