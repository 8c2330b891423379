"""Compute the Coulomb energy, virial, forces and potentials of each frame."""

import argparse
import time
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

import ewaldine
from ewaldine._plan_cache import PlanCache
from ewaldine.cli import _options, _reports
from ewaldine.cli._direct_sum import DirectSum, compute_direct_sum
from ewaldine.cli._output import open_outputs, write_rows
from ewaldine.cli._stream import FrameStream, add_frame_context
from ewaldine.cli._units import BAR, UNITS

if TYPE_CHECKING:
    from ewaldine.files import Frame, System

# An uncharged atom's field is the force on this charge, which changes nothing else.
_TEST_CHARGE = 1e-18


def register(parser: argparse.ArgumentParser) -> None:
    _options.add_system(parser)
    accuracy = parser.add_mutually_exclusive_group()
    _options.add_tolerance(accuracy)
    accuracy.add_argument("--parameters", type=Path, metavar="FILE", help="use what `ewaldine tune` printed")
    _options.add_target(parser, "double")
    style = parser.add_mutually_exclusive_group()
    style.add_argument("--json", action="store_true", help="print one JSON object a line for each frame")
    style.add_argument("--csv", action="store_true", help="print a header, and a line for each frame")
    parser.add_argument("--units", choices=UNITS, default="kJ/mol", help="with nm, angstrom, angstrom and bohr in turn")
    parser.add_argument("--forces", type=Path, metavar="FILE", help="write each atom's force as text")
    parser.add_argument("--potentials", type=Path, metavar="FILE", help="write the potential at each atom as text")
    parser.add_argument(
        "--between",
        nargs=2,
        action="append",
        default=[],
        metavar="SELECTION",
        help="add the interaction of two MDAnalysis selections, such as protein; may be repeated",
    )
    parser.add_argument(
        "--field",
        action="append",
        default=[],
        metavar="SELECTION",
        help="add the electric field at these atoms; may be repeated",
    )
    parser.set_defaults(run=run)


