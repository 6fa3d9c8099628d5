"""What a sensor adds."""

import numpy as np


def gaussian(pixels: np.ndarray, level: int, random: np.random.Generator) -> np.ndarray:
    deviation = (0.08, 0.12, 0.18, 0.26, 0.38)[level]
    return pixels + 255 * deviation * random.standard_normal(pixels.shape, np.float32)


def shot(pixels: np.ndarray, level: int, random: np.random.Generator) -> np.ndarray:
    photons_in_white = (60, 25, 12, 5, 3)[level]
    return random.poisson(pixels * (photons_in_white / 255)) * (255 / photons_in_white)


def impulse(pixels: np.ndarray, level: int, random: np.random.Generator) -> np.ndarray:
    share = (0.03, 0.06, 0.09, 0.17, 0.27)[level]
    draws, result = random.random(pixels.shape, np.float32), pixels.copy()
    result[draws < share / 2] = 0
    result[draws > 1 - share / 2] = 255
    return result
