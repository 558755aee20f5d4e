"""Everything that an audit finds, as one table."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from featx.analysis import outliers
from featx.analysis.copies import copy_sets, kind_of
from featx.analysis.quality import poor_images
from featx.analysis.snapshot import Snapshot
from featx.analysis.verdicts import finding_keys, with_verdicts
from featx.analysis.wrong_labels import Doubts, doubts
from featx.arrays import Floats, Ints, Mapped, gather, leading_directions, lengths, sample
from featx.console import show_activity
from featx.copies.match import Match

ISSUES = ("wrong_label", "outlier", "copy", "leak", "blurry", "dark", "blank")
COLUMNS = ["path", "issue", "score", "detail"]
FEWEST_IN_CLASS = 4

_DIMENSIONS = 256
_LEAST_DOUBT = 0.05
_AT_HOME = 0.45  # as a share of an outlier's shortfall
_HELD_OUT = defaultdict(int, val=1, test=2)
_FEWEST_DIMENSIONS = 8  # for a cosine to tell a stray


class Finding(NamedTuple):
    image: int
    issue: str
    score: float
    detail: str
    correction: str = ""
    """The class to give it, where one is more likely than not."""
    original: str = ""
    """The path of the copy that stays."""
    likely: str = ""
    """The likeliest class, however doubtful."""


def finding_table(snapshot: Snapshot, *, reads_every_file: bool = True) -> pd.DataFrame:
    """Without those that were dismissed on the page."""
    with show_activity("Auditing"):
        table = with_verdicts(all_findings(snapshot, reads_every_file), snapshot.store)
    return table.query("verdict != 'dismissed'").reset_index(drop=True)


def all_findings(snapshot: Snapshot, reads_every_file: bool = True) -> pd.DataFrame:
    """By issue, and then the surest first.

    It has `COLUMNS`, a finding's other fields, the `judged` label and the verdict's `key`.
    """
    found: list[Finding] = []
    if len(snapshot):
        if snapshot.thumbnails and reads_every_file:
            found += [Finding(*one) for one in poor_images(snapshot)]
        evidence = _VectorEvidence(snapshot)
        # A classifier's guess at a picture that shows nothing is no reason to relabel it.
        unclear = {one.image for one in found}
        found += [one for one in evidence.wrong_labels() if one.image not in unclear]
        found += evidence.outliers() if snapshot.store.dimensions >= _FEWEST_DIMENSIONS else []
        found += _copies(snapshot, {one.image for one in found}, evidence.wrong)
    found.sort(key=lambda one: (ISSUES.index(one.issue), -one.score, one.image))
    table = pd.DataFrame(found, columns=list(Finding._fields)).astype(
        {"image": int, "score": float}
    )
    images = snapshot.images.only(table["image"].to_numpy())
    table = table.assign(path=images.paths, judged=images.labels)
    table = table[[*COLUMNS, *Finding._fields[4:], "judged"]]
    return table.assign(key=finding_keys(table, snapshot.store))


def wrong_label_chances(snapshot: Snapshot) -> Floats:
    """For every image, listed or not."""
    return _VectorEvidence(snapshot).wrong


class _VectorEvidence:
    """What the vectors say. Copies count once, or they would vouch for each other."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.points = snapshot.once("similarity points", lambda: _points(snapshot))
        self.leaders, labels = snapshot.near_copies.leaders, snapshot.images.labels
        names, numbers = np.unique(labels, return_inverse=True)
        _, first, case_of = np.unique(
            self.leaders * len(names) + numbers, return_index=True, return_inverse=True
        )
        is_judged = (np.bincount(numbers[first]) >= FEWEST_IN_CLASS) & (names != "")
        # A case is a picture with one label, and stands for its copies with that label.
        is_case = is_judged[numbers[first]]
        cases, self.judged = first[is_case], np.flatnonzero(is_judged[numbers])
        self.case_of = (np.cumsum(is_case) - 1)[case_of[self.judged]]
        self.names, self.labels = np.unique(labels[cases], return_inverse=True)
        self.unlabelled = np.flatnonzero(labels == "")
        self.wrong = np.zeros(len(snapshot))
        self.doubts: Doubts | None = None
        self.own = outliers.Shortfalls(np.zeros(len(cases)), 0)
        self.in_likely = np.full(len(cases), np.inf)
        if len(cases):
            self._judge(self.points[cases], self.leaders[cases])

    def _judge(self, points: Floats, pictures: Ints) -> None:
        classes = outliers.Classes(points, self.labels)
        self.own = classes.own
        self.own.values[classes.lean_to_own()] = 0
        if len(self.names) > 1:
            self.doubts = doubts(points, self.labels, pictures)
            doubted = np.flatnonzero(self.doubts.wrong >= _LEAST_DOUBT)
            self.in_likely[doubted] = classes.shortfalls(doubted, self.doubts.likely[doubted])
            self.wrong[self.judged] = self.doubts.wrong[self.case_of]

    def wrong_labels(self) -> Iterator[Finding]:
        """But not those that fit no class."""
        for image, case in self._where(self.in_likely <= self.own.cutoff):
            assert self.doubts
            label, likely = self.names[[self.labels[case], self.doubts.likely[case]]]
            correction = likely if self.doubts.confidence[case] >= 0.5 else ""
            detail = f"labelled {label}, likely {likely}"
            yield Finding(
                image, "wrong_label", self.wrong[image], detail, correction, likely=likely
            )

    def outliers(self) -> Iterator[Finding]:
        """But not those that are at home in another class."""
        values, cutoff = self.own
        is_stray = (values > cutoff) & (self.in_likely > _AT_HOME * cutoff)
        for image, case in self._where(is_stray):
            detail = f"unlike the rest of {self.names[self.labels[case]]}"
            yield Finding(image, "outlier", values[case], detail)
        # The few images of a rare class are unlike the others, and rightly so.
        if len(rest := self.unlabelled):
            distinct, of_image = np.unique(self.leaders, return_inverse=True)
            values, cutoff = outliers.among_all(self.points, distinct)
            for image in rest[values[of_image[rest]] > cutoff].tolist():
                yield Finding(image, "outlier", values[of_image[image]], "unlike the other images")

    def _where(self, of_cases: np.ndarray) -> Iterator[tuple[int, int]]:
        chosen = of_cases[self.case_of]
        return zip(self.judged[chosen].tolist(), self.case_of[chosen].tolist(), strict=True)


