"""How near quicker arithmetic comes to the exact vectors."""

from typing import NamedTuple

import numpy as np

from featx.arrays import Floats, unit_length


class Agreement(NamedTuple):
    """Of the cosines, image by image."""

    mean: float
    least: float

    @classmethod
    def between(cls, exact: Floats, rough: Floats) -> "Agreement":
        both_zero = ~exact.any(1) & ~rough.any(1)
        cosines = np.where(both_zero, 1, (unit_length(exact) * unit_length(rough)).sum(1))
        return cls(float(cosines.mean()), float(cosines.min()))

    def reaches(self, needed: "Agreement") -> bool:
        return self.mean >= needed.mean and self.least >= needed.least

    def __str__(self) -> str:
        return f"a mean of {self.mean:.4g} and a least of {self.least:.4g}"
