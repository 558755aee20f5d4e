"""The classifier's accuracy on the unlabelled images, from the labels of a random few.

The labels that users choose to give are the hard cases, so they say nothing of the rest.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from featx.analysis.predictions import prediction_table
from featx.analysis.snapshot import Snapshot, TooFewLabels
from featx.fewshot.classifier import Classifier
from featx.files import digest_of
from featx.store.notes import Draw

IMAGES_IN_DRAW = 30
_LEAST_ANSWERED, _MOST_DRIFT, _FOLDS = 0.75, 0.1, 4
_Z = 1.96


class Estimate(NamedTuple):
    accuracy: float
    low: float
    high: float
    """A 95% interval."""
    checked: int


class SpotChecks:
    def __init__(self, snapshot: Snapshot, draws: Sequence[Draw]) -> None:
        self._snapshot, self._draws = snapshot, draws
        self._labels = snapshot.images.labels_by_path()
        self._drawn = {path for draw in draws for path in draw.paths}
        others = [label for path, label in self._labels.items() if path not in self._drawn]
        self._labelled = sum(map(bool, others))

    def unanswered(self) -> list[str]:
        """Of the latest draw, unless that is out of date."""
        latest = [draw for draw in self._draws[-1:] if self._drift(draw) <= _MOST_DRIFT]
        return [path for draw in latest for path in draw.paths if self._labels.get(path) == ""]

    def draw(self) -> Draw:
        pool = [path for path in self._snapshot.unlabelled.images.paths if path not in self._drawn]
        random = np.random.default_rng(int(digest_of(pool), 16))
        chosen = random.permutation(len(pool))[:IMAGES_IN_DRAW]
        return Draw([pool[at] for at in chosen], len(self._labels), self._labelled)

    def estimate(self, fit: Callable[[Snapshot], Classifier]) -> Estimate | None:
        """None without a spot check that is up to date and mostly answered."""
        draws = [
            one for one in self._draws if self._drift(one) <= _MOST_DRIFT and self._is_done(one)
        ]
        paths = [path for draw in draws for path in draw.paths if path in self._labels]
        answered = [path for path in paths if self._labels[path]]
        if not answered or not len(self._snapshot.unlabelled):
            return None
        folds = filter(None, (answered[fold::_FOLDS] for fold in range(_FOLDS)))
        right = sum(self._right(held_out, fit) for held_out in folds)
        # The share among the images that are left has a chance part of its own.
        count = 1 / (1 / len(paths) + 1 / len(self._snapshot.unlabelled))
        # People skip the hard ones, so each end takes the skipped at their worst.
        low = _wilson(right / len(paths), count, -_Z)
        high = _wilson(1 - (len(answered) - right) / len(paths), count, _Z)
        # So too for the images that have been labelled or added since: all easy, or all hard.
        drift = float(np.mean(list(map(self._drift, draws))))
        low, high = max(0, (low - drift) / (1 - drift)), min(1, high / (1 - drift))
        return Estimate(right / len(answered), float(low), float(high), len(answered))

    def _right(self, held_out: list[str], fit: Callable[[Snapshot], Classifier]) -> int:
        with suppress(TooFewLabels):
            classifier = fit(self._snapshot.with_labels(self._labels | dict.fromkeys(held_out, "")))
            tested = self._snapshot.at(held_out)
            predicted = prediction_table(tested, classifier)["label"]
            return int((predicted == tested.images.labels).sum())
        return 0

    def _drift(self, draw: Draw) -> float:
        """By what share the images that it was drawn from have changed."""
        changed = abs(len(self._labels) - draw.images) + abs(self._labelled - draw.labelled)
        return changed / max(1, draw.images - draw.labelled - len(self._drawn) + len(draw.paths))

    def _is_done(self, draw: Draw) -> bool:
        answered = sum(bool(self._labels.get(path)) for path in draw.paths)
        return answered >= _LEAST_ANSWERED * len(draw.paths)


def _wilson(share: float, count: float, z: float) -> float:
    """One end of Wilson's interval. SciPy's takes only whole counts."""
    spread = z * np.sqrt(share * (1 - share) / count + (z / count) ** 2 / 4)
    return round((share + z**2 / count / 2 + spread) / (1 + z**2 / count), 9)
