"""The scale of a 16-bit image comes from its file or from the model, and one that neither settles is refused."""

from pathlib import Path

import numpy as np
import pytest

from dgdeploy.data.depth_survey import fitted_to_depths
from dgdeploy.data.pixels import load_pixels, try_pixels
from dgdeploy.data.samples import ImageStack, Sample, stacked_samples
from dgdeploy.errors import DgdeployError
from dgdeploy.manifest import Preprocessing
from dgdeploy.runtime.artifact import open_artifact
from tests.image_files import GREY, PICTURE, deep_png, deep_tiff, deepened, forms, png_chunk, saved, tiff

SIZE = Preprocessing(height=60, width=90, mean=(0, 0, 0), std=(1, 1, 1))
STORED = open_artifact(Path(__file__).parents[1] / "fixtures/format-2/run").classifier.preprocessing
STORED = STORED.model_copy(update={"height": 60, "width": 90})
DIM, DARK = GREY // 5, GREY // 20


def gives(source, plain, preprocessing):
    return np.array_equal(load_pixels(source, preprocessing), load_pixels(plain, SIZE))


def images(domain, label, picture, depth):
    stack = ImageStack(lambda: np.stack([deepened(picture, depth)] * 4))
    return stacked_samples(Path("a.npz"), domain, [label] * 4, stack)


@pytest.mark.parametrize("preprocessing", [SIZE, STORED, SIZE.at_bit_depth(12)], ids=["new", "stored", "12"])
@pytest.mark.parametrize("picture", [GREY, PICTURE], ids=["grey", "colour"])
def test_hot_pixels_change_nothing_else(preprocessing, picture):
    frame, plain = deepened(picture, 12), picture.copy()
    frame[5:50:9, 7], plain[5:50:9, 7] = 65535, 255
    assert gives(frame, plain, preprocessing) and gives(deep_png(frame), plain, preprocessing)


def test_a_models_depth_outweighs_a_cluster_of_hot_pixels():
    frame, plain = deepened(DIM, 12), DIM.copy()
    frame[:3, :3], plain[:3, :3] = 65535, 255
    assert gives(frame, plain, SIZE.at_bit_depth(12))


@pytest.mark.parametrize("preprocessing", [SIZE, STORED, SIZE.at_bit_depth(12)], ids=["new", "stored", "12"])
@pytest.mark.parametrize("where", [np.s_[:, 5], np.s_[5], np.s_[5:7, 5:7]], ids=["column", "row", "cluster"])
def test_stuck_lines_and_clusters_change_nothing_else(preprocessing, where):
    frame, plain = deepened(GREY, 12), GREY.copy()
    frame[where], plain[where] = 65535, 255
    assert gives(frame, plain, preprocessing)


def test_small_bright_spots_are_not_hot_pixels():
    stars = DARK.copy()
    stars[:2, :2] = 200
    assert gives(deepened(stars), stars, SIZE)


@pytest.mark.parametrize("preprocessing", [SIZE, STORED, SIZE.at_bit_depth(16)], ids=["new", "stored", "16"])
def test_a_file_that_states_its_depth_stays_dark(preprocessing):
    twelve = deepened(DIM, 12)
    for content in (
        b"P5 # a camera\n90 60\n4095\n" + twelve.astype(">u2").tobytes(),
        deep_png(deepened(DIM), png_chunk(b"sBIT", b"\x0c")),
        deep_png(twelve, png_chunk(b"sBIT", b"\x0c")),
        deep_tiff(twelve, MaxSampleValue=[4095]),
        deep_tiff(np.dstack([twelve] * 3), MaxSampleValue=[4095] * 3),
        tiff(twelve, ome=True, metadata={"SignificantBits": 12}),
    ):
        assert gives(content, DIM, preprocessing)


def test_a_stated_depth_that_the_values_belie_is_ignored():
    assert gives(deep_tiff(deepened(GREY), MaxSampleValue=[4095]), GREY, SIZE)


def test_an_image_that_may_be_dark_or_14_bit_needs_its_depth_named():
    content = saved(deepened(DIM))
    assert "--bit-depth 14 or --bit-depth 16" in str(try_pixels(content, SIZE))
    assert gives(content, DIM, SIZE.at_bit_depth(16))
    assert gives(deepened(GREY, 14), GREY, SIZE.at_bit_depth(14)) and gives(deepened(GREY, 14), GREY, STORED)


