"""The one decoder: a file, a PIL image or an array to upright RGB pixels."""

import io
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from featx.arrays import Pixels
from featx.files import PathLike
from featx.images import deep, jpeg
from featx.images.colour import to_plain
from featx.images.formats import MAX_PIXELS, OWN_MARK, UNSUPPORTED_SUFFIXES, formats
from featx.images.remote import Remote, on_disk
from featx.images.resize import Resampler
from featx.images.unreadable import UnreadableImage
from featx.images.view import PillowView, Size, View

ImageLike: TypeAlias = PathLike | Remote | Image.Image | Pixels | BinaryIO

# JPEGs decode at 1/2, 1/4 or 1/8 size while that leaves this many pixels for each one wanted.
_DRAFT_MARGIN = 2.5
_SHARP_FILTER_MARGIN = 4  # a bicubic filter lets more of the reduction's aliasing through
# Images this large decode one at a time, so that memory does not grow with the number of cores.
HUGE_PIXELS = 60_000_000
_one_huge_image = threading.Lock()

# EXIF orientation: whether the upright image reverses the stored x and y. From 5 it swaps them too.
_REVERSED_AXES = {
    1: (False, False),
    2: (True, False),
    3: (True, True),
    4: (False, True),
    5: (False, False),
    6: (False, True),
    7: (True, True),
    8: (True, False),
}


class FileBytes(io.BytesIO):
    """The `content` of the file at `path`, which decodes as that file does."""

    def __init__(self, content: bytes, path: Path) -> None:
        super().__init__(content)
        self.path, self.byte_count = path, len(content)


def decode(image: ImageLike, views: Sequence[View]) -> list[Pixels]:
    """One (height, width, 3) array for each view."""
    with _picture(image, _side_for(views)) as picture:
        return picture.arrays(views)


def decode_with_time(image: ImageLike, views: Sequence[View]) -> tuple[list[Pixels], str | None]:
    """Also when the camera says that it took the picture."""
    with _picture(image, _side_for(views)) as picture:
        return picture.arrays(views), _capture_time(picture.opened)


def _side_for(views: Sequence[View]) -> int:
    side = max(max(view.scaled or view.size) for view in views)
    # An older store's thumbnails must stay as they were, and they depend on the reduction too.
    is_exact = any(isinstance(view, PillowView) for view in views)
    is_sharp = any(view.interpolation != "bilinear" for view in views)
    return int(side * _SHARP_FILTER_MARGIN / _DRAFT_MARGIN) if is_sharp and not is_exact else side


