"""The outputs of the `energy` and `potential` commands."""

import csv
import functools
import json
import os
import pty
import signal
import subprocess
import sys
import termios
import tracemalloc

import gridData
import MDAnalysis
import numpy as np
import pytest
from file_helpers import run_energy

import ewaldine

pytestmark = pytest.mark.filterwarnings("ignore")
VOLT = 96.485332


@pytest.fixture
def read_reports(cli):
    return functools.partial(run_energy, cli)


def write_trajectory(path, water_files, frames):
    system = ewaldine.load(*water_files)
    universe = MDAnalysis.Universe.empty(len(system.charges), trajectory=True)
    with MDAnalysis.Writer(str(path), len(system.charges)) as writer:
        for k in range(frames):
            scale = 10 + 0.05 * np.sin(k)
            universe.atoms.positions, universe.dimensions = (
                scale * system.positions,
                [*scale * np.diag(system.cell), 90, 90, 90],
            )
            writer.write(universe)
    return water_files[0], path


def test_trajectory_in_every_output_format(cli, read_reports, water_files, device, tmp_path):
    files = *write_trajectory(tmp_path / "t.dcd", water_files, 6), "--device", device
    rows = read_reports(*files)
    assert len({json.dumps(row["parameters"]) for row in rows}) == 1
    for row, exact in zip(rows, read_reports(*files, "--tolerance", 1e-8), strict=True):
        assert row["energy"] == pytest.approx(exact["energy"], rel=1e-5)
        assert row["pressure"] == pytest.approx(16.6054 * exact["energy"] / (3 * np.linalg.det(row["cell"])), rel=1e-4)
    assert rows[0]["error"]["energy"] == pytest.approx(
        abs(rows[0]["energy"] - read_reports(*files, "--frames", 0, "--tolerance", 1e-9)[0]["energy"]), abs=1e-3
    )
    table = list(csv.DictReader(cli("energy", *files, "--csv")[1].splitlines()))
    assert [(float(r["energy"]), float(r["virial_xy"])) for r in table] == [
        (r["energy"], r["virial"][0][1]) for r in rows
    ]
    *_, mean, spread = cli("energy", *files)[1].splitlines()
    energies = [row["energy"] for row in rows]
    assert f"{np.mean(energies):.4f}" in mean and f"{np.std(energies, ddof=1):.4f}" in spread
    assert [row["frame"] for row in read_reports(*files, "--frames", "1::2")] == [1, 3, 5]
    assert [row["frame"] for row in read_reports(*files, "--frames=-1")] == [5]
    assert "--frames 6:7 selects none of the 6 frames" in cli("energy", *files, "--frames", 6)[2]


