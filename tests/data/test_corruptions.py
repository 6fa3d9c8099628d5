import colorsys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from sklearn.datasets import load_sample_image

from dgdeploy.data.corruptions import CORRUPTIONS, SEVERITIES, corrupt
from dgdeploy.data.corruptions.filters import convolved
from dgdeploy.errors import DgdeployError

PHOTO = Image.fromarray(load_sample_image("china.jpg"))


def photo(height, width):
    return np.asarray(PHOTO.resize((width, height)))


def change(pixels, name, severity, seed=0):
    return np.sqrt(np.square(corrupt(pixels, name, severity, seed) - pixels.astype(float)).mean())


@pytest.mark.parametrize("size", [(32, 32), (96, 224)])
def test_all_15_do_more_harm_at_higher_severity(size):
    pixels = photo(*size)
    harm = {
        name: [np.mean([change(pixels, name, s, seed) for seed in range(3)]) for s in (1, 5)] for name in CORRUPTIONS
    }
    assert len(harm) == 15
    assert [name for name, (least, most) in harm.items() if not 0.5 < least < most] == []


@pytest.mark.filterwarnings("error")
@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from(SEVERITIES), st.sampled_from([0, 1, 255]))
def test_any_size_keeps_its_shape_and_the_original_is_left_alone(height, width, severity, brightest):
    pixels = np.minimum(photo(height, width), brightest)
    pixels.flags.writeable = False
    results = [corrupt(pixels, name, severity) for name in CORRUPTIONS]
    assert {(result.shape, result.dtype.name) for result in results} == {(pixels.shape, "uint8")}


def test_the_seed_alone_decides_whatever_the_threads_do():
    pixels, names = photo(40, 48), list(CORRUPTIONS)
    alone = [corrupt(pixels, name, 3, seed=7) for name in names]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda name: corrupt(pixels, name, 3, seed=7), names * 4))
    assert np.array_equal(together, alone * 4)
    varying = [name for name, one in zip(names, alone, strict=True) if (corrupt(pixels, name, 3, seed=8) != one).any()]
    fixed = {"defocus_blur", "zoom_blur", "brightness", "contrast", "pixelate", "jpeg_compression"}
    assert set(varying) == set(names) - fixed


def test_noise_has_its_published_strength():
    grey = np.full((128, 128, 3), 128, np.uint8)
    assert change(grey, "gaussian_noise", 2) / 255 == pytest.approx(0.12, rel=0.02)
    assert change(grey, "shot_noise", 1) / 255 == pytest.approx(np.sqrt(0.5 / 60), rel=0.02)
    assert (corrupt(grey, "impulse_noise", 5) != grey).mean() == pytest.approx(0.27, rel=0.03)


def test_brightness_raises_the_value_of_hsv():
    colours = np.array([[[0, 0, 0], [200, 30, 90], [10, 120, 60], [250, 250, 10]]], np.uint8)
    hsv = [colorsys.rgb_to_hsv(*colour) for colour in colours[0] / 255]
    expected = [colorsys.hsv_to_rgb(hue, saturation, min(value + 0.3, 1)) for hue, saturation, value in hsv]
    np.testing.assert_allclose(corrupt(colours, "brightness", 3)[0], np.multiply(expected, 255), atol=0.51)


def test_convolution_is_scipys():
    pixels, kernel = photo(21, 34), np.random.default_rng(0).random((7, 7))
    expected = ndimage.convolve(pixels.astype(float), kernel[..., None] / kernel.sum(), mode="mirror")
    np.testing.assert_allclose(convolved(pixels, kernel), expected, atol=1e-3)


@pytest.mark.parametrize(("name", "severity", "message"), [("frog", 1, "Did you mean 'fog'"), ("fog", 0, "1 to 5")])
def test_a_wrong_request_is_refused(name, severity, message):
    with pytest.raises(DgdeployError, match=message):
        corrupt(photo(8, 8), name, severity)


@pytest.mark.parametrize(("shape", "dtype"), [((8, 8, 3), np.float32), ((3, 8, 8), np.uint8), ((8, 8), np.uint8)])
def test_an_array_that_would_be_misread_is_refused(shape, dtype):
    with pytest.raises(DgdeployError, match="Pass uint8 RGB"):
        corrupt(np.ones(shape, dtype), "gaussian_noise", 1)
