"""How likely each label is to be wrong, judged by all the other labels.

A linear discriminant and a vote of the neighbours both leave the image out. The share of wrong
labels is estimated too, so a clean set gets low probabilities throughout.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import softmax

from featx.arrays import Floats, Ints, Mask, blocks, unit_length
from featx.search.graph import neighbours, principal_components, whitened

_SHRINKAGE = 0.3
_VOTERS, _OUTVOTED = 30, np.log(5)
_OPINION_SHARES = 0.55, 0.45
_RIVALS = 12
_MOST_UNCLEAR = 0.05
_PENALTIES = np.array([0.04, 2])
_ASSUMED_WRONG, _MOST_WRONG = 0.05, 0.35
# As if this many more labels had been seen, with this share wrong. It steadies a small set.
_PRIOR_LABELS, _PRIOR_WRONG = 50, 0.01


class Doubts(NamedTuple):
    wrong: Floats
    """The probability that the label is wrong."""
    likely: Ints
    """The likeliest other class."""
    confidence: Floats
    """The probability that this is the right one."""


def doubts(points: Floats, labels: Ints, pictures: Ints) -> Doubts:
    """Labels count from 0, with no gap. `pictures` is equal for copies, whose labels conflict."""
    components = principal_components(points, points.shape[1])
    voters, votes = _voters(whitened(components), pictures)
    directions, sizes = unit_length(components), np.log(np.bincount(labels))
    trust = np.where(np.bincount(pictures)[pictures] > 1, 0.3, 1)
    ranks, stands_for = _candidates(len(sizes))
    for _ in range(2):  # the second time, doubtful labels teach less
        classes, closeness = _discriminant(directions, labels, trust, ranks)
        said = np.log(_voted(classes, labels[voters], votes * trust[voters]) + 0.05)
        # Fitted together, the discriminant would drown the votes, and rank wrong labels worse.
        opinions = [
            _posterior(np.stack([_standardised(scores), sizes[classes]]), stands_for)
            for scores in (closeness, said)
        ]
        chances = softmax(np.tensordot(_OPINION_SHARES, np.log(np.add(opinions, 1e-30)), 1), axis=1)
        trust = np.where(_are_glaring(labels, closeness, said), 0, chances[:, 0]) + 0.01
    best = 1 + chances[:, 1 : _RIVALS + 1].argmax(1)
    each = np.arange(len(labels))
    return Doubts(chances[:, 1:].sum(1), classes[each, best], chances[each, best])


def _are_glaring(labels: Ints, closeness: Floats, said: Floats) -> Mask:
    """Outvoted in a class that is otherwise clear. Those that go one way vouch for each other."""
    agrees = (closeness.argmax(1) == 0) | (said.argmax(1) == 0)
    is_outvoted = ~agrees & (said[:, 0] < said.max(1) - _OUTVOTED)
    is_unclear = ~is_outvoted & ((closeness.argmax(1) > 0) | (said.argmax(1) > 0))
    sizes = np.bincount(labels)
    is_clear = (np.bincount(labels, is_outvoted) < sizes / 3) & (is_unclear.mean() < _MOST_UNCLEAR)
    return is_outvoted & is_clear[labels]


def _candidates(class_count: int) -> tuple[Ints, Ints]:
    """Which classes to weigh for each image, by their rank, and for how many each one stands.

    Rank 0 is the label. Of many classes, a few stand for all the distant ones.
    """
    near = np.arange(min(class_count, _RIVALS + 1))
    distant = [part for part in np.array_split(np.arange(len(near), class_count), 6) if len(part)]
    middles, counts = [part[len(part) // 2] for part in distant], list(map(len, distant))
    return np.array([*near, *middles]), np.array([1] * len(near) + counts)


def _voters(points: Floats, pictures: Ints) -> tuple[Ints, Floats]:
    distances, found = neighbours(points, _VOTERS + 1)
    is_other = pictures[found] != pictures[:, None]
    nearest = distances.min(1, where=is_other, initial=4, keepdims=True)
    reach = np.maximum(distances.max(1, keepdims=True) - nearest, 1e-6)
    return found, is_other * np.exp(-3 * np.maximum(distances - nearest, 0) / reach)


def _voted(classes: Ints, choices: Ints, votes: Floats) -> Floats:
    return np.stack([((choices == one[:, None]) * votes).sum(1) for one in classes.T], axis=1)


def _discriminant(
    points: Floats, labels: Ints, weights: Floats, ranks: Ints
) -> tuple[Ints, Floats]:
    """Each image's classes at these ranks, with minus its Mahalanobis distances to them."""
    totals = np.bincount(labels, weights)
    shares = (weights / totals[labels]).astype(np.float32)
    means = sparse.csr_array((shares, (labels, np.arange(len(labels))))) @ points
    width = points.shape[1]
    scatter = np.zeros((width, width))
    for at, block in blocks(points):
        rest = (block - means[labels[at]]) * np.sqrt(weights[at, None], dtype=np.float32)
        scatter += rest.T @ rest
    shrinkage = (_SHRINKAGE + 3 * width / len(points)) * np.trace(scatter) / width + 1e-6
    sphering = np.linalg.cholesky(np.linalg.inv(scatter + shrinkage * np.eye(width)))
    means = means @ (sphering := sphering.astype(np.float32))
    # Taking a point out of its class's mean moves that away by this much.
    left_out = totals[labels] / np.maximum(totals[labels] - weights, 1e-3)
    classes, closeness = [], []
    for at, block in blocks(points):
        sphered, own = block @ sphering, (np.arange(len(at)), labels[at])
        distances = np.vecdot(means, means) - 2 * sphered @ means.T
        distances += np.vecdot(sphered, sphered)[:, None]
        distances[own] *= left_out[at] ** 2
        ranked = distances.copy()
        ranked[own] = -np.inf
        classes.append(np.argsort(ranked, axis=1)[:, ranks])
        closeness.append(-np.take_along_axis(distances, classes[-1], 1))
    return np.concatenate(classes), np.concatenate(closeness)


