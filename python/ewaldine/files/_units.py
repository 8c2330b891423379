"""The units that files state."""

import math
from typing import NamedTuple

from ewaldine.files._contents import NM_PER_ANGSTROM, NM_PER_BOHR
from ewaldine.files._errors import FormatError

_ELEMENTARY_CHARGE = 1.602176634e-19
"""In coulomb."""

NM_PER_UNIT = {
    **dict.fromkeys(("angstrom", "ang", "a"), NM_PER_ANGSTROM),
    **dict.fromkeys(("nanometer", "nanometre", "nm"), 1.0),
    **dict.fromkeys(("picometer", "picometre", "pm"), 1e-3),
    **dict.fromkeys(("meter", "metre", "m"), 1e9),
    "bohr": NM_PER_BOHR,
}
PS_PER_UNIT = {
    **dict.fromkeys(("femtosecond", "fs"), 1e-3),
    **dict.fromkeys(("picosecond", "ps"), 1.0),
    **dict.fromkeys(("nanosecond", "ns"), 1e3),
    **dict.fromkeys(("second", "s"), 1e12),
}
DEGREES_PER_UNIT = {"degree": 1.0, "radian": math.degrees(1)}


def find_unit_size(unit: str | bytes, unit_sizes: dict[str, float]) -> float | None:
    """Looks up a unit's name, in any case, singular or plural."""
    name = (unit.decode("utf-8", "replace") if isinstance(unit, bytes) else unit).strip().lower()
    return unit_sizes.get(name) or (unit_sizes.get(name.removesuffix("s")) if len(name) > 3 else None)


class LammpsUnits(NamedTuple):
    """The sizes of a unit style's units, in nm, e and ps."""

    length: float
    charge: float
    time: float | None


_LAMMPS_UNITS = {
    None: LammpsUnits(NM_PER_ANGSTROM, 1, None),
    "real": LammpsUnits(NM_PER_ANGSTROM, 1, 1e-3),
    "metal": LammpsUnits(NM_PER_ANGSTROM, 1, 1),
    "electron": LammpsUnits(NM_PER_BOHR, 1, 1e-3),
    "nano": LammpsUnits(1, 1, 1e3),
    "micro": LammpsUnits(1e3, 1e-12 / _ELEMENTARY_CHARGE, 1e6),
    "cgs": LammpsUnits(1e7, 1 / (2997924580 * _ELEMENTARY_CHARGE), 1e12),
    "si": LammpsUnits(1e9, 1 / _ELEMENTARY_CHARGE, 1e12),
}


def get_lammps_units(style: str | None) -> LammpsUnits:
    """A file that states no style is in angstrom and e, as the styles real and metal are."""
    if style not in _LAMMPS_UNITS:
        styles = ", ".join(filter(None, _LAMMPS_UNITS))
        raise FormatError(f"it states units = {style}, which has no conversion to nm and e; it must be one of {styles}")
    return _LAMMPS_UNITS[style]
