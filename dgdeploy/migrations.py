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
        added = unknown | {"activation": "softmax", "inherited_domains": []}
        return _with_part(added | info, "preprocessing", preprocessing)

    def preprocessing(steps: Fields) -> Fields:
        # These names now mean torchvision's crops. A stored model keeps the one that it was checked with.
        if steps.get("resize") == "center-crop":
            steps = steps | {"resize": "center-region"}
        elif steps.get("resize") == "squash" and steps.get("crop_fraction") != 1:
            steps = steps | {"resize": "squash-region"}
        return {"deeper_bit_depths": [10, 12, 14, 16], "darkest_bit_depth": 8, "pillow_decoding": False} | steps

    def export(info: Fields) -> Fields:
        # An older INT8 graph cannot be edited without changing labels.
        is_editable = info.get("precision") == "fp32" and "closed-form" in str(info.get("lowering"))
        return {"min_batch": 1, "max_batch": None, "checked_as_written": False, "cpu_edits": is_editable} | info

    return _with_part(_with_part(fields, "classifier", classifier), "export", export)


def _engine_record_from_2(fields: Fields) -> Fields:
    for name in ("target", "checked_on"):
        fields = _with_part(fields, name, lambda gpu: dict.fromkeys(["multiprocessors", "memory_bytes", "board"]) | gpu)
    manifest = fields.get("manifest")
    export = manifest.get("export") if isinstance(manifest, dict) else None
    is_native = isinstance(export, dict) and export.get("lowering") == "native"
    return {"tf32": False, "plugins": [], "needs_cufft": is_native} | fields


def _plan_from_2(fields: Fields) -> Fields:
    splits = fields.get("splits")
    if not isinstance(splits, list) or not all(isinstance(split, dict) for split in splits):
        return fields
    return fields | {"splits": [split | {"unchecked_seeds": split.get("seeds")} for split in splits]}


def _with_part(fields: Fields, name: str, change: Callable[[Fields], Fields]) -> Fields:
    """A part that is null or damaged is left for validation to judge."""
    return fields | {name: change(fields[name])} if isinstance(fields.get(name), dict) else fields


# By the record's class and the version that the step reads. A version with no step changed no field.
STEPS: dict[tuple[str, int], Callable[[Fields], Fields]] = {
    ("Manifest", 1): _manifest_from_1,
    ("Manifest", 2): _manifest_from_2,
    ("Validation", 1): lambda fields: fields | VALIDATION_FIELDS_OF_2,
    ("Validation", 3): lambda fields: fields | {"val_balanced_accuracy": None},
    ("TrainingResult", 2): lambda fields: fields | {"near_chance": None},
    ("RunImages", 2): lambda fields: fields | {"checked": False, "inherited": None},
    ("Plan", 2): _plan_from_2,
    ("EngineRecord", 2): _engine_record_from_2,
    ("Job", 2): lambda fields: fields | {"bit_depth": None, "release": None},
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
