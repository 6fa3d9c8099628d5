"""The few image operations that the corruptions share."""

import math

import numpy as np
from PIL import Image

REFERENCE_SIDE = 224
FFT_STEP = 16  # lengths with many factors of two transform fastest


def scale_of(pixels: np.ndarray) -> float:
    """What to multiply a length by, if it was chosen for 224 pixels."""
    return math.sqrt(pixels.shape[0] * pixels.shape[1]) / REFERENCE_SIDE


def convolved(planes: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """(height, width, channels), blurred by an odd, square kernel, with mirrored edges."""
    (height, width), reach = planes.shape[:2], len(kernel) // 2
    padding = [(reach, reach + -(side + 2 * reach) % FFT_STEP) for side in (height, width)]
    padded = np.pad(planes.transpose(2, 0, 1), [(0, 0), *padding], "reflect").astype(np.float32)
    response = np.fft.rfft2((kernel / kernel.sum()).astype(np.float32), padded.shape[1:])
    result = np.fft.irfft2(np.fft.rfft2(padded) * response)
    return result[:, 2 * reach :, 2 * reach :][:, :height, :width].transpose(1, 2, 0)


def disc(radius: float) -> np.ndarray:
    """The kernel of a lens that is out of focus."""
    offsets = np.linspace(-radius, radius, 4 * math.ceil(radius) + 5)
    spread = _shared_between_pixels(offsets, radius)
    return spread.T @ (np.hypot(offsets[:, None], offsets) <= radius) @ spread


def streak(length: float, sigma: float, degrees: float) -> np.ndarray:
    """The kernel of a movement: a line from the centre that fades as half a Gaussian."""
    along, angle = np.linspace(0, length, 4 * math.ceil(length) + 1), math.radians(degrees)
    rows, columns = (_shared_between_pixels(along * part, length) for part in (math.sin(angle), math.cos(angle)))
    # Not with `@`: at this size, BLAS would wake threads that then spin for 0.1 s on the cores that run the model.
    return np.einsum("ra,ac->rc", rows.T * np.exp(-0.5 * (along / sigma) ** 2), columns)


def stretched(plane: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    height, width = shape
    return np.asarray(Image.fromarray(plane.astype(np.float32)).resize((width, height), Image.Resampling.BILINEAR))


def clouds(shape: tuple[int, ...], decay: float, random: np.random.Generator) -> np.ndarray:
    """Fractal noise from 0 to 1. Each octave is twice as fine as the last, and `decay` times as faint."""
    field = np.zeros((1, 1), np.float32)
    for octave in range(1, max(*shape, 4).bit_length()):
        side = 2**octave + 1
        field = stretched(field, (side, side)) + random.uniform(-1, 1, (side, side)) / decay**octave
    return stretched((field - field.min()) / np.ptp(field), shape)


def gathered(pixels: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The pixel at each place, or the nearest one inside the image."""
    height, width = pixels.shape[:2]
    return pixels.reshape(-1, 3).take(rows.clip(0, height - 1) * width + columns.clip(0, width - 1), axis=0)


def _shared_between_pixels(offsets: np.ndarray, reach: float) -> np.ndarray:
    """Each offset's weight on its two nearest pixels, so that a kernel smaller than a pixel still blurs."""
    pixels = np.arange(-math.ceil(reach), math.ceil(reach) + 1)
    return np.maximum(1 - np.abs(pixels - offsets[:, None]), 0)
