"""The TIFFs that Pillow misreads or refuses: channel stacks, bands, deep colour, floats and signed bytes."""

import logging
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import ExifTags, ImageFile, UnidentifiedImageError

from dgdeploy.data.sample_arrays import SampleArray
from dgdeploy.data.tiff_segments import page_values
from dgdeploy.errors import UnreadableImageError

Tag = ExifTags.Base
Tags = Mapping[int, Any]

WHITE_IS_ZERO, BLACK_IS_ZERO, RGB = 0, 1, 2  # photometric interpretations
PREMULTIPLIED_ALPHA, ALPHA = 1, 2  # extra samples
SIGNED = 2  # a sample format
UNKNOWN_AXIS = "Q"  # as tifffile names it
CAMERA_MAXIMA = (2**10 - 1, 2**12 - 1, 2**14 - 1)
USED_TAGS = (
    *(Tag.BitsPerSample, Tag.SamplesPerPixel, Tag.PhotometricInterpretation, Tag.MaxSampleValue),
    *(Tag.ImageWidth, Tag.ImageLength, Tag.ImageDescription, Tag.Orientation, Tag.InterColorProfile),
)
MOST_SAMPLES = 8  # in a pixel of RGB with spare channels

# Its remarks name no file. What matters in them becomes an error that does.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


def pillow_reads(image: Any) -> bool:
    """Whether Pillow, which has opened this TIFF, gives all of its picture."""
    tags = image.tag_v2
    if tags.get(Tag.PhotometricInterpretation, WHITE_IS_ZERO) > RGB:
        return True
    if len(_channel_pages(tags)) > 1 or (tags.get(Tag.SampleFormat) == (SIGNED,) and image.mode == "L"):
        return False
    if tags.get(Tag.SamplesPerPixel, 1) == 1:
        if image.mode == "I" and tags.get(Tag.SampleFormat) != (SIGNED,):  # Pillow takes them for signed
            return False
        # Pillow 11 swaps the bytes of these twice if they are compressed.
        return not (image.mode in {"I", "F"} and tags.prefix == b"MM")
    return image.mode in {"RGB", "RGBA", "LA"} and max(tags[Tag.BitsPerSample]) == 8


def described_white(tags: Tags) -> int | None:
    """The top of the camera's range, if the tags state one."""
    significant = re.search(r'SignificantBits="(\d\d)"', _description(tags))
    stated = (
        2 ** int(np.max(tags[Tag.BitsPerSample])) - 1,
        int(np.max(tags.get(Tag.MaxSampleValue, 0))),  # some writers put the image's own brightest value here
        2 ** int(significant[1]) - 1 if significant else 0,
    )
    return next((white for white in stated if white in CAMERA_MAXIMA), None)


class ScientificTiff(ImageFile.ImageFile):
    """Opens as Pillow's own formats do, from the header alone. Its pixels come from `samples`."""

    format = "TIFF"

    def _open(self) -> None:
        import tifffile

        assert self.fp is not None
        self.fp.seek(0)
        self._tiff = tifffile.TiffFile(self.fp, name="image", is_lsm=False, is_ndpi=False, is_scanimage=False)
        first = self._tiff.pages.first
        if first.photometric > RGB or first.imagedepth != 1 or first.dtype is None or first.dtype.kind not in "uif":
            raise UnidentifiedImageError
        self._tags: Tags = {code: first.tags[code].value for code in USED_TAGS if code in first.tags}
        self._pages = _channel_pages(self._tags)
        count, extras = first.samplesperpixel * len(self._pages), first.extrasamples
        if first.photometric == RGB and len(self._pages) == 1 and 3 <= count <= MOST_SAMPLES:
            self._colours, self._fourth = 3, (extras or [ALPHA])[0] if count > 3 else None
        elif extras and extras[-1] in {PREMULTIPLIED_ALPHA, ALPHA} and len(self._pages) == 1:
            self._colours, self._fourth = count - 1, extras[-1]
        else:
            self._colours, self._fourth = count, None
        if self._colours > 3:
            raise UnreadableImageError(
                f"It has {self._colours} channels, and a model takes three",
                "Save the three that you want, or one frame.",
            )
        self._size, self._mode = (first.imagewidth, first.imagelength), "RGB"
        self.info["icc_profile"] = self._tags.get(Tag.InterColorProfile)

    def samples(self) -> SampleArray:
        parts = [page_values(self._tiff, index, self.size) for index in self._pages]
        stored = parts[0] if len(parts) == 1 else np.dstack(parts)
        values = stored[..., : self._colours]
        if self._colours == 2:  # red and green, as ImageJ shows them
            values = np.dstack([values, np.full_like(values[..., 0], min(values.min(), 0))])
        if self._fourth in {PREMULTIPLIED_ALPHA, ALPHA}:
            values = _with_alpha(values, stored[..., self._colours], self._fourth == PREMULTIPLIED_ALPHA)
        return SampleArray(
            values[..., 0] if values.shape[2] == 1 else values,
            described_white(self._tags),
            # ImageJ marks a channel so when it only shows it inverted.
            self._tags.get(Tag.PhotometricInterpretation) == WHITE_IS_ZERO and self._colours == 1,
            int(self._tags.get(Tag.Orientation, 1)),
        )


def _with_alpha(colour: np.ndarray, alpha: np.ndarray, is_premultiplied: bool) -> np.ndarray:
    if is_premultiplied:
        top = 1 if colour.dtype.kind == "f" else np.iinfo(colour.dtype).max
        colour = np.minimum(colour / np.where(alpha > 0, alpha, 1)[..., None] * top, top).astype(colour.dtype)
    return np.dstack([np.broadcast_to(colour, (*alpha.shape, 3)), alpha])


def _channel_pages(tags: Tags) -> range:
    """The pages that hold the channels of the first picture.

    tifffile's own series would also open the other files that an OME description names, which an upload must not do.
    """
    text = _description(tags)
    sizes: dict[str, int] = {}  # of the axes, from the fastest
    if text.startswith("ImageJ=") and (channels := re.search(r"^channels=(\d+)", text, re.MULTILINE)):
        sizes = {"C": int(channels[1])}
    elif (pixels := re.search(r"<(?:\w+:)?Pixels\s[^<>]*>", text)) and len({*re.findall('FileName="(.*?)"', text)}) < 2:
        stated = dict(re.findall(r'\s(\w+)="([^"]*)"', pixels[0]))
        sizes = {axis: int(stated.get(f"Size{axis}", 1)) for axis in stated.get("DimensionOrder", "")[2:]}
    elif shape := re.search(r'"shape": \[([\d, ]+)]', text):  # as tifffile writes it
        lengths = [int(length) for length in shape[1].split(",")]
        if axes := re.search(r'"axes": "([A-Z]*)YX', text):
            sizes = dict(reversed([*zip(axes[1], lengths, strict=False)]))
        if set(sizes) <= {UNKNOWN_AXIS} and tags.get(Tag.SamplesPerPixel, 1) == 1:  # grey pages may well be channels
            sizes = {"C": math.prod(lengths) // (tags[Tag.ImageWidth] * tags[Tag.ImageLength])}
    count = sizes.get("C", 1) // tags.get(Tag.SamplesPerPixel, 1)  # a page may hold several
    if count < 2:
        return range(1)
    step = math.prod(list(sizes.values())[: list(sizes).index("C")])
    return range(0, count * step, step)


def _description(tags: Tags) -> str:
    return str(tags.get(Tag.ImageDescription, ""))
