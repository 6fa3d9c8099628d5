"""The paper's augmentation, on a whole batch at once and on the training device.

torchvision's transforms draw one set of parameters per call, so they would need a call per image.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from dgdeploy.training.images.restyle import randomly_filtered, with_amplitude
from dgdeploy.training.recipe import Recipe

MAX_ASPECT_CHANGE = 4 / 3
MID_GREY = 127.5


def augment(pixels: Tensor, recipe: Recipe) -> Tensor:
    """uint8 NHWC to float NCHW at the recipe's size, still on a scale of 0 to 255."""
    images = _crop_and_flip(pixels.permute(0, 3, 1, 2).float(), recipe)
    if strength := recipe.color_jitter:
        changes = (_brightness, _contrast, _saturation, _hue)
        for index in torch.randperm(len(changes)).tolist():
            images = changes[index](images, _uniform(images, -strength, strength)).clamp_(0, 255)
    if recipe.grayscale:
        images = torch.where(_uniform(images, 0, 1) < recipe.grayscale, _grey(images), images)
    if count := _how_many(images, recipe.amplitude_mix):  # a batch is in random order, so the first few will do
        chosen = images[:count]
        images[:count] = with_amplitude(chosen, images.roll(1, 0)[:count], _uniform(chosen, 0, 1)).clamp_(0, 255)
    if count := _how_many(images, recipe.random_filters):
        images[-count:] = (randomly_filtered(images[-count:] - MID_GREY) + MID_GREY).clamp_(0, 255)
    return images


def stored_size(recipe: Recipe) -> tuple[int, int]:
    """The size at which to keep training images, so that a crop is seldom enlarged."""
    zoom = min(1 / math.sqrt(recipe.crop_scale), 2)
    return round(recipe.image_size[0] * zoom), round(recipe.image_size[1] * zoom)


def describe(recipe: Recipe) -> str:
    """Each change with the setting that controls it, since some users' classes depend on one."""
    usual = (
        ("crop_scale", 1, "crops", f"crops of {recipe.crop_scale:.0%} to 100% of the area"),
        ("flip", False, "flips", "left-right flips"),
        ("color_jitter", 0, "colour changes", "changes of brightness, contrast, saturation and hue"),
        ("grayscale", 0, "greyscale", f"greyscale for {recipe.grayscale:.0%} of images"),
        ("balance_classes", False, "class balancing", "classes drawn equally often"),
    )
    only_if_on = (
        ("rotation", 0, "", f"turns of up to {recipe.rotation:g} degrees"),
        ("amplitude_mix", 0, "", f"another image's colours and textures blended into {recipe.amplitude_mix:.0%}"),
        ("random_filters", 0, "", f"random colours and textures for {recipe.random_filters:.0%}"),
        ("method", "erm", "", "restyled copies, in other colours"),
    )
    return "; ".join(
        f"{text if value != off else 'no ' + name} ({key}={str(value).lower()})"
        for key, off, name, text in usual + only_if_on
        if (value := getattr(recipe, key)) != off or name
    )


def _crop_and_flip(images: Tensor, recipe: Recipe) -> Tensor:
    area = _uniform(images, recipe.crop_scale, 1)
    # Stretch no further than lets a crop of this area fit inside the image.
    aspect = (_uniform(images, -1, 1) * (-area.log()).clamp(max=math.log(MAX_ASPECT_CHANGE))).exp()
    width, height = (area * aspect).sqrt(), (area / aspect).sqrt()
    across, down = _uniform(images, -1, 1) * (1 - width), _uniform(images, -1, 1) * (1 - height)
    if recipe.flip:
        width = torch.where(_uniform(images, 0, 1) < 0.5, -width, width)
    zero = torch.zeros_like(area)
    matrices = torch.cat([width, zero, across, zero, height, down], 1).view(-1, 2, 3)
    if recipe.rotation:
        angle = _uniform(images, -recipe.rotation, recipe.rotation).deg2rad()
        cos, sin, tall = angle.cos(), angle.sin(), recipe.image_size[0] / recipe.image_size[1]
        matrices[..., :2] @= torch.cat([cos, -sin * tall, sin / tall, cos], 1).view(-1, 2, 2)
    grid = F.affine_grid(matrices, [len(images), 3, *recipe.image_size], align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _brightness(images: Tensor, change: Tensor) -> Tensor:
    return images * (1 + change)


def _contrast(images: Tensor, change: Tensor) -> Tensor:
    return torch.lerp(_grey(images).mean((1, 2, 3), keepdim=True), images, 1 + change)


def _saturation(images: Tensor, change: Tensor) -> Tensor:
    return torch.lerp(_grey(images), images, 1 + change)


def _hue(images: Tensor, turn: Tensor) -> Tensor:
    """Turn the HSV hue, which keeps each pixel's largest and smallest channel value."""
    red, green, blue = images.split(1, dim=1)
    value = images.amax(1, keepdim=True)
    chroma = value - images.amin(1, keepdim=True)
    from_green_or_blue = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(value == red, green - blue, from_green_or_blue) / chroma.clamp(min=1e-6) + 6 * turn
    around = torch.cat([sixths + 5, sixths + 3, sixths + 1], 1)
    around = around - 6 * (around / 6).floor()
    return value - chroma * torch.minimum(around, 4 - around).clamp_(0, 1)


def _grey(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def _how_many(images: Tensor, share: float) -> int:
    """That share of the batch, rounded up or down by chance."""
    return int(len(images) * share + torch.rand(()).item()) if share else 0


def _uniform(images: Tensor, low: float, high: float) -> Tensor:
    """One number per image."""
    return torch.empty(len(images), 1, 1, 1, device=images.device).uniform_(low, high)
