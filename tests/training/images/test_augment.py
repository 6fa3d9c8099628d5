import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms.v2 import functional as reference

from dgdeploy.training import load_recipe
from dgdeploy.training.images import augment

OFF = {"crop_scale": 1, "flip": False, "color_jitter": 0, "grayscale": 0, "image_size": "12x20"}
PIXELS = torch.randint(256, (64, 12, 20, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
IMAGES = PIXELS.permute(0, 3, 1, 2).float()


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation", "hue"])
@given(change=st.floats(-0.5, 0.5))
def test_colour_changes_are_torchvisions(name, change):
    ours = getattr(augment, f"_{name}")(IMAGES, torch.full((64, 1, 1, 1), change)).clamp(0, 255)
    theirs = getattr(reference, f"adjust_{name}")(IMAGES / 255, change if name == "hue" else 1 + change) * 255
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0.05)


def test_with_everything_off_images_are_unchanged():
    torch.testing.assert_close(augment.augment(PIXELS, load_recipe(**OFF)), IMAGES, rtol=0, atol=1e-2)


def test_each_image_is_flipped_or_not_by_itself():
    torch.manual_seed(0)
    result = augment.augment(PIXELS, load_recipe(**OFF | {"flip": True}))
    same, mirrored = ((result - images).abs().amax((1, 2, 3)) < 1e-2 for images in (IMAGES, IMAGES.flip(3)))
    assert (same ^ mirrored).all()
    assert 16 < mirrored.sum() < 48


def test_crops_stay_inside_and_cover_the_stated_area():
    torch.manual_seed(0)
    ramps = torch.stack(
        [*torch.meshgrid(torch.arange(256), torch.arange(256), indexing="ij"), torch.zeros(256, 256)], 2
    )
    result = augment.augment(ramps.byte().expand(200, -1, -1, -1), load_recipe(**OFF | {"crop_scale": 0.7}))
    down, across = result[:, 0, :, 0].diff(), result[:, 1, 0].diff()
    assert F.mse_loss(down, down[:, :1].expand_as(down)) < 1e-6  # a crop past the edge would bend the ramp
    areas = down[:, 0] * 12 * across[:, 0] * 20 / 256**2
    assert 0.699 < areas.min() < 0.72
    assert 0.98 < areas.max() < 1.001


def test_a_turn_keeps_a_circle_round_in_an_oblong_image():
    torch.manual_seed(0)
    down, across = torch.meshgrid(torch.arange(40) - 19.5, torch.arange(80) - 39.5, indexing="ij")
    disc, bar = torch.hypot(down, across) < 15, down.abs() < 3
    pixels = (torch.stack([disc, bar, bar], 2) * 255).byte().repeat(8, 1, 1, 1)
    still = dict(crop_scale=1, flip=False, color_jitter=0, grayscale=0, image_size="40x80")  # noqa: C408
    moved = (augment.augment(pixels, load_recipe(rotation=90, **still)) > 127) != (pixels.permute(0, 3, 1, 2) > 127)
    assert moved[:, 0].float().mean() < 0.01
    assert moved[:, 1].float().mean() > 0.1


@pytest.mark.parametrize("setting", ["amplitude_mix", "random_filters"])
def test_a_restyling_reaches_its_share_of_a_batch(setting):
    torch.manual_seed(0)
    pixels = torch.randint(256, (8, 16, 16, 3), dtype=torch.uint8)
    recipe = load_recipe(crop_scale=1, flip=False, color_jitter=0, grayscale=0, image_size=16, **{setting: 0.25})
    change = (augment.augment(pixels, recipe) - pixels.permute(0, 3, 1, 2)).abs().amax((1, 2, 3))
    assert (change > 0.1).sum() == 2
    assert f"{setting}=0.25" in augment.describe(recipe)
