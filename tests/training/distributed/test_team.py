import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgdeploy.errors import DgdeployError
from dgdeploy.training.distributed.launch import Place, own_place
from dgdeploy.training.distributed.team import Team


@given(st.integers(1, 40), st.integers(1, 9))
def test_shares_are_of_one_length_and_join_up_in_order(count, size):
    shares = [Team(rank, size).share_of(np.arange(count)) for rank in range(size)]
    assert len({len(share) for share in shares}) == 1
    assert np.concatenate(shares)[:count].tolist() == list(range(count))


@pytest.mark.parametrize(("batch_size", "size", "offered"), [(32, 3, 33), (8, 8, 16), (2, 4, 8)])
def test_a_batch_that_cannot_be_shared_is_refused_with_one_that_can(batch_size, size, offered):
    with pytest.raises(DgdeployError, match=f"--batch-size {offered},"):
        Team(0, size).require_shareable(batch_size)
    Team(0, size).require_shareable(offered)


def test_a_schedulers_rank_alone_makes_no_team(monkeypatch):
    monkeypatch.setenv("RANK", "3")
    monkeypatch.setenv("WORLD_SIZE", "4")
    assert own_place() == Place()
