"""Image files, preprocessing and domain folders. No torch."""

from typing import Literal

Decode = Literal["cpu", "gpu"]
