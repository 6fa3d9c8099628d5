"""Damaged, mismatched and outsized artifacts. Whatever is stored, only a DgdeployError that names it comes out."""

import base64
import json
import pickle
import random
import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
import torch

from dgdeploy.commands.inspect import inspect
from dgdeploy.errors import DgdeployError
from dgdeploy.manifest import MAX_MANIFEST_VALUES, ONNX_METADATA_KEY, Manifest, parse_stored, stored_text
from dgdeploy.nn import create_model
from dgdeploy.runtime import Classifier, Session
from dgdeploy.runtime.artifact import open_artifact, read_onnx
from dgdeploy.runtime.stored.engine_record import FileDigest
from tests import faults
from tests.runtime import graphs

FIXTURES = Path(__file__).parents[1] / "fixtures"
ODD_VALUES = [None, True, -1, 0, 1, 2**32, 10**400, 0.5, 1e308, float("nan"), "", "3", "\ud800", "../x", [], [[]], {}]


def with_odd_value(fields, draw):
    """A copy in which one value, at any depth, is replaced or gone."""
    holder = copy = json.loads(json.dumps(fields))
    while True:
        key = draw.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (holder[key] and isinstance(holder[key], dict | list)) or draw.random() < 0.1:
            break
        holder = holder[key]
    holder[key] = draw.choice(ODD_VALUES)
    if draw.random() < 0.2:
        del holder[key]
    return copy


def with_damage(content, draw):
    at = draw.randrange(len(content))
    flipped = content[:at] + bytes([content[at] ^ 1 << draw.randrange(8)]) + content[at + 1 :]
    return content[:at] if draw.random() < 0.1 else flipped


@contextmanager
def used_or_refused_by(name, refusals):
    try:
        yield
    except DgdeployError as error:
        assert name in str(error)
        refusals.append(error)


def manifest_of(model):
    return open_artifact(model).manifest.model_dump(mode="json")


def save_with(model, fields, path):
    onnx.helper.set_model_props(model, {ONNX_METADATA_KEY: json.dumps(fields)})
    onnx.save(model, path)
    return path


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(FIXTURES / "format-2/run", tmp_path / "run")


def edit_classifier(run, **changes):
    fields = json.loads((run / "manifest.json").read_text())
    fields["classifier"] |= changes
    (run / "manifest.json").write_text(json.dumps(fields))


@pytest.mark.parametrize("version", [1, 2])
def test_fuzzed_records_of_runs_and_engines(tmp_path, version):
    folder, draw, refusals = FIXTURES / f"format-{version}", random.Random(version), []
    for name in ("model.safetensors", "model.engine"):
        (tmp_path / name).write_bytes(b"content")
    manifest, sidecar = (json.loads((folder / name).read_text()) for name in ("run/manifest.json", "int8.engine.json"))
    sidecar["engine"] = FileDigest.of("model.engine", b"content").model_dump()
    manifest |= {"weights_sha256": sidecar["engine"]["sha256"]} if version > 1 else {}
    for model, name, fields in ((".", "manifest.json", manifest), ("model.engine", "model.engine.json", sidecar)):
        for attempt in range(200):
            text = json.dumps(with_odd_value(fields, draw) if attempt % 4 else fields).encode()
            (tmp_path / name).write_bytes(text if attempt % 4 else with_damage(text, draw))
            with used_or_refused_by(str(tmp_path), refusals):
                assert open_artifact(tmp_path / model).fingerprint
                inspect(tmp_path / model, as_json=attempt % 2)
    assert 200 < len(refusals) < 400


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_fuzzed_probes(linear_onnx, tmp_path):
    model, fields, draw, refusals = onnx.load(linear_onnx), manifest_of(linear_onnx), random.Random(0), []
    export = fields["export"] | {"graph_digest": "another"}  # so that loading runs the probe
    for _ in range(200):
        changed = with_odd_value({"probe": export["probe"], "inputs": export["inputs"]}, draw)
        with used_or_refused_by("fuzzed.onnx", refusals):
            path = save_with(model, fields | {"export": export | changed}, tmp_path / "fuzzed.onnx")
            Session.load(path, device="cpu", accept_changed=True).close()
    assert 100 < len(refusals) < 200


@pytest.mark.parametrize("metadata", [False, True])
def test_fuzzed_onnx_files(linear_onnx, tmp_path, metadata):
    draw, refusals = random.Random(0), []
    content = (linear_onnx if metadata else graphs.linear(tmp_path / "plain.onnx")).read_bytes()
    for attempt in range(300):
        (tmp_path / "fuzzed.onnx").write_bytes(with_damage(content, draw))
        with used_or_refused_by("fuzzed.onnx", refusals):
            inspect(tmp_path / "fuzzed.onnx", as_json=attempt % 2)
    assert 50 < len(refusals) < 300


