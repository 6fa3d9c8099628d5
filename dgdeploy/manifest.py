"""What travels with a model. docs/formats.md specifies each field."""

import base64
import json
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, ValidationError, ValidationInfo
from pydantic import model_validator as validator

from dgdeploy import __version__
from dgdeploy.choices import Precision
from dgdeploy.errors import DgdeployError
from dgdeploy.migrations import migrated, stored_version

MAX_MANIFEST_BYTES = 64 * 2**20
MAX_MANIFEST_VALUES = 1_000_000  # a value of two bytes can take hundreds in memory
MOST_PROBLEMS_READ = 1000
MAX_IMAGE_SIDE = 8192
ONNX_METADATA_KEY = "dgdeploy.manifest"
RUN_MANIFEST = "manifest.json"
RUN_WEIGHTS = "model.safetensors"
RUN_STATE = "state.safetensors"

Activation = Literal["softmax", "sigmoid"]
BitDepth = Literal[8, 10, 12, 14, 16]
Side = Annotated[int, Field(gt=0, le=MAX_IMAGE_SIDE)]
Share = Annotated[float, Field(ge=0, le=1)]
Level = Annotated[int, Field(ge=0, le=255)]
Name = Annotated[str, Field(max_length=200)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class _NewerFormatError(Exception):
    """Not a ValueError, so that it passes through pydantic from a record at any depth."""


class Record(BaseModel):
    """Each kind that is stored has a `format_version` of its own, whose default is the latest."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @validator(mode="before")
    @classmethod
    def _stored_records_are_migrated(cls, fields: Any, info: ValidationInfo) -> Any:
        if info.context != "stored" or not isinstance(fields, dict) or "format_version" not in cls.model_fields:
            return fields
        version, latest = stored_version(cls.__name__, fields), cls.model_fields["format_version"].default
        if version is None:
            raise ValueError("lacks format_version")
        if type(version) is not int or version < 1:
            raise ValueError("has a `format_version` that is not a whole number above 0")
        if version > latest:
            raise _NewerFormatError(version, latest)
        return migrated(cls.__name__, fields, version, latest)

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
    resize: Literal["squash", "center-crop", "squash-region", "center-region"] = "squash"
    crop_fraction: Annotated[float, Field(ge=0.1, le=1)] = 1.0
    interpolation: Literal["bilinear", "bicubic", "nearest", "lanczos", "box", "hamming"] = "bilinear"
    reduced_jpeg_decoding: bool = False
    pillow_decoding: bool = False  # as `Image.open(...).convert("RGB")`: no orientation, colour profile or transparency
    bit_depth: BitDepth = 8
    deeper_bit_depths: tuple[BitDepth, ...] = ()  # of the model's other cameras, for images too bright for `bit_depth`
    darkest_bit_depth: Annotated[float, Field(ge=8, le=16)] = 8  # bits that the darkest training image filled
    background: tuple[Level, Level, Level] = (255, 255, 255)

    def at_bit_depth(self, depth: int) -> "Preprocessing":
        """For files that are known to come from a camera of this depth."""
        if depth not in get_args(BitDepth):
            raise DgdeployError(f"The bit depth is {depth}", "Choose 8, 10, 12, 14 or 16.")
        return self.model_copy(update={"bit_depth": depth, "deeper_bit_depths": (), "darkest_bit_depth": 8})


class Architecture(Record):
    backbone: Name
    norm: Name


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
    inherited_domains: list[str] = Field(default_factory=list)  # seen by the run that gave the starting weights
    validation_domains: list[str] | None = None  # those that chose the checkpoint and are no source; None if unknown
    training_digests: str | None = None  # recognise the images that were trained on, in Base64; None if unknown
    validation_digests: str | None = None  # likewise, for those that chose the checkpoint
    finished: bool | None = None  # whether training ran to its end; None if unknown
    activation: Activation = "softmax"  # what turns the logits into confidences
    architecture: Architecture | None = None  # None for a model from the user's own code
    temperature: Annotated[float, Field(ge=0.01, le=100)] | None = None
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

    seeds: Annotated[list[Seed], Field(min_length=1, max_length=16)]
    ranges: dict[str, tuple[float, float]]  # input name -> lowest and highest value
    outputs: dict[str, list[list[float]]]  # output name -> one row per seed
    tolerances: dict[str, float]

    @validator(mode="after")
    def _parts_agree(self) -> Any:
        if self.outputs.keys() != self.tolerances.keys() or {*map(len, self.outputs.values())} != {len(self.seeds)}:
            raise ValueError("lacks a row for each seed, or a tolerance for each output")
        return self


class ExportInfo(Record):
    lowering: Literal["none", "closed-form", "matmul", "closed-form+matmul", "custom-op", "native"]
    precision: Precision
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    min_batch: PositiveInt = 1  # outside this range, the model takes a path that the graph does not have
    max_batch: PositiveInt | None = None
    float_layers: list[str] = Field(default_factory=list)  # those that INT8 left in float to keep accuracy
    calibration: list[str] = Field(default_factory=list)  # digests of INT8's images, which parity then leaves out
    graph_digest: str | None = None  # of the serialised graph and its functions, weights included
    checked_as_written: bool = True  # whether parity and the probe ran these very bytes, with no session option
    cpu_edits: bool = False  # whether ONNX Runtime on a CPU gets a faster graph, which was seen to give the same
    parity: Parity | None = None
    probe: Probe | None = None

    @validator(mode="after")
    def _batches_make_a_range(self) -> Any:
        if self.max_batch is not None and self.max_batch < self.min_batch:
            raise ValueError("has a `max_batch` below its `min_batch`")
        return self

    def nearest_batch(self, size: int) -> int:
        """The batch size that the model takes and that is closest to `size`."""
        return max(self.min_batch, min(size, self.max_batch or size))

    @validator(mode="after")
    def _probe_covers_the_inputs(self) -> Any:
        if self.probe and self.probe.ranges.keys() != {spec.name for spec in self.inputs}:
            raise ValueError("has a probe for other inputs")
        return self


class Manifest(Record):
    format_version: PositiveInt = 3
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

    @validator(mode="after")
    def _stored_parts_agree(self, info: ValidationInfo) -> Any:
        if info.context != "stored":
            return self
        self.model_dump_json()  # JSON can spell half of a character, which could not be written out again
        if self.classifier and self.export:
            size = self.classifier.preprocessing.height, self.classifier.preprocessing.width
            if [spec.shape[1:] for spec in self.export.inputs] not in ([(*size, 3)], [(3, *size)]):
                raise ValueError("has an image size that is not its input's")
        return self

    @property
    def precision(self) -> Precision:
        return self.export.precision if self.export else "fp32"


def versions_of(*packages: str) -> dict[str, str]:
    return {"dgdeploy": __version__} | {name: metadata.version(name) for name in packages}


StoredRecord = TypeVar("StoredRecord", bound=Record)


def read_stored_text(path: Path) -> bytes:
    """No more of a file than `parse_stored` needs to read it, or to refuse it."""
    with path.open("rb") as file:
        return file.read(MAX_MANIFEST_BYTES + 1)


def parse_stored(record: type[StoredRecord], text: str | bytes, source: object) -> StoredRecord:
    """Read a record of this format or an earlier one. `source` names where it came from, for errors."""
    remedy = "Copy it again from where it was made, or make it again."
    _require_limits(text, source, remedy)
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DgdeployError(f"The manifest of {source} is not valid JSON ({error})", remedy) from error
    try:
        return record.model_validate(fields, context="stored")
    except _NewerFormatError as newer:
        version, latest = newer.args
        cause = f"{source} has format {version}, and dgdeploy {__version__} reads up to {latest}"
        raise DgdeployError(cause, "Upgrade dgdeploy.") from None
    except ValidationError as error:
        count = error.error_count()
        problem = first_problem(error)[:300] if count <= MOST_PROBLEMS_READ else f"it has {count:,} problems"
        raise DgdeployError(f"The manifest of {source} is damaged ({problem})", remedy) from error


def stored_text(record: Record, target: Path, indent: int | None = None) -> str:
    """A record as JSON, unless it would be too large to read back."""
    text = record.model_dump_json(indent=indent)
    _require_limits(text.encode(), target, "Use fewer classes, or shorter names.")
    return text


def _require_limits(text: str | bytes, source: object, remedy: str) -> None:
    if len(text) > MAX_MANIFEST_BYTES:
        raise DgdeployError(f"The manifest of {source} is over the limit of {MAX_MANIFEST_BYTES >> 20} MiB", remedy)
    marks: Any = ",[{" if isinstance(text, str) else b",[{"
    if sum(map(text.count, marks)) > MAX_MANIFEST_VALUES:
        raise DgdeployError(f"The manifest of {source} is over the limit of {MAX_MANIFEST_VALUES:,} values", remedy)


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    return f"{place}: " * bool(place) + problem["msg"].removeprefix("Value error, ")