def test_memory_does_not_grow_with_the_frames(cli, water_files, tmp_path):
    files = write_trajectory(tmp_path / "t.xtc", water_files, 150)
    peaks = []
    for frames in (2, 10, 150):
        tracemalloc.start()
        assert (
            cli("energy", *files, "--csv", "--frames", f":{frames}", "--tolerance", 0.1, "--forces", os.devnull)[0] == 0
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 1e6


def test_selections_files_and_units(cli, read_reports, water_files, device, tmp_path):
    system = ewaldine.load(*water_files)
    first, second = "resid 1:30", "name O and around 6 resid 1:30"
    outputs = "--forces", tmp_path / "f", "--potentials", tmp_path / "p", "--device", device, "--tolerance", 1e-8
    (report,) = read_reports(*water_files, "--between", first, second, "--field", "index 4 7", *outputs)

    def compute(*selections, **options):
        charges = system.charges * np.isin(
            np.arange(len(system.charges)), system.select(" or ".join(f"({s})" for s in selections))
        )
        return ewaldine.compute(system.positions, charges, system.cell, 1e-9, exclusions=system.exclusions, **options)

    expected = compute(first, second).energy - compute(first).energy - compute(second).energy
    assert report["interaction"] == pytest.approx(expected, abs=1e-2)
    total = compute("all", potentials=True)
    np.testing.assert_allclose(np.loadtxt(tmp_path / "f"), total.forces, atol=1e-4)
    np.testing.assert_allclose(np.loadtxt(tmp_path / "p"), total.potentials, atol=1e-4)
    np.testing.assert_allclose(report["fields"]["7"], total.forces[7] / system.charges[7], atol=1e-3)

    (other,) = read_reports(*water_files, "--units", "kcal/mol", "--field", "index 7", *outputs)
    assert other["energy"] == pytest.approx(report["energy"] / 4.184)
    assert other["pressure"] == pytest.approx(report["pressure"])
    np.testing.assert_allclose(other["fields"]["7"], np.divide(report["fields"]["7"], 41.84))
    np.testing.assert_allclose(np.loadtxt(tmp_path / "f"), total.forces / 41.84, atol=1e-5)

    for arguments, phrase in [
        (["--between", "resid 1:2", "resid 2:3"], "share 3 atoms"),
        (["--field", "resname XYZ"], "matches no atom"),
        (["--field", "nonsense"], "'nonsense' is not a valid MDAnalysis selection"),
        (["--forces", tmp_path / "x", "--potentials", tmp_path / "x"], "another output"),
    ]:
        assert phrase in cli("energy", *water_files, *arguments)[2]


def test_the_field_at_an_uncharged_atom(read_reports, system, device, tmp_path):
    positions, charges, cell = system
    charges = np.r_[0, charges[1:]]
    np.savez(tmp_path / "s.npz", positions=positions, charges=charges, cell=cell)
    (report,) = read_reports(tmp_path / "s.npz", "--field", "index 0", "--precision", "single", "--device", device)
    expected = ewaldine.compute(positions, charges, cell, 1e-8, probes=positions[:1]).probe_fields[0]
    np.testing.assert_allclose(report["fields"]["0"], expected, atol=0.1)


def test_dissimilar_frames_keep_the_tolerance(read_reports, tmp_path):
    sites = np.indices((6, 6, 6)).reshape(3, -1).T
    gas = np.random.default_rng(1).uniform(0, 6, sites.shape)
    arrays = {
        "positions": 0.282 * np.array([gas, sites, gas / 3]),
        "charges": (-1.0) ** sites.sum(1),
        "cell": 1.692 * np.eye(3),
    }
    np.savez(tmp_path / "s.npz", **arrays)
    for number, row in enumerate(read_reports(tmp_path / "s.npz")):
        plan = ewaldine.Plan(arrays["cell"], ewaldine.Parameters.from_dict(row["parameters"]))
        assert max(plan.estimate_error(arrays["positions"][number], arrays["charges"])) < 1e-4


def read_map(path):
    """Its values, and their positions in nm."""
    if path.suffix == ".dx":
        grid = gridData.Grid(str(path))
        values, origin, steps = grid.grid, grid.origin, np.diag(grid.delta)
    else:
        with path.open() as stream:
            cube = pytest.importorskip("ase.io.cube").read_cube(stream)
        values, origin, steps = cube["data"], cube["origin"], cube["spacing"]
    return values.ravel(), 0.1 * (origin + np.indices(values.shape).reshape(3, -1).T @ steps)


@pytest.mark.parametrize("suffix", [".dx", ".cube"])
@pytest.mark.parametrize("kind", ["box", "skewed", "slab"])
def test_map_is_the_mean_potential_at_its_coordinates(cli, system, device, kind, suffix, tmp_path):
    positions, charges, cell = system
    cell = np.diag([2.1, 1.9, 2.4]) if kind == "box" else cell
    periodic = [True, True, kind != "slab"]
    frames = np.array([positions, positions[::-1]]) + 7
    np.savez(tmp_path / "s.npz", positions=frames, charges=charges, cell=cell, periodic=periodic)
    outputs = "-o", tmp_path / f"m{suffix}", "--plot", tmp_path / "m.png"
    status, _, message = cli(
        "potential", tmp_path / "s.npz", *outputs, "--width", 0.12, "--tolerance", 1e-6, "--device", device
    )
    assert status == 0, message
    assert (tmp_path / "m.png").read_bytes().startswith(b"\x89PNG")
    values, points = read_map(tmp_path / f"m{suffix}")
    assert (points.min(0) < frames[0].mean(0) - 0.8).all() and (points.max(0) > frames[0].mean(0) + 0.8).all()
    values, points = values[::37], points[::37]
    options = {"alpha": 0.5**0.5 / 0.12, "periodic": periodic, "probes": points}
    terms = ["mesh"] if kind != "slab" else ["mesh", "background"]
    expected = np.mean(
        [ewaldine.compute(r, charges, cell, 1e-8, terms=terms, **options).probe_potentials for r in frames], 0
    )
    np.testing.assert_allclose(values, expected / VOLT, atol=1e-3)


def test_a_map_follows_a_shearing_cell(cli, system, tmp_path):
    positions, charges, cell = system
    strains = np.eye(3) + np.multiply.outer([1, -1], [[0.02, 0, 0], [0.1, 0, 0], [0, -0.05, 0.01]])
    np.savez(tmp_path / "s.npz", positions=positions @ strains, charges=charges, cell=cell @ strains)
    assert cli("potential", tmp_path / "s.npz", "-o", tmp_path / "m.dx", "--tolerance", 1e-6)[0] == 0
    values, points = (array[::37] for array in read_map(tmp_path / "m.dx"))
    options = {"alpha": 0.5**0.5 / 0.1, "terms": "mesh"}
    frames = [ewaldine.compute(positions @ s, charges, cell @ s, 1e-8, probes=points @ s, **options) for s in strains]
    np.testing.assert_allclose(values, np.mean([result.probe_potentials for result in frames], 0) / VOLT, atol=1e-3)


def test_potential_command_rejects_invalid_input(cli, water_files, tmp_path):
    for arguments, phrase in [
        ([], "neither --output nor --plot"),
        (["-o", tmp_path / "m.mrc"], "suffix '.mrc' must be one of"),
        (["-o", tmp_path / "none/m.dx"], "directory does not exist"),
        (["-o", tmp_path / "m.dx", "--spacing", 1e-4], "exceeds the limit of 2^28"),
    ]:
        assert phrase in cli("potential", *water_files, *arguments)[2]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_progress_bar_and_interruption_by_signal(water_files, stop, tmp_path):
    files = write_trajectory(tmp_path / "t.xtc", water_files, 200)
    (existing_path := tmp_path / "m.dx").write_text("existing content")
    terminal, child_terminal = pty.openpty()
    termios.tcsetwinsize(child_terminal, (24, 80))
    command = [sys.executable, "-m", "ewaldine", "potential", *files, *[files[1]] * 50, "-o", existing_path]
    with subprocess.Popen(
        command,
        stderr=child_terminal,
        preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL),  # A shell's background jobs ignore SIGINT.
    ) as process:
        os.close(child_terminal)
        terminal_output = b""
        while b"/10200" not in terminal_output:
            terminal_output += os.read(terminal, 4096)
        process.send_signal(stop)
        assert process.wait() == 130
    os.close(terminal)
    assert existing_path.read_text() == "existing content"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.dx", "t.xtc"]


def test_help_loads_no_reader():
    code = (
        "import sys, ewaldine.cli; sys.exit(bool({'parmed', 'MDAnalysis', 'scipy', 'matplotlib'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
