"""The matmul lowering against PyTorch's stock export, in ONNX Runtime on the CPU."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, fft, nn

from benchmarks.plan import Plan
from benchmarks.timing import Call, Timed, interleaved
from dgdeploy.errors import DgdeployError
from dgdeploy.evaluation.parity.tensors import relative_error
from dgdeploy.export.capture import quietly
from dgdeploy.export.tensor import to_onnx
from dgdeploy.runtime import Session

ROUNDS = 7


class GlobalFilter(nn.Module):
    """GFNet's token mixer."""

    def __init__(self, side: int, width: int) -> None:
        super().__init__()
        self.filter = nn.Parameter(torch.randn(side, side // 2 + 1, width, 2) * 0.02)

    def forward(self, x: Tensor) -> Tensor:
        filtered = fft.rfft2(x, dim=(1, 2), norm="ortho") * torch.view_as_complex(self.filter)
        return fft.irfft2(filtered, s=x.shape[1:3], dim=(1, 2), norm="ortho")


class FourierUnit(nn.Module):
    """The global branch of a fast Fourier convolution, as in LaMa."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mix = nn.Sequential(
            nn.Conv2d(2 * channels, 2 * channels, 1, bias=False), nn.BatchNorm2d(2 * channels), nn.ReLU()
        )

    def forward(self, x: Tensor) -> Tensor:
        spectrum = fft.rfft2(x, norm="ortho")
        channels = torch.stack([spectrum.real, spectrum.imag], -1).permute(0, 1, 4, 2, 3).flatten(1, 2)
        parts = self.mix(channels).unflatten(1, (-1, 2)).permute(0, 1, 3, 4, 2).contiguous()
        return fft.irfft2(torch.complex(parts[..., 0], parts[..., 1]), s=x.shape[-2:], norm="ortho")


class OperatorLayer(nn.Module):
    """A layer of a Fourier neural operator. With `real_weights` it is written to suit the stock exporter."""

    def __init__(self, width: int, modes: int, real_weights: bool) -> None:
        super().__init__()
        self.modes, self.real_weights = modes, real_weights
        self.weights = nn.Parameter(torch.randn(2, width, width, modes, modes, 2) / width)
        self.skip = nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        spectrum, modes = fft.rfft2(x), self.modes
        corners = spectrum[:, :, :modes, :modes], spectrum[:, :, -modes:, :modes]
        mix = partial(torch.einsum, "bixy,ioxy->boxy")
        if self.real_weights:
            parts = torch.zeros(*spectrum.shape, 2)
            for rows, corner, weight in zip((slice(modes), slice(-modes, None)), corners, self.weights, strict=True):
                real = mix(corner.real, weight[..., 0]) - mix(corner.imag, weight[..., 1])
                imag = mix(corner.real, weight[..., 1]) + mix(corner.imag, weight[..., 0])
                parts[:, :, rows, :modes] = torch.stack([real, imag], -1)
            mixed = torch.view_as_complex(parts)
        else:
            mixed, weights = torch.zeros_like(spectrum), torch.view_as_complex(self.weights)
            mixed[:, :, :modes, :modes] = mix(corners[0], weights[0])
            mixed[:, :, -modes:, :modes] = mix(corners[1], weights[1])
        return nn.functional.gelu(fft.irfft2(mixed, s=x.shape[-2:]) + self.skip(x))


BLOCKS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "Global filter, 14x14x384": (lambda: GlobalFilter(14, 384), (14, 14, 384)),
    "Global filter, 56x56x96": (lambda: GlobalFilter(56, 96), (56, 56, 96)),
    "Fourier convolution, 192x32x32": (lambda: FourierUnit(192), (192, 32, 32)),
    "Fourier convolution, 192x64x64": (lambda: FourierUnit(192), (192, 64, 64)),
    "Fourier convolution, 32x256x256": (lambda: FourierUnit(32), (32, 256, 256)),
    "Neural operator with complex weights, 32x64x64": (lambda: OperatorLayer(32, 12, False), (32, 64, 64)),
    "Neural operator with real weights, 32x64x64": (lambda: OperatorLayer(32, 12, True), (32, 64, 64)),
    "Neural operator with real weights, 64x128x128": (lambda: OperatorLayer(64, 16, True), (64, 128, 128)),
}


def stock_session(block: nn.Module, x: Tensor, path: Path) -> Session | None:
    """None where the stock export fails, cannot be run, or gives another answer than PyTorch."""
    try:
        with quietly():
            torch.onnx.export(block, (x,), path, opset_version=20, external_data=False, verbose=False)
        session = Session.load(path, "onnxruntime", "cpu")
        (output,) = session.run({"x": x.numpy()}).values()
    except (torch.onnx.OnnxExporterError, DgdeployError):
        return None
    return session if relative_error(block(x).detach().numpy(), output) < 1e-3 else None


def measure(plan: Plan) -> dict[str, dict[str, Timed]]:
    torch.manual_seed(0)
    blocks = list(BLOCKS.items())[: plan.sizes.fft_blocks]
    return {name: _race(plan, build().eval(), torch.randn(1, *shape)) for name, (build, shape) in blocks}


def _race(plan: Plan, block: nn.Module, x: Tensor) -> dict[str, Timed]:
    to_onnx(block, (x,), plan.work / "matmul.onnx", lowering="matmul")
    sessions = {
        "matmul": Session.load(plan.work / "matmul.onnx", "onnxruntime", "cpu"),
        "stock": stock_session(block, x, plan.work / "stock.onnx"),
    }
    contenders: dict[str, Call] = {"pytorch": partial(torch.inference_mode()(block), x)}
    contenders |= {name: partial(session.run, {"x": x.numpy()}) for name, session in sessions.items() if session}
    return interleaved(contenders, ROUNDS, plan.sizes.allowance)
