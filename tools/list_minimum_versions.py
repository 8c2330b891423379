"""Prints the requirements of the package, its extras and its tests, with each declared minimum as an exact version."""

import tomllib
from pathlib import Path

if __name__ == "__main__":
    configuration = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    project = configuration["project"]
    groups = [
        project["dependencies"],
        *project["optional-dependencies"].values(),
        configuration["dependency-groups"]["test"],
    ]
    print(*sorted({requirement.replace(">=", "==") for group in groups for requirement in group}), sep="\n")
