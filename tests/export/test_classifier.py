import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import ExifTags, Image
from torch import nn

import dgdeploy
from dgdeploy.data.patterns import generated_images
from dgdeploy.data.pixels import load_pixels, normalised
from dgdeploy.errors import CheckFailedError, DgdeployError
from dgdeploy.export import Preprocessing, export_classifier
from dgdeploy.export.activation import with_logits
from dgdeploy.nn import PCNorm, SCNorm, create_model
from dgdeploy.runtime import Classifier
from tests.fft import Function

SIZE = Preprocessing(height=32, width=48, mean=(0.4, 0.5, 0.6), std=(0.2, 0.3, 0.4))


def own_network():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), PCNorm(8), nn.ReLU(), SCNorm(8, base="layer"), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, nn.Dropout(), nn.Linear(8, 2))


def test_the_file_is_standard_and_stands_alone(tiny_onnx, tiny_run, tiny_data):
    model = onnx.load(tiny_onnx, load_external_data=False)
    onnx.checker.check_model(model, full_check=True)
    assert model.ir_version <= 10
    assert [(entry.domain, entry.version <= 20) for entry in model.opset_import] == [("", True)]
    assert not {"DFT", "Gather", "BatchNormalization"} & {node.op_type for node in model.graph.node}
    for local in (tiny_run, tiny_data, Path(dgdeploy.__file__).parent, "site-packages"):
        assert str(local).encode() not in tiny_onnx.read_bytes()
    session = onnxruntime.InferenceSession(tiny_onnx.read_bytes(), providers=["CPUExecutionProvider"])
    manifest = json.loads(session.get_modelmeta().custom_metadata_map["dgdeploy.manifest"])
    assert (manifest["export"]["lowering"], manifest["export"]["parity"]["label_agreement"]) == ("closed-form", 1)
    logits, features = session.run(["logits", "features"], {"images": np.zeros((7, 32, 32, 3), np.uint8)})
    assert (logits.shape, len(features)) == ((7, 3), 7)


@pytest.mark.parametrize("input_format", ["uint8", "float"])
def test_a_users_own_model_gives_its_own_answers_and_is_left_alone(tiny_data, tmp_path, input_format):
    network, image = own_network().to(memory_format=torch.channels_last), tiny_data / "day/discs/day0.png"
    export_classifier(
        network, tmp_path / "own.onnx", classes=["no", "yes"], preprocessing=SIZE, input_format=input_format
    )
    assert network.training
    assert network[1].form == "closed"
    assert not network[1].running_mean.any()
    by_hand = (load_pixels(image, SIZE) / 255 - SIZE.mean) / SIZE.std
    expected = network.eval()(torch.tensor(by_hand).permute(2, 0, 1)[None].float()).softmax(1)[0]
    [prediction] = Classifier.load(tmp_path / "own.onnx", device="cpu").predict(image, top_k=2)
    assert dict(prediction.top) == pytest.approx({"no": expected[0].item(), "yes": expected[1].item()}, abs=1e-5)


@pytest.mark.parametrize(("backbone", "precision"), [("test_vit", "fp16"), ("test_efficientnet", "fp32")])
def test_other_backbones_export(tiny_data, tmp_path, backbone, precision):
    torch.manual_seed(0)
    network = create_model(backbone, "none", 3, image_size=(32, 48))
    assert export_classifier(
        network, tmp_path / "m.onnx", classes=list("abc"), preprocessing=SIZE, precision=precision, data=tiny_data
    ).passed


def test_a_miss_leaves_the_old_file(tmp_path):
    class Fickle(nn.Module):
        def forward(self, x):
            return x + torch.tensor([0, 0.1]) if torch.compiler.is_exporting() else x

    (tmp_path / "model.onnx").write_text("mine")
    with pytest.raises(CheckFailedError, match="was not written"):
        export_classifier(
            own_network().append(Fickle()), tmp_path / "model.onnx", classes=list("ab"), preprocessing=SIZE
        )
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        (["a", "b", "c"], "2 logits, but 3 classes"),
        (["a", "a"], "all different"),
        ({"a", "b"}, "order of the logits"),
        ({"a": 1, "b": 2}, "order of the logits"),
    ],
)
def test_classes_must_fit_the_model(tmp_path, classes, message):
    with pytest.raises(DgdeployError, match=message):
        export_classifier(own_network(), tmp_path / "model.onnx", classes=classes, preprocessing=SIZE)


