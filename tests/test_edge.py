"""What can be known about dgdeploy-edge without installing it. `make edge-check` installs it."""

import ast
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

from dgdeploy.runtime.server import LIBRARIES

ROOT = Path(__file__).parents[1]
FULL, EDGE = (tomllib.loads((folder / "pyproject.toml").read_text())["project"] for folder in (ROOT, ROOT / "edge"))


def requirements(project):
    return {requirement.name: requirement.specifier for requirement in map(Requirement, project["dependencies"])}


def test_it_needs_the_same_versions_as_the_full_package_and_no_backend():
    full, edge = requirements(FULL), requirements(EDGE)
    assert edge == {name: full[name] for name in edge}
    assert not [name for name in edge if name.startswith(("torch", "onnxruntime", "tensorrt"))]
    assert EDGE["scripts"] == FULL["scripts"]


def test_it_has_the_same_serve_extra_which_brings_what_the_command_asks_for():
    extra = EDGE["optional-dependencies"]["serve"]
    assert extra == FULL["optional-dependencies"]["serve"]
    assert set(LIBRARIES) <= {Requirement(line).name.replace("-", "_") for line in extra}


def test_all_the_source_is_python_3_10():
    sources = list((ROOT / "dgdeploy").rglob("*.py"))
    assert sources
    for path in sources:
        ast.parse(path.read_text(encoding="utf-8"), str(path), feature_version=(3, 10))
