"""OpenMM's serialised System, as a topology, and State, as coordinates. OpenMM itself is not needed."""

from xml.etree import ElementTree

import numpy as np

from ewaldine.files._bonds import as_pair_array, convert_products_to_scales
from ewaldine.files._contents import (
    Contents,
    DeferredTopology,
    Exclusions,
    Floats,
    FrameReader,
    RawFrame,
    Settings,
    Topology,
)
from ewaldine.files._errors import FormatError
from ewaldine.files._source import Source

_NONPERIODIC_METHODS = "0", "1"
"""NoCutoff and CutoffNonPeriodic."""
_UNSUPPORTED_FORCES = "AmoebaMultipoleForce", "HippoNonbondedForce", "ConstantPotentialForce"


def _read_table(parent: ElementTree.Element, path: str, *names: str) -> Floats:
    rows = [[float(element.attrib[name]) for name in names] for element in parent.iterfind(path)]
    return np.array(rows, float).reshape(-1, len(names))


def _read_cell(root: ElementTree.Element) -> Floats | None:
    vectors = _read_table(root, "PeriodicBoxVectors/*", "x", "y", "z")
    return vectors if len(vectors) == 3 else None


def _build_topology(force: ElementTree.Element, frame: RawFrame) -> Topology:
    """Applies the offsets of global parameters, whose values come from the State or else are their defaults."""
    defaults = {p.attrib["name"]: float(p.attrib["default"]) for p in force.iterfind("GlobalParameters/Parameter")}
    charges = _read_table(force, "Particles/Particle", "q")[:, 0]
    exceptions = _read_table(force, "Exceptions/Exception", "p1", "p2", "q")
    pairs, products, parameters = as_pair_array(exceptions[:, :2], len(charges)), exceptions[:, 2], {}
    for values, kind in ((charges, "particle"), (products, "exception")):
        for offset in force.iterfind(f"{kind.capitalize()}Offsets/Offset"):
            if scale := float(offset.attrib["q"]):
                name = offset.attrib["parameter"]
                parameters[name] = frame.parameters.get(name, defaults[name])
                values[int(offset.attrib[kind])] += parameters[name] * scale

    def build_exclusions() -> Exclusions:
        return Exclusions(pairs, convert_products_to_scales(pairs, products, charges), "the System's exceptions")

    return Topology(charges, build_exclusions=build_exclusions, parameters=parameters)


def _read_system(root: ElementTree.Element) -> Contents:
    for force in root.iter("Force"):
        if force.get("type") in _UNSUPPORTED_FORCES:
            raise FormatError(
                f"this OpenMM System has a force of type {force.get('type')}, which is not supported; "
                "its charges must be in a NonbondedForce"
            )
    forces = root.findall("Forces/Force[@type='NonbondedForce']")
    if len(forces) > 1:  # Some hold only Lennard-Jones terms.
        forces = [force for force in forces if any(float(element.get("q", 0)) for element in force.iter())]
    if len(forces) != 1:
        raise FormatError(
            f"this OpenMM System has {len(forces)} NonbondedForce objects with charges, but must have exactly 1"
        )
    (force,) = forces
    is_isolated = force.get("method") in _NONPERIODIC_METHODS
    settings = Settings(periodic=(False, False, False)) if is_isolated else Settings(default_cell=_read_cell(root))
    topology = DeferredTopology(len(force.findall("Particles/Particle")), lambda frame: _build_topology(force, frame))
    return Contents(topology, settings=settings)


def _read_state(root: ElementTree.Element) -> Contents:
    positions = _read_table(root, "Positions/Position", "x", "y", "z")
    if not len(positions):
        raise FormatError("this OpenMM State has no positions; create it with getState(positions=True)")
    parameters = {name: float(value) for p in root.iterfind("Parameters") for name, value in p.attrib.items()}
    frame = RawFrame(positions, _read_cell(root), time=float(root.get("time", 0)), parameters=parameters)
    return Contents(frames=FrameReader.from_frames(frame))


def read_xml(source: Source) -> Contents:
    try:
        root = ElementTree.fromstring(source.read_text().lstrip())
    except ElementTree.ParseError as error:
        raise FormatError(
            f"its XML is malformed or incomplete at line {error.position[0]}; regenerate it with XmlSerializer"
        ) from None
    kind = root.get("type", root.tag)
    if kind not in ("System", "State"):
        raise FormatError(f"it is an XML file of type {kind}, not a serialised OpenMM System or State")
    return _read_system(root) if kind == "System" else _read_state(root)
