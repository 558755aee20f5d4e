"""Images that are unlike their class or, without one, unlike all the rest.

A shortfall is how far an image's similarity lies below the usual one, as a share of that.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from featx.arrays import Floats, Ints, Mask, sample, unit_length

_MOST_COMPARED = 4000
_FEWEST_TO_JUDGE, _FEWEST_FOR_A_SPREAD = 10, 40
_LEAST_LEAD = 0.27
# Strays that resemble each other stand out only from neighbours beyond their own number.
_NEIGHBOUR_SHARES = 0.003, 0.01, 0.03
_MOST_NEEDED_IN_CLASS, _MOST_NEEDED_IN_SET = 0.59, 0.52


class Shortfalls(NamedTuple):
    values: Floats
    cutoff: float
    """An outlier's is above this."""


class Classes:
    def __init__(self, points: Floats, labels: Ints) -> None:
        self._points, self._labels = points, labels
        ends = np.cumsum(np.bincount(labels))
        self._members = np.split(np.argsort(labels, kind="stable"), ends[:-1])
        everyone = np.arange(len(labels))
        own = self._similarities(everyone, labels)
        self._usual = np.array([max(np.median(own[one]), 1e-3) for one in self._members])
        self.own = values, cutoff = _with_cutoff(
            1 - own / self._usual[labels], _MOST_NEEDED_IN_CLASS
        )
        for members in self._members:
            if len(members) >= _FEWEST_FOR_A_SPREAD:  # a class such as "other" is broad by nature
                values[members] *= cutoff / max(cutoff, _spread_cutoff(values[members]))

    def shortfalls(self, images: Ints, classes: Ints) -> Floats:
        return 1 - self._similarities(images, classes) / self._usual[classes]

    def lean_to_own(self) -> Mask:
        """Clearly nearer to its class than to the others, as an odd drawing is, and no stray."""
        points, labels = self._points, self._labels
        sums = np.array([points[members].sum(0) for members in self._members])
        centres, leans = unit_length(sums), np.zeros(len(labels), bool)
        for number, members in enumerate(self._members if len(sums) > 1 else []):
            own = points[members]
            others = (centres.sum(0) - centres[number]) / (len(sums) - 1)
            leads = np.vecdot(own, unit_length(sums[number] - own)) - own @ others
            if (usual := np.median(leads)) > 0.1:
                leans[members] = leads > _LEAST_LEAD * usual
        return leans

    def _similarities(self, images: Ints, classes: Ints) -> Floats:
        """To the class's centre and to its nearer members, since a class may have several looks."""
        found = np.zeros(len(images))
        for number in np.unique(classes):
            asked, members = classes == number, self._members[number]
            chosen = images[asked]
            points, is_own = self._points[chosen], self._labels[chosen] == number
            centres = self._points[members].sum(0) - points * is_own[:, None]
            near = _to_neighbours(self._points, chosen, members, [0.075], 1)[:, 0]
            found[asked] = (np.vecdot(points, unit_length(centres)) + near) / 2
        return found


def among_all(points: Floats, distinct: Ints) -> Shortfalls:
    """`distinct` has one of each set of copies, so that a stray cannot hide behind its own."""
    if len(distinct) < _FEWEST_TO_JUDGE:
        return Shortfalls(np.zeros(len(distinct)), np.inf)
    near = _to_neighbours(points, distinct, distinct, _NEIGHBOUR_SHARES, 2)
    shortfalls = 1 - near / np.maximum(np.median(near, axis=0), 1e-3)
    # Beyond the size of a cluster all similarities are low, and their shares mean nothing.
    scales = [_with_cutoff(one, _MOST_NEEDED_IN_SET) for one in shortfalls.T]
    cutoff = scales[0].cutoff
    return Shortfalls(np.max([one.values * cutoff / one.cutoff for one in scales], 0), cutoff)


def _to_neighbours(
    points: Floats, asked: Ints, others: Ints, shares: Sequence[float], least: int
) -> Floats:
    """For each share, the similarity that only so many of the others exceed."""
    others = others[sample(len(others), _MOST_COMPARED)]
    ranks = np.clip(np.multiply(shares, len(others)).astype(int), least, None)
    ranks = np.minimum(ranks, max(0, len(others) - 2))
    compared, found = -points[others].T, []
    for chosen in np.array_split(asked, 1 + len(asked) * len(others) // 2**21):
        unlike = points[chosen] @ compared
        at = np.minimum(others.searchsorted(chosen), len(others) - 1)
        is_there = np.flatnonzero(others[at] == chosen)
        unlike[is_there, at[is_there]] = 1
        unlike.partition(ranks.max(), axis=1)
        found.append(-np.sort(unlike[:, : ranks.max() + 1], axis=1)[:, ranks])
    return np.concatenate(found)


def _with_cutoff(shortfalls: Floats, most_needed: float) -> Shortfalls:
    """Weak features put all images near each other, so there a smaller shortfall will do."""
    beyond_tail = np.clip(3 * np.quantile(shortfalls, 0.9), 0.2, most_needed)
    return Shortfalls(shortfalls, max(float(beyond_tail), _spread_cutoff(shortfalls)))


def _spread_cutoff(shortfalls: Floats) -> float:
    """2.3 standard deviations, estimated so that strays do not widen them."""
    return 2.3 * 1.48 * float(np.median(np.abs(shortfalls)))