def _points(snapshot: Snapshot) -> Floats:
    """Short vectors whose products are the descriptors' correlations."""
    rows = Mapped(snapshot.descriptors_once, _centred)
    few = gather(rows, sample(len(snapshot), min(2048, 2**26 // rows.shape[1])))
    basis = leading_directions(few, _DIMENSIONS)
    return gather(Mapped(rows, lambda block: block @ basis))


def _centred(descriptors: Floats) -> Floats:
    """Activations that are never negative make any two images look alike."""
    if descriptors.shape[1] < 32:
        return descriptors
    centred = descriptors - descriptors.mean(1, keepdims=True)
    centred /= lengths(centred)[:, None]
    return centred


def _copies(snapshot: Snapshot, faulty: set[int], wrong: Floats) -> Iterator[Finding]:
    """All of a set but one. Of equals a test image stays, so that the test set does not change."""
    images = snapshot.images
    paths, labels, splits = images.paths, images.labels, images.splits

    def preference(image: int) -> tuple[object, ...]:
        return (
            image not in faulty,
            labels[image] != "",
            _HELD_OUT[splits[image]],
            -round(wrong[image], 1),
        )

    for kept, _, others in copy_sets(snapshot, near=True, preference=preference):
        for image, match in others.items():
            pair = [image, kept]
            # An image outside every split is learned from only if it has a label.
            is_leak = _HELD_OUT[splits[image]] != _HELD_OUT[splits[kept]] and all(
                splits[pair] + labels[pair]
            )
            where = f" in {splits[kept]}" if is_leak and splits[kept] else ""
            detail = f"copy of {paths[kept]}{where}: {kind_of(match)}"
            if all(labels[pair]) and labels[image] != labels[kept]:
                detail += f"; labels conflict: {labels[image]} here, {labels[kept]} there"
            issue = "leak" if is_leak else "copy"
            yield Finding(image, issue, _certainty(match), detail, original=paths[kept])


def _certainty(match: Match | None) -> float:
    if match is None:
        return 1.0
    return 1 - 0.1 * (match.mismatch + bool(match.edits)) if match.is_confirmed else 0.5
