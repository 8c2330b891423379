"""Makes OpenMM use Ewaldine for the reciprocal space of a NonbondedForce. Importing this loads the plugin."""

from pathlib import Path
from typing import Any

import openmm

from ewaldine import _core

_NAME = "Ewaldine"
_MARKER_FUNCTION = "Ewaldine; Ewaldine=0"
_BUILD_HINT = "see docs/openmm.md: `make openmm`, or `EWALDINE_OPENMM=ON pip install .`"


def _load_plugin() -> None:
    platform_names = {openmm.Platform.getPlatform(k).getName() for k in range(openmm.Platform.getNumPlatforms())}
    for platform in sorted(platform_names & {"CPU", "CUDA"}):
        library = Path(_core.__file__).with_name(f"libEwaldineOpenMM{platform}.so")
        if not library.exists():
            nvcc_hint = ", with nvcc on the path" if platform == "CUDA" else ""
            raise ImportError(
                f"Ewaldine was built without its plugin for OpenMM's {platform} platform; {_BUILD_HINT}{nvcc_hint}"
            )
        try:
            openmm.Platform.loadPluginLibrary(str(library))
        except openmm.OpenMMException as error:
            raise ImportError(f"{error}; {_BUILD_HINT}") from None


def accelerate(system: Any) -> None:
    """Changes the System in place, so that its later Contexts on the CUDA and CPU platforms use Ewaldine.

    The change is one more force, named "Ewaldine", which is empty and only marks the System. It may be renamed.
    """
    if not isinstance(system, openmm.System):
        raise TypeError(f"accelerate takes an openmm.System, not {type(system).__name__}")
    forces = system.getForces()
    nonbonded = [force for force in forces if isinstance(force, openmm.NonbondedForce)]
    if not nonbonded:
        raise ValueError("the System has no NonbondedForce of its own, and Ewaldine accelerates no other force")
    if not any(force.getNonbondedMethod() in (force.PME, force.LJPME) for force in nonbonded):
        raise ValueError("the System's NonbondedForce has no mesh to accelerate: its method is neither PME nor LJPME")
    functions = [force.getEnergyFunction() for force in forces if isinstance(force, openmm.CustomAngleForce)]
    if _MARKER_FUNCTION not in functions:
        marker = openmm.CustomAngleForce(_MARKER_FUNCTION)
        marker.setName(_NAME)
        system.addForce(marker)


def describe(context: Any) -> str | None:
    """The meshes that Ewaldine uses in this Context, one a line, once it has computed them. None if it is not used."""
    try:
        return str(context.getPlatform().getPropertyValue(context, _NAME))
    except openmm.OpenMMException:
        return None


_load_plugin()
