"""Accuracy with few labels, beside the baselines on the same splits."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from featx.analysis.named_classes import Naming
from featx.analysis.sample import Sample
from featx.analysis.snapshot import Snapshot, TooFewLabels
from featx.arrays import Rows, gather
from featx.console import note, progress, show_activity
from featx.errors import FeatxError, option, some
from featx.fewshot import evaluation
from featx.fewshot.baselines import baselines
from featx.fewshot.class_texts import NAMES, WITH_NAMES
from featx.fewshot.evaluation import ALL, Features, Outcome, Shots
from featx.fewshot.splits import Split
from featx.fewshot.transductive import Neighbourhood
from featx.store import Store

USUAL_SHOTS = (1, 5, 20)
_LABELS_ALONE = Naming(is_on=False)


@dataclass(frozen=True)
class Results:
    table: pd.DataFrame
    """The rows that `evaluate` returns."""
    answers: pd.DataFrame
    """Rows path, label, predicted, confidence, over all draws of one setting."""
    setting: tuple[str, str, int | str]
    """The features, method and shots behind `answers`."""
    notes: list[str]
    best: int
    """Which snapshot has those features."""
    tested_store: Store
    """Where the images in `answers` are."""

    def confusion(self) -> pd.DataFrame:
        """Counts, with a row for each true class and a column for each predicted one."""
        counts = pd.crosstab(self.answers["label"], self.answers["predicted"])
        classes = counts.index.union(counts.columns)
        return counts.reindex(index=classes, columns=classes, fill_value=0)

    def mistakes(self) -> pd.DataFrame:
        """Each misread image once, the most confident first."""
        wrong = self.answers[self.answers["label"] != self.answers["predicted"]]
        return wrong.sort_values("confidence", ascending=False).drop_duplicates("path")

    def recall(self) -> pd.DataFrame:
        right = self.answers.assign(right=self.answers["label"] == self.answers["predicted"])
        by_class = right.groupby("label", as_index=False)
        return by_class.agg(recall=("right", "mean"), images=("path", "nunique"))


@dataclass(frozen=True)
class Design:
    """What `evaluate` is to try."""

    shots: list[Shots] | None
    repeats: int
    methods: Sequence[str]
    group_by: str | None
    seed: int
    ways: int | None = None
    all_labels: bool = False
    transductive: bool = False
    naming: Naming = _LABELS_ALONE
    calibrate: bool = True
    """It takes most of the time, and changes confidences but no answer."""


def measure_accuracy(
    snapshots: Sequence[Snapshot],
    tests: Sequence[Snapshot],
    design: Design,
    names: Sequence[str] = (),
) -> Results:
    """The labels are the first snapshot's. The others give further features of its images.

    `tests` is empty, or has the images to test on for each snapshot. `names` are for each
    one's rows, in place of its layer's.
    """
    with show_activity("Drawing the splits"):
        study = _Study(Sample(snapshots, tests, design.group_by), design)
        study.plan()
    return study.run(names or _feature_names([snapshot.store for snapshot in snapshots]))


class _Study:
    def __init__(self, sample: Sample, design: Design) -> None:
        self.sample, self.design, self.notes = sample, design, list[str]()
        self.pool, self.classes = sample.pool, sample.classes
        self.plans: dict[Shots, list[Split]] = {}
        needed = 0 in (design.shots or [])
        self.texts = [
            design.naming.texts(snapshot.store.spec, self.classes, needed=needed)
            for snapshot in sample.snapshots
        ]
        for text in sample.notes:
            self._note(text)
        if absent := sorted(set(design.naming.given or []) - set(self.classes)):
            self._note(f"Without a label, these neither compete nor are scored: {some(absent)}.")
        if design.ways and design.transductive and self.pool.in_test.any():
            raise FeatxError(
                f"With {option('ways')}, {option('transductive', True)} would learn from the test "
                "images of each episode. Leave out one of the two."
            )

    def plan(self) -> None:
        design, ways = self.design, self.design.ways
        wanted = design.shots or list(USUAL_SHOTS[:2] if ways else USUAL_SHOTS)
        if not design.shots and any(texts is not None for texts in self.texts):
            wanted = [0, *wanted]
        for shots in wanted:
            if splits := evaluation.plan(self.pool, shots, ways, design.repeats, design.seed):
                self.plans[shots] = splits
        if not ways and ALL not in wanted and (design.all_labels or not design.shots):
            self._plan_all()
        if not self.plans:
            sizes = np.bincount(self.pool.labels)
            largest = [f"{self.classes[at]} {sizes[at]}" for at in np.argsort(-sizes)]
            raise TooFewLabels(
                f"Too few labels to evaluate: {ways or 'two'} classes each need the training "
                f"images that {option('shots')} asks for and another, not a copy or in their "
                f"group, to test on. Labels: {some(largest)}. Label more images, or lower "
                f"{option('shots')}."
            )
        for shots in wanted:
            if shots not in self.plans:
                self._note(f"Too few labels for {shots} per class.")
        for shots, splits in self.plans.items():
            if not ways and len(missing := self._left_out(splits)):
                self._note(f"Left out at shots={shots}, for too few images: {some(missing, 200)}.")

    def _plan_all(self) -> None:
        """Unasked, every label is used only if a rare class would otherwise go unscored."""
        splits = self.pool.quick_validation(self.design.seed)
        most = max(self.plans, default=0)
        unscored = len(self._left_out(self.plans[most])) if most else np.inf
        if splits and (self.design.all_labels or len(self._left_out(splits)) < unscored):
            self.plans[ALL] = splits

    def run(self, names: Sequence[str]) -> Results:
        sample, methods = self.sample, self.design.methods
        sets: dict[str, Callable[[], tuple[Features, Rows]]] = {
            name: partial(self._learned, number) for number, name in enumerate(names)
        }
        trained = [shots for shots in self.plans if shots]
        if sample.thumbnails and trained:
            lazy = baselines(sample.thumbnails)
            sets |= {name: partial(_baseline, rows) for name, rows in lazy.items()}
        # The report looks closer at the most labels with which the most classes are scored.
        closer = min(
            reversed(trained or [0]), key=lambda shots: len(self._left_out(self.plans[shots]))
        )
        rows: list[dict[str, Any]] = []
        shown: dict[str, tuple[str, Outcome]] = {}
        splits = [split for plan in self.plans.values() for split in plan]
        split_shots = [shots for shots, plan in self.plans.items() for _ in plan]
        with progress("Evaluating", len(sets) * len(splits), "splits") as bar:
            for name, load in sets.items():
                features, searched = load()
                precision = evaluation.precision_at_10(searched, self.pool)
                outcomes: dict[tuple[str, Shots], list[Outcome]] = defaultdict(list)
                by_split = evaluation.evaluate_splits(
                    features, self.pool, splits, methods, bar.update
                )
                calibrated = features.calibrate
                del features, searched  # before the next matrix is loaded
                for shots, split_outcomes in zip(split_shots, by_split, strict=True):
                    for method, outcome in split_outcomes:
                        outcomes[method, shots].append(outcome)
                tried = list(dict.fromkeys(method for method, _ in outcomes))
                for method, shots in sorted(outcomes, key=lambda key: tried.index(key[0])):
                    row = self._row(outcomes[method, shots], shots, calibrated, precision)
                    rows.append({"features": name, "method": method, "shots": shots} | row)
                for method in (methods[0], methods[0] + WITH_NAMES, NAMES):  # `fit`'s comes last
                    if (method, closer) in outcomes:
                        shown[name] = method, evaluation.pooled(outcomes[method, closer])
        learned = (name for name in names if name in shown)
        best = max(learned, key=lambda name: evaluation.recalls(shown[name][1])[1].mean())
        method, outcome = shown[best]
        answers = pd.DataFrame(
            {
                "path": sample.paths[outcome.tested],
                "label": self.classes[outcome.truth],
                "predicted": self.classes[outcome.predicted],
                "confidence": outcome.confidence,
            }
        )
        setting = best, method, closer
        return Results(
            pd.DataFrame(rows), answers, setting, self.notes, names.index(best), sample.tested_store
        )

    def _learned(self, number: int) -> tuple[Features, Rows]:
        """What the classifiers see, and what a search does."""
        design, vectors = self.design, self.sample.vectors(number)
        rows = self.sample.descriptors(
            number, unlabelled_too=design.transductive and not design.ways
        )
        features = Features(rows, design.calibrate, texts=self.texts[number])
        if not design.transductive:
            return features, vectors
        if design.ways:
            return replace(features, neighbourhood=partial(_of_episode, rows)), vectors
        usable = np.setdiff1d(np.arange(rows.shape[0]), np.flatnonzero(self.pool.in_test))
        if not len(usable):
            return features, vectors
        shared = Neighbourhood(rows, usable)
        return replace(features, neighbourhood=lambda _: shared), vectors

    def _row(
        self, outcomes: list[Outcome], shots: Shots, calibrated: bool, precision: float
    ) -> dict[str, Any]:
        row = evaluation.summarise(outcomes, shots, calibrated) | {"precision_at_10": precision}
        if shots == ALL:
            classes, found, _ = evaluation.recalls(evaluation.pooled(outcomes))
            row["recall"] = dict(zip(self.classes[classes], found.tolist(), strict=True))
        return row

    def _left_out(self, splits: list[Split]) -> np.ndarray:
        tested = np.concatenate([split.test for split in splits])
        return np.delete(self.classes, np.unique(self.pool.labels[tested]))

    def _note(self, text: str) -> None:
        self.notes.append(text)
        note(text)


def _baseline(lazy: Rows) -> tuple[Features, Rows]:
    rows = gather(lazy)
    return Features(rows, calibrate=False), rows


def _of_episode(rows: Rows, split: Split) -> Neighbourhood:
    return Neighbourhood(rows, np.union1d(split.train, split.test))


def _feature_names(stores: list[Store]) -> list[str]:
    """The layer's name, with the model's or the store's where that tells them apart."""
    one_model = len({store.spec.model for store in stores}) == 1
    names: list[str] = []
    for number, store in enumerate(stores, 1):
        layer = store.spec.layer
        choices = [layer if one_model else f"{store.spec.model} {layer}"]
        choices += [f"{store.path.stem} {layer}", f"{store.path.stem} {layer} {number}"]
        names.append(next(name for name in choices if name not in names))
    return names
