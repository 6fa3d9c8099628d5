import numpy as np
import pytest

from dgdeploy.evaluation.parity.gates import GATES, coarsest


@pytest.mark.parametrize(("precision", "allowed"), [("fp32", 0), ("fp16", 5), ("int8", 50)])
def test_the_share_of_labels_that_may_change(precision, allowed):
    reference = np.tile([1.0, 0.0], (1000, 1))

    def miss(changed):
        return GATES[precision].label_miss(reference, np.concatenate([reference[:changed, ::-1], reference[changed:]]))

    assert miss(allowed) is None
    assert f"{allowed + 1} of 1000 labels changed" in miss(allowed + 1)


@pytest.mark.parametrize(
    ("count", "lost", "fails"), [(4000, 40, False), (4000, 80, True), (100, 2, False), (100, 9, True)]
)
def test_a_loss_of_accuracy_must_stand_clear_of_chance(count, lost, fails):
    assert bool(GATES["int8"].accuracy_miss("new", np.ones(count, bool), np.arange(count) >= lost)) == fails


def test_a_pair_is_judged_at_its_coarser_precision():
    assert [coarsest(pair) for pair in ([None, "fp32"], ["fp16", "fp32"], ["fp16", "int8"])] == ["fp32", "fp16", "int8"]


@pytest.mark.parametrize(
    ("features", "words"),
    [([[1, np.nan]], "not finite"), ([[1, 1, 1]], "3 features, where the reference has 2"), ([[2, 2]], "by 100.0%")],
)
def test_a_miss_of_the_features_says_what_is_wrong(features, words):
    assert words in GATES["fp32"].feature_miss(np.ones((1, 2)), np.array(features))
