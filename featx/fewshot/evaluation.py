"""Accuracy against labels per class. Features and baselines get the same splits and classifiers."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from featx.arrays import Floats, Ints, Rows, Selected, sample
from featx.fewshot.calibration import calibration_error, fit_linear
from featx.fewshot.class_texts import NAMES, WITH_NAMES, Texts
from featx.fewshot.familiarity import with_familiarity
from featx.fewshot.linear import Head
from featx.fewshot.naming import blend, names_alone
from featx.fewshot.solvers import (
    Problem,
    configure_solvers,
    estimate_problem_bytes,
    map_on_all_cores,
)
from featx.fewshot.splits import Pool, Split
from featx.fewshot.transductive import Neighbourhood
from featx.images.threads import limit_blas_threads, thread_count
from featx.search.exact import nearest_rows

ALL = "all"
Shots = int | str
_RETRIEVAL_QUERIES = 500
_MAX_CONCURRENT_BYTES = 3 * 2**29  # about what the largest single problem takes


class Outcome(NamedTuple):
    """One model's answers on one split's test images."""

    tested: Ints
    truth: Ints
    predicted: Ints
    confidence: Floats
    classes: int


@dataclass(frozen=True)
class Features:
    """`rows` holds the pool's images first. Any after them are unlabelled."""

    rows: Rows
    calibrate: bool
    neighbourhood: Callable[[Split], Neighbourhood] | None = None
    texts: Texts | None = None


def plan(pool: Pool, shots: Shots, ways: int | None, repeats: int, seed: int) -> list[Split]:
    if isinstance(shots, str):
        return pool.cross_validation(seed)
    repeats = repeats if shots or ways else 1  # without labels there is nothing to draw
    draws = (pool.draw(shots, seed * 10_000 + repeat, ways) for repeat in range(repeats))
    return [split for split in draws if split]


