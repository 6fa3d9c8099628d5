from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from dgdeploy.errors import DgdeployError
from dgdeploy.nn import CCNorm, PCNorm, SCNorm, in_form

LAYERS = {
    "pc": PCNorm,
    "cc": CCNorm,
    **{f"sc-{base}": partial(SCNorm, base=base) for base in ("instance", "layer", "batch")},
}
every_layer = pytest.mark.parametrize("kind", LAYERS)
shapes = st.tuples(st.integers(1, 3), st.integers(3, 5), st.integers(1, 14), st.integers(2, 14))
seeds = st.integers(0, 2**31)


def both_forms(kind, shape, seed, training):
    """The two forms of a layer with random parameters, and an input. In float64, a sign tie has no chance."""
    torch.manual_seed(seed)
    closed = LAYERS[kind](shape[1]).double().train(training)
    for name, tensor in closed.state_dict().items():
        spread = {"content_logits": 1e-6, "style_logits": 0.1}.get(name, 1)
        tensor.copy_(torch.rand_like(tensor) + 0.1 if name == "running_var" else torch.randn_like(tensor) * spread)
    x = torch.randn(shape, dtype=torch.float64) * 2 + torch.randn(*shape[:2], 1, 1)
    return closed, in_form(closed, "fft"), x


def with_dead_and_constant_channels(x):
    x[:, 0], x[0, 1] = 0, -1.7
    return x


def gradients(layer, x, weights):
    x = x.clone().requires_grad_()
    return torch.autograd.grad((layer(x) * weights).sum(), [x, *layer.parameters()])


@every_layer
@given(shape=shapes, seed=seeds, training=st.booleans(), degenerate=st.booleans())
def test_the_forms_agree_in_values_and_running_statistics(kind, shape, seed, training, degenerate):
    closed, fft, x = both_forms(kind, shape, seed, training)
    x = with_dead_and_constant_channels(x) if degenerate else x
    torch.testing.assert_close(closed(x), fft(x), rtol=0, atol=1e-9)
    torch.testing.assert_close(closed.state_dict(), fft.state_dict(), rtol=0, atol=1e-12)


@every_layer
@given(shape=shapes, seed=seeds, training=st.booleans())
def test_the_forms_agree_in_gradients(kind, shape, seed, training):
    shape = (shape[0] + 1, *shape[1:])  # alone in its batch, an image's normalised zero frequency is zero
    closed, fft, x = both_forms(kind, shape, seed, training)
    weights = torch.randn_like(x)
    torch.testing.assert_close(gradients(closed, x, weights), gradients(fft, x, weights), rtol=1e-7, atol=1e-7)


@every_layer
@given(shape=shapes, seed=seeds, training=st.booleans())
def test_gradients_are_finite_where_bins_are_zero(kind, shape, seed, training):
    closed, _, x = both_forms(kind, shape, seed, training)
    x = with_dead_and_constant_channels(x).float()
    assert all(gradient.isfinite().all() for gradient in gradients(closed.float(), x, torch.randn_like(x)))


@every_layer
def test_second_derivatives_are_right(kind):
    """Gradient penalties need them."""
    closed, _, x = both_forms(kind, (2, 3, 2, 3), seed=0, training=True)
    assert torch.autograd.gradgradcheck(closed, x.requires_grad_())


@pytest.mark.parametrize("form", ["closed", "fft"])
@pytest.mark.parametrize("training", [True, False])
def test_ccnorm_with_the_whole_mean_is_batch_norm(form, training):
    layer, plain = CCNorm(4, form=form).train(training), nn.BatchNorm2d(4).train(training)
    layer.content_logits[0] = 1
    x = torch.randn(5, 4, 7, 6, generator=torch.Generator().manual_seed(0)) + 0.3
    torch.testing.assert_close(layer(x), plain(x))
    torch.testing.assert_close(layer.running_var, plain.running_var)


def test_pcnorm_keeps_the_sign_of_a_mean_that_batch_norm_would_flip():
    layer = PCNorm(1, eps=0).eval()
    layer.running_mean.fill_(5)
    assert layer(torch.tensor([[[[1.0, 3.0]]]])).flatten().tolist() == [2, 4]  # batch norm gives -4 and -2


@every_layer
@pytest.mark.parametrize("form", ["closed", "fft"])
def test_half_precision_inputs_do_not_overflow(kind, form):
    torch.manual_seed(0)
    layer, x = LAYERS[kind](3, form=form), (torch.randn(2, 3, 56, 56) * 300 + 500).half()
    result = layer(x)
    assert result.dtype == torch.float16
    torch.testing.assert_close(result, layer(x.float()).half())


@pytest.mark.parametrize(("x", "cause"), [(torch.ones(2, 4, 1, 1), "1x1"), (torch.ones(2, 3, 5, 5), r"\(N, 4, H, W\)")])
def test_unusable_inputs_are_refused(x, cause):
    with pytest.raises(DgdeployError, match=cause):
        SCNorm(4)(x)


@every_layer
def test_training_in_bfloat16_errs_by_no_more_than_a_few_roundings(kind):
    closed, fft, x = both_forms(kind, (4, 5, 56, 56), 0, training=True)
    x, weights = x.bfloat16(), torch.randn_like(x).bfloat16()
    actual = closed.float()(x), gradients(closed, x, weights)[0]
    expected = fft(x.double()), gradients(fft, x.double(), weights)[0]
    for narrow, wide in zip(actual, expected, strict=True):
        assert (narrow - wide).norm() / wide.norm() < torch.finfo(torch.bfloat16).eps
