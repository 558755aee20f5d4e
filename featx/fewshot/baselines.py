"""What the features have to beat: the pixels themselves, and HOG."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from featx.arrays import Floats, Mapped, Pixels, Rows, unit_length
from featx.images.view import THUMBNAIL_SIZE

BASELINES = ("pixels", "hog")
_ORIENTATIONS, _CELL, _MOST_OF_A_BLOCK = 9, 4, 0.2


def pixel_descriptors(thumbnails: Pixels) -> Floats:
    return thumbnails.astype(np.float32) - 127.5


def hog_descriptors(thumbnails: Pixels) -> Floats:
    """As `skimage.feature.hog` with 2×2 blocks, which takes one image at a time."""
    images = thumbnails.reshape(-1, THUMBNAIL_SIZE, THUMBNAIL_SIZE, 3)
    planes = np.ascontiguousarray(images.transpose(3, 0, 1, 2), np.float32)
    down, across = np.zeros((2, *planes.shape), np.float32)
    down[:, :, 1:-1] = planes[:, :, 2:] - planes[:, :, :-2]
    across[..., 1:-1] = planes[..., 2:] - planes[..., :-2]
    energy = down**2 + across**2
    for channel in (1, 2):  # the steepest one counts
        is_steeper = energy[channel] > energy[0]
        for values in (down, across, energy):
            values[0] = np.where(is_steeper, values[channel], values[0])
    # Opposite gradients are alike. The margin keeps 180° out of the last bin, however it rounds.
    half_turns = np.arctan2(down[0], across[0]) / np.float32(np.pi) + np.float32(1 + 1e-6)
    orientation = (half_turns * _ORIENTATIONS).astype(np.int32) % _ORIENTATIONS
    shape = len(images), THUMBNAIL_SIZE // _CELL, THUMBNAIL_SIZE // _CELL, _ORIENTATIONS
    first_bins = np.arange(0, math.prod(shape), _ORIENTATIONS).reshape(shape[:3])
    bins = first_bins.repeat(_CELL, 1).repeat(_CELL, 2) + orientation
    cells = np.bincount(bins.ravel(), np.sqrt(energy[0]).ravel(), math.prod(shape))
    windows = sliding_window_view(cells.reshape(shape).astype(np.float32), (2, 2), axis=(1, 2))
    blocks = np.moveaxis(windows, 3, 5).reshape(-1, 4 * _ORIENTATIONS)
    blocks = unit_length(np.minimum(unit_length(blocks), _MOST_OF_A_BLOCK))
    return unit_length(blocks.reshape(len(images), -1))


def baselines(thumbnails: Rows) -> dict[str, Rows]:
    functions = zip(BASELINES, (pixel_descriptors, hog_descriptors), strict=True)
    return {name: Mapped(thumbnails, function) for name, function in functions}
