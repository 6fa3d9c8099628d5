import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from dgdeploy.evaluation.source_summary import with_source_summary
from dgdeploy.evaluation.temperature import fit_temperature
from dgdeploy.manifest import MAX_MANIFEST_BYTES, Manifest, parse_stored
from dgdeploy.runtime.residuals import Residuals
from dgdeploy.runtime.results import Scores
from tests.features import World, described


@pytest.mark.parametrize("temperature", [0.3, 1, 4])
def test_it_finds_the_temperature_that_the_labels_were_drawn_at(temperature):
    random = np.random.default_rng(0)
    logits = 2 * random.standard_normal((20_000, 5))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    assert fit_temperature(logits * temperature, labels) == pytest.approx(temperature, rel=0.03)


@pytest.mark.parametrize("count", [1, 6, 100, 10_000])
@pytest.mark.parametrize("margin", [1, 5, 30])
def test_a_perfect_validation_moves_confidence_only_towards_what_its_size_shows(count, margin):
    labels = np.arange(count) % 2
    confidence = 1 / (1 + np.exp(-margin / fit_temperature(margin * np.eye(2)[labels], labels)))
    least, most = sorted([1 / (1 + np.exp(-margin)), (count + 1) / (count + 2)])  # as it was; the rule of succession
    assert least <= confidence <= most
    assert confidence < 0.9999 or count == 10_000


@given(arrays(np.float32, (7, 3), elements=st.floats(-1e4, 1e4, width=32)), st.integers(0, 2))
def test_any_logits_give_a_usable_temperature_that_changes_no_label(logits, label):
    temperature = fit_temperature(logits, np.full(7, label))
    assert 0.01 <= temperature <= 100
    for row in logits:
        odds = np.exp((row - row.max()) / temperature)
        assert Scores(None, row, odds / odds.sum()).prediction("abc", 1, 0).label == "abc"[row.argmax()]


@given(st.integers(1, 60), st.integers(1, 9), st.sampled_from([0, 1e-6, 1, 1e4]), st.integers(0, 9))
def test_any_validation_set_gives_a_manifest_that_opens(count, width, scale, seed):
    random = np.random.default_rng(seed)
    outputs = random.standard_normal((count, 3)), scale * random.standard_normal((count, width))
    info = with_source_summary(
        described(3), *outputs, random.integers(3, size=count), random.choice(["a", "b"], count).tolist()
    )
    manifest = Manifest(kind="classifier", versions={}, classifier=info)
    assert parse_stored(Manifest, manifest.model_dump_json(), "m") == manifest
    assert (info.feature_statistics is None) == (count < 16)


def test_validation_that_lacks_a_source_gives_a_temperature_alone():
    info = with_source_summary(described(4, ["0", "1", "2", "more"]), *World(4).validation(10))
    assert (info.temperature > 0, info.feature_statistics) == (True, None)


def test_the_statistics_of_a_large_model_are_small():
    info = with_source_summary(described(1000), *World(1000, width=2048, domains=1).validation(1))
    assert info.feature_statistics.count == 1000
    assert len(info.model_dump_json(indent=2)) < MAX_MANIFEST_BYTES / 20


def test_an_image_that_is_alone_in_its_class_cannot_be_rebuilt():
    logits, features, labels, domains = World(5, width=256).validation(40)
    labels[0] = 5
    logits = np.pad(logits, ((0, 0), (0, 1)))
    info = with_source_summary(described(6), logits, features, labels, domains)
    residuals = Residuals(info.feature_statistics.space)
    unexplained = np.linalg.norm(residuals.directions_of(residuals.standardised(features)), axis=1)
    assert unexplained[0] > 0.95 * np.median(unexplained) > 0.8


def test_logits_that_are_not_finite_have_no_bearing_on_the_temperature():
    logits, _, labels, _ = World(7).validation(2)
    spoilt = np.vstack([logits, np.full(7, np.nan)]), np.append(labels, 0)
    assert fit_temperature(*spoilt) == fit_temperature(logits, labels)
    assert fit_temperature(spoilt[0][-1:], spoilt[1][-1:]) == pytest.approx(1, abs=1e-3)
