"""Print each run-time dependency in pyproject.toml, pinned to its declared lower bound."""

import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    for requirements in [project["dependencies"], *project["optional-dependencies"].values()]:
        for requirement in requirements:
            name, version = requirement.split(">=")
            print(f"{name}=={version}")
