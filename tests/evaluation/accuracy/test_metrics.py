import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics as sklearn_metrics
from sklearn.calibration import calibration_curve

from dgdeploy.evaluation.accuracy.confusion import class_figures, confusion_of
from dgdeploy.evaluation.accuracy.metrics import coverage_curve, figures_of, reliability, wilson_interval

CLASSES = list("abcde")
labels = st.integers(0, len(CLASSES) - 1)
confidences = st.floats(0.2, 1) | st.floats(1 - 1e-9, 1) | st.sampled_from([0.2, 0.29, 0.6, 1.0])
images = st.lists(st.tuples(labels, labels, confidences), min_size=1, max_size=80).map(
    lambda rows: [np.array(column) for column in zip(*rows, strict=True)]
)


@given(st.integers(0, 10**5), st.integers(0, 10**5))
def test_the_interval_is_scipys(right, wrong):
    count = max(right + wrong, 1)
    low, high = wilson_interval(right, count)
    assert (low, high) == pytest.approx(binomtest(right, count).proportion_ci(method="wilson"))
    assert 0 <= low <= right / count <= high <= 1


@pytest.mark.filterwarnings("ignore::UserWarning")  # scikit-learn's, about classes with no image
@given(images)
def test_accuracy_and_calibration_are_scikit_learns(columns):
    truth, predicted, confidence = columns
    right = truth == predicted
    figures, bins = figures_of(truth, right, confidence), reliability(right, confidence)
    assert figures.accuracy == pytest.approx(sklearn_metrics.accuracy_score(truth, predicted))
    assert figures.balanced_accuracy == pytest.approx(sklearn_metrics.balanced_accuracy_score(truth, predicted))
    accuracies, means = calibration_curve(right, confidence, pos_label=True, n_bins=15)
    assert np.allclose([(one.accuracy, one.confidence) for one in bins], np.transpose([accuracies, means]))
    gap = np.average(abs(accuracies - means), weights=[one.count for one in bins])
    assert figures.calibration_error == pytest.approx(gap)


@given(images)
def test_class_figures_and_confusion_are_scikit_learns(columns):
    truth, predicted, _ = columns
    confusion, every = confusion_of(truth, predicted, CLASSES), range(len(CLASSES))
    dense = [[confusion.get(name, {}).get(label, 0) for label in CLASSES] for name in CLASSES]
    assert dense == sklearn_metrics.confusion_matrix(truth, predicted, labels=every).tolist()
    expected = sklearn_metrics.precision_recall_fscore_support(
        truth, predicted, labels=np.unique(truth), zero_division=np.nan
    )
    found = [(one.precision, one.accuracy, one.f1, one.count) for one in class_figures(confusion).values()]
    np.testing.assert_allclose(np.array(found, float).T, expected)


@given(images)
def test_each_threshold_as_printed_gives_its_point(columns):
    truth, predicted, confidence = columns
    curve = coverage_curve(truth == predicted, confidence)
    counts = [point.count for point in curve]
    assert counts == sorted(set(counts), reverse=True) and curve[0].coverage == 1
    for point in curve:
        kept = confidence >= float(str(point.min_confidence))
        assert (point.coverage, point.accuracy) == (kept.mean(), (truth == predicted)[kept].mean())


def test_an_overconfident_model_still_gets_the_whole_curve():
    confidence = 1 - np.logspace(-12, -1, 2000)
    curve = coverage_curve(np.ones(2000, bool), confidence)
    assert [point.coverage for point in curve] == pytest.approx(np.linspace(1, 0.05, 20), abs=0.003)
