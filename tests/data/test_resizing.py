"""A user's own model gets exactly the pixels of torchvision's and timm's transforms."""

from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from timm.data import create_transform
from torchvision import transforms

from dgdeploy.data.pixels import load_pixels
from dgdeploy.manifest import Preprocessing
from tests.image_files import forms, saved

INTERPOLATIONS = get_args(Preprocessing.model_fields["interpolation"].annotation)


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def size(height, width, **steps):
    return Preprocessing(height=height, width=width, mean=(0, 0, 0), std=(1, 1, 1), **steps)


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize("side", [224, 232, 235, 256])
def test_files_get_torchvisions_pixels(tmp_path, interpolation, side):
    mode = transforms.InterpolationMode(interpolation)
    for shape in [(500, 375), (333, 501), (227, 227), (97, 64), (side, 301), (901, 803)]:
        noise(*shape).save(tmp_path / "a.jpg")
        image = Image.open(tmp_path / "a.jpg").convert("RGB")
        for resize, scaled in {"center-crop": side, "squash": (side, side)}.items():
            theirs = transforms.CenterCrop(224)(transforms.Resize(scaled, mode)(image))
            steps = size(224, 224, resize=resize, crop_fraction=224 / side, interpolation=interpolation)
            np.testing.assert_array_equal(load_pixels(tmp_path / "a.jpg", steps), theirs)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    shape=st.tuples(st.integers(1, 130), st.integers(1, 130)),
    wanted=st.tuples(st.integers(8, 50), st.integers(8, 50)) | st.integers(8, 50).map(lambda side: (side, side)),
    fraction=st.sampled_from([0.85, 0.875, 0.9, 0.95, 0.965, 1.0]),
    interpolation=st.sampled_from(INTERPOLATIONS),
    mode=st.sampled_from(["center", "squash"]),
)
def test_any_shape_gets_timms_pixels(shape, wanted, fraction, interpolation, mode):
    image = noise(*shape)
    theirs = create_transform(wanted, interpolation=interpolation, crop_pct=fraction, crop_mode=mode, normalize=False)
    resize = "center-crop" if mode == "center" else mode
    ours = load_pixels(image, size(*wanted, resize=resize, crop_fraction=fraction, interpolation=interpolation))
    np.testing.assert_array_equal(ours, theirs(image).permute(1, 2, 0))


@pytest.mark.parametrize(
    ("resize", "region"),
    [("center-region", (23.75, 3.75, 76.25, 56.25)), ("squash-region", (6.25, 3.75, 93.75, 56.25))],
)
def test_a_stored_model_keeps_its_region(resize, region):
    image = noise(100, 60)
    ours = load_pixels(image, size(32, 32, resize=resize, crop_fraction=0.875))
    np.testing.assert_array_equal(ours, image.resize((32, 32), Image.Resampling.BILINEAR, region))


def test_a_thin_strip_is_cropped_without_being_enlarged_whole():
    strip = np.zeros((2, 200_000), np.uint8)
    strip[:, 99_990:100_010] = 200
    assert (load_pixels(saved(strip), size(224, 224, resize="center-crop", crop_fraction=0.875)) == 200).all()


@pytest.mark.parametrize("name", ["turned 6.jpg", "profile.JPEG", "cmyk.jpg", "clear.PNG", "keyed.gif", "grey.jpg"])
def test_pillow_decoding_applies_nothing_that_pillow_does_not(tmp_path, name):
    (tmp_path / name).write_bytes(forms()[name].content)
    theirs = transforms.Resize((24, 32))(Image.open(tmp_path / name).convert("RGB"))
    np.testing.assert_array_equal(load_pixels(tmp_path / name, size(24, 32, pillow_decoding=True)), theirs)
