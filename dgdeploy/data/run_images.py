"""The list of images that a run used. Export reads it to find images for calibration and parity."""

import json
from pathlib import Path

from dgdeploy.manifest import Record, parse_stored, read_stored_text

RUN_IMAGES = "images.json"
RUN_MARKER = ".dgdeploy-run"


class ListedImage(Record):
    path: str  # `<file>#<row>` for an image in an array
    domain: str
    label: str


class RunImages(Record):
    format_version: int = 2
    digest: str  # of all training and validation images
    training: list[ListedImage]  # a sample
    validation: list[ListedImage]  # a sample

    def to_json(self) -> str:
        return json.dumps(self.model_dump())  # unlike pydantic's encoder, it takes file names that are not Unicode


def read_run_images(run: Path) -> RunImages:
    return parse_stored(RunImages, read_stored_text(run / RUN_IMAGES), run / RUN_IMAGES)