def _standardised(scores: Floats) -> Floats:
    centred = scores - scores.mean(1, keepdims=True)
    return centred / (centred.std() + 1e-12)


def _posterior(evidence: Floats, stands_for: Ints) -> Floats:
    """Each candidate's probability of being the true class, given that the first is the label."""

    def joint(strengths: Floats, wrong: float) -> tuple[Floats, Floats]:
        """The probability of each class, and of that class with this label."""
        chances = softmax(np.tensordot(strengths, evidence, 1) + np.log(stands_for), axis=1)
        labelled = chances * wrong / (stands_for.sum() - 1)
        labelled[:, 0] = chances[:, 0] * (1 - wrong)
        return chances, labelled

    def loss(strengths: Floats) -> tuple[float, Floats]:
        chances, labelled = joint(strengths, _ASSUMED_WRONG)
        likelihood = labelled.sum(1)
        slopes = np.tensordot(evidence, labelled / likelihood[:, None] - chances, 2)
        pull = _PENALTIES * strengths
        return pull @ strengths / 2 - np.log(likelihood).sum(), pull - slopes

    # Fitted together with the share, a weak strength could explain away every wrong label.
    strengths = minimize(loss, [3, 0], jac=True, bounds=[(0, None), (-2, 2)], tol=1e-7).x
    chances, _ = joint(strengths, _ASSUMED_WRONG)
    if_right, if_wrong = chances[:, 0], chances[:, 1:].sum(1) / (stands_for.sum() - 1)
    shares = np.geomspace(1e-4, _MOST_WRONG, 40)
    fits = [np.log(if_right * (1 - share) + if_wrong * share).sum() for share in shares]
    prior = _PRIOR_LABELS * (_PRIOR_WRONG * np.log(shares) + np.log1p(-shares))
    _, labelled = joint(strengths, shares[np.argmax(fits + prior)])
    return labelled / labelled.sum(1, keepdims=True)
