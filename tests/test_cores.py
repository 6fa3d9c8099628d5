import os

import pytest

from dgdeploy import cores


@pytest.mark.parametrize(
    ("quota", "reserved", "expected"),
    [(None, None, 8), ("max 100000", None, 8), ("250000 100000", None, 3), ("5000 100000", 4, 1), (None, 2, 2)],
)
def test_a_containers_quota_and_a_reservation_each_limit_the_cores(tmp_path, monkeypatch, quota, reserved, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(cores, "CONTAINER_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(cores, "_reserved", None)
    if quota:
        cores.CONTAINER_QUOTA.write_text(f"{quota}\n")
    if reserved:
        cores.use_at_most(reserved)
    assert cores.usable_cores() == expected
