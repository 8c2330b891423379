import gzip
import json
import os
import subprocess
import sys

import numpy as np
import pytest


def test_energy_as_a_table_and_as_json(cli, water_files, device, tmp_path):
    status, table, _ = cli("energy", *water_files, "--device", device)
    assert status == 0
    assert all(word in table for word in ("kJ/mol", "parameters", device, "time"))
    _, lines, _ = cli("energy", *water_files, water_files[1], "--json", "--device", device, "--forces", tmp_path / "f")
    first, second = map(json.loads, lines.splitlines())
    assert (first["atoms"], second["frame"]) == (2985, 1)
    assert first["net_charge"] == pytest.approx(0, abs=1e-5)  # The file has nine digits for each charge.
    assert first["energy"] == second["energy"] == pytest.approx(sum(first["terms"].values()))
    assert f"{first['energy']:.4f}" in table
    assert np.loadtxt(tmp_path / "f").shape == (2 * 2985, 3)


def test_unusual_file_names_and_line_endings(cli, water_files, tmp_path):
    expected = json.loads(cli("energy", *water_files, "--json")[1])["energy"]
    topology, restart = tmp_path / "my water.PARM7", tmp_path / "w\N{LATIN SMALL LETTER A WITH DIAERESIS}.RST.GZ"
    topology.write_bytes(gzip.decompress(water_files[0].read_bytes()).replace(b"\n", b"\r\n"))
    restart.write_bytes(gzip.compress(water_files[1].read_bytes().replace(b"\n", b"\r\n") + b"\r\n"))
    assert json.loads(cli("energy", topology, restart, "--json")[1])["energy"] == expected


def test_errors_are_one_line_and_preserve_outputs(cli, water_files, tmp_path):
    topology, restart = water_files
    lines = restart.read_text().splitlines(keepends=True)
    (tmp_path / "cut.rst7").write_text("".join(lines[:700]))
    (tmp_path / "open.rst7").write_text("".join(lines[:-1]))
    (tmp_path / "open.prmtop").write_bytes(gzip.decompress(topology.read_bytes()).replace(b"BOX_DIMENSIONS", b"UNUSED"))
    (tmp_path / "cut.prmtop").write_bytes(gzip.decompress(topology.read_bytes())[:90000])
    forces = tmp_path / "forces"
    forces.write_text("existing content")
    for arguments, phrases in [
        ([topology], ["no coordinates"]),
        ([restart, topology], ["water.rst7", "topology first"]),
        ([topology, tmp_path / "absent"], ["absent", "No such file"]),
        ([topology, tmp_path / "cut.rst7"], ["cut.rst7", "complete"]),
        ([tmp_path / "cut.prmtop", restart], ["cut.prmtop", "complete"]),
        ([tmp_path / "open.prmtop", tmp_path / "open.rst7"], ["open.rst7", "--cell"]),
        ([topology, restart, "--cell", 1, 2], ["1, 3, 6 or 9"]),
        ([topology, restart, "--tolerance", 1e-20], ["cannot reach"]),
        ([topology, restart, "--parameters", restart], ["water.rst7", "JSON"]),
    ]:
        status, output, message = cli("energy", "--forces", forces, *arguments)
        assert (status, output, message.count("\n")) == (1, "", 1)
        assert all(phrase in message for phrase in phrases), message
        assert forces.read_text() == "existing content"


def test_tuned_parameters_round_trip(cli, water_files, device, tmp_path):
    status, printed, summary = cli(
        "tune", *water_files, "--device", device, "--cutoff", 0.9, "--alpha", 3.6, "--seconds", 0.2
    )
    assert status == 0
    assert "force error" in summary
    (tmp_path / "p.json").write_text(printed, encoding="utf-16")  # As PowerShell redirects it.
    tuned = json.loads(cli("energy", *water_files, "--json", "--parameters", tmp_path / "p.json")[1])
    exact = json.loads(cli("energy", *water_files, "--json", "--tolerance", 1e-8)[1])
    assert tuned["parameters"] == json.loads(printed)
    assert tuned["energy"] == pytest.approx(exact["energy"], rel=1e-3)


def test_bench_and_devices(cli, device):
    assert any(line.startswith(device) for line in cli("devices")[1].splitlines())
    _, *rows = cli("bench", 2.5, "--device", device, "--seconds", 0.1)[1].splitlines()
    assert [row.split()[3] for row in rows] == ["erfc", "prolate"]
    assert all(0 < float(row.split()[2]) <= 4.5e-4 for row in rows)


def test_thread_count_comes_from_the_environment():
    def list_devices(variables, **options):
        environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"} | variables
        return subprocess.check_output(
            [sys.executable, "-m", "ewaldine", "devices"], env=environment, text=True, **options
        )

    assert ", 3 threads" in list_devices({"OMP_NUM_THREADS": "3"})
    assert ", 1 thread," in list_devices({}, preexec_fn=lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]))
    assert "AVX-512" not in list_devices({"EWALDINE_AVX512": "0"})
