"""The three ways to print each frame's report."""

import csv
import io
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

import ewaldine

Report = dict[str, Any]


class JsonLines:
    def format_frame(self, report: Report) -> Iterator[str]:
        yield json.dumps(report)

    def format_summary(self) -> Iterator[str]:
        yield from ()


def _get_interactions(report: Report) -> dict[str, float]:
    """Returns the energies by column name. Only several interactions need their selections in it."""
    if "interaction" in report:
        return {"interaction": report["interaction"]}
    return {
        "interaction({}; {})".format(*(" ".join(text.split()) for text in entry["between"])): entry["energy"]
        for entry in report.get("interactions", ())
    }


def _get_columns(report: Report) -> dict[str, Any]:
    columns: dict[str, Any] = {name: report[name] for name in ("energy", "pressure")}
    columns |= _get_interactions(report)
    for atom, field in report.get("fields", {}).items():
        columns |= {f"field_{atom}_{axis}": value for axis, value in zip("xyz", field, strict=True)}
    return columns


class Csv(JsonLines):
    def __init__(self) -> None:
        self._has_header = False

    def format_frame(self, report: Report) -> Iterator[str]:
        virial = {
            f"virial_{'xyz'[a]}{'xyz'[b]}": report["virial"][a][b] for a, b in zip(*np.triu_indices(3), strict=True)
        }
        first = {name: report[name] for name in ("frame", "time", "atoms", "net_charge", "energy")}
        columns = first | report["terms"] | virial | _get_columns(report)
        if not self._has_header:
            self._has_header = True
            header = io.StringIO()
            csv.writer(header, lineterminator="").writerow(columns)
            yield header.getvalue()
        yield ",".join("" if value is None else repr(value) for value in columns.values())


class Table(JsonLines):
    """All of the first frame and, of several, a line for each and their mean."""

    def __init__(self, frame_count: int) -> None:
        self._has_rows = frame_count > 1
        self._count = 0
        self._mean: Any = 0
        self._squares: Any = 0
        self._widths: list[int] = []

    def _format_row(self, values: Any) -> str:
        """A quantity that the frame lacks, such as the pressure of a molecule, is NaN and is left blank."""
        cells = ("" if np.isnan(value) else f"{value:.4f}" for value in values)
        return "".join(cell.rjust(width) for cell, width in zip(cells, self._widths, strict=True))

    def format_frame(self, report: Report) -> Iterator[str]:
        columns = _get_columns(report)
        if self._count == 0:
            self._widths = [max(18, len(name) + 1) for name in columns]
            yield from _format_first_frame(report)
            if self._has_rows:
                yield f"{'frame':>8}{'time, ps':>12}" + "".join(f" {name:>17}" for name in columns)
        values = np.array(list(columns.values()), float)
        self._count += 1
        change = values - self._mean
        self._mean = self._mean + change / self._count
        self._squares = self._squares + change * (values - self._mean)
        if self._has_rows:
            time = "" if report["time"] is None else f"{report['time']:.7g}"
            yield f"{report['frame']:8}{time:>12}" + self._format_row(values)

    def format_summary(self) -> Iterator[str]:
        if self._count > 1:
            for name, values in (
                ("mean", self._mean),
                ("standard deviation", np.sqrt(self._squares / (self._count - 1))),
            ):
                yield f"{name:>20}" + self._format_row(values)


def _format_first_frame(report: Report) -> Iterator[str]:
    names = {device: name for device, name, _ in ewaldine.devices()}
    energy, force, error = report["units"]["energy"], report["units"]["force"], report["error"]
    digits = 4 if "mol" in energy else 7
    yield f"{report['file']}, frame {report['frame']}"
    yield f"  atoms       {report['atoms']}, with a net charge of {round(report['net_charge'], 4) + 0.0:g} e"
    yield f"  exclusions  {report['exclusions']}"
    if report["relative_permittivity"] != 1:
        yield f"  epsilon_r   {report['relative_permittivity']:g}"
    parameters = report["parameters"] and ewaldine.Parameters.from_dict(report["parameters"])
    yield f"  parameters  {parameters or 'none: a direct sum over all pairs, with no periodic images'}"
    yield f"  tolerance   {report['tolerance'] or 'none'}, in {report['precision']} precision"
    yield f"  error       {error['energy']:.2g} {energy} in the energy, {error['force']:.2g} {force} in forces (RMS)"
    yield f"  device      {report['device']} ({names[report['device']]})"
    yield f"  time        {1e3 * report['seconds']:.3g} ms, set-up included\n"
    yield f"  {'energy':<12}{energy:>18}"
    for name, value in {**report["terms"], "total": report["energy"]}.items():
        yield f"  {name:<12}{value + 0.0:18.{digits}f}"
    for index, entry in enumerate(report.get("interactions", ())):
        label = "between {!r} and {!r}".format(*entry["between"])
        yield "\n" * (index == 0) + f"  {'interaction':<12}{entry['energy']:18.{digits}f}  {label}"
    if report["pressure"] is not None:
        yield f"\n  {'pressure':<12}{report['pressure']:18.2f} bar"
    yield f"\n  virial, {energy}"
    for row in report["virial"]:
        yield "".join(f"{value:16.{digits}f}" for value in row)
    for selection, atoms in report.get("field_selections", {}).items():
        yield f"\n  field at each atom of {selection!r}, {force}/e"
        for atom in atoms:
            yield f"{atom:>8}" + "".join(f"{value:16.{digits}f}" for value in report["fields"][str(atom)])
    yield ""
