"""Any Pillow mode to 8-bit RGB or grey, as a viewer would show it."""

import io
from contextlib import suppress

import numpy as np
from PIL import Image, ImageCms

from featx.arrays import Pixels
from featx.images.levels import to_8_bits

_WHITE, _DARK = "white", "#404040"  # not black, so that a logo's black parts show too
_SAMPLE_SIZE = 96, 96
_MOST_COVERED = 0.95  # round corners do not make a shape
_LIGHT = 230


def to_plain(image: Image.Image) -> Image.Image:
    """The image in mode RGB or L. Grey stays grey, as it is three times cheaper to resize."""
    if image.mode[0] in "IF":
        return Image.fromarray(to_8_bits(np.asarray(image)))
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        canvas = Image.new("RGB", image.size, _background(layer))
        canvas.paste(layer, mask=layer)
        return canvas
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        return _converted(image, profile).convert("RGB")
    if image.mode in ("RGB", "L"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")


def in_srgb(pixels: Pixels, profile: bytes | None) -> Pixels:
    return np.asarray(_converted(Image.fromarray(pixels), profile)) if profile else pixels


def _converted(image: Image.Image, profile: bytes) -> Image.Image:
    """A damaged profile leaves the image as it is."""
    with suppress(ImageCms.PyCMSError):
        screen = ImageCms.createProfile("sRGB")
        return (
            ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB") or image
        )
    return image


def _background(layer: Image.Image) -> str:
    """White, unless the picture is a white shape that would vanish on it."""
    small = np.asarray(layer.resize(_SAMPLE_SIZE, Image.Resampling.NEAREST))
    seen = small[..., 3] > 0
    if not 0 < seen.mean() < _MOST_COVERED:
        return _WHITE
    around = np.pad(seen, 1, mode="edge")
    outline = seen & ~(around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:])
    is_light = small[..., :3].min(axis=2) >= _LIGHT
    # A white fill within a dark line shows well, and so does a cut-out with a white fringe.
    vanishes = is_light[outline].mean() >= 0.5 and is_light[seen].mean() >= 1 / 3
    return _DARK if vanishes else _WHITE