@pytest.mark.parametrize("version", [99, "3", 3.0, True])
def test_a_manifest_of_a_newer_format_is_refused_inside_a_sidecar_too(tmp_path, version):
    fields = json.loads((FIXTURES / "format-2/int8.engine.json").read_text())
    fields["manifest"]["format_version"] = version
    (tmp_path / "m.engine").touch()
    (tmp_path / "m.engine.json").write_text(json.dumps(fields))
    with pytest.raises(DgdeployError, match=r"m\.engine\.json (has format 99.*Upgrade|.*not a whole number)"):
        open_artifact(tmp_path / "m.engine")


def test_a_changed_graph_needs_the_option_a_probe_and_its_own_inputs(linear_onnx, tmp_path):
    fields, path = manifest_of(linear_onnx), tmp_path / "changed.onnx"
    fields["export"]["graph_digest"] = "another"
    with pytest.raises(DgdeployError, match=r"changed\.onnx is damaged, or another tool.*--accept-changed"):
        Session.load(save_with(onnx.load(linear_onnx), fields, path), device="cpu")
    Session.load(path, device="cpu", accept_changed=True).close()
    huge = graphs.save(path, f"g (float[N, {2**40}] x) => (float[N, {2**40}] output_0) {{ output_0 = Neg(x) }}")
    with pytest.raises(DgdeployError, match=r"changed\.onnx fails its probe: its inputs"):
        Session.load(save_with(onnx.load(huge), fields, path), device="cpu", accept_changed=True)
    fields["export"]["probe"] = None
    with pytest.raises(DgdeployError, match=r"changed\.onnx is damaged.*no probe"):
        Session.load(save_with(onnx.load(linear_onnx), fields, path), device="cpu", accept_changed=True)


@pytest.mark.parametrize("spelling", [b"resuLt", b"resu\xff\xff"])
def test_a_graph_with_a_damaged_name_is_refused_before_it_is_edited_for_the_cpu(tmp_path, spelling):
    content = (FIXTURES / "format-2/int8.onnx").read_bytes()
    (tmp_path / "m.onnx").write_bytes(content.replace(b"result.scale", spelling + b".scale", 1))
    with pytest.raises(DgdeployError, match=r"m\.onnx is damaged"):
        Session.load(tmp_path / "m.onnx", device="cpu")


def test_functions_which_an_older_digest_leaves_out_are_checked_by_the_probe(linear_onnx, tmp_path):
    def saved(operator):
        model = onnx.load(linear_onnx)
        model.graph.node[1].domain = "local"
        model.opset_import.add(domain="local", version=1)
        text = f'<domain: "local", opset_import: ["": 20]> Relu (x) => (y) {{ y = {operator}(x) }}'
        model.functions.append(onnx.parser.parse_function(text))
        fields = manifest_of(linear_onnx)
        fields["export"]["graph_digest"] = FileDigest.of("graph", model.graph.SerializeToString()).sha256[:16]
        fields["export"]["checked_as_written"] = False
        return save_with(model, fields, tmp_path / "functions.onnx")

    Session.load(saved("Relu"), device="cpu").close()
    with pytest.raises(DgdeployError, match=r"functions\.onnx fails its probe"):
        Session.load(saved("Abs"), device="cpu")


