import pytest

from dgdeploy.data.threads import in_groups


@pytest.mark.parametrize("cores", [1, 3, 16])
@pytest.mark.parametrize("size", [1, 4, 50])
def test_threads_keep_the_order(size, cores):
    groups = list(in_groups(str, range(23), size, cores))
    assert [pair for group in groups for pair in group] == [(number, str(number)) for number in range(23)]
    assert len(groups[0]) == min(size, 23)
