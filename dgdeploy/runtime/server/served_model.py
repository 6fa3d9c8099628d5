"""The classifier as the Open Inference Protocol describes it."""

from pathlib import Path
from typing import Any

import numpy as np

from dgdeploy.errors import DgdeployError
from dgdeploy.manifest import TensorSpec
from dgdeploy.runtime.classifier import Classifier
from dgdeploy.runtime.rows import row_mixing
from dgdeploy.runtime.server.limits import Limits, Refusal
from dgdeploy.runtime.triton.config import DATATYPES, VERSION, model_config, model_name, wire_shape


class ServedModel:
    def __init__(self, classifier: Classifier, limits: Limits) -> None:
        session, size = classifier.session, classifier.info.preprocessing
        self.name, self.classes, self.input = model_name(session.path or Path()), classifier.classes, session.inputs[0]
        self.file_name = (session.path or Path()).absolute().name
        if why := row_mixing(session):  # a batch holds the images of several clients
            raise DgdeployError(
                f"{session.path} cannot be served, since {why}",
                "Take the step that mixes images out of the model, and export it again.",
            )
        session.backend.warm_up()
        # This also finds a model that cannot run before any client does.
        outputs = classifier.run(np.zeros((1, size.height, size.width, 3), np.uint8))
        classifier.scores(outputs)
        count = len(self.classes)
        widths = {"logits": count, "features": outputs["features"].shape[1], "probabilities": count}
        specs = [TensorSpec(name=name, dtype="float32", shape=(None, width)) for name, width in widths.items()]
        specs += [TensorSpec(name=name, dtype="object", shape=(None, 1)) for name in ("label", "error")]
        self.outputs = {spec.name: spec for spec in specs}
        platform = f"dgdeploy_{session.backend.name}"
        self.config = model_config(self.name, platform, [self.input], specs, limits.images, takes_images=True)
        self.metadata = {
            "name": self.name,
            "versions": [VERSION],
            "platform": platform,
            "inputs": [_described(self.input)],
            "outputs": [_described(spec) for spec in specs],
        }

    def require_named(self, path_parameters: dict[str, Any]) -> None:
        name, version = path_parameters["model"], path_parameters.get("version", VERSION)
        if (name, version) != (self.name, VERSION):
            remedy = f"This server has version {VERSION} of {self.name!r}."
            raise Refusal(f"There is no version {version!r} of a model {name!r}", remedy, 404)


def _described(spec: TensorSpec) -> dict[str, Any]:
    return {"name": spec.name, "datatype": DATATYPES[spec.dtype], "shape": wire_shape(spec.shape)}
