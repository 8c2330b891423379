"""The stored inputs of data/files, against energies from other programs."""

import json

import pytest
from file_helpers import CASES

EXPECTED = json.loads((CASES / "expected.json").read_text())


def check_case(cli, case):
    status, output, message = cli("energy", *case["arguments"], "--tolerance", 1e-7, "--json")
    if "expected_error" in case:
        assert status == 1 and case["expected_error"] in message
        return
    assert status == 0, message
    actual = [json.loads(line)["energy"] for line in output.splitlines()]
    for energy, expected in zip(actual, case["expected_energies"], strict=True):
        assert energy == pytest.approx(expected, abs=case.get("absolute_tolerance", 2e-3 + 1e-6 * abs(expected)))


@pytest.mark.parametrize("name", EXPECTED)
def test_stored_case(cli, name, monkeypatch):
    monkeypatch.chdir(CASES / name)
    check_case(cli, EXPECTED[name])


def test_truncated_octahedron_from_cpptraj(cli, reference, monkeypatch):
    cases, name = reference.parent / "cases/files", "dcd-cpptraj-default"
    if not (cases / name).is_dir():
        pytest.skip("the cases that derive from other projects' files are absent")
    monkeypatch.chdir(cases / name)
    check_case(cli, json.loads((cases / "expected.json").read_text())[name])
