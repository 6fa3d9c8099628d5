import json
import tracemalloc
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgdeploy.errors import DgdeployError
from dgdeploy.evaluation.source_summary import with_source_summary
from dgdeploy.runtime import ShiftCheck
from tests.features import World, described

NEW = 3


@cache
def fitted(classes=7, per_group=40):
    world = World(classes)
    return world, with_source_summary(described(classes), *world.validation(per_group)).feature_statistics


def batch(world, count, classes, domains):
    world.random = np.random.default_rng(count)
    return world.outputs(world.random.choice(classes, count), world.random.choice(domains, count))


def judged(statistics, outputs):
    check = ShiftCheck(statistics)
    check.add_batch(*outputs)
    return check.result()


@given(
    st.sampled_from([(7, 40), (7, 2), (345, 6), (345, 1)]),
    st.integers(0, 2000),
    st.lists(st.integers(0, 6), min_size=1),
    st.lists(st.integers(0, 2), min_size=1),
)
def test_no_mix_of_source_classes_and_domains_is_a_shift(model, count, classes, domains):
    world, statistics = fitted(*model)
    assert not judged(statistics, batch(world, count, classes, domains)).shifted


@pytest.mark.parametrize(("model", "classes"), [((7, 40), 7), ((7, 40), 1), ((345, 6), 345), ((345, 1), 345)])
def test_a_new_domain_is_a_shift_and_a_source_is_familiar(model, classes):
    world, statistics = fitted(*model)
    shifts = [judged(statistics, batch(world, 100, classes, [domain])) for domain in (NEW, 0)]
    assert [shift.verdict for shift in shifts] == ["shifted", "familiar"]
    assert shifts[0].distance > shifts[0].limit


def test_a_class_that_validation_hardly_had_is_not_judged():
    world = World(7)
    logits, features, labels, domains = world.validation(40)
    kept = np.flatnonzero((labels > 0) | (np.arange(len(labels)) < 2))
    info = with_source_summary(described(7), logits[kept], features[kept], labels[kept], [domains[at] for at in kept])
    assert judged(info.feature_statistics, batch(world, 500, [0], [0])).verdict == "too few"


def test_it_says_when_it_cannot_judge():
    world, statistics = fitted()
    assert "too few images to judge (15)" in str(judged(statistics, batch(world, 15, 7, [NEW])))


@pytest.mark.parametrize(
    ("scenes", "verdict"), [(1, "too alike"), (3, "too alike"), (30, "familiar"), (70, "familiar")]
)
def test_frames_of_a_few_source_scenes_are_not_a_shift(scenes, verdict):
    world, statistics = fitted()
    logits, features = (np.tile(rows, (50, 1)) for rows in batch(world, scenes, 7, [0]))
    assert judged(statistics, (logits, features + world.random.normal(0, 0.03, features.shape))).verdict == verdict


def test_a_few_wild_images_are_not_a_shift():
    world, statistics = fitted()
    logits, features = batch(world, 200, 7, [0, 1])
    features[:4], features[4] = 1e4 + 100 * features[:4], np.inf
    shift = judged(statistics, (logits, features))
    assert (shift.verdict, shift.count) == ("familiar", 199)


@given(st.integers(0, 600))
def test_the_result_is_the_same_however_the_images_come(cut):
    world, statistics = fitted()
    logits, features = batch(world, 600, 7, [0, NEW])
    first, second = ShiftCheck(statistics), ShiftCheck(statistics)
    for row in zip(logits[:cut], features[:cut], strict=True):
        first.add(*row)
    second.restore(json.loads(json.dumps(first.state())))
    second.add_batch(logits[cut:], features[cut:])
    assert vars(second.result()) == pytest.approx(vars(judged(statistics, (logits, features))))


def test_memory_stays_flat():
    check = ShiftCheck(fitted()[1])
    tracemalloc.start()
    for _ in range(10_000):
        check.add(np.ones(7), np.ones(256))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000 * 256 * 8 / 4


def test_another_models_features_are_refused():
    with pytest.raises(DgdeployError, match="do not fit"):
        judged(fitted()[1], (np.ones((2, 7)), np.ones((2, 9))))
