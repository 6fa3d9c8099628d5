"""Laying a picture with transparency on a background against which it shows."""

import numpy as np
from PIL import Image, ImageFilter

LEAST_CONTRAST = 16  # levels, below which a pixel does not show
SMALL_MARK = 0.1  # of the area that does not show


def flattened(image: Image.Image, background: tuple[int, int, int]) -> Image.Image:
    if image.mode != "RGBA":
        image = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
    flat = Image.alpha_composite(Image.new("RGBA", image.size, background), image)
    if not _vanishes(flat, image.getchannel("A"), background):
        return flat
    return Image.alpha_composite(Image.new("RGBA", image.size, "black" if sum(background) > 382 else "white"), image)


def _vanishes(flat: Image.Image, alpha: Image.Image, background: tuple[int, int, int]) -> bool:
    """Whether no more than a small mark shows, with no outline to give the drawing its shape."""
    opacities, shown = alpha.histogram(), _shown(flat, background)
    hidden, clear = sum(opacities[LEAST_CONTRAST:]) - shown, sum(opacities[:-LEAST_CONTRAST])
    if shown >= SMALL_MARK * min(hidden, clear):
        return False
    edge = alpha.point([0] * 128 + [255] * 128).filter(ImageFilter.FIND_EDGES)
    return _shown(flat, background, edge) <= edge.histogram()[255] / 2


def _shown(flat: Image.Image, background: tuple[int, int, int], mask: Image.Image | None = None) -> int:
    """The number of pixels that stand out, in the channel that has most."""
    counts = np.reshape(flat.histogram(mask), (4, 256))
    return max(
        int(channel[abs(np.arange(256) - level) >= LEAST_CONTRAST].sum())
        for channel, level in zip(counts, background, strict=False)
    )
