"""The vectors of the classes' names. Nothing here imports scikit-learn."""

from dataclasses import dataclass

import numpy as np

from featx.arrays import Floats, Ints, Mask
from featx.fewshot.linear import Linear

NAMES, WITH_NAMES = "names", " + names"
"""The method without labels, and the end of one that also uses the class names."""
_SCALE = 130.0  # from cosines to log odds


@dataclass(frozen=True)
class Texts:
    """For each class, its name's unit vector, and whether that name is more than a code."""

    vectors: Floats
    is_telling: Mask

    def __getitem__(self, classes: Ints) -> "Texts":
        return Texts(self.vectors[classes], self.is_telling[classes])

    @property
    def scores(self) -> Linear:
        """Of plain unit vectors."""
        centred = self.vectors - self.vectors.mean(0)
        return Linear(centred, np.zeros(len(centred), np.float32)).scaled(_SCALE)