def preview(image: ImageLike, longest_side: int) -> Image.Image:
    """The whole picture in its own proportions, for people to look at."""
    with _picture(image, longest_side // 2) as picture:
        size = picture.upright_size
        return Image.fromarray(picture.render(_scaled_view(size, longest_side / max(size))))


class Photo(NamedTuple):
    pixels: Pixels
    profile: bytes | None
    """The ICC profile that the RGB values are in, which networks ignore."""
    is_reduced: bool

    @property
    def is_graphic(self) -> bool:
        """Mostly flat, as a screen or a page is, whose small print may be all that matters."""
        rows = self.pixels[::8, :, 1]
        return rows.shape[1] > 4 and bool((rows[:, 4:] == rows[:, :-4]).mean() > 0.7)


def photo(image: ImageLike, longest_side: int) -> Photo:
    """Never enlarged. A large JPEG comes at the reduced size that is quickest to decode."""
    with _picture(image, int(longest_side / 2.2 / _DRAFT_MARGIN)) as picture:
        scale = min(longest_side, max(picture.extent)) / max(picture.upright_size)
        pixels = picture.render(_scaled_view(picture.upright_size, scale))
        is_rgb = picture.opened.mode in ("RGB", "RGBA", "P")
        profile = picture.opened.info.get("icc_profile") if is_rgb else None
        return Photo(pixels, profile, scale < 1)


def _scaled_view(size: Size, scale: float) -> View:
    width, height = (max(1, round(side * scale)) for side in size)
    return PillowView((width, height), interpolation="bicubic")


@contextmanager
def open_image(image: Any) -> Iterator[Image.Image]:
    """Read the header alone, and refuse an image past the limit."""
    with explained(image), ExitStack() as stack:
        opened = _open(image, stack)
        if opened.width * opened.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        yield opened


@contextmanager
def explained(image: ImageLike) -> Iterator[None]:
    """Any failure in the block becomes an `UnreadableImage`."""
    if isinstance(image, UnreadableImage):  # in place of an object that could not be fetched
        raise image
    try:
        yield
    except UnreadableImage:
        raise
    except Exception as error:  # decoders raise all kinds on damaged files
        raise _explain(image, error) from None


def _open(image: Any, stack: ExitStack) -> Image.Image:
    if isinstance(image, Image.Image):
        return image
    if isinstance(image, np.ndarray):
        image = image[..., 0] if image.shape[2:] == (1,) else image
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in [(), (3,), (4,)]:
            raise UnreadableImage(
                "an array must be uint8 and shaped (height, width) or (height, width, 3 or 4), "
                f"not {image.dtype} {image.shape}"
            )
        return Image.fromarray(image)
    if (path := _get_path(image)) and path.suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise UnreadableImage("camera RAW and JPEG XL files are not supported; export it as JPEG")
    if not isinstance(image, str | os.PathLike) and not hasattr(image, "read"):
        raise UnreadableImage(
            "an image is a path, an open file, a PIL image, an array or a tensor, "
            f"and this is of type {type(image).__name__}"
        )
    stream = image if hasattr(image, "read") else stack.enter_context(Path(image).open("rb"))  # noqa: SIM115
    try:
        opened = Image.open(stream, formats=formats())
    except UnidentifiedImageError:
        if not deep.is_tiff(stream):
            raise
        return deep.open_tiff(stream)
    return deep.in_full(opened)


def _get_path(image: object) -> Path | None:
    if isinstance(image, FileBytes):
        return image.path
    return Path(image) if isinstance(image, str | os.PathLike) else None


def _explain(image: ImageLike, error: Exception) -> UnreadableImage:
    file = _get_path(image)
    if isinstance(error, Image.DecompressionBombError):
        return UnreadableImage(f"larger than the limit of {MAX_PIXELS:,} pixels")
    if isinstance(error, MemoryError):
        return UnreadableImage("not enough memory to decode it", transient=True)
    if isinstance(error, UnidentifiedImageError):
        is_buffered = isinstance(image, FileBytes)
        empty = not image.byte_count if is_buffered else file and not file.stat().st_size  # type: ignore[union-attr]
        reason = "the file is empty" if empty else "not an image in a format that featx reads"
        return UnreadableImage(reason, is_picture=file is None or "." in file.name)
    if isinstance(error, OSError) and error.strerror:
        is_gone = isinstance(error, FileNotFoundError)
        dangling = is_gone and file and file.is_symlink()
        reason = "a link to a file that does not exist" if dangling else error.strerror
        return UnreadableImage(reason, transient=True, is_gone=is_gone)
    return UnreadableImage(f"damaged image: {error or type(error).__name__}")


@dataclass(frozen=True)
class _Picture:
    resampler: Resampler
    """Holds the image as stored, and perhaps reduced."""
    extent: tuple[float, float]
    """How much of that image the picture fills: a reduced JPEG ends within its last pixel."""
    upright_size: Size
    orientation: int
    opened: Image.Image
    """With its metadata, which a change of mode drops."""

    def arrays(self, views: Sequence[View]) -> list[Pixels]:
        return list(map(self.render, views))

    def render(self, view: View) -> Pixels:
        # Resizing first and turning last never copies the large image.
        (left, right, width), (top, bottom, height) = view.spans(self.upright_size)
        size = width, height
        reverse_x, reverse_y = _REVERSED_AXES[self.orientation]
        if self.orientation >= 5:
            left, top, right, bottom, size = top, left, bottom, right, (size[1], size[0])
        if reverse_x:
            left, right = 1 - right, 1 - left
        if reverse_y:
            top, bottom = 1 - bottom, 1 - top
        wide, tall = self.extent
        box = left * wide, top * tall, right * wide, bottom * tall
        use_simd = not isinstance(view, PillowView)
        pixels = self.resampler.resize(size, view.interpolation, box, use_simd=use_simd)
        pixels = pixels[:: -1 if reverse_y else 1, :: -1 if reverse_x else 1]
        pixels = pixels.swapaxes(0, 1) if self.orientation >= 5 else pixels
        pixels = np.dstack([pixels] * 3) if pixels.shape[2] == 1 else np.ascontiguousarray(pixels)
        if (width, height) == view.size:
            return pixels
        canvas = np.full((view.size[1], view.size[0], 3), view.fill, np.uint8)
        x, y = (view.size[0] - width) // 2, (view.size[1] - height) // 2
        canvas[y : y + height, x : x + width] = pixels
        return canvas


@contextmanager
def _picture(image: ImageLike, side: int) -> Iterator[_Picture]:
    with on_disk([image]) as (image,), open_image(image) as opened:
        full_size = opened.size
        if isinstance(image, Path | FileBytes) and OWN_MARK in str(opened.info.get("exif")):
            raise UnreadableImage("it is a figure that featx drew", is_picture=False)
        wanted = int(side * _DRAFT_MARGIN)
        # Drafting changes the image in place, so a caller's own is left alone.
        drafted = None if opened is image else opened.draft(None, (wanted, wanted))
        huge = full_size[0] * full_size[1] > HUGE_PIXELS
        with _one_huge_image if huge else nullcontext():
            is_buffered = isinstance(image, FileBytes)
            pixels = jpeg.decode_intact(image.getvalue(), opened) if is_buffered else None  # type: ignore[union-attr]
            opened = _loaded(opened, wanted) if pixels is None else opened
            width, height = full_size if drafted else opened.size
            orientation = _orientation(opened)  # after loading, as a TIFF turns itself
            yield _Picture(
                Resampler(to_plain(opened) if pixels is None else pixels),
                drafted[1][2:] if drafted else opened.size,
                (height, width) if orientation >= 5 else (width, height),
                orientation,
                opened,
            )


def _loaded(opened: Any, drafted_to: int) -> Image.Image:
    stream = getattr(opened, "fp", None)
    if opened.format not in ("JPEG", "MPO") or stream is None:
        opened.load()
        return opened
    with suppress(OSError):
        if not jpeg.ends_in_zeros(stream):
            opened.load()
            return opened
    whole = jpeg.completed(stream)
    if whole.size != opened.size:
        whole.draft(None, (drafted_to, drafted_to))
    whole.load()
    return whole


def _capture_time(image: Image.Image) -> str | None:
    try:
        tags = image.getexif().get_ifd(ExifTags.IFD.Exif)
        time = tags[ExifTags.Base.DateTimeOriginal]
        return ascii(f"{time} {tags.get(ExifTags.Base.SubsecTimeOriginal, '')}")
    except Exception:  # absent or damaged
        return None


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
        return int(value) if value in _REVERSED_AXES else 1
    except Exception:  # damaged metadata does not spoil sound pixels
        return 1
