"""Prints constraints for pip: the oldest release that pyproject.toml allows of each package."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = [each for group in project["optional-dependencies"].values() for each in group]
for requirement in dict.fromkeys(project["dependencies"] + extras):
    if bound := re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement):
        print(f"{bound[1]}=={bound[2]}")
