from pathlib import Path

import pytest

from dgdeploy.data.samples import Dataset, Sample
from dgdeploy.errors import DgdeployError
from dgdeploy.workflows.sweep.splits import choose_splits


def dataset(domains, trainable=None):
    samples = [Sample(Path(name), name, "dog") for name in domains]
    return Dataset(list(domains), samples, training=trainable and [s for s in samples if s.domain in trainable])


def spelled(splits):
    return " ".join(f"{''.join(split.sources)}>{''.join(split.targets)}" for split in splits)


@pytest.mark.parametrize(
    ("protocol", "sources", "targets", "expected"),
    [
        (None, "", "", "bc>a ac>b ab>c"),
        (None, "", "c", "ab>c"),
        (None, "a", "", "a>bc"),
        (None, "a", "c", "a>c"),
        ("single-source", "", "", "a>bc b>ac c>ab"),
        ("single-source", "", "c", "a>c b>c"),
        ("leave-one-out", "ab", "", "b>a a>b"),
        ("leave-one-out", "ab", "c", "ab>c"),
    ],
)
def test_named_domains_narrow_the_protocol(protocol, sources, targets, expected):
    assert spelled(choose_splits(dataset("abc"), protocol, sources, targets)) == expected


def test_domains_that_were_published_for_scoring_never_train():
    assert spelled(choose_splits(dataset("abc", trainable="a"), None, "", "")) == "a>bc"
    assert spelled(choose_splits(dataset("abc", trainable="ab"), None, "", "")) == "b>a a>b"


@pytest.mark.parametrize(
    ("domains", "sources", "targets", "cause"),
    [("a", "", "", "only the domain a"), ("abc", "a", "a", "No single-source split"), ("abc", "ab", "c", "--protocol")],
)
def test_an_empty_or_ambiguous_choice_is_refused(domains, sources, targets, cause):
    with pytest.raises(DgdeployError, match=cause):
        choose_splits(dataset(domains), None, sources, targets)
