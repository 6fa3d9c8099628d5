"""A picture's samples as its file stores them, with what the file says of their meaning."""

from dataclasses import dataclass

import numpy as np

FULL_SCALE = 2**16 - 1


@dataclass(frozen=True)
class SampleArray:
    values: np.ndarray  # grey as (height, width), or RGB or RGBA as (height, width, channels)
    white: int | None = None  # the value of full brightness, if the file states it
    white_is_zero: bool = False  # as in X-rays
    orientation: int = 1  # as EXIF numbers it

    @property
    def colour(self) -> np.ndarray:
        return self.values[..., :3] if self.values.ndim == 3 else self.values

    @property
    def alpha(self) -> np.ndarray | None:
        return self.values[..., 3] if self.values.shape[2:] == (4,) else None
