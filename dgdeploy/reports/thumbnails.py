"""Small pictures that travel inside the page."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from dgdeploy.reports.blocks import Picture, data_uri

SIDE = 160
QUALITY = 80


def thumbnail(pixels: np.ndarray, title: str, details: Sequence[str] = (), *, side: int = SIDE) -> Picture:
    """`pixels` is uint8, RGB or grey."""
    image, content = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((side, side))
    # Tiny images are enlarged by the page, which would show every artefact.
    image.save(content, "WEBP", quality=QUALITY, lossless=max(image.size) <= side // 2)
    return Picture(data_uri(content.getvalue(), "image/webp"), title, details)
