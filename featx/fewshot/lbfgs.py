"""Unconstrained L-BFGS whose vector arithmetic releases the GIL.

It takes the steps of SciPy's L-BFGS-B without bounds. That routine holds the GIL, and with 300,000
parameters it takes a third of a logistic fit, so concurrent fits would wait for each other.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from featx.arrays import Floats

Objective = Callable[[Floats], tuple[float, Floats]]


class _Iterate(NamedTuple):
    point: Floats
    loss: float
    gradient: Floats


def minimize_lbfgs(
    objective: Objective, start: Floats, *, max_steps: int, tolerance: float, history_size: int
) -> Floats:
    """Minimize `objective`, which returns a non-negative loss and its gradient, from `start`.

    Stop after `max_steps`, or once a step reduces the loss by at most `tolerance` (SciPy's `ftol`).
    """
    current = _Iterate(start, *objective(start))
    history = _History(history_size, len(start))
    for _ in range(max_steps):
        if not current.gradient.any():
            break
        direction = history.compute_direction(current.gradient)
        previous, current = current, _search_line(objective, current, direction)
        if previous.loss - current.loss <= tolerance * max(previous.loss, 1):
            break
        history.append(previous, current)
    return current.point


def _search_line(objective: Objective, origin: _Iterate, direction: Floats) -> _Iterate:
    """Run SciPy's line search, as the first iteration of a one-dimensional L-BFGS-B."""
    iterates = {0.0: origin}

    def evaluate_step(steps: Floats) -> tuple[float, Floats]:
        if (step := float(steps[0])) not in iterates:
            point = origin.point + step * direction
            iterates[step] = _Iterate(point, *objective(point))
        return iterates[step].loss, np.array([iterates[step].gradient @ direction])

    options = {"maxiter": 1, "gtol": 0}
    result = minimize(evaluate_step, [0.0], jac=True, method="L-BFGS-B", options=options)
    return iterates[float(result.x[0])]


class _History:
    """The last `size` steps and their gradient changes, which approximate the inverse Hessian."""

    def __init__(self, size: int, parameter_count: int) -> None:
        # Row 2i is a step, and row 2i + 1 its gradient change. float32 halves the memory traffic.
        self._vectors = np.zeros((2 * size, parameter_count), np.float32)
        self._change_products = np.zeros((size, 2 * size))
        self._slots: list[int] = []  # oldest first

    def append(self, previous: _Iterate, current: _Iterate) -> None:
        is_full = len(self._slots) == len(self._change_products)
        slot = self._slots.pop(0) if is_full else len(self._slots)
        step, change = self._vectors[2 * slot : 2 * slot + 2]
        np.subtract(current.point, previous.point, out=step)
        np.subtract(current.gradient, previous.gradient, out=change)
        self._change_products[slot] = self._vectors @ change
        self._change_products[:, 2 * slot + 1] = self._change_products[slot, 1::2]
        self._slots.append(slot)

    def compute_direction(self, gradient: Floats) -> Floats:
        """Run the two-loop recursion on coefficients, which reads the long vectors only twice."""
        if not self._slots:
            return -gradient / np.linalg.norm(gradient)
        slots = np.array(self._slots)
        gradient = gradient.astype(np.float32)
        products, gradient_products = self._change_products[slots], self._vectors @ gradient
        # [i, j] is step i times change j, for i <= j.
        curvatures = np.triu(products[:, 2 * slots].T)
        change_gram = products[:, 2 * slots + 1]
        scale = float(curvatures[-1, -1] / change_gram[-1, -1])
        alphas = np.linalg.solve(curvatures, gradient_products[2 * slots])
        residuals = scale * (gradient_products[2 * slots + 1] - change_gram @ alphas)
        coefficients = np.zeros(len(self._vectors), np.float32)
        coefficients[2 * slots] = np.linalg.solve(
            curvatures.T, residuals - curvatures.diagonal() * alphas
        )
        coefficients[2 * slots + 1] = scale * alphas
        return (coefficients @ self._vectors - scale * gradient).astype(np.float64)
