"""What travels with a model. docs/formats.md specifies each field."""

import base64
import json
from importlib import metadata
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, ValidationError, ValidationInfo
from pydantic import model_validator as validator

from dgdeploy import __version__
from dgdeploy.choices import Precision
from dgdeploy.errors import DgdeployError
from dgdeploy.migrations import migrated

FORMAT_VERSION = 2
MAX_MANIFEST_BYTES = 16 * 2**20
MAX_IMAGE_SIDE = 8192
ONNX_METADATA_KEY = "dgdeploy.manifest"
RUN_MANIFEST = "manifest.json"
RUN_WEIGHTS = "model.safetensors"

BitDepth = Literal[8, 10, 12, 14, 16]
Side = Annotated[int, Field(gt=0, le=MAX_IMAGE_SIDE)]
Share = Annotated[float, Field(ge=0, le=1)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @validator(mode="before")
    @classmethod
    def _stored_records_are_migrated(cls, fields: Any, info: ValidationInfo) -> Any:
        return migrated(cls.__name__, fields) if info.context == "stored" and isinstance(fields, dict) else fields

    @validator(mode="after")
    def _stored_records_are_whole(self, info: ValidationInfo) -> Any:
        # Defaults are for people who write Python. In a file, one would hide a lost field.
        if info.context == "stored" and (missing := type(self).model_fields.keys() - self.model_fields_set):
            raise ValueError(f"lacks {', '.join(sorted(missing))}")
        return self


class Preprocessing(Record):
    """The whole way from an image file to the network's input."""

    height: Side
    width: Side
    mean: tuple[float, float, float]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    resize: Literal["squash", "center-crop"] = "squash"
    crop_fraction: Annotated[float, Field(ge=0.1, le=1)] = 1.0
    interpolation: Literal["bilinear", "bicubic", "nearest"] = "bilinear"
    reduced_jpeg_decoding: bool = True
    bit_depth: BitDepth = 8
    background: tuple[int, int, int] = (255, 255, 255)


class Architecture(Record):
    backbone: str
    norm: str


class FeatureSpace(Record):
    """Where the source features lie, and the directions along which their classes and domains differ."""

    mean: Annotated[list[float], Field(min_length=1)]
    scale: list[PositiveFloat]
    directions: str  # orthonormal rows of little-endian float16, in Base64

    @validator(mode="after")
    def _widths_agree(self) -> Any:
        if len(self.scale) != len(self.mean) or len(base64.b64decode(self.directions)) % (2 * len(self.mean)):
            raise ValueError("has parts of different widths")
        return self


class FeatureStatistics(Record):
    """A likeness is the mean cosine between source images' residuals in a space that was fitted without them."""

    count: PositiveInt
    space: FeatureSpace
    domain_likeness: Share  # the highest within one source domain
    class_likeness: list[Share]  # for each class, the highest within one source domain; 1 if it had too few images
    cosine_rms: Share  # between any two source images


class ClassifierInfo(Record):
    classes: Annotated[list[str], Field(min_length=2)]
    preprocessing: Preprocessing
    source_domains: list[str] = Field(default_factory=list)
    target_domains: list[str] = Field(default_factory=list)
    architecture: Architecture | None = None  # None for a model from the user's own code
    temperature: PositiveFloat | None = None
    feature_statistics: FeatureStatistics | None = None

    @validator(mode="after")
    def _classes_are_distinct(self) -> Any:
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("names a class twice")
        return self

    @validator(mode="after")
    def _statistics_cover_the_classes(self) -> Any:
        if self.feature_statistics and len(self.feature_statistics.class_likeness) != len(self.classes):
            raise ValueError("has feature statistics for another number of classes")
        return self


class TensorSpec(Record):
    name: str
    dtype: str  # as NumPy names it
    shape: tuple[int | None, ...]  # None marks the dynamic batch


class Parity(Record):
    """The outcome of the check that an export passed."""

    reference: str
    data: Literal["images", "generated", "examples"]
    count: int
    batch_sizes: list[int]
    max_error: float  # ties apart; in logits for a classifier, otherwise as a share of the output's scale
    tolerance: float
    ties: int
    label_agreement: float | None


class Probe(Record):
    """Generated inputs, named by their seeds, and a sample of what the graph returns for them."""

    seeds: list[int]
    ranges: dict[str, tuple[float, float]]  # input name -> lowest and highest value
    outputs: dict[str, list[list[float]]]  # output name -> one row per seed
    tolerances: dict[str, float]


class ExportInfo(Record):
    lowering: Literal["none", "closed-form", "matmul", "closed-form+matmul", "custom-op", "native"]
    precision: Precision
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    float_layers: list[str] = Field(default_factory=list)  # those that INT8 left in float to keep accuracy
    calibration: list[str] = Field(default_factory=list)  # digests of INT8's images, which parity then leaves out
    graph_digest: str | None = None  # of the serialised graph, weights included
    parity: Parity | None = None
    probe: Probe | None = None


class Manifest(Record):
    format_version: PositiveInt = FORMAT_VERSION
    kind: Literal["classifier", "tensor"]
    versions: dict[str, str]
    classifier: ClassifierInfo | None = None
    export: ExportInfo | None = None
    weights_sha256: str | None = None  # of a run's weights file; None for an export, and for a run of format 1

    @validator(mode="after")
    def _kind_matches_content(self) -> Any:
        if (self.kind == "classifier") != (self.classifier is not None):
            raise ValueError("has a `classifier` field that does not fit its kind")
        return self

    @property
    def precision(self) -> Precision:
        return self.export.precision if self.export else "fp32"


def versions_of(*packages: str) -> dict[str, str]:
    return {"dgdeploy": __version__} | {name: metadata.version(name) for name in packages}


StoredRecord = TypeVar("StoredRecord", bound=Record)


def parse_stored(record: type[StoredRecord], text: str | bytes, source: object) -> StoredRecord:
    """Read a record of this format or an earlier one. `source` names where it came from, for errors."""
    remedy = "Copy it again from where it was made, or make it again."
    if len(text) > MAX_MANIFEST_BYTES:
        raise DgdeployError(f"The manifest of {source} is over the limit of {MAX_MANIFEST_BYTES >> 20} MiB", remedy)
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DgdeployError(f"The manifest of {source} is not valid JSON ({error})", remedy) from error
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise DgdeployError(
            f"{source} has format {version}, and dgdeploy {__version__} reads up to {FORMAT_VERSION}",
            "Upgrade dgdeploy.",
        )
    try:
        return record.model_validate(fields, context="stored")
    except ValidationError as error:
        raise DgdeployError(f"The manifest of {source} is damaged ({first_problem(error)})", remedy) from error


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    return f"{place}: " * bool(place) + problem["msg"].removeprefix("Value error, ")
