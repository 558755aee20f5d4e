"""Classify by the vectors of the classes' names, as far as any labels bear the names out.

The constants are fitted on the development sets.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from featx.arrays import Floats, Ints, Mapped, Mask, Rows, blocks, rank_within
from featx.fewshot.calibration import Fitted, best_scale, held_positions, surprise
from featx.fewshot.class_texts import Texts
from featx.fewshot.descriptors import undescribe
from featx.fewshot.familiarity import with_familiarity
from featx.fewshot.linear import Head, Linear, NameScores, mix, softmax
from featx.fewshot.solvers import Problem

_SHARES = np.linspace(0, 0.9, 10)
_SHARE_PRIOR = 20
_CENTRE_PRIOR = 1  # labels that a centre of zero counts for
_BIAS = 0.55  # of a name's mean score. The rest is true likeness to the other classes.
_ODD_IMAGES = 0.1  # the share of a class that even its right name misses
_MOST_LABELS, _MOST_EVIDENCE = 50, 3  # of a class. Its labels do not err independently.
_LEAST_TRUST = 0.7
_STAND_INS = 5


class Blend(NamedTuple):
    head: Head
    right: Mask
    """For the labels that were held out."""


def names_alone(texts: Texts, unlabelled: Rows | None = None) -> Head:
    """Given images, each name's mean score on them is taken off, which evens out the classes."""
    names = texts.scores
    if unlabelled is not None and (count := unlabelled.shape[0]):
        total = sum(names(undescribe(block)).sum(0) for _, block in blocks(unlabelled))
        names = names.shifted(-total / (count + _CENTRE_PRIOR))
    return Head(names.scaled(0), names=NameScores(names, np.ones_like(names.biases)))


def stand_ins(texts: Texts, unlabelled: Rows, classes: Ints) -> tuple[Ints, Ints]:
    """For each of these classes, the few images that most surely bear its name, and their class."""
    names, found, fits = texts.scores, [np.empty(0, int)], [np.empty(0)]
    for _, scores in blocks(Mapped(unlabelled, lambda block: names(undescribe(block)))):
        found.append(scores.argmax(1))
        fits.append(scores.max(1))
    order, best = np.argsort(-np.concatenate(fits), kind="stable"), np.concatenate(found)
    chosen = order[(rank_within(best[order]) < _STAND_INS) & np.isin(best[order], classes)]
    return chosen, best[chosen]


def blend(problem: Problem, fitted: Fitted, texts: Texts, labelled: Ints | None = None) -> Blend:
    """`labelled` gives the place in `texts` of each class of the problem, if some are not in it."""
    labelled = np.arange(len(texts.vectors)) if labelled is None else labelled
    few = np.flatnonzero(rank_within(problem.labels) < _MOST_LABELS)
    labels, sizes = problem.labels[few], np.bincount(problem.labels[few])
    weights = 1 / (sizes[labels] * len(sizes))  # every class counts alike

    def images(positions: Ints) -> Floats:
        return undescribe(problem.raw(problem.vectors[positions]))

    names, count = texts[labelled].scores, 1 / (weights @ weights)
    uncentred = names(images(few))
    offsets = weights @ uncentred * count / (count + _CENTRE_PRIOR)
    scores = uncentred - offsets
    names = names.shifted(-_BIAS * offsets)
    found = softmax(scores)[np.arange(len(few)), labels]
    is_trusted = _borne_out(scores, found, labels) & texts.is_telling[labelled]
    skill = max(0, (float(weights @ found) * len(sizes) - 1) / (len(sizes) - 1))
    share, held_scores = _SHARES[-1] * np.sqrt(skill), names(images(held_positions(fitted.folds)))

    def held(share: float) -> Floats:
        return mix(fitted.held_scores, held_scores, share * is_trusted)

    def scale_for(share: float) -> float:
        return best_scale(held(share), fitted.held_labels, usual=1)

    def cost(other: float) -> float:
        prior = _SHARE_PRIOR * (other - share) ** 2
        return prior + surprise(scale_for(other) * held(other), fitted.held_labels)

    share = min(_SHARES, key=cost) if fitted.folds else share
    shares = (share * is_trusted).astype(np.float32)
    if len(labelled) < len(texts.vectors):
        return Blend(
            _with_further_classes(fitted.model, texts, labelled, shares), np.empty(0, bool)
        )
    if not shares.any():
        return Blend(with_familiarity(problem, fitted), fitted.right)
    scale = scale_for(share)
    fitted = fitted._replace(model=fitted.model.scaled(scale), held_scores=scale * held(share))
    by_names = NameScores(names.scaled(scale), shares)
    return Blend(replace(with_familiarity(problem, fitted), names=by_names), fitted.right)


def _with_further_classes(model: Linear, texts: Texts, labelled: Ints, own: Floats) -> Head:
    """The labels' model takes any image for one of its classes, so the fewer, the less its say.

    A name keeps its whole score, or its class would lose to those without labels.
    """
    shares = np.ones(len(texts.vectors), np.float32)
    weights, biases = np.zeros_like(texts.vectors), np.zeros_like(shares)
    shares[labelled], weights[labelled], biases[labelled] = own, model.weights, model.biases
    names = texts.scores.scaled(1 / np.where(shares, shares, 1))
    by_labels = Linear(weights, biases).scaled(len(labelled) / len(shares))
    return Head(by_labels, names=NameScores(names, shares))


def _borne_out(scores: Floats, found: Floats, labels: Ints) -> Mask:
    """Which names find their own labels better than a guess, and score there as the others do.

    `found` is the probability that the names give each label. The classes lend each other a prior.
    """
    sizes = np.bincount(labels)
    gains = np.log(len(sizes) * (1 - _ODD_IMAGES) * found + _ODD_IMAGES)
    evidence = np.bincount(labels, gains) / sizes * np.minimum(sizes, _MOST_EVIDENCE)
    prior = 0.5
    for _ in range(5):
        trust = expit(evidence + logit(prior) + 1)
        prior = (trust.sum() + 1) / (len(sizes) + 2)
    own = np.bincount(labels, scores[np.arange(len(labels)), labels]) / sizes
    least = (0.6 - 0.55 / np.sqrt(sizes)) * np.average(own, weights=trust + 1e-9)
    return (trust > _LEAST_TRUST) & (own > least)
