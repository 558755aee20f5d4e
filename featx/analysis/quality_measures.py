"""One file's contrast, brightness and sharpness. Worker processes import this module alone."""

from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featx.arrays import Floats
from featx.images.decode import photo

MEASURED_AT = 512
_FAINTEST_EDGE = 0.2
_DIRECTIONS: list[tuple[Any, Any]] = [
    (np.s_[:, 1:], np.s_[:, :-1]),
    (np.s_[1:], np.s_[:-1]),
    (np.s_[1:, 1:], np.s_[:-1, :-1]),
    (np.s_[1:, :-1], np.s_[:-1, 1:]),
]


def measure_quality(_: int, file: Path) -> list[Any]:
    import cv2

    pixels = photo(file, MEASURED_AT).pixels
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
    fine, soft = cv2.GaussianBlur(grey, (5, 5), 0.8), cv2.GaussianBlur(grey, (9, 9), 2.1)
    darkest, lightest = cv2.minMaxLoc(soft)[:2]
    # Without the strips where a camera stamps the time, in sharp white letters.
    scene = np.s_[len(grey) // 14 : len(grey) - len(grey) // 14]
    brightest = reduce(cv2.max, cv2.split(pixels[scene]))
    counts = cv2.calcHist([brightest], [0], None, [256], [0, 256])
    brightness = int(counts.cumsum().searchsorted(0.99 * counts.sum()))

    def measure_max_gradients(picture: NDArray[Any]) -> Floats:
        steps = [cv2.norm(picture[a], picture[b], cv2.NORM_INF) for a, b in _DIRECTIONS]
        return np.array(steps) + 0.01

    sharpness = np.nan
    if (
        min(grey.shape) > 1
        and (soft_steps := measure_max_gradients(soft[scene])).min() > _FAINTEST_EDGE
    ):
        # Blurring flattens a sharp edge, and hardly a soft one. A shake spoils one direction.
        sharpness = np.log(measure_max_gradients(fine[scene]) / soft_steps).min()
    return [lightest - darkest, brightness, float(sharpness)]
