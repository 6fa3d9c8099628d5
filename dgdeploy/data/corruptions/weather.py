"""What lies between the scene and the lens."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from dgdeploy.data.corruptions.filters import REFERENCE_SIDE, clouds, convolved, streak, stretched

# Mean of the noise, size of a flake, the level above which it shows, length and fade of its streak, scene kept.
SNOWFALLS = (
    (0.1, 3, 0.5, 20, 4, 0.8),
    (0.2, 2, 0.5, 24, 4, 0.7),
    (0.55, 4, 0.9, 24, 8, 0.7),
    (0.55, 4.5, 0.85, 24, 8, 0.65),
    (0.55, 2.5, 0.85, 24, 12, 0.55),
)
PANES, PANE_SIDE, CRYSTALS = 6, 2 * REFERENCE_SIDE, 260
ICE = np.array([0.84, 0.95, 1.0], np.float32)


def snow(pixels: np.ndarray, level: int, random: np.random.Generator) -> np.ndarray:
    mean, flake, cut, length, fade, kept = SNOWFALLS[level]
    degrees, cells = random.uniform(45, 135), round(REFERENCE_SIDE / flake)
    flakes = stretched(random.normal(mean, 0.3, (cells, cells)), (REFERENCE_SIDE, REFERENCE_SIDE))
    falling = convolved(np.where(flakes < cut, 0, flakes.clip(max=1))[..., None], streak(length, fade, degrees))
    layer = stretched(falling[..., 0], pixels.shape[:2])
    glare = np.asarray(Image.fromarray(pixels).convert("L"), np.float32)[..., None] * 1.5 + 127.5
    scene = np.float32(kept) * pixels + (1 - kept) * np.maximum(pixels, glare)
    return scene + 255 * (layer + layer[::-1, ::-1])[..., None]


def frost(pixels: np.ndarray, level: int, random: np.random.Generator) -> np.ndarray:
    """ImageNet-C lays photographs of frost over the image. These panes are drawn."""
    kept, added = np.array(((1, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75))[level], np.float32)
    top, left = random.integers(PANE_SIDE - REFERENCE_SIDE, size=2)
    view = _frosted_pane(int(random.integers(PANES)))[top:, left:][:REFERENCE_SIDE, :REFERENCE_SIDE]
    return kept * pixels + added * ICE * stretched(view, pixels.shape[:2])[..., None]


def fog(pixels: np.ndarray, level: int, random: np.random.Generator) -> np.ndarray:
    density, decay = ((1.5, 4), (2, 4), (2.5, 2.89), (2.5, 2.25), (3, 1.96))[level]
    peak, thickest = float(pixels.max()), 255 * density
    return (pixels + thickest * clouds(pixels.shape[:2], decay, random)[..., None]) * (peak / (peak + thickest))


def brightness(pixels: np.ndarray, level: int, random: np.random.Generator) -> np.ndarray:
    """Raises the value of HSV, which keeps hue and saturation. Black turns grey."""
    value = np.maximum(np.maximum(pixels[..., :1], pixels[..., 1:2]), pixels[..., 2:]).astype(np.float32)
    raised = np.minimum(value + 255 * (0.1, 0.2, 0.3, 0.4, 0.5)[level], 255)
    return raised * (1 - (value - pixels) / np.maximum(value, 1))


@cache
def _frosted_pane(number: int) -> np.ndarray:
    """Feathers of ice, each a stem with barbs at 60 degrees, over a grainy haze."""
    random = np.random.default_rng(number)
    ice = Image.new("L", (PANE_SIDE, PANE_SIDE))
    pen = ImageDraw.Draw(ice)
    for _ in range(CRYSTALS):
        root = complex(*random.uniform(0, PANE_SIDE, 2))
        stem = random.uniform(12, 70) * np.exp(2j * np.pi * random.random())
        strokes = [(root, stem)]
        for along in random.random(16):
            turn = np.exp(random.choice((-1j, 1j)) * np.pi / 3)
            strokes.append((root + along * stem, stem * turn * (1.1 - along) * random.uniform(0.15, 0.4)))
        for start, step in strokes:
            pen.line([(end.real, end.imag) for end in (start, start + step)], int(random.integers(120, 256)), 2)
    crystals = np.asarray(ice.filter(ImageFilter.GaussianBlur(0.9)))
    haze = 55 + 200 * clouds((PANE_SIDE, PANE_SIDE), 0.95, random)
    return haze + (255 - haze) * crystals * (0.7 / 255)
