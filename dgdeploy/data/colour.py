"""From the colour space that an image states to sRGB. It is stated by an ICC profile, or by the numbers of H.273."""

import io
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
from PIL import Image, ImageCms, ImageFilter

Conversion = Callable[[Image.Image], Image.Image]

# The x and y of red, green and blue. All three have the same white.
SRGB = ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06))
WIDE_PRIMARIES = {
    9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),  # BT.2020
    12: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),  # Display P3
}
WHITE = (0.3127, 0.3290)
LINEAR, PQ, HLG = 8, 16, 18  # other transfer curves are shown as sRGB's, as viewers do
HDR_WHITE_NITS = 203  # BT.2408; brighter highlights are clipped
TABLE_SIDE = 52  # a point for every fifth level


def conversion_to_srgb(info: Mapping[Any, Any], mode: str) -> Conversion | None:
    """None if an image with this `info` needs none."""
    if profile := info.get("icc_profile"):
        transform = to_srgb(profile, mode) if isinstance(profile, bytes) else None
        return transform.apply if transform else None
    numbers = info.get("nclx_profile") or {}
    primaries, curve = numbers.get("color_primaries"), numbers.get("transfer_characteristics")
    if primaries in WIDE_PRIMARIES or curve in {LINEAR, PQ, HLG}:
        return partial(_looked_up, table=_table(primaries, curve))
    return None


@lru_cache(maxsize=32)
def to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        embedded = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(embedded, ImageCms.createProfile("sRGB"), mode, "RGB")
        if not (embedded.profile.profile_description or "").startswith("sRGB"):
            return transform
        # Editors also give that name to a profile with sRGB's primaries and no gamma.
        grey = np.asarray(transform.apply(Image.new("L", (1, 1), 128).convert(mode)))
        return transform if abs(grey.mean() - 128) > 16 else None
    except (OSError, ValueError, ImageCms.PyCMSError):  # viewers, too, ignore a profile that is damaged or does not fit
        return None


def _looked_up(image: Image.Image, table: ImageFilter.Color3DLUT) -> Image.Image:
    return (image if image.mode == "RGB" else image.convert("RGB")).filter(table)


@lru_cache(maxsize=8)
def _table(primaries: int, curve: int) -> ImageFilter.Color3DLUT:
    levels = np.linspace(0, 1, TABLE_SIDE)
    signal = np.stack(np.meshgrid(levels, levels, levels, indexing="ij")[::-1], axis=-1)  # red changes fastest
    to_xyz = _to_xyz(WIDE_PRIMARIES.get(primaries, SRGB))
    light = np.clip(_light(signal, curve, to_xyz[1]) @ np.linalg.solve(_to_xyz(SRGB), to_xyz).T, 0, 1)
    encoded = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return ImageFilter.Color3DLUT(TABLE_SIDE, encoded.astype(np.float32))


def _light(signal: np.ndarray, curve: int, luminance: np.ndarray) -> np.ndarray:
    """White is 1. The two HDR curves are those of BT.2100."""
    if curve == PQ:
        root = signal ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
        return nits / HDR_WHITE_NITS
    if curve == HLG:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        return 1000 * scene * (scene @ luminance)[..., None] ** 0.2 / HDR_WHITE_NITS
    if curve == LINEAR:
        return signal
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _to_xyz(primaries: tuple[tuple[float, float], ...]) -> np.ndarray:
    *columns, white = (np.array([x, y, 1 - x - y]) / y for x, y in (*primaries, WHITE))
    matrix = np.stack(columns, axis=1)
    return matrix * np.linalg.solve(matrix, white)
