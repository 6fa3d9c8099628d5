from functools import partial

import pytest
import torch

from dgdeploy.training import learner
from dgdeploy.training.methods.ffm import Ffm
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
    before = copy_of(student.network)
    student.learn(0, pixels(), LABELS)
    assert changed(before, student.network) == {"fc.weight", "fc.bias"}
    student.learn(1, pixels(), LABELS)
    assert {"conv1.0.weight", "bn1.running_mean", "layer2.0.downsample.2.running_var"} <= changed(
        before, student.network
    )


def test_the_saved_weights_are_the_mean_of_the_last_steps():
    student, history = make_learner(average_from=0.5, steps=6, schedule="constant"), []
    for step in range(6):
        student.learn(step, pixels(seed=step), LABELS)
        history.append(copy_of(student.network))
    for name in ("conv1.0.weight", "bn1.running_mean"):
        torch.testing.assert_close(student.weights()[name], torch.stack([each[name] for each in history[3:]]).mean(0))


def test_a_compiled_step_takes_the_network_whole_and_keeps_its_names(monkeypatch):
    graphs = []

    def uncompiled(graph, _):  # the real compiler takes minutes
        graphs.append(graph.code)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=uncompiled))
    students = [make_learner(backbone="lenet5", norm="none", method="ffm", compile=on) for on in (False, True)]
    for step in range(2):
        traced = len(graphs)
        for student in students:
            student.learn(step, pixels(seed=step), LABELS)
    assert len(graphs) == traced and any(code.count("torch.conv2d(") == 2 for code in graphs)
    torch.testing.assert_close(students[1].state(), students[0].state())


def test_a_fixed_last_scnorm_stays_fixed():
    student = make_learner(norm="ccnorm+scnorm-fixed-last")
    student.learn(0, pixels(), LABELS)
    figures = student.figures()
    assert figures["style_weight/layer3.style_norm"] == 0
    assert figures["style_weight/layer2.style_norm"] not in {0, 0.5}


@pytest.mark.parametrize(("size", "expected"), [("16", None), ("64x16", None), ("32", torch.bfloat16)])
def test_a_cpu_uses_half_precision_unless_a_map_is_narrower_than_a_stride(size, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    assert make_learner(norm="none", image_size=size, mixed_precision=True).half_type is expected


def test_a_run_that_began_in_full_precision_on_a_cpu_goes_on_in_it(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    student = make_learner(mixed_precision=True)
    student.restore({name: t for name, t in student.state().items() if name.startswith(("network/", "momentum/"))})
    assert student.half_type is None


def test_the_backbone_warms_up_when_it_starts_to_train():
    student = make_learner(head_first=0.5, steps=8, warmup_steps=1, schedule="constant", lr=1)
    assert [student.learning_rate(step) for step in range(8)] == [0.5, 1, 1, 1] * 2


def test_the_loss_scale_grows_at_the_same_step_after_a_resume(monkeypatch):
    monkeypatch.setattr(learner, "half_type", lambda *_: torch.float16)
    student = make_learner(mixed_precision=True)
    student.restore(student.state() | {"loss_scale": torch.tensor(4.0), "steps_at_loss_scale": torch.tensor(1998)})
    student.learn(0, pixels(), LABELS)
    resumed = make_learner(mixed_precision=True)
    resumed.restore(student.state())
    resumed.learn(1, pixels(), LABELS)
    assert resumed.state()["loss_scale"] == 8


def test_validation_is_not_in_tf32():
    student, precisions = make_learner(), []
    student.network.register_forward_hook(lambda *_: precisions.append(torch.backends.cudnn.conv.fp32_precision))
    student.outputs(pixels())
    assert precisions == ["ieee"]


def test_an_adversary_learns_at_its_methods_rate(monkeypatch):
    monkeypatch.setattr(Ffm, "adversary_rate", 0.0)
    student = make_learner(method="ffm")
    before = copy_of(student.method)
    student.learn(0, pixels(), LABELS)
    assert not changed(before, student.method)
