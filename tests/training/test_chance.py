import json

import numpy as np
import pytest

from dgdeploy.training import NearChanceError
from dgdeploy.training.chance import is_near_chance
from tests.training.runs import command, train_briefly

STUCK = {"steps": 20, "validate_every": 20, "lr": 1e-9}


@pytest.mark.parametrize(
    ("counts", "balanced_accuracy", "expected"),
    [
        ([170] * 7, 0.192, True),
        ([170] * 7, 0.3, False),
        ([6] * 3, 0.5, True),
        ([1, 1], 1.0, False),
        ([990, 10], 0.5, True),
        ([990, 10], 0.9, False),
        ([50] * 1000, 0.02, False),
    ],
)
def test_what_counts_as_near_chance(counts, balanced_accuracy, expected):
    assert is_near_chance(balanced_accuracy, np.repeat(range(len(counts)), counts), len(counts)) == expected


def test_a_run_that_learned_nothing_is_kept_and_fails(cli, tiny_data, tmp_path):
    status, stdout, stderr = cli(*command(tiny_data, tmp_path, "--json", **STUCK))
    assert (status, json.loads(stdout)["near_chance"]) == (1, True)
    assert "little better than guessing" in stderr.splitlines()[-1]
    assert (tmp_path / "model.safetensors").exists() and (tmp_path / "training-report.html").exists()
    with pytest.raises(NearChanceError) as failure:
        train_briefly(tiny_data, tmp_path, resume=True, **STUCK)
    assert failure.value.result.steps == 20
