"""Putting a few images through a run's augmentation and method, for its report."""

import copy

import numpy as np
import torch
from torch import Tensor

from dgdeploy.manifest import Preprocessing
from dgdeploy.nn.image_classifier import Normalise
from dgdeploy.reports.training.pictures import Pictures
from dgdeploy.training.images.augment import augment
from dgdeploy.training.images.restyle import randomly_filtered, with_amplitude
from dgdeploy.training.methods.ffm_images import FrequencyModifier, spectrum_of
from dgdeploy.training.recipe import Recipe


@torch.no_grad()
def draw_pictures(
    pixels: np.ndarray, origin: str, recipe: Recipe, preprocessing: Preprocessing, method: dict[str, Tensor]
) -> Pictures:
    """`pixels` is uint8 NHWC, and `method` holds the weights that the run's method learned."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        images, normalise = torch.tensor(pixels).permute(0, 3, 1, 2).float(), Normalise(preprocessing)
        normalised, width = normalise(images), preprocessing.width
        restyled, masks, differences = {}, {}, {}
        if "randconv" in recipe.method:
            restyled["RandConv"] = randomly_filtered(normalised)
        if weights := {key.removeprefix("modifier."): t for key, t in method.items() if key.startswith("modifier.")}:
            modifier = FrequencyModifier(recipe)
            modifier.load_state_dict(weights)
            restyled["FFM"] = modifier(restyled.get("RandConv", normalised))
            for name, alone in _each_branch(modifier).items():
                changed = restyled[f"{name} branch"] = alone(normalised)
                masks[name] = _centred(getattr(alone, name).mask.chance(spectrum_of(normalised).abs()), width)
                differences[name] = _centred(spectrum_of(changed - normalised).abs(), width)
        samples = {"original": images, "augmented": augment(torch.tensor(pixels), recipe)}
    samples |= {name: changed / normalise.gain + normalise.mean for name, changed in restyled.items()}
    a, b = images[:1], images[-1:]
    swap = {"A": a, "B": b, "A's phase, B's amplitude": with_amplitude(a, b)}
    swap["B's phase, A's amplitude"] = with_amplitude(b, a)
    return Pictures(
        origin,
        {title: _as_pixels(image)[0] for title, image in swap.items()},
        {title: _as_pixels(batch) for title, batch in samples.items()},
        masks,
        differences,
    )


def _each_branch(modifier: FrequencyModifier) -> dict[str, FrequencyModifier]:
    alone = {}
    for name, other in (("noise", "style"), ("style", "noise")):
        if getattr(modifier, name):
            alone[name] = copy.deepcopy(modifier)
            setattr(alone[name], other, None)
    return alone


def _centred(half_spectra: Tensor, width: int) -> np.ndarray:
    """The mean over images and colours, with its mirrored half put back and frequency zero in the middle."""
    half = half_spectra.mean((0, 3)).numpy()
    mirrored = np.roll(half[::-1, (width - 1) // 2 : 0 : -1], 1, axis=0)
    return np.fft.fftshift(np.concatenate([half, mirrored], axis=1))


def _as_pixels(images: Tensor) -> np.ndarray:
    return images.clamp(0, 255).round().byte().permute(0, 2, 3, 1).numpy()
