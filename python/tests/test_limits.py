"""A count just past its limit is rejected before memory is allocated for it."""

import resource
from pathlib import Path

import numpy as np
import pytest

import ewaldine

POSITIONS, CHARGES, CELL = np.indices((2, 2, 2)).reshape(3, -1).T, np.ones(8), 2 * np.eye(3)
OUT_OF_RANGE_EXCLUSION = {"exclusions": [(0, 400_000_000)]}


def make_broadcast_array(*shape):
    """It takes no memory until it is converted to floats."""
    return np.broadcast_to(np.int8(1), shape)


@pytest.fixture
def small_address_space():
    """Any allocation of a gigabyte fails, in Python or in the library."""
    ewaldine.compute(POSITIONS, CHARGES, CELL)
    limits = resource.getrlimit(resource.RLIMIT_AS)
    used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 2**30, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, limits)


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"positions": make_broadcast_array(500_000_001, 3)}, "500000001 positions are too many"),
        ({"charges": make_broadcast_array(500_000_001)}, "500000001 charges are too many"),
        ({"charges": [make_broadcast_array(500_000_001)]}, "500000001 charges are too many"),
        ({"charges": make_broadcast_array(65537, 10_000)}, "65537 charge states are too many"),
        ({"probes": make_broadcast_array(500_000_001, 3)}, "500000001 probes are too many"),
        ({"exclusions": make_broadcast_array(1_000_000_001, 2)}, "1000000001 exclusions are too many"),
        ({"potential_grid": (1025, 1024, 1024), "alpha": 3}, r"the limit is 2\^30"),
        (OUT_OF_RANGE_EXCLUSION, r"\(0, 400000000\) is out of range"),
        ({**OUT_OF_RANGE_EXCLUSION, "interaction": "dispersion"}, r"\(0, 400000000\) is out of range"),
    ],
)
def test_compute_rejects_invalid_input(change, phrase, small_address_space):
    with pytest.raises(ValueError, match=phrase):
        ewaldine.compute(**{"positions": POSITIONS, "charges": CHARGES, "cell": CELL, **change})


def test_out_of_range_exclusion_is_rejected_by_every_entry_point(small_address_space):
    parameters = ewaldine.Parameters.spme(alpha=3, cutoff=1, grid=(8, 8, 8), interaction="dispersion")
    for call in (
        lambda: ewaldine.choose_parameters(
            POSITIONS, CHARGES, CELL, interaction="dispersion", **OUT_OF_RANGE_EXCLUSION
        ),
        lambda: ewaldine.tune(POSITIONS, CHARGES, CELL, interaction="dispersion", **OUT_OF_RANGE_EXCLUSION),
        lambda: ewaldine.time_step(POSITIONS, CHARGES, CELL, parameters, **OUT_OF_RANGE_EXCLUSION),
        lambda: ewaldine.Plan(CELL, parameters, **OUT_OF_RANGE_EXCLUSION).estimate_error(POSITIONS, CHARGES),
    ):
        with pytest.raises(ValueError, match="there are 8 atoms"):
            call()


@pytest.fixture
def torch():
    pytest.importorskip("ewaldine.torch")
    return pytest.importorskip("torch")


def test_pytorch_rejects_invalid_input(torch, small_address_space):
    one = torch.ones(())
    with pytest.raises(ValueError, match="500000001 atoms are too many"):
        ewaldine.torch.energy(one.expand(500_000_001, 3), one.expand(500_000_001), CELL)
    with pytest.raises(ValueError, match="1000001 systems are too many"):
        ewaldine.torch.energy(one.expand(1, 3), [1], one.expand(1_000_001, 3, 3), [0])
