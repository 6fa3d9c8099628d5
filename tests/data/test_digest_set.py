import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgdeploy.data import digest_set
from dgdeploy.data.digest_set import among, encode_digests, joined_sets
from dgdeploy.errors import DgdeployError
from dgdeploy.files import digest

some_digests = st.lists(st.binary(min_size=8, max_size=8).map(bytes.hex))


def random_digests(count, seed):
    text = np.random.default_rng(seed).bytes(8 * count).hex()
    return [text[at : at + 16] for at in range(0, len(text), 16)]


@given(some_digests, some_digests)
def test_every_member_of_joined_sets_is_found(first, second):
    encoded = joined_sets(encode_digests(first), None, encode_digests([*second, ""]))
    assert among([*first, "", *second], encoded).tolist() == [True] * len(first) + [False] + [True] * len(second)


@pytest.mark.parametrize(("limit", "characters", "most_false"), [(10**6, 4.34, 0), (10, 3.01, 8)])
def test_it_is_short_and_seldom_wrong(monkeypatch, limit, characters, most_false):
    monkeypatch.setattr(digest_set, "MOST_WITH_THREE_BYTES", limit)
    members = random_digests(100_000, 0)
    encoded = encode_digests(members)
    assert len(encoded) < characters * len(members)
    assert among(members, encoded).all()
    assert among(random_digests(100_000, 1), encoded).sum() <= most_false


def test_the_stored_form_stays_readable():
    assert among([digest(letter) for letter in (b"a", b"b", b"c", b"d")], "AwAAAAPKvRtKWTnielDg").tolist() == [
        1,
        1,
        1,
        0,
    ]


@pytest.mark.parametrize("text", ["!", "AAAA", encode_digests(random_digests(9, 0))[:-8], "AAAAAAM="])
def test_a_damaged_set_is_refused(text):
    with pytest.raises(DgdeployError, match="damaged"):
        among(random_digests(1, 0), text)
