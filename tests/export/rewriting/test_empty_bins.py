import numpy as np
import pytest
import torch
from torch import fft

from tests.fft import assert_close, graph_of, noise, operators, run_graph


def drawings():
    """A blank page, stripes each way, a chequerboard and a short stroke."""
    pages = torch.full((5, 8, 8), 0.7)
    pages[1, 3], pages[2, :, 5], pages[4, 2:4, 2:6] = 0.2, 0.1, 0.3
    pages[3, ::2, ::2] = pages[3, 1::2, 1::2] = 0.4
    return pages


def magnifiers(x):
    return [
        torch.exp(1j * fft.rfft2(x).angle()),
        fft.fft2(x).sgn(),
        (fft.rfft2(x)[:, 2:, 1:4].abs() + 1e-9).log(),
        fft.rfft(x).abs() ** 0.2,
    ]


@pytest.mark.parametrize("lowering", ["matmul", "native"])
def test_empty_bins_are_as_empty_as_in_pytorch(lowering):
    outputs = run_graph(graph_of(magnifiers, noise(2, 8, 8), lowering=lowering), drawings())
    for actual, expected in zip(outputs, magnifiers(drawings()), strict=True):
        assert_close(actual, expected)


def test_clearing_makes_nothing_infinite_that_noise_kept_finite():
    x = noise(4, 14)
    [logarithms] = run_graph(graph_of(lambda x: fft.rfft(x).abs().log(), x), x.abs()[:, :1].expand(-1, 14).contiguous())
    assert np.isfinite(logarithms[:, 1:7]).all()


def test_a_linear_filter_pays_nothing():
    assert "Less" not in operators(graph_of(lambda x: fft.irfft2(fft.rfft2(x) * 1j).relu(), noise(2, 8, 8)))


@pytest.mark.parametrize("make_signal", [lambda x: x, lambda x: torch.complex(x, x.flip(-1))], ids=["real", "complex"])
def test_a_small_signal_on_a_large_offset_keeps_its_bins(make_signal):
    def log_spectrum(x):
        return (fft.fft(make_signal(x)).abs() + 1e-6).log()

    readings = 1013 + 0.05 * noise(8, 1024)
    [actual] = run_graph(graph_of(log_spectrum, noise(2, 1024)), readings)
    np.testing.assert_allclose(actual, log_spectrum(readings.double()), rtol=0, atol=1e-2)