@pytest.mark.parametrize(
    "location", ["../weights", "{folder}/weights", "link", "gone", "a\0b", "n" * 5000], ids=range(6)
)
@pytest.mark.parametrize("holder", ["initializer", "attribute"])
def test_external_data_must_lie_in_the_models_folder(linear_onnx, tmp_path, location, holder):
    (tmp_path / "weights").write_bytes(graphs.WEIGHTS.tobytes())
    (tmp_path / "model").mkdir()
    (tmp_path / "model/link").symlink_to(tmp_path / "weights")
    model = onnx.load(linear_onnx)
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location.format(folder=tmp_path))
    if holder == "attribute":
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["weights"], value=tensor))
        del model.graph.initializer[:]
    (tmp_path / "model/m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(DgdeployError, match=r"m\.onnx keeps weights in .*(outside its folder|missing)"):
        open_artifact(tmp_path / "model/m.onnx")


def test_an_export_that_was_saved_again_with_external_data_reads_its_own(tmp_path):
    original, path = FIXTURES / "format-2/int8.onnx", tmp_path / "split.onnx"
    onnx.save(onnx.load(original), path, save_as_external_data=True, location="split.data")
    assert [t.raw_data for t in read_onnx(path).graph.initializer] == [
        t.raw_data for t in read_onnx(original).graph.initializer
    ]
    Classifier.load(path, device="cpu", accept_changed=True).close()  # which runs the probe
    (tmp_path / "split.data").write_bytes(b"cut")
    with pytest.raises(DgdeployError, match=r"weights of .*split\.onnx cannot be read"):
        open_artifact(path)


def test_an_image_size_that_is_not_the_graphs_is_refused(tmp_path):
    original = FIXTURES / "format-2/int8.onnx"
    fields = manifest_of(original)
    fields["classifier"]["preprocessing"] |= {"height": 8192, "width": 8192}
    with pytest.raises(DgdeployError, match=r"large\.onnx is damaged .*image size"):
        open_artifact(save_with(onnx.load(original), fields, tmp_path / "large.onnx"))


def test_a_program_with_a_changed_weight_is_refused(tmp_path):
    layer, path = torch.nn.Linear(6, 4), tmp_path / "layer.pt2"
    torch.export.save(torch.export.export(layer, (torch.ones(2, 6),)), path)
    content = bytearray(path.read_bytes())
    content[content.index(layer.weight.detach().numpy().tobytes()) + 3] ^= 64
    path.write_bytes(content)
    with pytest.raises(DgdeployError, match=r"layer\.pt2 is damaged"):
        Session.load(path, device="cpu")


@pytest.mark.parametrize(
    "backbone", ["hf-hub:a/b", "hf_hub:a/b", "local-dir:..", "timm:resnet18", "resnet18./../x", "os.system"]
)
def test_a_manifest_names_nothing_to_fetch_or_import(run, backbone):
    edit_classifier(run, architecture={"backbone": backbone, "norm": "none"})
    with mock.patch("timm.create_model") as create, pytest.raises(DgdeployError, match=r"manifest\.json names a net"):
        Session.load(run, device="cpu")
    assert not create.called


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("backbone", ["test_resnet", "wrn16_4"])
def test_pickled_objects_in_weights_are_not_run(tmp_path, backbone):
    trap = Touches(tmp_path / "touched")
    torch.save({"weight": trap}, tmp_path / "weights.pth")
    with pytest.raises(DgdeployError, match=r"weights\.pth does not hold weights"):
        create_model(backbone, weights=tmp_path / "weights.pth")
    run = shutil.copytree(FIXTURES / "format-1/run", tmp_path / "run")  # which has no checksum to stop it first
    (run / "model.safetensors").write_bytes(pickle.dumps(trap) + bytes(2**20))
    with pytest.raises(DgdeployError, match=r"model\.safetensors is damaged"):
        Session.load(run, device="cpu")
    assert not trap.path.exists()


def test_the_largest_manifest_that_users_bring_is_within_the_limits():
    fields = manifest_of(FIXTURES / "format-2/int8.onnx")
    classes, width, number = 100_000, 4096, 0.12345678901234567
    fields["classifier"]["classes"] = [f"{index}, tench, Tinca tinca, " + "丁" * 75 for index in range(classes)]
    directions = base64.b64encode(np.ones((64, width), "<f2").tobytes()).decode()
    space = {"mean": [number] * width, "scale": [number] * width, "directions": directions}
    fields["classifier"]["feature_statistics"] |= {"space": space, "class_likeness": [number] * classes}
    manifest = Manifest.model_validate(fields)
    assert parse_stored(Manifest, stored_text(manifest, Path("run"), indent=2).encode(), "run") == manifest
    with pytest.raises(DgdeployError, match=r"over the limit.*fewer classes"):  # nothing unreadable is written
        stored_text(manifest.model_copy(update={"versions": {"a": "," * MAX_MANIFEST_VALUES}}), Path("run"))


def sparse_terabyte(run):
    with (run / "manifest.json").open("r+b") as file:
        file.truncate(2**40)


def written(text):
    return lambda run: (run / "manifest.json").write_text(text())


def edited(backbone, classes=3, side=32):
    def edit(run):
        edit_classifier(
            run,
            architecture={"backbone": backbone, "norm": "none"},
            classes=list(map(str, range(classes))),
            preprocessing=manifest_of(run)["classifier"]["preprocessing"] | {"height": side, "width": side},
            feature_statistics=None,
        )

    return edit


OUTSIZED = {
    "a terabyte": (sparse_terabyte, "limit of 64 MiB"),
    "many values": (written(lambda: "[" + "[]," * 20_000_000 + "[]]"), "limit of 1,000,000 values"),
    "many problems": (lambda run: edit_classifier(run, classes=[0] * 900_000), "900,000 problems"),
    "deep nesting": (written(lambda: "[" * 900_000), "not valid JSON"),
    "many classes": (edited("resnet50", classes=900_000), "too small for the network"),
    "a giant backbone": (edited("vit_gigantic_patch14_224", side=8192), "too small for the network"),
    "a giant image": (edited("test_resnet", side=10**9), "height: Input should be less than or equal to 8192"),
}


@pytest.mark.parametrize("case", OUTSIZED)
def test_an_outsized_manifest_is_refused_in_little_memory_and_time(run, case):
    spoil, cause = OUTSIZED[case]
    spoil(run)
    cap = faults.capped(more_bytes=2**30, cpu_seconds=15)
    ended = faults.run("predict", run, FIXTURES / "format-2/images", "--device", "cpu", prepare=[cap])
    (run / "manifest.json").unlink()
    assert (ended.status, cause in ended.stderr, str(run) in ended.stderr) == (2, True, True), ended.stderr