def evaluate_splits(
    features: Features,
    pool: Pool,
    splits: Sequence[Split],
    methods: Sequence[str],
    report_progress: Callable[[], object],
) -> list[list[tuple[str, Outcome]]]:
    """Return the outcome of each method for each of `splits`, in order.

    Small splits run concurrently, with BLAS on one thread. Large ones run one at a time, and their
    methods divide the cores among them. `report_progress` is called after each split.
    """
    outcomes: list[list[tuple[str, Outcome]]] = [[] for _ in splits]

    def evaluate_split(index: int) -> None:
        outcomes[index].extend(try_split(features, pool, splits[index], methods))

    sizes = [estimate_problem_bytes(len(split.train), features.rows.shape[1]) for split in splits]
    largest_first = sorted(range(len(splits)), key=sizes.__getitem__, reverse=True)
    large_count = sum(size > _MAX_CONCURRENT_BYTES // 4 for size in sizes)
    if large_indices := largest_first[:large_count]:
        with configure_solvers(), limit_blas_threads(max(1, thread_count() // len(methods))):
            for index in large_indices:
                evaluate_split(index)
                report_progress()
    if small_indices := largest_first[large_count:]:
        max_threads = _MAX_CONCURRENT_BYTES // max(1, sizes[small_indices[0]])
        executor = ThreadPoolExecutor(min(thread_count(), max_threads))
        with configure_solvers(), limit_blas_threads():
            try:
                futures = [executor.submit(evaluate_split, index) for index in small_indices]
                for future in as_completed(futures):
                    future.result()
                    report_progress()
            finally:
                executor.shutdown(cancel_futures=True)
    return outcomes


def try_split(
    features: Features, pool: Pool, split: Split, methods: Sequence[str]
) -> Iterator[tuple[str, Outcome]]:
    if split.named is None:
        classes, labels = np.unique(pool.labels[split.train], return_inverse=True)
        heads = _trained(features, pool, split, methods, classes, labels)
    else:
        classes, heads = split.named, _from_names(features, split, split.named)
    # Scoring a few rows too many is cheaper than copying nearly all of them.
    scores_all_rows = len(split.test) > 0.9 * features.rows.shape[0]
    for method, head in heads:
        best, confidence, _ = head.answers(features.rows, None if scores_all_rows else split.test)
        if scores_all_rows:
            best, confidence = best[split.test], confidence[split.test]
        truth = pool.labels[split.test]
        yield (
            method,
            Outcome(split.test, truth, classes[best[:, 0]], confidence[:, 0], len(classes)),
        )


def _trained(
    features: Features,
    pool: Pool,
    split: Split,
    methods: Sequence[str],
    classes: Ints,
    labels: Ints,
) -> Iterator[tuple[str, Head]]:
    problem = Problem(features.rows, split.train, labels)
    groups = pool.groups[split.train] if features.calibrate else None
    fit_method = partial(fit_linear, problem, groups=groups)
    fits = dict(zip(methods, map_on_all_cores(fit_method, methods, len(labels)), strict=True))
    if features.neighbourhood:
        neighbourhood = features.neighbourhood(split)
        for method in methods:
            fits[f"{method} transductive"] = neighbourhood.improve(fits[method], problem, method)
    for name, fitted in fits.items():
        yield name, with_familiarity(problem, fitted) if features.calibrate else Head(fitted.model)
        if features.texts is not None:
            yield name + WITH_NAMES, blend(problem, fitted, features.texts[classes]).head


def _from_names(features: Features, split: Split, classes: Ints) -> Iterator[tuple[str, Head]]:
    if features.texts is not None:
        yield NAMES, names_alone(features.texts[classes])
        if features.neighbourhood:
            unlabelled = Selected(features.rows, features.neighbourhood(split).usable)
            yield f"{NAMES} transductive", names_alone(features.texts[classes], unlabelled)


def pooled(outcomes: Sequence[Outcome]) -> Outcome:
    tested, truth, predicted, confidence, classes = zip(*outcomes, strict=True)
    return Outcome._make(
        [*map(np.concatenate, (tested, truth, predicted, confidence)), max(classes)]
    )


def recalls(outcome: Outcome) -> tuple[Ints, Floats, Ints]:
    """The classes that were tested, the share of each that was found, and their sizes."""
    classes, members, sizes = np.unique(outcome.truth, return_inverse=True, return_counts=True)
    return classes, np.bincount(members, outcome.predicted == outcome.truth) / sizes, sizes


def summarise(outcomes: Sequence[Outcome], shots: Shots, calibrated: bool) -> dict[str, Any]:
    """Mean per-class accuracy and half the width of its 95% interval."""
    draws = [pooled(outcomes)] if shots == ALL else outcomes
    accuracies = np.array([recalls(draw)[1].mean() for draw in draws])
    if len(draws) > 1:
        interval = stdtrit(len(draws) - 1, 0.975) * accuracies.std(ddof=1) / np.sqrt(len(draws))
    else:
        # Without repeats, the test images' own uncertainty. Adding a hit and a miss to each class
        # keeps a perfect score from looking certain.
        _, found, sizes = recalls(draws[0])
        share = (found * sizes + 1) / (sizes + 2)
        interval = 1.96 * np.sqrt((share * (1 - share) / sizes).sum()) / len(sizes)
    errors = [calibration_error(draw.confidence, draw.predicted == draw.truth) for draw in draws]
    return {
        "accuracy": float(accuracies.mean()),
        "ci95": float(interval),
        "chance": float(np.mean([1 / draw.classes for draw in draws])),
        "calibration_error": float(np.mean(errors)) if calibrated else np.nan,
    }


def precision_at_10(vectors: Rows, pool: Pool) -> float:
    """How many of an image's 10 nearest share its class, as a mean over classes.

    The image itself and the rest of its group do not count. With a test split, its images are
    looked up among the others.
    """
    has_test = pool.in_test.any()
    asked, searched = (np.flatnonzero(side | ~has_test) for side in (pool.in_test, ~pool.in_test))
    asked = np.setdiff1d(asked, np.flatnonzero(pool.is_taught))
    asked = asked[sample(len(asked), _RETRIEVAL_QUERIES)]
    spare = min(int(np.bincount(pool.groups).max()), 2000)
    queries = np.asarray(vectors[asked], np.float32)
    found = searched[nearest_rows(Selected(vectors, searched), queries, 10 + spare)]
    shares = defaultdict(list)
    for query, neighbours in zip(asked, found, strict=True):
        others = neighbours[pool.groups[neighbours] != pool.groups[query]][:10]
        if len(others):
            shares[pool.labels[query]].append((pool.labels[others] == pool.labels[query]).mean())
    return float(np.mean([np.mean(values) for values in shares.values()])) if shares else np.nan
