"""Scale a model's scores so that a confidence of 0.8 is right about 80% of the time."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from featx.arrays import Floats, Ints, Mask, rank_within
from featx.fewshot.linear import Linear
from featx.fewshot.solvers import Problem

_ENOUGH_HELD_OUT = 200
_FOLDS = 5
_LOG_SCALE_SPREAD = 0.4


class Fold(NamedTuple):
    """Positions among a problem's vectors."""

    kept: Ints
    held: Ints


class Fitted(NamedTuple):
    model: Linear
    """For rows as they were given."""
    folds: list[Fold]
    held_scores: Floats
    """Of each fold's held images in turn, from a model without them."""
    held_labels: Ints

    @property
    def right(self) -> Mask:
        return self.held_scores.argmax(1) == self.held_labels


def fit_linear(problem: Problem, method: str, groups: Ints | None = None) -> Fitted:
    """Given each image's group of copies, the model is calibrated on images held out in turn."""
    folds = [] if groups is None else _folds(problem.labels, groups[problem.core])
    model = _with_unit_margin(problem, method)
    scores = np.vstack(
        [np.empty((0, len(model.biases)), np.float32)]
        + [_with_unit_margin(problem, method, kept)(problem.vectors[held]) for kept, held in folds]
    )
    labels = problem.labels[held_positions(folds)]
    scale = best_scale(scores, labels, usual=_usual_scale(problem))
    scale *= caution(problem.labels, labels)
    return Fitted(problem.for_raw_rows(model).scaled(scale), folds, scores * scale, labels)


def caution(labels: Ints, held_labels: Ints) -> float:
    """A class with one label is never held out, and fares worse than those that are."""
    tested = len(np.unique(held_labels)) / (labels.max() + 1)
    return 1 - 0.6 * min(1 - tested, 0.5) if tested else 1


def held_positions(folds: list[Fold]) -> Ints:
    return np.concatenate([np.empty(0, int), *(fold.held for fold in folds)])


def calibration_error(confidences: Floats, right: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over ten bins of equal width."""
    bins = np.minimum(confidences * 10, 9).astype(int)
    return float(np.abs(np.bincount(bins, confidences - right)).sum() / len(right))


def surprise(scores: Floats, labels: Ints) -> float:
    return -float(log_softmax(scores, axis=1)[np.arange(len(labels)), labels].sum())


def best_scale(scores: Floats, labels: Ints, usual: float) -> float:
    """The likeliest scale. The prior keeps a few lucky held-out images from making it certain."""

    def cost(log_scale: float) -> float:
        prior = ((log_scale - np.log(usual)) / _LOG_SCALE_SPREAD) ** 2 / 2
        return prior + surprise(scores * np.exp(log_scale), labels)

    if not len(labels):
        return usual
    return float(np.exp(minimize_scalar(cost, bounds=(-6, 5), options={"xatol": 1e-2}).x))


def _with_unit_margin(problem: Problem, method: str, subset: Ints | None = None) -> Linear:
    model = problem.solve(method, subset)
    means, sizes, _ = problem.class_means(subset)
    scores = model(means)
    own = scores.diagonal()
    margin = np.average(own - (scores.sum(1) - own) / (len(own) - 1), weights=sizes)
    return model.scaled(1 / margin if margin > 1e-4 else 1)


def _folds(labels: Ints, groups: Ints) -> list[Fold]:
    _, first, group_of = np.unique(groups, return_index=True, return_inverse=True)
    order = np.random.default_rng(0).permutation(len(first))
    ranks = np.empty(len(first), np.int64)
    ranks[order] = rank_within(labels[first[order]])
    folds: list[Fold] = []
    for number in range(_FOLDS):
        held = (ranks % _FOLDS)[group_of] == number
        held &= np.isin(labels, labels[~held])  # a class must stay in training
        if held.any() and len(held_positions(folds)) < _ENOUGH_HELD_OUT:
            folds.append(Fold(np.flatnonzero(~held), np.flatnonzero(held)))
    return folds


def _usual_scale(problem: Problem) -> float:
    """A guess for scores of unit margin. With one label a class nothing can be held out.

    The less a stranger's scores scatter by chance, the more a small lead means. Each class's first
    label stands in for a stranger to the others. The constants are fitted on the development sets.
    """
    firsts = problem.vectors[np.unique(problem.labels, return_index=True)[1][:200]]
    if len(firsts) < 8:
        return 11.0
    inverse = np.linalg.inv(firsts @ firsts.T + 1 + np.eye(len(firsts)) / 10)
    scatter = (inverse / np.diag(inverse)[:, None])[~np.eye(len(firsts), dtype=bool)].std()
    return float(1.45 * np.clip(scatter, 0.015, 0.4) ** -0.86)
