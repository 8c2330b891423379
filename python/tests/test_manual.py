import re
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
REQUIRED_MODULES = {"docs/openmm.md": ["ewaldine.openmm"], "docs/torch.md": ["torch", "ase"]}


def find_code_blocks(page, language):
    actual = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert actual
    return "\n".join(actual)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/python.md",
        "docs/features.md",
        "docs/lennard-jones.md",
        "docs/command-line.md",
        *REQUIRED_MODULES,
    ],
)
def test_python_examples_run(page):
    for module in REQUIRED_MODULES.get(page, ()):
        pytest.importorskip(module, exc_type=ImportError)
    exec(find_code_blocks(page, "python"), {})


def test_commands_run(cli, water_files, tmp_path, monkeypatch):
    for file in water_files:
        shutil.copy(file, tmp_path)
    monkeypatch.chdir(tmp_path)
    for line in find_code_blocks("docs/command-line.md", "sh").splitlines():
        status, output, message = cli(*shlex.split(line)[1:])
        assert (status, message) == (0, "") and output
