import json

import pytest

from dgdeploy.errors import DgdeployError
from dgdeploy.manifest import Manifest, parse_stored
from dgdeploy.runtime.artifact import open_artifact


def records_in(fields):
    """Each nested record. The other dictionaries map the user's or a package's names."""
    yield fields
    for key, value in fields.items():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict) and key not in {"versions", "ranges", "tolerances"} and "logits" not in item:
                yield from records_in(item)


def test_no_default_stands_in_for_a_missing_field(tiny_onnx):
    manifest = open_artifact(tiny_onnx).manifest
    fields = json.loads(manifest.model_dump_json())
    assert parse_stored(Manifest, json.dumps(fields), "m.onnx") == manifest
    for record in list(records_in(fields)):
        for key in list(record):
            value = record.pop(key)
            with pytest.raises(DgdeployError, match=r"manifest of m\.onnx is damaged"):
                parse_stored(Manifest, json.dumps(fields), "m.onnx")
            record[key] = value


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"format_version": 99}', "Upgrade dgdeploy"), ("{", "valid JSON"), ("[]", "damaged"), ("," * 2**20, "limit")],
    ids=range(4),
)
def test_other_files_are_refused(text, message):
    with pytest.raises(DgdeployError, match=message):
        parse_stored(Manifest, text, "m.onnx")
