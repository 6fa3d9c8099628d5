import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgdeploy.data import ordering


@given(st.lists(st.text("aAß019 .\n\udc80", min_size=1, max_size=5)))
def test_sorting_in_runs_gives_the_natural_order(names):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ordering, "RUN_LENGTH", 3)
        assert list(ordering.naturally_sorted(names)) == sorted(names, key=ordering.natural_order)


def test_waiting_names_take_little_more_than_their_text(monkeypatch):
    monkeypatch.setattr(ordering, "RUN_LENGTH", 250)
    tracemalloc.start()
    try:
        first = next(ordering.naturally_sorted(f"image_{9999 - index:010}.jpg" for index in range(10_000)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (first, peak < 10_000 * 3 * len(first)) == ("image_0000000000.jpg", True)
