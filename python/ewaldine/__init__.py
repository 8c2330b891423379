"""Particle-mesh Ewald for CPUs and GPUs. Units are nm, e and kJ/mol."""

import importlib
from typing import Any

from ewaldine import _core
from ewaldine._call import TERMS, Result
from ewaldine._compute import compute, dispersion, smoothed_potential
from ewaldine._devices import DeviceInfo, devices
from ewaldine._lennard_jones import LennardJones
from ewaldine._parameters import PairPolynomial, Parameters, Promise, choose_parameters
from ewaldine._plan import Errors, Plan, Statistics
from ewaldine._stages import Stages, WindowWeights
from ewaldine._tune import Timing, match_accuracy, time_step, tune

__version__ = _core.VERSION
COULOMB_CONSTANT = _core.COULOMB_CONSTANT

__all__ = [
    "COULOMB_CONSTANT",
    "TERMS",
    "DeviceInfo",
    "Errors",
    "LennardJones",
    "PairPolynomial",
    "Parameters",
    "Plan",
    "Promise",
    "Result",
    "Stages",
    "Statistics",
    "Timing",
    "WindowWeights",
    "choose_parameters",
    "compute",
    "devices",
    "dispersion",
    "match_accuracy",
    "smoothed_potential",
    "time_step",
    "tune",
]


def __getattr__(name: str) -> Any:
    # These import other packages, and mpi4py even starts MPI, so they wait until they are asked for.
    if name in ("ase", "mpi", "openmm", "torch"):
        return importlib.import_module(f"ewaldine.{name}")
    if name in ("load", "FileError"):
        return getattr(importlib.import_module("ewaldine.files"), name)
    raise AttributeError(f"module 'ewaldine' has no attribute {name!r}")
