import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.manifold import TSNE, trustworthiness

from dgdeploy.evaluation.accuracy.tsne import tsne


def test_it_keeps_neighbours_as_well_as_scikit_learn_and_follows_its_seed():
    digits = load_digits().data[:200]
    points = tsne(digits)
    assert trustworthiness(digits, points) > trustworthiness(digits, TSNE(random_state=0).fit_transform(digits)) - 0.01
    assert np.array_equal(points, tsne(digits)) and not np.array_equal(points, tsne(digits, seed=1))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "features",
    [np.zeros((12, 4)), np.eye(2), np.eye(3).repeat(40, axis=0), np.logspace(-30, 30, 50, dtype=np.float32)[:, None]],
    ids=["all alike", "two", "copies", "outliers"],
)
def test_awkward_features_get_finite_places(features):
    points = tsne(features)
    assert points.shape == (len(features), 2) and np.isfinite(points).all()
