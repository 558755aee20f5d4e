"""Give classes with few labels the same chance as those with many.

So few points in so many dimensions are always separable, so class weights change nothing. But a
new image of a rare class scores far below that class's labels, which are mostly their own noise.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from featx.arrays import Floats, Ints
from featx.fewshot.linear import Linear

_LEAST_SIGNAL = 0.05
_FEWEST_DIMENSIONS = 16  # in fewer, classes overlap and class weights do the job
_NORM_EXPONENT = 1.2


class ClassMeans(NamedTuple):
    means: Floats
    sizes: Ints
    scatter: Floats
    """Each class's sum of squared distances from its mean."""

    @classmethod
    def of(cls, vectors: Floats, labels: Ints, subset: Ints) -> "ClassMeans":
        sizes = np.bincount(labels[subset])
        shares = (1 / sizes[labels[subset]]).astype(np.float32)
        averaging = sparse.csr_array((shares, (labels[subset], subset)), (len(sizes), len(labels)))
        means, squares = averaging @ vectors, averaging @ np.vecdot(vectors, vectors)
        return cls(means, sizes, np.maximum(squares - np.vecdot(means, means), 0) * sizes)

    @property
    def noise(self) -> float:
        """The mean squared distance of an image from its class's true mean."""
        return float(self.scatter.sum() / max(1, (self.sizes - 1).sum()))


def rebalanced(model: Linear, classes: ClassMeans) -> Linear:
    """Take out whatever part of the scores' offset and scale goes with the number of labels."""
    sizes = classes.sizes
    if model.weights.shape[1] < _FEWEST_DIMENSIONS:
        return model
    between = ((classes.means - classes.means.mean(0)) ** 2).sum() / (len(sizes) - 1)
    noise = classes.noise / sizes
    signal = max(between - noise.mean(), _LEAST_SIGNAL * classes.noise, 1e-12)
    # For two classes, this lies halfway between where their new images will.
    centre = np.average(classes.means, 0, 1 / (signal / 2 + noise))
    rarity = sizes**-0.5 - np.mean(sizes**-0.5)

    def trend(values: Floats) -> Floats:
        return rarity * (rarity @ values) / (rarity @ rarity + 1e-3 * len(sizes))

    at_centre = model(centre[None].astype(np.float32))[0]
    norms = np.log(np.linalg.norm(model.weights, axis=1) + 1e-12)
    centred = model.shifted(-at_centre.mean() - trend(at_centre))
    return centred.scaled(np.exp(-_NORM_EXPONENT * trend(norms)))
