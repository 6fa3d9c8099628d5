"""Finds the source: beside this folder in a checkout, and inside it in an sdist."""

import runpy
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

HERE = Path(__file__).parent
SOURCE = HERE / "dgdeploy" if (HERE / "PKG-INFO").exists() else HERE.parent / "dgdeploy"


class Version(MetadataHookInterface):
    def update(self, metadata: dict) -> None:
        metadata["version"] = runpy.run_path(str(SOURCE / "__init__.py"))["__version__"]


class Source(BuildHookInterface):
    def initialize(self, version: str, build_data: dict) -> None:
        build_data["force_include"][str(SOURCE)] = "dgdeploy"
