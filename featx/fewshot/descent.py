"""Carry a model on over more labels than its solver can hold, by averaged stochastic descent."""

from collections.abc import Callable

import numpy as np

from featx.arrays import Floats, Ints
from featx.fewshot.linear import Linear, softmax

_BATCH = 128
_PASSES = 6
_RATES = {"svm": 0.05, "logreg": 0.5}
_MOST_CLASS_WEIGHT = 10
# A batch's steps add up along its strongest direction, so the rate falls beyond this energy.
_USUAL_ENERGY = 12


def descend(
    model: Linear,
    method: str,
    penalty: float,
    read: Callable[[Ints], Floats],
    labels: Ints,
    unseen: int,
) -> Linear:
    """The same objective. The work grows with the `unseen` labels, from nothing at all."""
    steps = _PASSES * unseen // _BATCH
    if not steps:
        return model
    random, sizes = np.random.default_rng(0), np.bincount(labels)
    balance = np.minimum(sizes.mean() / sizes, _MOST_CLASS_WEIGHT).astype(np.float32)
    passes = -(-steps * _BATCH // len(labels))
    order = np.concatenate([random.permutation(len(labels)) for _ in range(passes)])
    first = read(order[:_BATCH])
    rate = _RATES[method] * min(1, _USUAL_ENERGY / (np.linalg.norm(first @ first.T, 2) + 1e-12))
    weights, biases = model.weights.copy(), model.biases.copy()
    mean_weights, mean_biases = model.weights.copy(), model.biases.copy()
    for step, batch in enumerate(order[: steps * _BATCH].reshape(steps, _BATCH)):
        vectors, own = read(batch), labels[batch, None] == np.arange(len(sizes))
        pull = _pull(method, vectors @ weights.T + biases, own) * balance[labels[batch], None]
        pull = (rate * pull).astype(np.float32)
        weights *= np.float32(1 - rate * _BATCH / (penalty * len(labels)))
        weights += pull.T @ vectors
        biases += 0.1 * pull.sum(0)
        share = np.float32(2 / (step + 3))  # later steps count for more
        mean_weights += share * (weights - mean_weights)
        mean_biases += share * (biases - mean_biases)
    return Linear(mean_weights, mean_biases)


def _pull(method: str, scores: Floats, own: np.ndarray) -> Floats:
    """The loss's slope, reversed."""
    if method == "logreg":
        return own - softmax(scores)
    signs = np.where(own, np.float32(1), np.float32(-1))
    return signs * (signs * scores < 1)
