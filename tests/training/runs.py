"""Very short runs, and ways to cut one short."""

import json
from contextlib import contextmanager, suppress
from unittest import mock

from dgdeploy.training import load_recipe, train
from dgdeploy.training.learner import Learner
from tests.conftest import TINY_RECIPE

SHORT = TINY_RECIPE | {"steps": 6, "validate_every": 2, "batch_size": 4, "lr": 0.01, "patience": 0}


def train_briefly(data, out, *, resume=False, force=False, **settings):
    recipe = load_recipe(**SHORT | settings)
    return train(data, out, recipe, sources=["day"], device="cpu", resume=resume, force=force)


def command(data, out, *options, **settings):
    """The arguments that do as `train_briefly` does."""
    changes = [f"--set={key}={value}" for key, value in (SHORT | settings).items()]
    return ["train", str(data), "--source", "day", "--device", "cpu", "--out", str(out), *changes, *options]


@contextmanager
def after_step(number, accident):
    """Call `accident(learner)` when that many steps have been taken."""
    learn = Learner.learn

    def watched(learner, step, *batch):
        loss = learn(learner, step, *batch)
        if step + 1 == number:
            accident(learner)
        return loss

    with mock.patch.object(Learner, "learn", watched):
        yield


def raising(error):
    return mock.Mock(side_effect=error)


def train_until(step, data, out, **options):
    with after_step(step, raising(KeyboardInterrupt)), suppress(KeyboardInterrupt):
        train_briefly(data, out, **options)
    return out


def outcome(run):
    """What an unbroken and a resumed run must share."""
    lines = [json.loads(line) | {"seconds": 0} for line in (run / "metrics.jsonl").read_text().splitlines()]
    return lines, {file.name: file.read_bytes() for file in run.glob("*.safetensors")}
