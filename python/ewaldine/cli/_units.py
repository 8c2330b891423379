from typing import NamedTuple

KJ_PER_MOL_PER_EV = 96.48533212331
BOHR = 0.0529177210544
"""In nm."""
BAR = 16.60539067
"""In one kJ/mol/nm^3."""
BOLTZMANN = 0.008314462618


class Units(NamedTuple):
    """Their names, and their sizes in kJ/mol and nm."""

    energy_name: str
    length_name: str
    energy: float
    length: float


UNITS = {
    units.energy_name: units
    for units in (
        Units("kJ/mol", "nm", 1, 1),
        Units("kcal/mol", "angstrom", 4.184, 0.1),
        Units("eV", "angstrom", KJ_PER_MOL_PER_EV, 0.1),
        Units("hartree", "bohr", 2625.49963948, BOHR),
    )
}
