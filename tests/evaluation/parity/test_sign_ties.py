"""A real tie, made by putting one image's margin a rounding error from zero, and then nudging it across."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from dgdeploy.data.patterns import generated_images
from dgdeploy.evaluation.check_images import CheckImage
from dgdeploy.evaluation.parity.classifiers import compare_classifiers
from dgdeploy.evaluation.parity.sign_ties import flips_that_give
from dgdeploy.export import Preprocessing, export_classifier
from dgdeploy.nn import CCNorm
from dgdeploy.nn.image_classifier import ImageClassifier
from dgdeploy.runtime import Classifier
from dgdeploy.runtime.backends.pytorch.reference import reference_classifier

SIZE = Preprocessing(height=16, width=16, mean=(0.5,) * 3, std=(0.25,) * 3)
IMAGES = [CheckImage(array, f"image {index}") for index, array in enumerate(generated_images(12, 16, 16))]


def network_with_margin(margin):
    """Channel 2 of the CCNorm has this margin on image 5."""
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(3, 6, 3), CCNorm(6), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 3)
    )
    normalised = ImageClassifier(copy.deepcopy(network), SIZE).normalise(
        torch.tensor(IMAGES[5].source).permute(2, 0, 1)
    )
    with torch.no_grad():
        network[1].running_mean[2] = 1
        network[0].bias[2] += 0.5 + margin - network[0](normalised)[0, 2].mean()
    return network.eval()


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    def export(network):
        path = tmp_path_factory.mktemp("tie") / "model.onnx"
        export_classifier(network, path, classes=["a", "b", "c"], preprocessing=SIZE)
        return Classifier.load(path, device="cpu")

    return export


def compare(reference, model):
    return compare_classifiers(reference, model, IMAGES, len(IMAGES), reference_name="reference")


def test_a_tie_is_proved_from_pytorch_and_from_a_graph(exported):
    model = exported(network_with_margin(-2e-6))
    above = network_with_margin(2e-6)
    for reference in (reference_classifier(above, model.info)[0], exported(above)):
        report = compare(reference, model)
        [tie] = report.ties
        assert report.passed
        assert tie.startswith("image 5 is off by")
        assert "channel 2 of 1 " in tie
        assert report.max_error < 1e-5


def test_a_flip_far_from_zero_is_a_fault(exported):
    model = exported(network_with_margin(-5e-4))
    report = compare(reference_classifier(network_with_margin(5e-4), model.info)[0], model)
    assert (report.passed, report.ties, next(iter(report.worst))) == (False, [], "image 5")
    assert np.sort(list(report.worst.values()))[-2] < report.tolerance  # the flip alone is what fails


def test_two_flips_that_only_help_together_are_found():
    class Taps:
        def with_flips(self, feeds, flips):
            margins = np.tile([1e-6, 2e-6, 3e-6, 0.5], (len(feeds["images"]), 1))
            flipped = flips.get("layer", margins) < 0
            return flipped @ np.array([[-3.0], [4.0], [9.0], [1.0]]), {"layer": margins}

    def search(target):
        return flips_that_give(
            np.array([target]), Taps(), {"images": np.zeros(1)}, rounding=1e-5, tolerance=1e-3, hint={}
        )

    assert sorted(flip.channel for flip in search(1.0)) == [0, 1]  # channel 3 would do it alone, but is far from zero
    assert search(2.0) is None
