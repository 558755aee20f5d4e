"""Tell images of the labelled classes from others, with a threshold from the labels alone."""

from collections.abc import Iterator

import numpy as np
from scipy.special import stdtrit

from featx.arrays import Floats, Ints
from featx.fewshot.calibration import Fitted, held_positions
from featx.fewshot.linear import Familiarity, Head
from featx.fewshot.solvers import Problem

_REJECTED_SHARE = 0.09
_SCORE_WEIGHT = 0.6
_RIDGE = 1.0
_MOST_LABELS, _MOST_DIRECTIONS, _MOST_VALUES = 48, 24, 2**23
_OWN_TIGHTNESS_FROM = 3  # labels that the other classes' tightness counts for
_RARITY_SLACK = 1.5
_FEWEST_HELD_OUT = 4


def with_familiarity(problem: Problem, fitted: Fitted) -> Head:
    """For rows of unit length. A familiar image scores well, and its class's labels span it."""
    if len(fitted.held_labels) < _FEWEST_HELD_OUT:
        return Head(fitted.model, _by_other_classes(problem))
    tightness = _tightness(problem)
    # Half of what a class's own images reach is taken off, as some classes are tighter than others.
    offsets = -np.sqrt(tightness) / 2
    best, scores = fitted.held_scores.argmax(1), fitted.held_scores.max(1)
    ends = np.cumsum([len(fold.held) for fold in fitted.folds])
    near = offsets[best]
    for (kept, held), end in zip(fitted.folds, ends, strict=True):
        places = np.arange(end - len(held), end)
        for label, span in enumerate(_spans(problem, kept, tightness)):
            chosen = best[places] == label
            rows = problem.raw(problem.vectors[held[chosen]])
            near[places[chosen]] += np.linalg.norm(rows @ span.T, axis=1)
    near_weight, score_weight = 1 / (near.std() + 1e-3), _SCORE_WEIGHT / (scores.std() + 0.05)
    evidence = near_weight * near + score_weight * scores
    spread = max(float(evidence.std(ddof=1)), 0.5)
    # Few labels show less of their class, so its new images seem less like them.
    rarity = np.bincount(problem.labels) ** -0.5
    usual_rarity = rarity[problem.labels[held_positions(fitted.folds)]].mean()
    slack = _RARITY_SLACK * np.maximum(rarity - usual_rarity, 0)
    spans = np.zeros((len(tightness), _directions(problem), problem.vectors.shape[1]), np.float32)
    for label, span in enumerate(_spans(problem, np.arange(len(problem.labels)), tightness)):
        spans[label, : len(span)] = span * np.float32(near_weight / spread)
    familiarity = Familiarity(
        spans,
        ((near_weight * offsets - _threshold(evidence, spread)) / spread + slack).astype(
            np.float32
        ),
        np.array([score_weight / spread], np.float32),
    )
    return Head(fitted.model, familiarity)


def _threshold(evidence: Floats, spread: float) -> float:
    """What a new image of a known class falls below with the chance `_REJECTED_SHARE`."""
    count = len(evidence)
    if count + 1 >= 3 / _REJECTED_SHARE:
        return float(np.quantile(evidence, _REJECTED_SHARE, method="weibull"))
    # Too few to see the tail, so it is taken to be normal.
    below = stdtrit(count - 1, _REJECTED_SHARE) * spread * np.sqrt(1 + 1 / count)
    return float(evidence.mean() + below)


def _tightness(problem: Problem) -> Floats:
    """For each class, the mean cosine between two of its labels."""
    classes = problem.class_means()
    means, others = problem.raw(classes.means), classes.sizes - 1
    own = (classes.sizes * np.vecdot(means, means) - 1) / np.maximum(others, 1)
    usual = np.average(own, weights=others)
    return np.clip(
        (others * own + _OWN_TIGHTNESS_FROM * usual) / (others + _OWN_TIGHTNESS_FROM), 0.01, 1
    )


def _directions(problem: Problem) -> int:
    """How many to keep of each class. More than a quarter of all would span any image."""
    sizes, width = np.bincount(problem.labels), problem.vectors.shape[1]
    return max(
        1, min(_MOST_DIRECTIONS, _MOST_VALUES // (len(sizes) * width), width // 4, sizes.max())
    )


def _spans(problem: Problem, subset: Ints, tightness: Floats) -> Iterator[Floats]:
    """For each class, (directions, dimensions): the strongest directions of its labels."""
    subset, count = np.random.default_rng(0).permutation(subset), _directions(problem)
    for label, cosine in enumerate(tightness):
        rows = problem.raw(problem.vectors[subset[problem.labels[subset] == label][:_MOST_LABELS]])
        energy, turn = np.linalg.eigh(rows @ rows.T)
        # The ridge shrinks the mean of few labels more than that of many, which this undoes.
        growth = 1 + (1 - cosine + _RIDGE) / (len(rows) * cosine)
        strongest = (turn * np.sqrt(growth / (energy + _RIDGE))).T[::-1][:count]
        yield strongest.astype(np.float32) @ rows


def _by_other_classes(problem: Problem) -> Familiarity:
    """With nothing to hold out, only an image further off than the classes are from each other."""
    means = problem.raw(problem.class_means().means)
    count = len(means)
    distance = 1 - float((means.sum(0) ** 2).sum() - (means**2).sum()) / (count * (count - 1))
    scale, least = 10 / (distance + 1e-3), 1 - (1.1 + 0.6 / count) * distance
    offsets = np.full(count, -least * scale, np.float32)
    return Familiarity(means[:, None] * np.float32(scale), offsets, np.zeros(1, np.float32))
