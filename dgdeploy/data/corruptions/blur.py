"""What a lens or a movement smears."""

import numpy as np
from PIL import Image, ImageFilter

from dgdeploy.data.corruptions.filters import convolved, disc, gathered, scale_of, streak


def defocus(pixels: np.ndarray, level: int, random: np.random.Generator) -> np.ndarray:
    return convolved(pixels, disc((3, 4, 6, 8, 10)[level] * scale_of(pixels)))


def glass(pixels: np.ndarray, level: int, random: np.random.Generator) -> np.ndarray:
    sigma, reach, rounds = ((0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2))[level]
    # A small image is enlarged first, since moving its whole pixels would scatter it far more coarsely.
    image, factor = Image.fromarray(pixels), max(round(1 / scale_of(pixels)), 1)
    image = image.resize((image.width * factor, image.height * factor), Image.Resampling.NEAREST)
    scale, places = factor * scale_of(pixels), np.indices((image.height, image.width))
    soften = ImageFilter.GaussianBlur(sigma * scale)
    result = np.asarray(image.filter(soften))
    for _ in range(rounds):
        steps = np.rint(random.integers(-reach, reach, places.shape) * scale).astype(int)
        result = gathered(result, *places + steps)
    return np.asarray(Image.fromarray(result).filter(soften).reduce(factor))


def motion(pixels: np.ndarray, level: int, random: np.random.Generator) -> np.ndarray:
    length, sigma = np.multiply(((20, 3), (30, 5), (30, 8), (30, 12), (40, 15))[level], scale_of(pixels))
    return convolved(pixels, streak(length, sigma, random.uniform(-45, 45)))


def zoom(pixels: np.ndarray, level: int, random: np.random.Generator) -> np.ndarray:
    step, count = ((0.01, 11), (0.01, 15), (0.02, 10), (0.02, 12), (0.03, 10))[level]
    image, total = Image.fromarray(pixels), 2 * pixels.astype(np.uint16)
    for index in range(1, count + 1):
        left, top = (side * (1 - 1 / (1 + index * step)) / 2 for side in image.size)
        middle = left, top, image.width - left, image.height - top
        total += np.asarray(image.resize(image.size, Image.Resampling.BILINEAR, middle))
    return total / np.float32(count + 2)
