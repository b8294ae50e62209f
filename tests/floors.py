"""Prints `NAME==FLOOR` for each requirement in pyproject.toml, as constraints for an installer.

A resolver that is only asked to prefer low versions passes over a floor that does not fit, in
silence. With these constraints it fails instead.
"""

import re
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).parent.parent / "pyproject.toml"


def requirements(text):
    settings = tomllib.loads(text)
    project = settings["project"]
    groups = [settings["build-system"]["requires"], project["dependencies"]]
    groups += project["optional-dependencies"].values()
    return [each for group in groups for each in group if not each.startswith("shadowfs[")]


def floors(required):
    found = {}
    for each in required:
        if not (match := re.fullmatch(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)(?:,<[\d.]+)?", each)):
            raise ValueError(f"{each} has no floor to test; write it as NAME>=VERSION")
        name, floor = match.groups()
        if found.setdefault(name, floor) != floor:
            raise ValueError(f"{name} has the floors {found[name]} and {floor}; give it one")
    return found


if __name__ == "__main__":
    for name, floor in sorted(floors(requirements(PYPROJECT.read_text())).items()):
        print(f"{name}=={floor}")
