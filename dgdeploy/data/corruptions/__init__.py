"""The 15 common corruptions of Hendrycks and Dietterich (ICLR 2019), at five severities.

The strengths are ImageNet-C's, and lengths scale with the image from its 224 pixels. Each function takes uint8 RGB,
a level from 0 to 4 and a generator of its own, so that threads and batches have no bearing on the result.
"""

import zlib
from collections.abc import Callable

import numpy as np

from dgdeploy.data.corruptions import blur, digital, noise, weather
from dgdeploy.errors import DgdeployError, suggestion

SEVERITIES = (1, 2, 3, 4, 5)
CORRUPTIONS: dict[str, Callable[[np.ndarray, int, np.random.Generator], np.ndarray]] = {
    "gaussian_noise": noise.gaussian,
    "shot_noise": noise.shot,
    "impulse_noise": noise.impulse,
    "defocus_blur": blur.defocus,
    "glass_blur": blur.glass,
    "motion_blur": blur.motion,
    "zoom_blur": blur.zoom,
    "snow": weather.snow,
    "frost": weather.frost,
    "fog": weather.fog,
    "brightness": weather.brightness,
    "contrast": digital.contrast,
    "elastic_transform": digital.elastic,
    "pixelate": digital.pixelate,
    "jpeg_compression": digital.jpeg,
}


def corrupt(pixels: np.ndarray, name: str, severity: int, seed: int = 0) -> np.ndarray:
    """A corrupted copy of a uint8 (height, width, 3) image, which depends on nothing but the arguments."""
    if name not in CORRUPTIONS:
        raise DgdeployError(f"There is no corruption {name!r}", suggestion(name, CORRUPTIONS))
    if severity not in SEVERITIES:
        raise DgdeployError(f"There is no severity {severity!r}", "Choose from 1 to 5.")
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,):
        raise DgdeployError(
            f"The image is {pixels.dtype} of shape {pixels.shape}", "Pass uint8 RGB of shape (height, width, 3)."
        )
    # Severities share their draws, so that a curve shows the change in strength alone.
    random = np.random.default_rng([seed, zlib.crc32(name.encode()), zlib.crc32(pixels.tobytes())])
    result = CORRUPTIONS[name](pixels, severity - 1, random)
    return result if result.dtype == np.uint8 else np.rint(result.clip(0, 255)).astype(np.uint8)
