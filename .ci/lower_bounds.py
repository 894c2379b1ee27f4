"""Prints pyproject.toml's lower bounds as constraints that pin each package to its bound."""

import re
import tomllib
from itertools import chain
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
extras = project["optional-dependencies"]
for_users = (extras[name] for name in extras if name not in ("test", "dev"))
for requirement in chain(project["dependencies"], *for_users):
    if bound := re.fullmatch(r"([\w-]+)(?:\[.*\])?>=([\d.]+)(?:[,;].*)?", requirement):
        print(f"{bound[1]}=={bound[2]}")
