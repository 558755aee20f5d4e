"""Which part of a picture a network sees, and at what size."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

VIEWS = ("whole", "crop")
THUMBNAIL_SIZE = 32
LUMA = np.array([0.299, 0.587, 0.114], np.float32)

Size = tuple[int, int]
"""Width and height."""


class Span(NamedTuple):
    """Along one axis: the part of the picture that is seen, and how many pixels it fills."""

    start: float
    end: float
    pixels: int


@dataclass(frozen=True)
class View:
    size: Size
    scaled: Size | None = None
    """Scale the picture to this and cut out the centre. None squeezes in the whole picture."""
    interpolation: str = "bilinear"
    crop_mode: str = "center"
    """timm's names: "center" covers `scaled`, "border" fits in it, and "squash" is stretched."""
    fill: tuple[int, ...] = (0, 0, 0)
    """The colour round a picture that does not fill `size`."""

    @classmethod
    def square(cls, side: int, short_side: int | None = None) -> "View":
        return cls((side, side), (short_side, short_side) if short_side else None)

    def blank(self, count: int = 1) -> np.ndarray:
        """A batch of black images, as a network takes them."""
        return np.zeros((count, self.size[1], self.size[0], 3), np.uint8)

    def spans(self, picture: Size) -> list[Span]:
        """Across and down, rounded as torchvision and timm round."""
        spans = []
        for scaled, wanted in zip(self._scaled(picture), self.size, strict=True):
            pixels = min(scaled, wanted)
            start = round((scaled - pixels) / 2)
            spans.append(Span(start / scaled, (start + pixels) / scaled, pixels))
        return spans

    def _scaled(self, picture: Size) -> list[int]:
        if self.scaled is None or self.crop_mode == "squash":
            return list(self.scaled or self.size)
        if self.crop_mode == "center" and self.scaled[0] == self.scaled[1]:
            return [int(self.scaled[0] * side / min(picture)) for side in picture]
        ratios = [side / scaled for side, scaled in zip(picture, self.scaled, strict=True)]
        ratio = max(ratios) if self.crop_mode == "border" else min(ratios)
        return [max(1, round(side / ratio)) for side in picture]


class PillowView(View):
    """A view that Pillow resizes. The SIMD resizer's pixels differ from these by rounding."""


THUMBNAIL = View.square(THUMBNAIL_SIZE)
PILLOW_THUMBNAIL = PillowView.square(THUMBNAIL_SIZE)
