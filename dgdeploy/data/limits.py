"""How large an image may be, and how many large ones are in memory at once."""

import math
import threading
from contextlib import ExitStack

from PIL import Image

from dgdeploy.errors import UnreadableImageError

MOST_PIXELS = 2**28  # 16384 x 16384; a phone's largest photo has 200 million
LONGEST_SIDE = 2**18  # resizing needs memory for every row, however narrow
SHARE = 2**24  # of MOST_PIXELS. A smaller image never waits
TOO_LARGE = f"is over the limit of {MOST_PIXELS // 10**6} megapixels, or {LONGEST_SIDE:,} pixels a side"

# Pillow has only a limit for the whole process, which is too low for a phone's photos.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)

_queue, _shares = threading.Lock(), threading.Semaphore(MOST_PIXELS // SHARE)


def require_within_limits(width: int, height: int) -> None:
    if width * height > MOST_PIXELS or max(width, height) > LONGEST_SIDE:
        raise UnreadableImageError(f"At {width} x {height}, it {TOO_LARGE}", "Shrink it first.")
    if not (width and height):
        raise UnreadableImageError("It has no pixels", "Replace or remove it.")


def take_room(pixels: int, held: ExitStack) -> None:
    """Waits until the large images that all threads hold, with this one, come to MOST_PIXELS or less."""
    if pixels >= SHARE:
        with _queue:  # two threads that each held some of their shares could wait for ever
            for _ in range(math.ceil(min(pixels, MOST_PIXELS) / SHARE)):
                held.enter_context(_shares)
