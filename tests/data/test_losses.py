from pathlib import Path

import pytest

from dgdeploy.data.losses import require_few_lost
from dgdeploy.data.samples import Sample
from dgdeploy.errors import DgdeployError

SIZES = {("day", "bars"): 10, ("day", "discs"): 10, ("dusk", "bars"): 2, ("day", "rings"): 1}


def samples(sizes):
    return [Sample(Path(f"{index}.png"), *place) for place, count in sizes.items() for index in range(count)]


@pytest.mark.parametrize("lost", [{}, {("day", "bars"): 5, ("day", "discs"): 5}, {("dusk", "bars"): 1}])
def test_a_few_files_stop_nothing(lost):
    require_few_lost(samples(SIZES), samples(lost))


@pytest.mark.parametrize(
    ("lost", "cause"),
    [
        ({("dusk", "bars"): 2}, "2 of the 2 images of the domain 'dusk'"),
        ({("day", "rings"): 1}, "1 of the 1 images of the class 'rings'"),
        ({("day", "bars"): 6}, "6 of the 10 images of the class 'bars' in the domain 'day'"),
    ],
)
def test_a_lost_class_or_domain_is_refused(lost, cause):
    with pytest.raises(DgdeployError, match=cause):
        require_few_lost(samples(SIZES), samples(lost))
