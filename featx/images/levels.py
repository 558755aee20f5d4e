"""Values deeper than 8 bits to 8 bits. Files seldom say which of them is black and which white."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featx.arrays import Pixels

_USUAL_WHITES = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16, 24, 31))
_LEAST_SHARE_OF_RANGE = 0.5
_MOST_OFFSET = 0.25
_SAMPLE_PIXELS = 2**17
_MOST_NO_DATA_VALUES = 3
_TELEMETRY_ROWS = 2  # some cameras keep numbers in the first or last rows
_STRAY_SHARE = 0.002
_VALUES_AT_ONCE = 2**20


def to_8_bits(values: NDArray[Any]) -> Pixels:
    """(height, width) or (height, width, channels). Channels share a scale, so colours hold."""
    if values.dtype == np.uint8:
        return values
    values = abs(values) if values.dtype.kind == "c" else values  # as radar stores it
    black, white = _black_and_white(values)
    pixels = np.empty(values.shape, np.uint8)
    step = max(1, _VALUES_AT_ONCE // values[0].size)
    for top in range(0, len(values), step):
        rows = values[top : top + step].astype(np.result_type(values, np.float32))
        rows = np.fmin(np.fmax(rows, black), white)  # which also makes NaN black
        pixels[top : top + step] = np.rint((rows - black) * (255 / (white - black)))
    return pixels


def _black_and_white(values: NDArray[Any]) -> tuple[float, float]:
    """The ends of the smallest usual range that holds the picture, if the picture fills it.

    Otherwise, as in a thermal image, they are its own darkest and lightest values.
    """
    is_float, sample = values.dtype.kind == "f", _sorted_sample(values)
    if not len(sample):
        return 0, 1
    white: float = 1 if is_float else 65535
    if sample[0] >= 0 and white / 256 < sample[-1] <= white:
        levels = sample * (255 / white)
        if abs(levels - levels.round()).max() < 1e-4:  # 8 bits saved deeper, however dark
            return 0, white
    low, high = _without_strays(sample)
    white = _usual_white(high, is_float)
    # Pale colour pictures, such as slides, are common. In grey, that is a sensor's offset.
    most_offset = _MOST_OFFSET if np.atleast_3d(values).shape[2] == 1 else 1
    fills = (
        -0.05 * high <= low <= most_offset * white and high - low >= _LEAST_SHARE_OF_RANGE * white
    )
    return (0, white) if fills or low == high else (low, high)


def _sorted_sample(values: NDArray[Any]) -> NDArray[np.float64]:
    step = math.isqrt(values.shape[0] * values.shape[1] // _SAMPLE_PIXELS) + 1
    edge = _TELEMETRY_ROWS * (len(values) >= 48)
    extremes = [extreme.reduce(values, axis=None) for extreme in (np.fmin, np.fmax)]
    sample = np.append(values[edge : len(values) - edge : step, ::step], extremes).astype(
        np.float64
    )
    return np.sort(sample[np.isfinite(sample)])


def _without_strays(sample: NDArray[np.float64]) -> tuple[float, float]:
    """The lowest and highest value, but for hot pixels and values that stand for no data.

    Those lie beyond a gap. Small bright objects do not, as their edges fill it.
    """
    levels = np.unique(sample)
    outer = min(_MOST_NO_DATA_VALUES, (len(levels) + 6) // 10)
    inner = sample[(sample >= levels[outer]) & (sample <= levels[-1 - outer])]
    strays = int(len(inner) * _STRAY_SHARE)
    low, high = inner[strays], inner[-1 - strays]
    if low == high:
        return float(levels[0]), float(levels[-1])
    return -_before_gap(-levels[levels <= low][::-1], -high), _before_gap(
        levels[levels >= high], low
    )


def _before_gap(rising: NDArray[np.float64], origin: float) -> float:
    is_gap = np.diff(rising, append=np.inf) > (rising - origin) / 2
    return float(rising[is_gap.argmax()])


def _usual_white(highest: float, is_float: bool) -> float:
    if is_float and highest <= 1.5:
        return 1
    return next((white for white in _USUAL_WHITES if highest <= white), highest)
