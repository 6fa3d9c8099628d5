from dataclasses import replace

import numpy as np
import pytest

from dgdeploy.data.corruptions import CORRUPTIONS, SEVERITIES, corrupt
from dgdeploy.data.datasets import read_dataset
from dgdeploy.data.pixels import load_pixels
from dgdeploy.evaluation.accuracy import evaluate
from dgdeploy.evaluation.accuracy.outcomes import classify
from dgdeploy.evaluation.accuracy.robustness import measure_robustness
from dgdeploy.runtime import Classifier
from tests.images import write_tree


@pytest.fixture
def classifier(tiny_onnx):
    with Classifier.load(tiny_onnx, device="cpu") as loaded:
        yield loaded


def test_each_figure_is_that_of_the_corrupted_pixels_cropped_once(classifier, tmp_path):
    cropping = classifier.info.preprocessing.model_copy(update={"resize": "center-crop", "crop_fraction": 0.6})
    classifier.info = classifier.info.model_copy(update={"preprocessing": cropping})
    data = write_tree(tmp_path, domains=["day"], count=2)
    samples = read_dataset(data, "domain/class").samples

    def accuracy(name, severity):
        pixels = np.stack([corrupt(load_pixels(sample.source, cropping), name, severity, 5) for sample in samples])
        labels = np.take(classifier.classes, classifier.run(pixels)["logits"].argmax(1))
        return np.mean(labels == [sample.label for sample in samples])

    found = evaluate(classifier, data, corruption_images=100, seed=5, include_training_images=True).corruptions
    assert found.by_corruption == {name: [accuracy(name, level) for level in SEVERITIES] for name in CORRUPTIONS}
    assert found.count == 6 and found.by_severity[-1] < found.by_severity[0]


def test_the_result_does_not_depend_on_batches_or_threads(classifier, tiny_data, monkeypatch):
    first = evaluate(classifier, tiny_data, corruption_images=6, batch_size=64).corruptions
    monkeypatch.setattr("dgdeploy.evaluation.accuracy.robustness.usable_cores", lambda: 7)
    assert evaluate(classifier, tiny_data, corruption_images=6, batch_size=5).corruptions == first


def test_the_sample_takes_each_class_of_the_unseen_domains(classifier, tiny_data):
    outcomes = classify(classifier, tiny_data)
    marked = np.array([(sample.domain, sample.label) == ("ink", "discs") for sample in outcomes.samples])
    right_only_there = replace(outcomes, predicted=np.where(marked, outcomes.truth, -1))
    assert measure_robustness(classifier, right_only_there, 3).clean_accuracy == 1 / 3
