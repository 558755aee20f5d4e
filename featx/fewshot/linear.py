"""A fitted linear model, and the answers that it gives."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from featx.arrays import Floats, Ints, Mask, Rows, blocks
from featx.fewshot.descriptors import undescribe

# By familiarity: the share of its probability that an image's scores decide. The rest is spread
# evenly, so an unfamiliar image stays below a confidence of 0.8 even with two classes.
TRUST = ((-2.0, 0.02), (0.0, 0.55), (0.1, 1.0))


@dataclass(frozen=True)
class Linear:
    weights: Floats
    """(classes, dimensions)"""
    biases: Floats

    def __call__(self, descriptors: Floats) -> Floats:
        return descriptors @ self.weights.T + self.biases

    def __add__(self, other: "Linear") -> "Linear":
        return Linear(self.weights + other.weights, self.biases + other.biases)

    def scaled(self, factors: float | Floats) -> "Linear":
        """By one factor, or by one for each class."""
        factors = np.asarray(factors, np.float32)
        return Linear(self.weights * factors[..., None], self.biases * factors)

    def shifted(self, offsets: float | Floats) -> "Linear":
        return Linear(self.weights, (self.biases + offsets).astype(np.float32))


@dataclass(frozen=True)
class Familiarity:
    """Below 0, an image is unlike the labels of its best class."""

    spans: Floats
    """(classes, directions, dimensions)"""
    offsets: Floats
    score_weight: Floats

    def __call__(self, descriptors: Floats, scores: Floats) -> Floats:
        best = scores.argmax(1)
        familiarity = self.offsets[best] + self.score_weight * scores.max(1)
        within = np.empty((len(best), self.spans.shape[1]), scores.dtype)
        for label in np.unique(best):
            indices = np.flatnonzero(best == label)
            within[indices] = descriptors[indices] @ self.spans[label].T
        return familiarity + np.linalg.norm(within, axis=1)


@dataclass(frozen=True)
class NameScores:
    scores: Linear
    """Of the vectors as they were before `describe`."""
    shares: Floats
    """For each class, the part of its score that comes from its name."""


def mix(by_labels: Floats, by_names: Floats, shares: Floats) -> Floats:
    """A class whose name has no share wins just where it would by the labels alone."""
    scores, is_named = by_labels + shares * (by_names - by_labels), shares > 0
    if is_named.any() and not is_named.all():
        lift = scores[:, is_named].max(1) - by_labels[:, is_named].max(1)
        scores[:, ~is_named] += lift[:, None]
    return scores


class Answers(NamedTuple):
    classes: Ints
    """(images, top), the likeliest first."""
    confidences: Floats
    familiar: Mask


@dataclass(frozen=True)
class Head:
    """From descriptors to probabilities."""

    scores: Linear
    familiarity: Familiarity | None = None
    names: NameScores | None = None

    def judge(self, descriptors: Floats) -> tuple[Floats, Floats, Mask]:
        """The scores, the probabilities, and which images are familiar."""
        scores = self.scores(descriptors)
        if self.names is not None:
            scores = mix(scores, self.names.scores(undescribe(descriptors)), self.names.shares)
        if self.familiarity is None:
            return scores, softmax(scores), np.ones(len(scores), bool)
        familiarity = self.familiarity(descriptors, scores)
        trust = np.interp(familiarity, *np.transpose(TRUST)).astype(scores.dtype)[:, None]
        return scores, trust * softmax(scores) + (1 - trust) / scores.shape[1], familiarity >= 0

    def answers(self, rows: Rows, positions: Ints | None = None, top: int = 1) -> Answers:
        parts = [
            Answers(np.empty((0, top), int), np.empty((0, top), np.float32), np.empty(0, bool))
        ]
        for _, block in blocks(rows, positions):
            scores, probabilities, familiar = self.judge(block)
            best = (
                scores.argmax(1)[:, None]
                if top == 1
                else np.argsort(-scores, kind="stable")[:, :top]
            )
            parts.append(Answers(best, np.take_along_axis(probabilities, best, 1), familiar))
        return Answers(*map(np.concatenate, zip(*parts, strict=True)))

    def probabilities(self, rows: Rows) -> Floats:
        """(rows, classes)"""
        parts = [self.judge(block)[1] for _, block in blocks(rows)]
        return np.concatenate([np.empty((0, len(self.scores.biases)), np.float32), *parts])


def softmax(scores: Floats) -> Floats:
    """SciPy has one, but importing it would double the time of a small `predict`."""
    odds = np.exp(scores - scores.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)
