"""What classifiers see of a vector. Each step looks at one image alone, so none can leak."""

import numpy as np

from featx.arrays import Floats, unit_length

POOLED_WEIGHT = 0.7


def is_map(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[1] * shape[2] > 1


def describe(vectors: Floats, shape: tuple[int, ...]) -> Floats:
    """Unit-length rows. The square root keeps a few strong activations from deciding alone."""
    flattened = unit_length(np.copysign(np.sqrt(np.abs(vectors)), vectors))
    if not is_map(shape):
        return flattened
    # A map says what is where. Its mean says what is there at all, which suits textures.
    pooled = describe(
        vectors.reshape(len(vectors), shape[0], shape[1] * shape[2]).mean(2), shape[:1]
    )
    return np.hstack([flattened, POOLED_WEIGHT * pooled]) / np.float32(np.hypot(1, POOLED_WEIGHT))


def undescribe(descriptors: Floats) -> Floats:
    """Flat vectors again, at unit length: what a text's vector is compared with."""
    return unit_length(descriptors * np.abs(descriptors))
