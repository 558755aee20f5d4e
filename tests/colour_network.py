"""Weights set by rule, not by training, so that every processor gets the same network."""

import numpy as np

import featx
from featx import tensorfile

# On normalised pixels, these fire for the drawings' pure red, blue and yellow, and for no blotch.
DETECTORS = np.array([[3, -3, 0], [-3, 0, 3], [0, 3, -3]]), -8.0
UNITS_PER_COLOUR = 40


def write(drawings, file):
    """An `alexnet-small` that reports how much of each colour there is, and a little of where."""
    featx.train(drawings, file, width=0.25, epochs=0, device="cpu")
    arrays, metadata = tensorfile.read(file, "weights")
    convolutions = [name for name, array in arrays.items() if array.ndim == 4]
    first, *others = sorted(convolutions, key=lambda name: int(name.split(".")[1]))
    random = np.random.default_rng(0)

    arrays[first][:] = 0
    arrays[first][:3, :, 1, 1], arrays["features.1.bias"][:3] = DETECTORS
    arrays[first][3:6], arrays["features.1.bias"][3:6] = np.eye(3)[:, :, None, None] / 9, 2
    for name in others:
        arrays[name][:] = 0
        arrays[name][:6, :6, 1, 1] = np.eye(6)

    fc6 = arrays["classifier.0.weight"]
    by_channel = fc6.reshape(len(fc6), -1, 16)
    by_channel[:] = 0
    layout = random.normal(0, 0.1, (len(fc6), 3, 16))
    by_channel[:, 3:6] = layout - layout.mean(2, keepdims=True)
    for colour in range(3):
        by_channel[colour * UNITS_PER_COLOUR : (colour + 1) * UNITS_PER_COLOUR, colour] = 1 / 16
    fc7 = arrays["classifier.3.weight"]
    fc7[:] = random.normal(0, 0.05, fc7.shape)
    file.write_bytes(tensorfile.encode("weights", arrays, metadata))
