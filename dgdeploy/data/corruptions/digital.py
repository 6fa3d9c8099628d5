"""What processing and storage do."""

import io

import numpy as np
from PIL import Image

from dgdeploy.data.corruptions.filters import convolved, gathered, scale_of

RIPPLE = 2.24  # the sigma of the elastic field's smoothing, in pixels


def contrast(pixels: np.ndarray, level: int, random: np.random.Generator) -> np.ndarray:
    kept = (0.4, 0.3, 0.2, 0.1, 0.05)[level]
    means = np.array([pixels[..., channel].mean() for channel in range(3)], np.float32)
    return (pixels - means) * kept + means


def elastic(pixels: np.ndarray, level: int, random: np.random.Generator) -> np.ndarray:
    """Small ripples, as the imagecorruptions package has them. ImageNet-C's own also warps the whole image."""
    scale = scale_of(pixels)
    typical_move = (1.02, 1.32, 1.73, 2.04, 2.44)[level] * scale
    reach = int(3 * RIPPLE * scale) + 1
    bell = np.exp(-0.5 * (np.arange(-reach, reach + 1) / (RIPPLE * scale)) ** 2)
    kernel = np.outer(bell, bell)
    field = convolved(random.standard_normal((*pixels.shape[:2], 2), np.float32), kernel)
    moves = field.transpose(2, 0, 1) * float(typical_move * kernel.sum() / np.linalg.norm(kernel))
    whole = np.floor(moves)
    (rows, columns), (down, right) = np.indices(pixels.shape[:2]) + whole.astype(int), (moves - whole)[..., None]
    upper, lower = (
        gathered(pixels, row, columns) * (1 - right) + gathered(pixels, row, columns + 1) * right
        for row in (rows, rows + 1)
    )
    return upper * (1 - down) + lower * down


def pixelate(pixels: np.ndarray, level: int, random: np.random.Generator) -> np.ndarray:
    image = Image.fromarray(pixels)
    width, height = (max(int(side * (0.6, 0.5, 0.4, 0.3, 0.25)[level]), 1) for side in image.size)
    return np.asarray(image.resize((width, height), Image.Resampling.BOX).resize(image.size, Image.Resampling.NEAREST))


def jpeg(pixels: np.ndarray, level: int, random: np.random.Generator) -> np.ndarray:
    stored = io.BytesIO()
    Image.fromarray(pixels).save(stored, "JPEG", quality=(25, 18, 15, 10, 7)[level])
    return np.asarray(Image.open(stored))
