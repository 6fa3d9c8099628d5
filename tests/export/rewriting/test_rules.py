"""Complex operators, each against PyTorch in ONNX Runtime."""

import pytest
import torch
import torch.nn.functional as F
from onnx import numpy_helper

from tests.fft import Function, assert_all_export, graph_of, noise, run_graph

SHAPE = (4, 6)
GAIN = noise(4, 6, dtype=torch.cfloat, seed=1)
MATRIX = noise(6, 6, dtype=torch.cfloat, seed=2)
KERNEL = noise(3, 4, 3, dtype=torch.cfloat, seed=3)
INDEX = torch.tensor([3, 0, 2])


def assigned(index, value):
    def assign(z):
        z[index] = value(z)
        return z

    return assign


def parts_assigned(z):
    z.real *= 2
    z.imag[:, 1] = 0
    return z


def added_to_zeros(z):
    out = z.new_zeros(z.shape[0], 8, 6)
    out[:, 1:5] += z
    out[:, 3:7] -= z.conj()
    return out


def flags_assigned(z):
    flags = torch.zeros(z.shape, dtype=torch.bool)
    flags[:, :2] = z.real.relu()[:, :2] * 1j
    return flags


def with_infinities(z):
    return torch.complex(1 / z.real.relu(), z.imag)


FAMILIES = {
    "arithmetic": {
        "add": lambda z: z + GAIN + 2 + 1j + z.real.mean(1, keepdim=True),
        "add with alpha": lambda z: torch.add(z, GAIN, alpha=2 - 1j) + torch.sub(z.real, z, alpha=3),
        "real broadcast over complex": lambda z: z.real + GAIN[0],
        "subtract": lambda z: (1 - z) - (2j - z.real) - GAIN,
        "multiply": lambda z: -z * GAIN * (1 + 2j) * z.imag * 0.5,
        "multiply by a mask": lambda z: z * (z.real > 0) + 1j * (z.imag > 0),
        "divide": lambda z: z / GAIN + z / 3 + z / 2j + z.real / (z + 9) + 1 / (z + 9) + z / (z.abs() + 1),
        "divide by a huge number": lambda z: z * 1e25 / ((z + 9) * 1e25),
        "conjugate": lambda z: z.conj() * GAIN + z.conj().imag + torch.conj_physical(z) + z.mH.mT,
        "abs": lambda z: z.abs(),
        "angle": lambda z: z.angle() + torch.atan2(z.real, z.imag) + z.real.angle(),
        "polar": lambda z: torch.polar(z.real.abs(), z.imag) + torch.polar(z.abs().sqrt(), z.angle()),
        "phasor": lambda z: torch.exp(1j * z.angle()) + z.angle().cos() * z.angle().sin() + torch.exp(-2j * z.angle()),
        "sign": lambda z: z.sgn(),
        "in place": lambda z: z.mul_(GAIN).add_(1).div_(2).neg_(),
        "fused": lambda z: torch.addcmul(z, z, GAIN, value=2) + z.square(),
    },
    "functions": {
        "exp": lambda z: z.exp() + z.expm1(),
        "log": lambda z: z.log() + z.log1p() + z.log2() + z.log10(),
        "powers": lambda z: z**3 + (z + 9) ** -2 + z**0.3 + z**0,
        "complex powers": lambda z: z ** (0.5 + 0.1j) + 2**z + (z + 9) ** GAIN,
        "roots": lambda z: z.sqrt() + (z + 9).rsqrt(),
        "trigonometric": lambda z: z.sin() + z.cos() + (z / 4).tan(),
        "hyperbolic": lambda z: z.sinh() + z.cosh() + (z / 4).tanh() + (z / 2).sigmoid(),
        "comparisons": lambda z: (z == z.conj()) | ((z != 0) & z.isfinite() & ~z.isnan()),
        "casts": lambda z: z.real.to(torch.cfloat) + z.to(torch.cdouble).mul(2).to(torch.cfloat) + z.imag.type_as(z),
        "nan_to_num": lambda z: torch.view_as_complex(torch.view_as_real(z).nan_to_num()),
    },
    "products": {
        "matmul": lambda z: z @ MATRIX + z.real.to(z.dtype) @ MATRIX + z @ z.mH @ z,
        "vector": lambda z: z @ MATRIX[0],
        "einsum": lambda z: torch.einsum("bij,jk,ik->bk", z, MATRIX, GAIN),
        "linear": lambda z: F.linear(z, MATRIX, MATRIX[0]),
        "addmm": lambda z: torch.addmm(MATRIX[1], z[:, 0], MATRIX, beta=2) + torch.bmm(z.mT, z)[:, 0],
        "tensordot": lambda z: torch.tensordot(z, MATRIX, 1),
        "convolution": lambda z: F.conv1d(z, KERNEL, KERNEL[:, 0, 0], padding=1),
        "reductions": lambda z: z.sum(1) + z.mean(1) + z.cumsum(2)[:, 0] + z.sum(),
        "spread": lambda z: z.var(1) + z.std(1) + torch.linalg.vector_norm(z, dim=1) + z.norm(dim=1),
    },
    "shapes": {
        "views": lambda z: z.permute(0, 2, 1).reshape(z.shape[0], 2, -1).unsqueeze(1).flatten(1).view(-1, 3, 8),
        "repeats": lambda z: z[:, :1].expand(-1, 4, -1) + z[:, :2].repeat(1, 2, 1) + z[:, :2].repeat_interleave(2, 1),
        "slices": lambda z: z[:, 1:, ::2] + z[:, -1, None, -3:] + z.narrow(2, 1, 3)[:, :3],
        "indexing": lambda z: z[:, INDEX] + z.index_select(1, INDEX) + z[:, [0, 1, 1]],
        "gather": lambda z: z.gather(2, z.real.argmax(2, keepdim=True)),
        "splits": lambda z: torch.cat(z.chunk(2, 2)[::-1], 2) + torch.stack(z.unbind(1)[::-1], 1),
        "mixed cat": lambda z: torch.cat([z, z.abs()], 1),
        "flip and roll": lambda z: z.flip(1).roll((1, -2), (1, 2)) + z.roll(1, 0),
        "shift of every axis": lambda z: torch.fft.fftshift(z) + 2 * torch.fft.ifftshift(z),
        "scatter": lambda z: z.scatter(2, z.real.argmax(2, keepdim=True), z[..., :1] * 1j),
        "triangles": lambda z: z.tril().diagonal(0, 1, 2),
        "padding": lambda z: F.pad(z, (1, 2)) + F.pad(z, (2, 1), value=2.0) + F.pad(z, (-1, 4)),
        "border padding": lambda z: sum(F.pad(z, (1, 2), mode) for mode in ("reflect", "replicate", "circular")),
        "where": lambda z: torch.where(z.real > 0, z, 1j) + torch.where(z.abs() > 1, z.real, GAIN),
        "masked fill": lambda z: z.masked_fill(z.abs() < 1, 2 + 1j),
        "factories": lambda z: torch.ones_like(z) + torch.full_like(z, 2j) + z.new_ones(z.shape[0], 1, 1) * z,
        "as real": lambda z: torch.view_as_complex(torch.view_as_real(z).flip(-1).contiguous()),
    },
    "assignment": {
        "slice": assigned((slice(None), slice(1, 3), slice(2)), lambda z: z[:, :2, 2:4] * 2),
        "number": assigned((..., slice(-2, None)), lambda z: 1 - 1j),
        "real value": assigned((slice(None), 0), lambda z: z[:, 1].abs()),
        "last index": assigned((..., -1), lambda z: GAIN[:, 0]),
        "stride": assigned((..., slice(None, None, 2)), lambda z: z[..., 1::2] * 1j),
        "index": assigned((slice(None), INDEX), lambda z: z[:, :3] * 2),
        "mask": lambda z: assigned(z.abs() < 1, lambda z: 0)(z),
        "parts": parts_assigned,
        "overlapping sums": added_to_zeros,
    },
    "edges": {
        "a mask like a spectrum": lambda z: z * torch.ones_like(z, dtype=torch.bool).tril(),
        "real factories": lambda z: torch.ones_like(z, dtype=torch.float32) + z.new_full((6,), 2, dtype=torch.float32),
        "casts to real types": lambda z: z.to(torch.float64) + (z * (z.real > 0)).bool(),
        "assignment to flags": flags_assigned,
        "logical not": lambda z: (z * (z.real > 0)).logical_not(),
        "complex alpha on spectra": lambda z: torch.add(torch.fft.fft2(z.real), torch.fft.fft2(z.imag), alpha=1j),
        "angle of doubles": lambda z: z.real.double().angle(),
        "empty piece": lambda z: torch.cat([z[..., :0], z.real.to(z.dtype)], 2) + F.pad(z[..., :0], (0, 6)),
        "powers of zero": lambda z: (z * (z.real > 0)) ** (0.5 + 0.1j) + (z * (z.real > 0)) ** (GAIN.abs() + 0j),
        "exp2": lambda z: z.exp2(),
        "equal infinities": lambda z: with_infinities(z) == with_infinities(z).conj().conj(),
        "equal to a real": lambda z: (z.real.relu() * 1j == (z.imag > 0)) | (z.real.relu() == z * (z.real > 0)),
        "ignored base": lambda z: torch.addmm(MATRIX[0] * torch.nan, z[:, 0], MATRIX, beta=0),
    },
}


