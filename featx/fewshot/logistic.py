"""Logistic regression: scikit-learn's, and for many labels a preconditioned one."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from featx.arrays import Floats, Ints, leading_directions, sample
from featx.fewshot.lbfgs import minimize_lbfgs
from featx.fewshot.linear import Linear, softmax

_DIRECTIONS, _SAMPLE = 128, 2000
_MOST_STEPS, _TOLERANCE = 300, 1e-5


def fit_logistic(vectors: Floats, labels: Ints, balance: Floats, penalty: float) -> Linear:
    if len(labels) > _SAMPLE:
        return _preconditioned(vectors, labels, balance, penalty)
    # Multiplying the sample weights by `penalty` gives the objective of C=penalty. scikit-learn
    # 1.10 deprecates `C`, and earlier versions lack its replacement, `alpha`.
    model = LogisticRegression(max_iter=_MOST_STEPS).fit(vectors, labels, penalty * balance)
    weights, biases = model.coef_, model.intercept_
    if len(weights) == 1:  # two classes get a single row
        weights, biases = np.vstack([-weights, weights]) / 2, np.hstack([-biases, biases]) / 2
    return Linear(weights.astype(np.float32), biases.astype(np.float32))


def _preconditioned(vectors: Floats, labels: Ints, balance: Floats, penalty: float) -> Linear:
    """The same objective. A few strong directions would set L-BFGS's step, so they are shrunk."""
    count, classes = len(vectors), labels.max() + 1
    few = vectors[sample(count, _SAMPLE)]
    directions = leading_directions(few, _DIRECTIONS)
    ridge = (2 if classes == 2 else 1) / (penalty * count)  # as with a single row
    # The loss curves by about a class's share of the energy.
    curvature = np.square(few @ directions).mean(0) / classes + ridge
    shrinking = np.sqrt(curvature.min() / curvature).astype(np.float32) - 1
    bias_scale = np.float32(np.sqrt(curvature.min() * classes))
    shares, everyone = (balance / balance.sum()).astype(np.float32), np.arange(count)

    def scaled(weights: Floats) -> Floats:
        return weights + (weights @ directions * shrinking) @ directions.T

    def model_at(point: Floats) -> Linear:
        table = point.astype(np.float32).reshape(classes, -1)
        return Linear(scaled(table[:, :-1]), table[:, -1] * bias_scale)

    def loss_and_slope(point: Floats) -> tuple[float, Floats]:
        model = model_at(point)
        errors = softmax(model(vectors))
        surprise = -np.log(errors[everyone, labels].clip(1e-30), dtype=np.float64) @ shares
        errors[everyone, labels] -= 1
        errors *= shares[:, None]
        slope = scaled(errors.T @ vectors + np.float32(ridge) * model.weights)
        loss = surprise + ridge / 2 * np.square(model.weights).sum(dtype=np.float64)
        return loss, np.column_stack([slope, errors.sum(0) * bias_scale]).ravel().astype(float)

    start = np.zeros(classes * (vectors.shape[1] + 1))
    solution = minimize_lbfgs(
        loss_and_slope, start, max_steps=_MOST_STEPS, tolerance=_TOLERANCE, history_size=5
    )
    return model_at(solution)
