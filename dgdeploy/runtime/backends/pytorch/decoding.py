"""Decoding and resizing plain JPEGs in batches, with nvJPEG through torchvision. All else goes the usual way."""

import io
import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from PIL import Image
from torchvision.io import ImageReadMode, decode_jpeg
from torchvision.transforms.v2.functional import InterpolationMode, resize

from dgdeploy.cores import usable_cores
from dgdeploy.data.decoding import ImageSource
from dgdeploy.data.pixels import Loaded, own_copy, try_pixels
from dgdeploy.data.plain_jpegs import PlainJpeg, plain_jpeg
from dgdeploy.data.resizing import resizing_for
from dgdeploy.data.threads import in_groups
from dgdeploy.errors import DgdeployError, UnreadableImageError, first_line
from dgdeploy.manifest import Preprocessing

log = logging.getLogger(__name__)

PIXELS_AT_ONCE = 2**27  # 400 MB on the device, or eleven 12-megapixel photos
AS_IN_PILLOW = {
    "bilinear": InterpolationMode.BILINEAR,
    "bicubic": InterpolationMode.BICUBIC,
    "nearest": InterpolationMode.NEAREST_EXACT,
}


class JpegDecoder:
    def __init__(self, device: torch.device) -> None:
        self._device, self._has_warned = device, False
        # Since 0.29, torchvision says on every call that a later release will lack it, which no user can act on.
        warnings.filterwarnings("ignore", "The image decoding and encoding", DeprecationWarning)
        sample = io.BytesIO()
        Image.new("RGB", (64, 64)).save(sample, "JPEG")
        try:  # otherwise a build without nvJPEG would send every file to the CPU
            self._decode([sample.getvalue()])
        except RuntimeError as error:
            raise DgdeployError(
                f"torchvision cannot decode JPEGs on {device} ({first_line(error)})",
                "Install a build of torchvision with nvJPEG, or leave out --decode gpu.",
            ) from error

    def load_many(
        self, sources: Iterable[ImageSource], preprocessing: Preprocessing, ahead: int = 64
    ) -> Iterator[tuple[ImageSource, Loaded]]:
        """As `dgdeploy.data.pixels.load_many`. Its threads read the plain JPEGs, and decode the other images."""
        for group in in_groups(
            partial(_read, preprocessing=preprocessing), sources, max(ahead // 2, 1), usable_cores(), own_copy
        ):
            decoded = iter(self._loaded([read for _, read in group if isinstance(read, PlainJpeg)], preprocessing))
            for source, read in group:
                yield source, next(decoded) if isinstance(read, PlainJpeg) else read

    def _loaded(self, jpegs: Sequence[PlainJpeg], preprocessing: Preprocessing) -> Sequence[Loaded]:
        """A batch that is too large or that fails is halved, until the file at fault stands alone."""
        if not jpegs:
            return []
        if len(jpegs) == 1 or sum(jpeg.size[0] * jpeg.size[1] for jpeg in jpegs) <= PIXELS_AT_ONCE:
            try:
                resized = [_resized(image, preprocessing) for image in self._decode([jpeg.content for jpeg in jpegs])]
                return list(torch.stack(resized).permute(0, 2, 3, 1).contiguous().cpu().numpy())
            except RuntimeError as error:
                if len(jpegs) == 1:
                    return [self._on_the_cpu(jpegs[0], preprocessing, first_line(error))]
        half = len(jpegs) // 2
        return [*self._loaded(jpegs[:half], preprocessing), *self._loaded(jpegs[half:], preprocessing)]

    def _decode(self, contents: Sequence[bytes]) -> list[torch.Tensor]:
        if self._device.type == "cuda":  # nvJPEG may write to freed memory that queued kernels have yet to read
            torch.cuda.current_stream(self._device).synchronize()
        files = [torch.frombuffer(bytearray(content), dtype=torch.uint8) for content in contents]
        return decode_jpeg(files, ImageReadMode.RGB, self._device)

    def _on_the_cpu(self, jpeg: PlainJpeg, preprocessing: Preprocessing, reason: str) -> Loaded:
        loaded = try_pixels(jpeg.content, preprocessing)
        if isinstance(loaded, np.ndarray) and not self._has_warned:
            self._has_warned = True
            log.warning("A JPEG failed on %s (%s), so the CPU decodes it and any like it", self._device, reason)
        return loaded


def _read(source: ImageSource | UnreadableImageError, preprocessing: Preprocessing) -> PlainJpeg | Loaded:
    jpeg = plain_jpeg(source) if preprocessing.interpolation in AS_IN_PILLOW else None
    return jpeg or try_pixels(source, preprocessing)


def _resized(image: torch.Tensor, preprocessing: Preprocessing) -> torch.Tensor:
    region, (width, height), crop = resizing_for((image.shape[2], image.shape[1]), preprocessing)
    return _part(resize(_part(image, region), [height, width], AS_IN_PILLOW[preprocessing.interpolation]), crop)


def _part(image: torch.Tensor, box: tuple[float, float, float, float]) -> torch.Tensor:
    left, top, right, bottom = map(round, box)
    return image[:, top:bottom, left:right]
