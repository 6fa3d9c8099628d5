"""What every method must do."""

from typing import get_args

import pytest
import torch

from dgdeploy.choices import Method, Norm
from dgdeploy.nn import create_model
from dgdeploy.training.methods import METHODS
from tests.training.learners import LABELS, images, make_learner, pixels

each_method = pytest.mark.parametrize("method", METHODS)


def test_every_choice_has_a_method():
    assert set(METHODS) == set(get_args(Method))


@each_method
@pytest.mark.parametrize("norm", get_args(Norm))
def test_it_learns_a_batch_with_any_norm(method, norm):
    learner = make_learner(method=method, norm=norm, crop_scale=1, flip=False, color_jitter=0, lr=0.02)
    losses = torch.stack([learner.learn(step, pixels(), LABELS) for step in range(24)])
    assert losses[-8:].mean() < losses[:8].mean()


@each_method
def test_nothing_of_it_is_left_in_the_model(method):
    learner = make_learner(method=method)
    learner.learn(0, pixels(), LABELS)
    plain = create_model("test_resnet", "dac-sc", 3)
    plain.load_state_dict(learner.weights())
    torch.testing.assert_close(learner.outputs(pixels())[0], plain.eval()(images(learner)))
    assert not any(module._forward_hooks for module in learner.network.modules())


@each_method
def test_it_is_off_in_evaluation(method):
    learner = make_learner(method=method)
    assert torch.equal(learner.method.eval().views(images(learner)), images(learner))


@each_method
@pytest.mark.parametrize("mixed_precision", [False, True])
def test_a_restored_learner_takes_the_same_steps(method, mixed_precision):
    settings = {"method": method, "average_from": 0, "mixed_precision": mixed_precision}
    whole, resumed = make_learner(**settings), make_learner(**settings)
    for step in range(2):
        whole.learn(step, pixels(seed=step), LABELS)
    resumed.restore(whole.state())
    for learner in (whole, resumed):
        learner.learn(2, pixels(seed=2), LABELS)
    torch.testing.assert_close(resumed.state(), whole.state(), rtol=0, atol=0)


@each_method
@pytest.mark.parametrize("value", [0, 128])
@pytest.mark.parametrize("size", ["32", "33x47"])
def test_blank_images_leave_everything_finite(method, value, size):
    learner = make_learner(method=method, image_size=size, amplitude_mix=1)
    learner.learn(0, torch.full((4, 32, 32, 3), value, dtype=torch.uint8), LABELS)
    assert all(tensor.isfinite().all() for tensor in learner.state().values())


@pytest.mark.gpu
@each_method
def test_it_learns_a_batch_on_a_gpu(method):
    learner = make_learner("cuda", method=method, mixed_precision=True, image_size=40, lr=0.02, average_from=0.5)
    losses = torch.stack([learner.learn(step, pixels(), LABELS) for step in range(60)]).cpu()
    assert 0.01 < losses.min() < losses.max() < 10
    assert losses[-15:].mean() < losses[:15].mean()
