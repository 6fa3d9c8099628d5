"""The list of images that a run used. Export reads it to find images for calibration and parity."""

import json
from pathlib import Path

from pydantic import Field

from dgdeploy.manifest import Record, parse_stored, read_stored_text

RUN_IMAGES = "images.json"
RUN_MARKER = ".dgdeploy-run"


class ListedImage(Record):
    path: str  # `<file>#<row>` for an image in an array
    domain: str
    label: str


class Inherited(Record):
    """What the run that gave the starting weights knew, and had seen."""

    classes: list[str] = Field(default_factory=list)
    domains: list[str] = Field(default_factory=list)
    training_digests: str | None = None
    validation_digests: str | None = None


class RunImages(Record):
    format_version: int = 3
    digest: str  # of all training and validation images
    training: list[ListedImage]  # a sample
    validation: list[ListedImage]  # a sample
    checked: bool = True  # False for a run that began before copies and labels were checked, and keeps its split
    inherited: Inherited | None = None  # None if unknown

    def to_json(self) -> str:
        return json.dumps(self.model_dump())  # unlike pydantic's encoder, it takes file names that are not Unicode


def read_run_images(run: Path) -> RunImages:
    return parse_stored(RunImages, read_stored_text(run / RUN_IMAGES), run / RUN_IMAGES)
