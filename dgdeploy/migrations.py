"""Bringing the fields of a stored record up from an earlier version. docs/formats.md says what each version changed."""

from collections.abc import Callable
from typing import Any

Fields = dict[str, Any]

VALIDATION_FIELDS_OF_2: Fields = {
    "train_losses": [],
    "augmented_val_accuracy": None,
    "augmented_val_loss": None,
    "figures": {},
}


def _manifest_from_1(fields: Fields) -> Fields:
    # Version 1 kept a place for statistics of another shape, and never filled it.
    return _with_part({"weights_sha256": None} | fields, "classifier", lambda info: info | {"feature_statistics": None})


def _manifest_from_2(fields: Fields) -> Fields:
    def classifier(info: Fields) -> Fields:
        unknown = dict.fromkeys(["finished", "validation_domains", "training_digests", "validation_digests"])
        return _with_part(unknown | {"activation": "softmax"} | info, "preprocessing", preprocessing)

    def preprocessing(steps: Fields) -> Fields:
        # The name now means torchvision's crop. A stored model keeps the one that it was checked with.
        return steps | {"resize": "center-region"} if steps.get("resize") == "center-crop" else steps

    fields = _with_part(fields, "classifier", classifier)
    return _with_part(fields, "export", lambda export: {"min_batch": 1, "max_batch": None} | export)


def _with_part(fields: Fields, name: str, change: Callable[[Fields], Fields]) -> Fields:
    """A part that is null or damaged is left for validation to judge."""
    return fields | {name: change(fields[name])} if isinstance(fields.get(name), dict) else fields


# By the record's class and the version that the step reads. A version with no step changed no field.
STEPS: dict[tuple[str, int], Callable[[Fields], Fields]] = {
    ("Manifest", 1): _manifest_from_1,
    ("Manifest", 2): _manifest_from_2,
    ("Validation", 1): lambda fields: fields | VALIDATION_FIELDS_OF_2,
}


def stored_version(record: str, fields: Fields) -> object:
    """What the fields say their version is. None if they do not say."""
    if record == "Validation" and "format_version" not in fields:  # before version 3, only its fields tell
        return 1 if fields.keys().isdisjoint(VALIDATION_FIELDS_OF_2) else 2
    return fields.get("format_version")


def migrated(record: str, fields: Fields, version: int, latest: int) -> Fields:
    """`fields` of `version`, as `latest` has them. A record inside them with a version of its own is left alone."""
    for earlier in range(version, latest):
        if step := STEPS.get((record, earlier)):
            fields = step(fields)
    return fields | {"format_version": latest}
