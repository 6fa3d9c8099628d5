"""The result of a parity check, for classifiers and tensor models alike."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from dgdeploy.choices import Precision
from dgdeploy.errors import listing
from dgdeploy.evaluation.parity.gates import GATES
from dgdeploy.manifest import Parity

TIE_WORDS = " is off by "  # what follows the image's name in a classifier's tie


@dataclass(kw_only=True)
class ParityReport:
    reference: str
    model: str
    precision: Precision
    data: str  # "images", "generated" or "examples"
    count: int
    batch_sizes: list[int]
    max_error: float  # ties apart; infinite if an output was not finite
    tolerance: float
    failures: list[str]  # each gate that was missed, as a sentence
    ties: list[str] = field(default_factory=list)  # each outlier that was shown to be a tie, and how
    worst: dict[str, float] = field(default_factory=dict)  # input or output name -> error, largest first
    first_divergence: str | None = None
    label_agreement: float | None = None
    domains: dict[str, dict[str, float]] = field(default_factory=dict)  # count, and each model's accuracy
    layers: dict[str, float] = field(default_factory=dict)  # relative RMS error on the worst input, if it was asked for
    differing: int | None = None  # the images that a miss rests on; None for a tensor model
    unreadable: dict[str, str] = field(default_factory=dict)  # name -> error; left out of the check
    skipped_checks: list[str] = field(default_factory=list)  # the model's own asserts, which the export does not make
    edge_cases: list[str] = field(default_factory=list)  # the kinds of extreme input that were compared as well

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def why(self) -> str:
        """The misses in one line, with the place where they start."""
        place = [f"the first layer to diverge is {self.first_divergence}"] if self.first_divergence else []
        return "; ".join(failure.rstrip(".") for failure in self.failures + place)

    @property
    def inputs(self) -> str:
        kind = {"images": "images", "generated": "generated inputs", "examples": "example inputs"}[self.data]
        return f"{self.count} {kind}"

    @property
    def error_name(self) -> str:
        return "Largest error" if self.label_agreement is None else "Largest logit error"

    @property
    def layer_limit(self) -> float:
        """The error at which a layer is said to diverge."""
        return self.tolerance if self.label_agreement is None else GATES[self.precision].layer_error

    @property
    def scope(self) -> list[str]:
        """What was compared beyond `inputs`, and what was not, as sentences."""
        lines = []
        if self.edge_cases:
            lines.append(f"Also compared on extreme inputs: {listing(self.edge_cases)}.")
        if self.unreadable:
            lines.append(f"Left out: {len(self.unreadable):,} image(s) that could not be read.")
        lines += [f"The export leaves out a check that the model makes: {check}" for check in self.skipped_checks]
        return lines

    def domain_rows(self) -> tuple[list[str], list[tuple[str, int, str, str]]]:
        """The header and the rows of a table."""
        return ["domain", "images", "reference accuracy", "model accuracy"], [
            (name, int(row["count"]), f"{row['reference_accuracy']:.1%}", f"{row['accuracy']:.1%}")
            for name, row in self.domains.items()
        ]

    def as_json(self) -> dict[str, Any]:
        finite = {
            "max_error": _or_null(self.max_error),
            "worst": {name: _or_null(error) for name, error in self.worst.items()},
            "layers": {name: _or_null(error) for name, error in self.layers.items()},
        }
        return {"passed": self.passed} | asdict(self) | finite

    def for_manifest(self) -> Parity:
        shared = {name: getattr(self, name) for name in Parity.model_fields}
        return Parity.model_validate(shared | {"ties": len(self.ties)})


def _or_null(number: float) -> float | None:
    return number if math.isfinite(number) else None
