"""No output destroys data."""

import os
import stat

import numpy as np
import pytest
from file_helpers import CASES, write_file

SYSTEM = CASES / "poscar/a.xyz"


@pytest.mark.parametrize("name", ["/dev/fd/{descriptor}", "/proc/self/fd/{descriptor}", "{path}"])
def test_a_redirected_file_is_appended_to(cli, name, tmp_path):
    with (log := write_file(tmp_path / "log", "# earlier\n")).open("a") as stream:
        output = name.format(descriptor=stream.fileno(), path=log)
        assert cli("energy", SYSTEM, "--forces", output)[0] == 0
        stream.write("# later\n")
    assert log.read_text().startswith("# earlier\n# frame 0") and log.read_text().endswith("\n# later\n")
    assert np.loadtxt(log).shape == (4, 3)


def test_standard_output_keeps_its_log(cli, tmp_path):
    saved = os.dup(1)
    with (log := write_file(tmp_path / "log", "# earlier\n")).open("a") as stream:
        os.dup2(stream.fileno(), 1)
    try:
        status = cli("energy", SYSTEM, "--forces", "/dev/stdout", "--potentials", "/dev/stdout")[0]
    finally:
        os.dup2(saved, 1)
        os.close(saved)
    lines = log.read_text().splitlines()
    assert (status, lines[0], len(lines)) == (0, "# earlier", 11)


@pytest.mark.parametrize("name", ["a.top", "molecule.itp", "restraints.itp", "symlink", "hardlink", "sub/../a.top"])
def test_an_input_or_include_is_never_overwritten(cli, name, tmp_path):
    write_file(tmp_path / "molecule.itp", (CASES / "g96/a.top").read_text())
    write_file(tmp_path / "restraints.itp", "; unused\n")
    top = write_file(tmp_path / "a.top", '#include "molecule.itp"\n#ifdef POSRES\n#include "restraints.itp"\n#endif\n')
    (tmp_path / "sub").mkdir()
    (tmp_path / "symlink").symlink_to("molecule.itp")
    (tmp_path / "hardlink").hardlink_to(tmp_path / "molecule.itp")
    expected = (tmp_path / name).read_text()
    status, _, message = cli("energy", top, CASES / "g96/a.g96", "--forces", tmp_path / name)
    assert (status, (tmp_path / name).read_text()) == (1, expected) and "inputs or includes" in message


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode_and_symlink(cli, mode, tmp_path):
    write_file(tmp_path / "old", "old").chmod(mode)
    (tmp_path / "link").symlink_to("old")
    assert cli("energy", SYSTEM, "--forces", tmp_path / "link", "--potentials", tmp_path / "new")[0] == 0
    assert (tmp_path / "link").is_symlink() and np.loadtxt(tmp_path / "old").shape == (4, 3)
    assert stat.S_IMODE((tmp_path / "old").stat().st_mode) == mode
    assert (tmp_path / "new").stat().st_mode == write_file(tmp_path / "default", "").stat().st_mode
