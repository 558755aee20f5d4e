"""Choose images to label: those that stand for the most others that no label is near yet."""

import heapq
from collections.abc import Iterable

import numpy as np
import pandas as pd

from featx.analysis.snapshot import Snapshot
from featx.arrays import Floats, Ints, Mask, sample, unit_length
from featx.search.graph import DIMENSIONS, principal_components, smooth, whitened

_REACH = 0.3
_MOST_CONSIDERED = 10_000
_STEP = 1000


def suggestion_table(snapshot: Snapshot, n: int) -> pd.DataFrame:
    if not len(snapshot.outside_test.unlabelled):
        return pd.DataFrame({"path": snapshot.images.paths[:0], "label": ""})
    return Suggester(snapshot).table(snapshot.labelled.images.paths, n)


class Suggester:
    """How a snapshot's pictures lie to each other. No label goes into it, so it can be kept."""

    def __init__(self, snapshot: Snapshot) -> None:
        usable = snapshot.outside_test  # a label there would teach nothing
        self._leaders, self._picture = np.unique(usable.copies.leaders, return_inverse=True)
        self._paths = usable.images.paths
        if len(usable):
            own = whitened(principal_components(usable.only(self._leaders).descriptors, DIMENSIONS))
            self._points = unit_length(np.hstack([smooth(own), 0.7 * own]))

    def table(self, labelled_paths: Iterable[str], n: int) -> pd.DataFrame:
        """Up to `n` other images, the most useful first."""
        paths, taken = self._paths, set(labelled_paths)
        labelled = np.bincount(self._picture, [path in taken for path in paths]) > 0
        best = self._leaders[:0] if labelled.all() else _best_cover(self._points, labelled, n)
        return pd.DataFrame({"path": paths[self._leaders[best]], "label": ""})


def _best_cover(points: Floats, labelled: Mask, n: int) -> Ints:
    candidates = np.flatnonzero(~labelled)
    candidates = candidates[sample(len(candidates), max(_MOST_CONSIDERED, n))]
    crowd = points[candidates[sample(len(candidates), _MOST_CONSIDERED)]]

    def nearness(positions: Ints) -> Floats:
        return np.exp((points[positions] @ crowd.T - 1) / _REACH)

    def gains(positions: Ints) -> Floats:
        return np.maximum(nearness(positions) - covered, 0).sum(1)

    covered = np.zeros(len(crowd), np.float32)
    for part in _parts(np.flatnonzero(labelled)):
        covered = np.maximum(covered, nearness(part).max(0))
    first_gains = np.concatenate([gains(part) for part in _parts(candidates)])
    queue = sorted(zip((-first_gains).tolist(), candidates.tolist(), strict=True))
    chosen: list[int] = []
    # A gain can only shrink, so only the front of the queue needs working out again.
    while queue and len(chosen) < n:
        _, best = heapq.heappop(queue)
        gain = float(gains(np.array([best]))[0])
        if queue and gain < -queue[0][0]:
            heapq.heappush(queue, (-gain, best))
        else:
            chosen.append(best)
            covered = np.maximum(covered, nearness(np.array([best]))[0])
    return np.array(chosen)


def _parts(positions: Ints) -> list[Ints]:
    return [positions[start : start + _STEP] for start in range(0, len(positions), _STEP)]
