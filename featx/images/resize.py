"""Pillow's antialiased resize, with SIMD kernels on the platforms that have wheels for them."""

from functools import cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np
from PIL import Image

from featx.arrays import Pixels
from featx.images.view import Size

if _HAS_SIMD_RESIZER := find_spec("cykooz_resizer") is not None:
    import cykooz_resizer as simd

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in source pixels."""

_SIMD_FILTERS = {"bilinear": "bilinear", "bicubic": "catmull_rom"}
# The SIMD resizer takes a copy of the image. Pillow reduces a larger one without that memory.
_MAX_SIMD_PIXELS = 4_000_000


class Resampler:
    """Resizes one image to any number of sizes."""

    def __init__(self, source: Image.Image | Pixels) -> None:
        """`source` is in mode RGB or L, or is a (height, width, 1 or 3) array."""
        self._source = source
        if isinstance(source, Image.Image):
            (self._width, self._height), self._channel_count = source.size, len(source.mode)
        else:
            self._height, self._width, self._channel_count = source.shape

    def resize(self, size: Size, interpolation: str, box: Box, *, use_simd: bool) -> Pixels:
        """Resize the region `box` to `size`. Returns (height, width, 1 or 3) pixels."""
        is_supported = _HAS_SIMD_RESIZER and interpolation in _SIMD_FILTERS
        pixel_count = max(self._width, size[0]) * self._height
        if use_simd and is_supported and pixel_count <= _MAX_SIMD_PIXELS:
            data = self._resize_with_simd(size, interpolation, box)
        else:
            method = Image.Resampling[interpolation.upper()]
            data = self._image.resize(size, method, box, reducing_gap=4).tobytes()
        return np.frombuffer(data, np.uint8).reshape(size[1], size[0], -1)

    def _resize_with_simd(self, size: Size, interpolation: str, box: Box) -> bytes:
        """Across and then down, as Pillow does. The other order rounds three times as many pixels
        differently, which moves ResNet-50's vectors to a cosine of 0.9992.
        """
        (left, top, right, bottom), (width, height), source_height = box, size, self._height
        algorithm = simd.ResizeAlg.convolution(simd.FilterType[_SIMD_FILTERS[interpolation]])
        source = self._simd_source
        for output_height, crop_box in (
            (source_height, simd.CropBox(left, 0, right - left, source_height)),
            (height, simd.CropBox(0, top, width, bottom - top)),
        ):
            output = simd.ImageData(width, output_height, self._pixel_type)
            simd.Resizer().resize(source, output, simd.ResizeOptions(algorithm, crop_box=crop_box))
            source = output
        return source.get_buffer()

    @cached_property
    def _image(self) -> Image.Image:
        if isinstance(self._source, Image.Image):
            return self._source
        return Image.fromarray(self._source if self._channel_count == 3 else self._source[..., 0])

    @property
    def _pixel_type(self) -> Any:
        return simd.PixelType.U8 if self._channel_count == 1 else simd.PixelType.U8x3

    @cached_property
    def _simd_source(self) -> Any:
        return simd.ImageData(self._width, self._height, self._pixel_type, self._source.tobytes())
