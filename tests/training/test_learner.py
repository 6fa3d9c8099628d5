import pytest
import torch

from dgdeploy.training import learner
from tests.training.learners import LABELS, changed, copy_of, make_learner, pixels


def test_an_fp16_overflow_on_the_first_step_changes_nothing(monkeypatch):
    monkeypatch.setattr(learner, "half_type", lambda *_: torch.float16)
    student = make_learner(mixed_precision=True)
    student.restore(student.state() | {"loss_scale": torch.tensor(2.0**60)})
    student.learn(0, pixels(), LABELS)
    state = student.state()
    assert state["loss_scale"] == 2.0**59
    assert not any(tensor.any() for name, tensor in state.items() if name.startswith("momentum/"))


def test_the_head_trains_alone_at_first():
    student = make_learner(head_first=0.25, steps=4)
    before, parameters = copy_of(student.network), dict(student.network.named_parameters())
    student.learn(0, pixels(), LABELS)
    assert changed(before, student.network) & parameters.keys() == {"fc.weight", "fc.bias"}
    student.learn(1, pixels(), LABELS)
    assert "conv1.0.weight" in changed(before, student.network)


def test_the_saved_weights_are_the_mean_of_the_last_steps():
    student, history = make_learner(average_from=0.5, steps=6, schedule="constant"), []
    for step in range(6):
        student.learn(step, pixels(seed=step), LABELS)
        history.append(copy_of(student.network))
    for name in ("conv1.0.weight", "bn1.running_mean"):
        torch.testing.assert_close(student.weights()[name], torch.stack([each[name] for each in history[3:]]).mean(0))


def test_a_fixed_last_scnorm_stays_fixed():
    student = make_learner(norm="ccnorm+scnorm-fixed-last")
    student.learn(0, pixels(), LABELS)
    figures = student.figures()
    assert figures["style_weight/layer3.style_norm"] == 0
    assert figures["style_weight/layer2.style_norm"] not in {0, 0.5}


@pytest.mark.parametrize("size", ["16", "64x16"])
def test_maps_narrower_than_a_stride_are_not_trained_in_half_precision_on_a_cpu(size):
    assert make_learner(norm="none", image_size=size, mixed_precision=True).half_type is None
