"""Checks that each directory of src includes only itself and the layers below it."""

import re
import sys
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).parents[1] / "src"

LAYERS = [
    ["core"],
    ["math"],
    ["parameters"],
    ["backend"],
    ["cpu", "cuda"],
    ["plan"],
    ["batch", "distributed", "tuning"],
    ["c_api"],
]
"""From the lowest. Directories of one layer do not include each other."""

PUBLIC_HEADER_OWNERS = {
    "plan.hpp": "backend",
    "stages.hpp": "backend",
    "batch.hpp": "backend",
    "distributed.hpp": "backend",
    "tune.hpp": "tuning",
    "ewaldine.hpp": "c_api",
    "ewaldine.h": "c_api",
}
"""The lowest directory that may include each of these. The other public headers are open to all."""


def find_violations() -> list[str]:
    levels = {name: level for level, names in enumerate(LAYERS) for name in names}
    violations = []
    for path in sorted(SOURCE_DIRECTORY.glob("*/**/*.*")):
        directory = path.relative_to(SOURCE_DIRECTORY).parts[0]
        for prefix, rest in re.findall(r'^#include "(\w+)/(.+)"', path.read_text(), re.MULTILINE):
            target = PUBLIC_HEADER_OWNERS.get(rest, "core") if prefix == "ewaldine" else prefix
            if target != directory and levels[target] >= levels[directory]:
                violations.append(f"{path}: {directory} must not include {prefix}/{rest}")
    return violations


if __name__ == "__main__":
    sys.exit("\n".join(find_violations()) or None)