@pytest.mark.parametrize("classes", [{"yes": 1, "no": 0}, {1: "yes", 0: "no"}])
def test_a_model_and_its_classes_straight_from_a_training_loop(tmp_path, classes):
    network = own_network()
    network.last_output = network(torch.ones(2, 3, 32, 48))
    export_classifier(network, tmp_path / "model.onnx", classes=classes, preprocessing=SIZE)
    assert Classifier.load(tmp_path / "model.onnx", device="cpu").classes == ["no", "yes"]


def test_probabilities_are_not_taken_for_logits(tmp_path):
    with pytest.raises(DgdeployError, match="without its last softmax"):
        export_classifier(
            own_network().append(nn.Softmax(1)), tmp_path / "m.onnx", classes=["a", "b"], preprocessing=SIZE
        )


@pytest.mark.parametrize(
    "ending",
    [nn.Sigmoid(), Function(lambda x: (x * x.sigmoid() * 3)[..., None].sigmoid_().flatten(1))],
    ids=["module", "after another sigmoid"],
)
def test_a_model_that_ends_in_a_sigmoid_gives_its_own_confidences(tiny_data, tmp_path, ending):
    network, image = own_network().append(ending), tiny_data / "day/discs/day0.png"
    network[-2].bias.data += 1
    export_classifier(network, tmp_path / "m.onnx", classes=["no", "yes"], preprocessing=SIZE)
    expected = network.eval()(torch.tensor(normalised(load_pixels(image, SIZE)[None], SIZE)))[0].tolist()
    assert abs(sum(expected) - 1) > 0.01
    [prediction] = Classifier.load(tmp_path / "m.onnx", device="cpu").predict(image, top_k=2)
    assert dict(prediction.top) == pytest.approx(dict(zip(["no", "yes"], expected, strict=True)), abs=1e-5)


@pytest.mark.parametrize(
    "ending", [nn.Hardsigmoid(), Function(lambda x: 1 / (1 + (-x).exp()))], ids=["hard", "by hand"]
)
def test_other_confidences_are_not_taken_for_logits(tmp_path, ending):
    with pytest.raises(DgdeployError, match="without its last activation"):
        export_classifier(own_network().append(ending), tmp_path / "m.onnx", classes=["a", "b"], preprocessing=SIZE)


def test_logits_that_happen_to_be_small_are_logits():
    network = own_network().eval()
    network[-1].weight.data *= 0.01
    network[-1].bias.data = torch.tensor([0.3, 0.4])
    assert with_logits(network, torch.randn(2, 3, 8, 8)) == (network, "softmax")


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_low_precision_needs_real_images(tmp_path, precision):
    with pytest.raises(DgdeployError, match="--data DIR"):
        export_classifier(
            own_network(), tmp_path / "new/m.onnx", classes=list("ab"), preprocessing=SIZE, precision=precision
        )
    assert not any(tmp_path.iterdir())


def test_files_that_loaders_read_differently_need_the_users_word(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for index, pixels in enumerate(generated_images(4, 32, 48)):
        Image.fromarray(pixels).save(tmp_path / f"{index}.png", exif=exif)
    network, out = own_network().eval(), tmp_path / "m.onnx"
    with pytest.raises(DgdeployError, match=r"4 of 4 images.*pillow_decoding=True"):
        export_classifier(network, out, classes=list("ab"), preprocessing=SIZE, data=tmp_path)
    as_trained = Preprocessing(**SIZE.model_dump(exclude_unset=True), pillow_decoding=True)
    export_classifier(network, out, classes=list("ab"), preprocessing=as_trained, data=tmp_path)
    pixels = np.asarray(Image.open(tmp_path / "0.png").convert("RGB"))
    expected = network(torch.tensor(normalised(pixels[None], SIZE)))[0].detach()
    [scores] = Classifier.load(out, device="cpu").score_files(tmp_path / "0.png")
    np.testing.assert_allclose(scores.logits, expected, atol=1e-5)


@pytest.mark.parametrize(
    "score",
    [nn.functional.linear, lambda x, p: x @ p.T, lambda x, p: torch.cosine_similarity(x[:, None], p, dim=2)],
    ids=["linear", "matmul", "cosine"],
)
def test_cosines_with_prototypes_are_logits(score):
    prototypes = nn.functional.normalize(torch.rand(3, 2))
    head = Function(lambda x: score(nn.functional.normalize(x.abs()), prototypes))
    network = own_network().append(head).eval()
    assert with_logits(network, torch.randn(2, 3, 8, 8)) == (network, "softmax")