def _read_parameters(path: Path) -> ewaldine.Parameters:
    try:
        return ewaldine.Parameters.from_json(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _select_groups(system: "System", first: str, second: str) -> tuple[Any, Any]:
    groups = system.select(first), system.select(second)
    if len(shared := np.intersect1d(*groups)):
        raise ValueError(
            f"the selections {first!r} and {second!r} share {len(shared)} atoms, such as atom {shared[0]}; "
            "make them disjoint"
        )
    return groups


class _Analysis:
    def __init__(
        self, system: "System", options: argparse.Namespace, explicit_parameters: ewaldine.Parameters | None
    ) -> None:
        self._system, self._options, self._units, self._explicit_parameters = (
            system,
            options,
            UNITS[options.units],
            explicit_parameters,
        )
        self._set_exclusions(system.exclusions, system.exclusion_scales)
        self._groups = {(first, second): _select_groups(system, first, second) for first, second in options.between}
        self._field_selections = {text: system.select(text).tolist() for text in options.field}
        self._field_atoms = np.array(sorted(set().union(*self._field_selections.values())), np.int64)
        self._measured_plan: ewaldine.Plan | None = None
        self._error: dict[str, float] = {}
        self._parameters: tuple[Any, dict[str, Any]] = None, {}

    def _set_exclusions(self, pairs: Any, scales: Any) -> None:
        self._setup = {
            "exclusions": pairs,
            "exclusion_scales": scales,
            "coulomb_constant": self._system.coulomb_constant,
            **_options.get_target(self._options),
        }
        self._plan_cache = PlanCache({"tolerance": self._options.tolerance}, self._explicit_parameters, **self._setup)

    def run(self, frame: "Frame") -> tuple[_reports.Report, ewaldine.Result | DirectSum]:
        charges, units, is_periodic = frame.charges, self._units, any(frame.periodic)
        if (self._groups or self._field_selections) and len(charges) != len(self._system.charges):
            raise ValueError(
                f"it has {len(charges)} atoms, but --between and --field need the first frame's "
                f"{len(self._system.charges)} in every frame; select such frames with --frames"
            )
        if self._field_selections:
            charges = charges.copy()
            charges[self._field_atoms[charges[self._field_atoms] == 0]] = _TEST_CHARGE
        result, method = self._run_pme(frame, charges) if is_periodic else self._run_direct(frame, charges)
        assert result.energy is not None and result.terms is not None and result.virial is not None
        volume = abs(np.linalg.det(frame.cell)) if is_periodic else 0
        report = {
            "file": str(frame.file),
            "frame": frame.number,
            "time": frame.time,
            "atoms": len(charges),
            "net_charge": float(frame.charges.sum()),
            "energy": result.energy / units.energy,
            "terms": {name: value / units.energy for name, value in result.terms.items()},
            "virial": (result.virial / units.energy).tolist(),
            "pressure": float(BAR * np.trace(result.virial) / (3 * volume)) if volume else None,
            "cell": (frame.cell / units.length).tolist(),
            "periodic": frame.periodic,
            "units": {"energy": units.energy_name, "length": units.length_name, "force": self.force_name},
            "exclusions": frame.exclusion_rule,
            "relative_permittivity": ewaldine.COULOMB_CONSTANT / self._system.coulomb_constant,
            **method,
        }
        if self._groups:
            energies = {key: self._compute_interaction(frame, *groups) for key, groups in self._groups.items()}
            report["interactions"] = [{"between": key, "energy": energy} for key, energy in energies.items()]
            if len(energies) == 1:
                (report["interaction"],) = energies.values()
        if self._field_selections:
            atoms = self._field_atoms
            fields = self.convert_forces(np.asarray(result.forces)[atoms]) / charges[atoms, None]
            report["fields"] = dict(zip(map(str, atoms), fields.tolist(), strict=True))
            report["field_selections"] = self._field_selections
        return report, result

    def _run_pme(self, frame: "Frame", charges: Any) -> tuple[ewaldine.Result, _reports.Report]:
        """Returns the result, and the entries of the report that describe the method."""
        start = time.perf_counter()
        for name, values in (("exclusions", frame.exclusions), ("exclusion_scales", frame.exclusion_scales)):
            if values is not self._setup[name] and not np.array_equal(values, self._setup[name]):
                self._set_exclusions(frame.exclusions, frame.exclusion_scales)
        requested = {
            "forces": bool(self._options.forces or self._options.field or self._measured_plan is None),
            "potentials": bool(self._options.potentials),
        }
        result = self._plan_cache.compute(
            frame.positions, charges, frame.cell, frame.periodic, virial=True, **requested
        )
        seconds, plan = time.perf_counter() - start, self._plan_cache.plan
        assert plan is not None
        if plan is not self._measured_plan:
            self._measured_plan, self._error = plan, self._measure_error(plan, frame, result)
        if result.parameters != self._parameters[0]:
            self._parameters = result.parameters, result.parameters.to_dict()
        return result, {
            "tolerance": result.parameters.promise and result.parameters.promise.tolerance,
            "error": self._error,
            "parameters": self._parameters[1],
            "device": plan.device,
            "precision": plan.precision,
            "seconds": seconds,
        }

    def _run_direct(self, frame: "Frame", charges: Any) -> tuple[DirectSum, _reports.Report]:
        start = time.perf_counter()
        result = compute_direct_sum(frame, charges, self._system.coulomb_constant)
        method = {"tolerance": None, "error": {"energy": 0.0, "force": 0.0}, "parameters": None}
        return result, {**method, "device": "cpu", "precision": "double", "seconds": time.perf_counter() - start}

    @property
    def force_name(self) -> str:
        return f"{self._units.energy_name}/{self._units.length_name}"

    def convert_forces(self, forces: Any) -> Any:
        """From kJ/mol/nm to the units of the output."""
        return np.asarray(forces, float) * (self._units.length / self._units.energy)

    def _compute_interaction(self, frame: "Frame", first: Any, second: Any) -> float:
        """Returns the second group's energy in the first's potential, in the units of the output."""
        sources = np.zeros_like(frame.charges)
        sources[first] = frame.charges[first]
        result: ewaldine.Result | DirectSum
        if any(frame.periodic):
            assert self._plan_cache.plan is not None
            result = self._plan_cache.plan.compute(
                frame.positions, sources, energy=False, forces=False, potentials=True
            )
        else:
            result = compute_direct_sum(frame, sources, self._system.coulomb_constant)
        return float(np.asarray(result.potentials)[second] @ frame.charges[second]) / self._units.energy

    def _measure_error(self, plan: ewaldine.Plan, frame: "Frame", result: ewaldine.Result) -> dict[str, float]:
        """Returns the plan's errors on its first frame, against a sum that is far more accurate."""
        promise = plan.parameters.promise
        tolerance = max(promise.tolerance / 300 if promise else 1e-8, 1e-12)
        setup = {**self._setup, "precision": "double", "periodic": frame.periodic}
        exact: Any = ewaldine.compute(frame.positions, frame.charges, frame.cell, tolerance, **setup)
        actual: Any = result if result.forces is not None else plan.compute(frame.positions, frame.charges)
        force_error = np.linalg.norm(actual.forces - exact.forces) / np.sqrt(len(frame.charges))
        return {
            "energy": abs(actual.energy - exact.energy) / self._units.energy,
            "force": float(self.convert_forces(force_error)),
        }


def _write_atom_table(stream: IO[bytes], frame: "Frame", description: str, rows: Any) -> None:
    stream.write(f"# frame {frame.number}: {description}, one line for each atom\n".encode())
    write_rows(stream, rows, 12)
    stream.flush()  # The stream may share its file with the report.


def run(options: argparse.Namespace) -> None:
    explicit_parameters = _read_parameters(options.parameters) if options.parameters else None
    system = _options.read_system(options)
    input_paths = system.input_paths + ([options.parameters] if options.parameters else [])
    with open_outputs((options.forces, options.potentials), input_paths) as (force_file, potential_file):
        stream, analysis = FrameStream(system, options.frames), _Analysis(system, options, explicit_parameters)
        style = (
            _reports.JsonLines() if options.json else _reports.Csv() if options.csv else _reports.Table(stream.count)
        )
        for frame in stream:
            with add_frame_context(frame):
                report, result = analysis.run(frame)
            stream.print("\n".join(style.format_frame(report)))
            if force_file:
                forces = analysis.convert_forces(result.forces)
                _write_atom_table(force_file, frame, f"fx fy fz in {analysis.force_name}", forces)
            if potential_file:
                potentials = np.asarray(result.potentials)[:, None] / UNITS[options.units].energy
                _write_atom_table(potential_file, frame, f"the potential in {options.units}/e", potentials)
        for line in style.format_summary():
            print(line)
