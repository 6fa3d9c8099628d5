"""`rfft2` of channels-last feature maps as two matrix products.

On maps this small they beat an FFT, which would copy to channels-first and FP32, and back.
"""

import torch
from torch import Tensor, nn


class HalfSpectrum(nn.Module):
    across: Tensor  # from columns to the real and the imaginary parts of their frequencies
    down: Tensor  # a complex transform of the rows, as a real matrix
    back_across: Tensor

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        across = torch.fft.rfft(torch.eye(width), dim=0, norm="ortho")
        down = torch.fft.fft(torch.eye(height), norm="ortho")
        each_bin = torch.eye(len(across))
        back_across = torch.fft.irfft(torch.cat([each_bin, each_bin * 1j], 1), width, dim=0, norm="ortho")
        one, turn = torch.eye(2), torch.tensor([[0.0, -1.0], [1.0, 0.0]])
        as_real = torch.kron(down.real.contiguous(), one) + torch.kron(down.imag.contiguous(), turn)
        self.register_buffer("across", torch.cat([across.real, across.imag]), persistent=False)
        self.register_buffer("down", as_real, persistent=False)
        self.register_buffer("back_across", back_across.contiguous(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """(N, C, H, W) to the orthonormal spectrum, as (N, H, real and imaginary, W // 2 + 1, C)."""
        count, channels, height, _ = x.shape
        columns = _times(self.across, x.permute(0, 2, 3, 1).flatten(0, 1))
        return _times(self.down, columns.view(count, 2 * height, -1)).view(count, height, 2, -1, channels)

    def inverse(self, spectrum: Tensor) -> Tensor:
        count, height, _, _, channels = spectrum.shape
        columns = _times(self.down.T, spectrum.reshape(count, 2 * height, -1))
        rows = _times(self.back_across, columns.view(count * height, -1, channels))
        return rows.view(count, height, -1, channels).permute(0, 3, 1, 2)


def _times(matrix: Tensor, batch: Tensor) -> Tensor:
    return torch.bmm(matrix.to(batch.dtype).expand(len(batch), -1, -1), batch)
