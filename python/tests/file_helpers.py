"""Helpers for the tests of file readers and of the command line."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import ewaldine

CASES = Path(__file__).parent / "data/files"


def compute_system_energy(system, tolerance=1e-7):
    options = {
        name: getattr(system, name) for name in ("exclusions", "exclusion_scales", "coulomb_constant", "periodic")
    }
    return ewaldine.compute(system.positions, system.charges, system.cell, tolerance, **options).energy


def find_program(name, directory):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")

    def run(arguments, text=""):
        environment = os.environ | {"OMP_NUM_THREADS": "1"}  # With -nt 1, mdrun rejects any other count.
        command = [name, *arguments.split()]
        process = subprocess.run(command, input=text, cwd=directory, env=environment, text=True, capture_output=True)
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    return run


def run_energy(cli, *arguments):
    """Returns the report of each frame."""
    status, output, message = cli("energy", *arguments, "--json")
    assert status == 0, message
    return [json.loads(line) for line in output.splitlines()]


def write_file(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_ions(directory, atom_count):
    """A topology with alternating charges and no bonds."""
    charges = (-1.0) ** np.arange(atom_count)
    np.savez(directory / "ions.npz", positions=np.zeros((atom_count, 3)), charges=charges)
    return directory / "ions.npz"
