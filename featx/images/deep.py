"""TIFF and PNG files of which Pillow would lose bits or channels."""

import logging
import math
import struct
from collections.abc import Callable
from functools import cache
from itertools import zip_longest
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, TiffImagePlugin

from featx.images.formats import MAX_PIXELS
from featx.images.levels import to_8_bits

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = range(3)
_PREMULTIPLIED_ALPHA, _ALPHA = 1, 2
_MOST_BANDS = 16
_TRUNCATION_MESSAGE = "the TIFF file is truncated"


class DeepImage(Image.Image):
    """Like Pillow's own files, it reads its pixels only when they are needed."""

    def __init__(self, size: tuple[int, int], read: Callable[[], Image.Image]) -> None:
        super().__init__()
        self._size, self._read = size, cache(read)

    def load(self) -> Any:
        image = self._read()
        self.im, self._mode = image.im, image.mode
        return super().load()


def is_tiff(stream: BinaryIO) -> bool:
    stream.seek(0)
    return stream.read(4) in TiffImagePlugin.PREFIXES


def in_full(opened: Any) -> Image.Image:
    """`opened`, or the same file through a reader that keeps all of it."""
    if opened.format == "PNG" and opened.mode[:3] == "RGB" and ";16" in opened.tile[0][3]:
        return _open_png(opened, opened.fp)
    if opened.format == "TIFF" and _is_beyond_pillow(opened):
        return open_tiff(opened.fp)
    return opened


def _is_beyond_pillow(tiff: Any) -> bool:
    bits = max(tiff.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, [1]))
    samples = tiff.tag_v2.get(TiffImagePlugin.SAMPLESPERPIXEL, 1)
    if tiff.tag_v2.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION, _BLACK_IS_ZERO) > _RGB:
        return False
    is_signed = 2 in tiff.tag_v2.get(TiffImagePlugin.SAMPLEFORMAT, ())
    return (
        bits > 8
        or is_signed
        or (bits == 8 and tiff.mode == "L" and (samples > 1 or tiff.is_animated))
    )


def _open_png(opened: Image.Image, stream: BinaryIO) -> Image.Image:
    def read() -> Image.Image:
        stream.seek(0)
        values = _libraries()[1].png_decode(stream.read())
        return _image(values, has_alpha=values.shape[2] != 3)

    image = DeepImage(opened.size, read)
    image.info = {key: value for key, value in opened.info.items() if key != "transparency"}
    return image


def open_tiff(stream: BinaryIO) -> Image.Image:
    stream.seek(0)
    # An OME file may name other files, and a vector must depend on its own file alone.
    tiff = _libraries()[0].TiffFile(stream, _multifile=False)
    first = tiff.pages.first
    if first.size > 4 * MAX_PIXELS:
        raise Image.DecompressionBombError

    # Further channels can be on later pages. ScanImage writes invalid offsets in files above 2 GB.
    if first.samplesperpixel == 1 and not tiff.is_scanimage:
        _check_page_directories(tiff)

    def read_bands() -> Image.Image:
        for page in series:
            _check_segments(page)
        return _image(series.asarray(), has_alpha=False)

    if _is_bands_last(series := tiff.series[0]):
        return DeepImage(series.shape[1::-1], read_bands)

    def read() -> Image.Image:
        pages = _channel_pages(tiff) if first.samplesperpixel == 1 else []
        values = np.dstack([_samples(page) for page in pages or [first]])
        colours = 3 if first.photometric == _RGB else 1
        extra = tuple(first.extrasamples)
        has_alpha = values.shape[2] == colours + 1 and extra in [(_ALPHA,), (_PREMULTIPLIED_ALPHA,)]
        image = _image(values, has_alpha)
        is_negative = first.photometric == _WHITE_IS_ZERO and image.mode == "L"
        return image.point(range(255, -1, -1)) if is_negative else image

    image = DeepImage((first.imagewidth, first.imagelength), read)
    orientation = ExifTags.Base.Orientation
    image.getexif()[orientation] = first.tags.valueof(orientation, 1)
    return image


def _check_page_directories(tiff: Any) -> None:
    """Raise if the IFD chain of `tiff` runs past the end of the file. tifffile only logs that."""
    file, layout = tiff.filehandle, tiff.tiff
    offset, visited_offsets = tiff.pages.first.offset, set()
    try:
        while offset and offset not in visited_offsets:
            visited_offsets.add(offset)
            file.seek(offset)
            (tag_count,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
            file.seek(offset + layout.tagnosize + tag_count * layout.tagsize)
            (offset,) = struct.unpack(layout.offsetformat, file.read(layout.offsetsize))
    except struct.error:
        raise EOFError(_TRUNCATION_MESSAGE) from None


def _check_segments(page: Any) -> None:
    """Raise if a strip or tile of `page` is truncated. tifffile 2026.11 and later pad it."""
    # tifffile itself raises for truncated contiguous data, whose byte counts can be wrong.
    if not page.keyframe.is_contiguous:
        segments = zip_longest(page.dataoffsets, page.databytecounts, fillvalue=math.inf)
        if any(offset + size > page.parent.filehandle.size for offset, size in segments):
            raise EOFError(_TRUNCATION_MESSAGE)


def _is_bands_last(series: Any) -> bool:
    """tifffile saves a (height, width, bands) array as a page for each row."""
    is_array = series.kind == "shaped" and series.axes == "QYX" and series.size <= 4 * MAX_PIXELS
    return is_array and series.shape[2] <= _MOST_BANDS < min(series.shape[:2])


def _channel_pages(tiff: Any) -> list[Any]:
    """The pages with the first picture's channels. A stack or a document has none."""
    series = tiff.series[0]
    if [one.shape for one in tiff.series] == [
        tiff.pages.first.shape
    ] * 3 and series.kind == "shaped":
        return list(tiff.pages)
    stack = dict(zip(series.axes[:-2], series.shape, strict=False))
    is_array = series.kind == "shaped" or series.dtype.itemsize > 1  # so no scanner made it
    if is_array and stack in ({"Q": 3}, {"I": 3}):
        stack = {"C": 3}
    if "C" not in stack:
        return []
    step = math.prod(list(stack.values())[list(stack).index("C") + 1 :])
    numbers = range(0, min(len(series), min(3, stack["C"]) * step), step)
    return [series[number] for number in numbers if series[number] is not None]


def _samples(page: Any) -> NDArray[Any]:
    """(height, width, samples), whether they are stored as planes or side by side."""
    _check_segments(page)
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    return planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)


def _image(values: NDArray[Any], has_alpha: bool) -> Image.Image:
    """Two channels become red and green. Of more than three, the first three count."""
    pixels = to_8_bits(values[..., :-1] if has_alpha else values[..., :3])
    if pixels.shape[2] == 2:
        pixels = np.pad(pixels, [(0, 0), (0, 0), (0, 1)])
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if has_alpha and (opaque := values[..., -1].max()):
        opacity = values[..., -1] * np.float32(255 / opaque)
        image.putalpha(Image.fromarray(np.rint(opacity).astype(np.uint8)))
    return image


@cache
def _libraries() -> tuple[Any, Any]:
    """Imported on first use, as most folders hold no such file."""
    import imagecodecs
    import tifffile

    for name in ("tifffile", "imagecodecs"):  # they warn of odd metadata in files that read well
        logging.getLogger(name).addHandler(logging.NullHandler())
    return tifffile, imagecodecs
