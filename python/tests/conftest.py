import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import ewaldine
from ewaldine.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=["cpu", "cuda"], scope="module")
def device(request):
    if request.param == "cuda" and len(ewaldine.devices()) == 1:
        pytest.skip("no GPU, or a build without CUDA")
    return request.param


@pytest.fixture
def cupy():
    if len(ewaldine.devices()) == 1:
        pytest.skip("no GPU, or a build without CUDA")
    return pytest.importorskip("cupy")


@pytest.fixture(scope="module")
def system():
    """Positions, charges and a skewed cell, with a net charge."""
    rng = np.random.default_rng(1)
    cell = np.array([[2.1, 0.1, -0.2], [0.6, 1.9, 0.1], [-0.5, 0.7, 2.4]])
    sites = (np.indices((4, 4, 4)).reshape(3, -1).T + rng.uniform(0, 0.6, (64, 3))) / 4
    return sites @ cell, rng.uniform(-1, 1, 64), cell


@pytest.fixture(scope="module")
def reference():
    directory = Path(os.environ.get("EWALDINE_REFERENCE_DIR", Path(__file__).parents[3] / "shared/reference"))
    if not directory.is_dir():
        pytest.skip("the folder of other projects' files is absent")
    return directory


@pytest.fixture(scope="module")
def water_files():
    data = Path(ewaldine.__file__).parent / "data"
    return data / "water.prmtop.gz", data / "water.rst7"


@pytest.fixture
def cli(capsys):
    """Runs the command, and returns its status and its two outputs."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
