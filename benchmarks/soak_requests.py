"""The soak's good and bad requests, each with the one answer that is right for it."""

import gzip
import io
import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.http_load import form, head, post, with_binary
from dgdeploy.data.patterns import generated_images
from dgdeploy.data.pixels import load_pixels
from dgdeploy.runtime import Classifier

CANDIDATES = 64
TOLERANCE = 1e-5  # on a probability
APART = 10 * TOLERANCE  # images whose answers lie closer are left out, so that a crossed answer always shows
KINDS = {
    "one file": 30,
    "several files, some bad": 15,
    "chunked files": 5,
    "pixels": 10,
    "compressed files as BYTES, some bad": 10,
    "cut-off form": 4,
    "bad JSON": 4,
    "unknown model": 3,
    "too many images": 2,
    "too large": 2,
    "hang up while sending": 7,
    "hang up while waiting": 8,
}


@dataclass(frozen=True)
class Case:
    request: bytes
    status: int | None  # None if the client hangs up instead of waiting
    is_right: Callable[[dict], bool] = lambda answer: bool(answer["error"])
    reusable: bool = True  # whether the connection can carry another request


@dataclass(frozen=True)
class Sample:
    file: bytes
    pixels: np.ndarray | None = None
    probabilities: np.ndarray | None = None  # None for a bad file

    def matches(self, probabilities: list[float], error: str | None) -> bool:
        if self.probabilities is None or error:
            return self.probabilities is None and bool(error)
        return bool(np.abs(self.probabilities - probabilities).max() <= TOLERANCE)


class Cases:
    def __init__(self, model: Path) -> None:
        self.good: list[Sample] = []
        self._infer = f"/v2/models/{model.stem}/infer"
        with Classifier.load(model, device="cpu") as classifier:
            self._classes = classifier.classes
            for index, pattern in enumerate(generated_images(CANDIDATES, 64, 80)):
                Image.fromarray(pattern).save(file := io.BytesIO(), ("JPEG", "PNG")[index % 2])
                pixels = load_pixels(file.getvalue(), classifier.info.preprocessing)
                own = classifier.scores(classifier.run(pixels[None]))[0].probabilities
                if all(np.abs(other.probabilities - own).max() > APART for other in self.good):
                    self.good.append(Sample(file.getvalue(), pixels, own))
        if len(self.good) < CANDIDATES // 4:
            raise RuntimeError(f"{model} tells too few images apart to show a crossed answer")
        self._bad = [Sample(b""), Sample(b"not an image"), *(Sample(one.file[:300]) for one in self.good[:4])]

    def make(self, number: int) -> tuple[str, Case]:
        draw = random.Random(number)
        (kind,) = draw.choices(list(KINDS), list(KINDS.values()))
        good = draw.choices(self.good, k=draw.randint(1, 4))
        mixed = draw.sample([*good, draw.choice(self._bad)], len(good) + 1)
        match kind:
            case "one file" | "several files, some bad":
                return kind, self._classify(number, good[:1] if kind == "one file" else mixed)
            case "chunked files":
                return kind, self._classify(number, good, chunked=True)
            case "pixels" | "compressed files as BYTES, some bad":
                return kind, self._inference(number, good if kind == "pixels" else mixed, as_files=kind != "pixels")
            case "cut-off form":
                body, header = form([("cut", good[0].file)])
                return kind, Case(post("/v1/classify", body[: draw.randrange(len(body) - 4)], header), 400)
            case "bad JSON":
                return kind, Case(post(self._infer, draw.randbytes(100)), 400)
            case "unknown model":
                return kind, Case(post(f"/v2/models/{number}/infer", b"{}"), 404)
            case "too many images":
                return kind, Case(post("/v1/classify", *form([("many", b"")] * 65)), 413)
            case "too large":
                return kind, Case(head(self._infer, f"Content-Length: {2**30}"), 413, reusable=False)
        whole = self._classify(number, good).request
        sent = draw.randrange(1, len(whole)) if kind == "hang up while sending" else None
        return kind, Case(whole[:sent], None, reusable=False)

    def _classify(self, number: int, samples: list[Sample], *, chunked: bool = False) -> Case:
        names = [f"{number}-{index}" for index in range(len(samples))]

        def is_right(answer: dict) -> bool:
            rows = answer["predictions"]
            tops = [{one["label"]: one["confidence"] for one in row["top"]} for row in rows]
            return [row["name"] for row in rows] == names and all(
                sample.matches([top.get(name, np.nan) for name in self._classes], row["error"])
                for sample, top, row in zip(samples, tops, rows, strict=True)
            )

        body = form(zip(names, (sample.file for sample in samples), strict=True))
        return Case(post(f"/v1/classify?top_k={len(self._classes)}", *body, chunked=chunked), 200, is_right)

    def _inference(self, number: int, samples: list[Sample], *, as_files: bool) -> Case:
        if as_files:
            binary = b"".join(len(sample.file).to_bytes(4, "little") + sample.file for sample in samples)
            tensor = {"datatype": "BYTES", "shape": [len(samples)]}
        else:
            pixels = np.array([sample.pixels for sample in samples])
            binary, tensor = pixels.tobytes(), {"datatype": "UINT8", "shape": pixels.shape}
        inputs = [{"name": "images", **tensor, "parameters": {"binary_data_size": len(binary)}}]
        outputs = [{"name": "probabilities"}, {"name": "error"}]
        body, header = with_binary({"id": str(number), "inputs": inputs, "outputs": outputs}, binary)

        def is_right(answer: dict) -> bool:
            values, errors = (output["data"] for output in answer["outputs"])
            rows = np.reshape(values, (len(samples), len(self._classes))).tolist()
            return answer["id"] == str(number) and all(map(Sample.matches, samples, rows, errors))

        if as_files:
            return Case(post(self._infer, gzip.compress(body, 0), header, "Content-Encoding: gzip"), 200, is_right)
        return Case(post(self._infer, body, header), 200, is_right)


def is_answered_rightly(case: Case, status: int, body: bytes) -> bool:
    try:
        return status == case.status and case.is_right(json.loads(body))
    except (ValueError, KeyError):  # an answer of another kind or length
        return False
