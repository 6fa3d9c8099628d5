"""From a picture's size to the model's: `Resize` and then `CenterCrop`, rounded as torchvision and timm round them."""

import math
from typing import NamedTuple

from PIL import Image

from dgdeploy.manifest import Preprocessing

Size = tuple[int, int]  # width, height

MOST_SCALED_PIXELS = 2**26  # a thin strip would grow to gigabytes before it was cropped


class Resizing(NamedTuple):
    region: tuple[float, float, float, float]  # the left, top, right and bottom of what is scaled
    scaled: Size
    crop: tuple[int, int, int, int]  # of the scaled region


def resized(image: Image.Image, preprocessing: Preprocessing) -> Image.Image:
    region, scaled, crop = resizing_for(image.size, preprocessing)
    image = image.resize(scaled, Image.Resampling[preprocessing.interpolation.upper()], region)
    return image if scaled == (preprocessing.width, preprocessing.height) else image.crop(crop)


def resizing_for(size: Size, preprocessing: Preprocessing) -> Resizing:
    width, height = preprocessing.width, preprocessing.height
    if preprocessing.resize in {"squash", "center-crop"}:
        scaled = _scaled_size(size, preprocessing)
        if scaled == (width, height) or math.prod(scaled) <= MOST_SCALED_PIXELS:
            left, top = round((scaled[0] - width) / 2), round((scaled[1] - height) / 2)
            return Resizing((0, 0, *size), scaled, (left, top, left + width, top + height))
    return Resizing(_central_region(size, preprocessing), (width, height), (0, 0, width, height))


def _scaled_size(size: Size, preprocessing: Preprocessing) -> Size:
    least_width = _before_crop(preprocessing.width, preprocessing.crop_fraction)
    least_height = _before_crop(preprocessing.height, preprocessing.crop_fraction)
    if preprocessing.resize == "squash":
        return least_width, least_height
    width, height = size
    if least_width == least_height:  # torchvision's Resize(side) rounds down
        return int(least_width * width / min(size)), int(least_height * height / min(size))
    zoom = min(width / least_width, height / least_height)  # timm's ResizeKeepRatio rounds to the nearest
    return round(width / zoom), round(height / zoom)


def _before_crop(side: int, crop_fraction: float) -> int:
    return math.floor(side / crop_fraction + 1e-9)  # so that a fraction given as 224 / N leads back to N


def _central_region(size: Size, preprocessing: Preprocessing) -> tuple[float, float, float, float]:
    """The same part of the picture, with edges that may fall between pixels."""
    width, height = size
    kept_width, kept_height = float(width), float(height)
    if preprocessing.resize in {"center-crop", "center-region"}:
        zoom = min(width / preprocessing.width, height / preprocessing.height)
        kept_width, kept_height = min(zoom * preprocessing.width, width), min(zoom * preprocessing.height, height)
    left = (width - kept_width * preprocessing.crop_fraction) / 2
    top = (height - kept_height * preprocessing.crop_fraction) / 2
    return left, top, width - left, height - top
