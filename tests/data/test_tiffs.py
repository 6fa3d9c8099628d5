"""Stacks, bands, floats, signed samples and crop boxes give the picture that they hold, or are refused."""

import io
import zlib
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, UnidentifiedImageError

from dgdeploy.data.deep_samples import deep_samples
from dgdeploy.data.opening import open_image
from dgdeploy.data.pixels import load_many, load_pixels, try_pixels
from dgdeploy.data.png_samples import INTERLACED, SIGNATURE, WHOLE
from dgdeploy.errors import UnreadableImageError
from dgdeploy.manifest import Preprocessing
from tests.image_files import GREY, PICTURE, png_chunk, scientific_forms, tiff

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")  # pytest undoes the package's own filter

SIZE = Preprocessing(height=60, width=90, mean=(0, 0, 0), std=(1, 1, 1))


@pytest.mark.parametrize("name", scientific_forms())
def test_every_form_gives_the_plain_picture(name):
    content, plain, levels = scientific_forms()[name]
    pixels = load_pixels(content, SIZE)
    assert np.abs(pixels.astype(int) - load_pixels(plain, SIZE)).mean() <= levels
    with suppress(UnidentifiedImageError):
        [(_, in_a_thread)] = load_many([Image.open(io.BytesIO(content))], SIZE)
        np.testing.assert_array_equal([in_a_thread, load_pixels(Image.open(io.BytesIO(content)), SIZE)], [pixels] * 2)
    for kept in (len(content) // 2, len(content) - 20):
        cut = try_pixels(content[:kept], SIZE)
        assert isinstance(cut, UnreadableImageError) or np.array_equal(cut, pixels)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (tiff(np.stack([GREY] * 5), imagej=True), "5 channels"),
        (tiff(np.dstack([GREY] * 4), photometric="minisblack", planarconfig="contig", extrasamples=[0] * 3), "4 chan"),
        (tiff(PICTURE / 100), "no known scale"),
        (tiff(GREY / 128 - 1), "no known scale"),
        (tiff(np.int16(GREY) * 8 - 1024), "no known scale"),
        (tiff(np.full((9, 9), np.nan)), "no known scale"),
        (tiff(np.uint32(GREY) << 24), "no known scale"),
        (tiff(np.uint32([[0, 4e9]])), r"from 0 to 4e\+09"),
        (tiff(np.stack([GREY] * 5)), "5 channels"),
        (tiff(np.stack([[GREY] * 2] * 2)), "4 channels"),
    ],
    ids=range(10),
)
def test_what_has_no_one_picture_is_refused(content, cause):
    with pytest.raises(UnreadableImageError, match=cause):
        load_pixels(content, SIZE)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("options", [{}, {"metadata": {"axes": "QYX"}}], ids=["no axes", "unknown axis"])
def test_a_stack_that_does_not_name_its_axis_holds_channels(count, options):
    plain = PICTURE * np.uint8(np.arange(3) < count)
    content = tiff(PICTURE.transpose(2, 0, 1)[:count], **options)
    np.testing.assert_array_equal(load_pixels(content, SIZE), plain)


def test_pages_and_frames_give_the_first():
    grey, colour = np.stack([GREY, GREY // 2]), np.stack([PICTURE, PICTURE // 2])
    for content in (tiff(grey, metadata=None), tiff(grey, metadata={"axes": "TYX"}), tiff(grey[0, ..., None])):
        np.testing.assert_array_equal(load_pixels(content, SIZE), load_pixels(GREY, SIZE))
    np.testing.assert_array_equal(load_pixels(tiff(colour, photometric="rgb"), SIZE), PICTURE)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(1, 11), st.integers(1, 11), st.sampled_from([(2, 3), (4, 2), (6, 4)]), st.booleans())
def test_a_deep_png_gives_every_bit_however_it_is_laid_out(height, width, kind, interlaced):
    (colour_type, channels), rows = kind, b""
    values = np.random.default_rng(0).integers(0, 2**16, (height, width, channels), np.uint16)
    for left, top, across, down in INTERLACED if interlaced else WHOLE:
        if (part := values[top::down, left::across].astype(">u2", order="C").view(np.uint8)).size:
            # PNG's first filter stores each byte less that of the pixel to its left.
            rows += b"".join(b"\1" + row.tobytes() for row in np.diff(part, axis=1, prepend=np.uint8(0)))
    header = width.to_bytes(4, "big") + height.to_bytes(4, "big") + bytes([16, colour_type, 0, 0, interlaced])
    packed = zlib.compress(rows)
    chunks = [(b"IHDR", header), (b"IDAT", packed[:9]), (b"IDAT", packed[9:]), (b"IEND", b"")]
    image = open_image(io.BytesIO(SIGNATURE + b"".join(png_chunk(*chunk) for chunk in chunks)))
    np.testing.assert_array_equal(deep_samples(image).values, values[..., [0, 0, 0, 1]] if channels == 2 else values)