@pytest.mark.filterwarnings("ignore:Casting complex values to real")
@pytest.mark.parametrize("family", FAMILIES)
def test_complex_operators_match_pytorch(family):
    assert_all_export(FAMILIES[family], SHAPE, dtype=torch.cfloat)


def test_angles_on_the_axes_and_at_the_origin():
    real, imag = torch.tensor([[0.0, 1, -1, -1, 0, 0]]), torch.tensor([[0.0, 0, 0, -0.0, 1, -1]])
    z = torch.complex(real, imag)
    model = Function(lambda z: (z.angle(), torch.polar(z.abs() + 1, z.angle())))
    angle, restored = run_graph(graph_of(model, z), z)
    assert angle[0] / torch.pi == pytest.approx([0, 0, 1, -1, 0.5, -0.5])
    assert restored[0].tolist() == [[1, 0], [2, 0], [-2, 0], [-2, 0], [0, 2], [0, -2]]


def test_memory_that_was_never_written_stays_out_of_the_file():
    def partly_filled(x):
        out = torch.empty(4, 6)
        out[INDEX] = x.mean(0)[:3]
        return x + out

    torch.use_deterministic_algorithms(True)  # which fills new memory with NaN
    try:
        graph = graph_of(partly_filled, noise(2, *SHAPE))
    finally:
        torch.use_deterministic_algorithms(False)
    stored = [numpy_helper.to_array(tensor) for tensor in graph.graph.initializer if tuple(tensor.dims) == SHAPE]
    assert [array.any() for array in stored] == [False]