@pytest.mark.parametrize("depth", [10, 12, 16])
def test_files_and_arrays_show_their_depth(depth, tmp_path):
    assert fitted_to_depths(SIZE, images("a", "x", PICTURE, depth)).bit_depth == depth
    for name in (name for name in forms() if name.startswith(f"{depth} ") and "heic" not in name):
        (tmp_path / name).write_bytes(forms()[name].content)
        samples = [Sample(tmp_path / name, "a", "x"), Sample(tmp_path / "missing.png", "a", "x")]
        assert fitted_to_depths(SIZE, samples).bit_depth == depth


def test_two_cameras_each_keep_their_depth():
    samples = [images(str(depth), "x", GREY, depth) + images(str(depth), "y", DIM, depth) for depth in (12, 16)]
    fitted = fitted_to_depths(SIZE, samples[0] + samples[1])
    for depth in (12, 16):
        assert gives(deepened(GREY, depth), GREY, fitted) and gives(deepened(DIM, depth), DIM, fitted)


def test_highlights_show_that_a_dark_frame_is_the_deeper_cameras():
    fitted = fitted_to_depths(SIZE, images("a", "x", GREY, 12) + images("b", "x", GREY, 16))
    night = DARK.copy()
    night[:3, :3] = 200
    assert gives(deepened(night), night, fitted)
    assert "--bit-depth 14 or --bit-depth 16" in str(try_pixels(deepened(GREY, 14), fitted))


@pytest.mark.parametrize(("less", "more"), [(10, 12), (14, 16)])
def test_neighbouring_depths_are_told_apart_by_the_user(less, more):
    samples = images("a", "x", GREY, less) + images("b", "x", GREY, more)
    with pytest.raises(DgdeployError, match=f"domain a .* --set bit_depth={less} .* --set bit_depth={more}"):
        fitted_to_depths(SIZE, samples)
    fitted = fitted_to_depths(SIZE.at_bit_depth(less), samples)
    assert all(gives(deepened(GREY, depth), GREY, fitted) for depth in (less, more))


def test_only_what_is_darker_than_every_training_image_is_refused():
    many = [sample for _ in range(100) for sample in images("a", "x", GREY, 16)]
    fitted = fitted_to_depths(SIZE, [*many[:201], images("a", "x", DIM, 16)[0], *many[201:]])
    assert gives(deepened(DIM), DIM, fitted)
    assert "--bit-depth 14 or --bit-depth 16" in str(try_pixels(deepened(GREY // 2, 14), fitted))


@pytest.mark.parametrize("depth", [8, 10, 12, 14])
def test_a_shallower_camera_than_the_models_is_refused_until_it_is_named(depth):
    fitted = fitted_to_depths(SIZE, images("a", "x", GREY, 16))
    assert f"--bit-depth {depth}" in str(try_pixels(deepened(GREY, depth), fitted))
    assert gives(deepened(GREY, depth), GREY, fitted.at_bit_depth(depth))
    assert gives(deepened(GREY // 2), GREY // 2, fitted) and gives(deepened(GREY * 0), GREY * 0, fitted)


def test_a_dark_class_and_a_dim_domain_stay_dark():
    samples = images("day", "x", GREY, 16) + images("day", "y", DARK, 16) + images("night", "x", DIM, 16)
    for fitted in (fitted_to_depths(SIZE, samples[:8]), fitted_to_depths(SIZE.at_bit_depth(16), samples)):
        assert all(gives(deepened(plain), plain, fitted) for plain in (GREY, DIM, DARK))


@pytest.mark.parametrize(
    "others", [images("a", "x", GREY, 12), images("a", "y", DARK, 16) + images("b", "x", GREY, 12)], ids=range(2)
)
def test_cameras_that_cannot_be_told_apart_stop_training(others):
    samples = images("a", "x", GREY, 16) + others
    with pytest.raises(DgdeployError, match=r"domain a has 16-bit images.* --set bit_depth=16"):
        fitted_to_depths(SIZE, samples)
    assert fitted_to_depths(SIZE.at_bit_depth(16), samples) == SIZE.at_bit_depth(16)


def test_a_stored_model_keeps_its_dark_frames_dark():
    assert gives(deepened(DARK), DARK, STORED.model_copy(update={"bit_depth": 16}))
