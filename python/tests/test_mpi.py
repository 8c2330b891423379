import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TEST_DIRECTORY = Path(__file__).parent
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMP_NUM_THREADS": "1",
}


def run_mpi(ranks, *arguments):
    if not shutil.which("mpirun") or not importlib.util.find_spec("mpi4py"):
        pytest.skip("mpirun or mpi4py is absent")
    command = ["mpirun", "-n", str(ranks), sys.executable, "-m", "mpi4py", *map(str, arguments)]
    process = subprocess.run(command, env=os.environ | OPEN_MPI, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("ranks", [1, 4])
def test_ranks_give_the_one_process_result(ranks, device):
    run_mpi(ranks, TEST_DIRECTORY / "mpi_checks.py", device)


def test_the_manuals_example_runs():
    run_mpi(
        2,
        "-c",
        "\n".join(
            re.findall(r"```python\n(.*?)```", (TEST_DIRECTORY.parents[1] / "docs/mpi.md").read_text(), re.DOTALL)
        ),
    )


def test_importing_the_package_does_not_start_mpi():
    subprocess.run([sys.executable, "-c", "import sys, ewaldine; assert 'mpi4py' not in sys.modules"], check=True)
