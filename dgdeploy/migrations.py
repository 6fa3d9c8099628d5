"""Bringing the fields of a stored record up from an earlier format. docs/formats.md says what each format changed."""

from collections.abc import Callable
from typing import Any

Fields = dict[str, Any]

VALIDATION_FIELDS_OF_2: Fields = {
    "train_losses": [],
    "augmented_val_accuracy": None,
    "augmented_val_loss": None,
    "figures": {},
}


def _from_1(record: str, fields: Fields) -> Fields:
    if record == "Manifest":
        fields = {"weights_sha256": None} | fields
        # Format 1 kept a place for statistics of another shape, and never filled it.
        if isinstance(classifier := fields.get("classifier"), dict) and classifier.get("feature_statistics"):
            fields["classifier"] = classifier | {"feature_statistics": None}
    return fields | VALIDATION_FIELDS_OF_2 if record == "Validation" else fields


STEPS: dict[int, Callable[[str, Fields], Fields]] = {1: _from_1}  # by the format that each reads


def migrated(record: str, fields: Fields) -> Fields:
    """`fields` as today's format has them. `record` is the name of their class; a record inside them is left alone."""
    version = _version(record, fields)
    while isinstance(version, int) and version in STEPS:
        fields, version = STEPS[version](record, fields), version + 1
    return fields | {"format_version": version} if "format_version" in fields else fields


def _version(record: str, fields: Fields) -> object:
    # A line of the metrics log names no version, so its fields tell.
    if record == "Validation" and fields.keys().isdisjoint(VALIDATION_FIELDS_OF_2):
        return 1
    return fields.get("format_version")
