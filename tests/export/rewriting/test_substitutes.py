import pytest
import torch
import torch.nn.functional as F

from tests.fft import assert_all_export, operators

SUBSTITUTED = {
    "median": lambda z: z.real.median(1).values + z.imag.median(1, keepdim=True).indices[:, 0] + z.abs().median(),
    "kthvalue": lambda z: z.abs().kthvalue(3).values,
    "hypot": lambda z: torch.hypot(z.real, z.imag),
    "copysign": lambda z: torch.copysign(z.real, z.imag) + 3 * torch.copysign(z.real, z.imag * 0),
    "copysign of integers": lambda z: torch.copysign((z.real * 3).long(), z.imag),
    "copysign of a number": lambda z: torch.copysign(z.real, -0.0),
    "complex product of reals": lambda z: z.real.prod(1, dtype=torch.cfloat),
    "products": lambda z: z.cumprod(2) + z.prod(1, keepdim=True) + z.real.cumprod(1),
    "nan_to_num": lambda z: torch.complex(z.real.sqrt(), z.imag).nan_to_num(2.0),
    "reinterpreted": lambda z: z.view(torch.float32).flip(-1).view(torch.cfloat),
    "periods": lambda z: 24 // (z.abs().argmax(2) + 1),
    "meshgrid": lambda z: z * torch.meshgrid(torch.arange(4), torch.arange(6))[1],
    "take_along_dim": lambda z: torch.take_along_dim(z, z.abs()[:, :1].argsort(2), 2),
    "overlap-add": lambda z: F.fold(z.real, (1, 14), (1, 4), stride=(1, 2)),
    "patches": lambda z: F.fold(z, (3, 6), 2, stride=(1, 3), padding=(0, 1)),
    "halves of a doubled batch": lambda z: torch.cat([z, z * z]).chunk(2)[1],
    "split of a doubled batch": lambda z: torch.cat([z.real, z.imag]).split(z.shape[0])[1],
}


@pytest.mark.filterwarnings("ignore:torch.meshgrid")
def test_substitutes_match_pytorch():
    assert "Col2Im" not in operators(assert_all_export(SUBSTITUTED, (4, 6), dtype=torch.cfloat))
