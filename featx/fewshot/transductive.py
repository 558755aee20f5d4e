"""Learn from unlabelled images too, and still end with a linear model that takes new ones."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from featx.arrays import Floats, Ints, Rows, sample
from featx.fewshot.calibration import Fitted, best_scale, caution, fit_linear, surprise
from featx.fewshot.linear import Linear, softmax
from featx.fewshot.solvers import Problem
from featx.search.graph import DIMENSIONS, Projection, smooth, whitened

_OUTPUT_DIMENSIONS = 256
_ROUNDS = 3
_SHARPNESS = 3
_KEEP_FIRST_SCORES = 0.4
_SHARES = np.linspace(0, 1, 11)


class Neighbourhood:
    """How the `usable` rows lie to each other. No label goes into it, so all draws share it."""

    def __init__(self, rows: Rows, usable: Ints) -> None:
        self._rows, self.usable = rows, usable
        self._projection = Projection.of(rows, _OUTPUT_DIMENSIONS, usable)
        self._components = self._projection.apply(rows, usable)
        points = whitened(self._components)
        # Smoothing blurs small classes, so each image's own position stays in view.
        self._points = np.hstack([smooth(points), 0.5 * points])
        self._points -= self._points.mean(0)

    def improve(self, plain: Fitted, problem: Problem, method: str) -> Fitted:
        """Blend `plain` with a model of the guessed labels, as far as held-out labels bear out."""
        known = np.searchsorted(self.usable, problem.positions[problem.core])
        weights = self._from_guesses(method, known, problem.labels)
        projected = (self._projection.basis @ weights).T
        guessed = Linear(projected, -projected @ self._projection.centre)
        usual = self._usual_scale(plain.model, guessed)
        if not plain.folds:
            return plain._replace(model=guessed.scaled(usual))
        held_scores = np.vstack(
            [
                self._components[known[held]]
                @ self._from_guesses(method, known[kept], problem.labels[kept])
                for kept, held in plain.folds
            ]
        )
        scale = best_scale(held_scores, plain.held_labels, usual)

        def blend(share: float) -> Floats:
            return share * scale * held_scores + (1 - share) * plain.held_scores

        # Guesses are worth most where labels are few, which is where few can be held out.
        expected = min(1, 3 * len(guessed.biases) / len(known))
        share = min(
            _SHARES,
            key=lambda share: (
                surprise(blend(share), plain.held_labels) + 8 * (share - expected) ** 2
            ),
        )
        final = best_scale(blend(share), plain.held_labels, usual=1)
        final *= caution(problem.labels, plain.held_labels)
        model = guessed.scaled(share * scale) + plain.model.scaled(1 - share)
        return plain._replace(model=model.scaled(final), held_scores=blend(share) * final)

    def _from_guesses(self, method: str, known: Ints, labels: Ints) -> Floats:
        """Weights on the components, for scores with a spread of about 1."""
        start = fit_linear(Problem(self._points, known, labels), method).model
        scores = first = _standardised(start(self._points))
        for _ in range(_ROUNDS):
            beliefs = softmax(_SHARPNESS * scores)
            beliefs[known] = labels[:, None] == np.arange(beliefs.shape[1])
            # Dividing by its total gives each class the same say, however many images it draws.
            scores = self._points @ _ridge(self._points, beliefs / beliefs.sum(0), 1 / DIMENSIONS)
            scores = _standardised(scores / np.sqrt(scores.std(0) + 1e-20))
            scores = _KEEP_FIRST_SCORES * first + (1 - _KEEP_FIRST_SCORES) * scores
        return _ridge(self._components, scores, 0.1 * float(np.mean(self._components**2)))

    def _usual_scale(self, plain: Linear, guessed: Linear) -> float:
        """The scale whose mean confidence is the accuracy that can be expected without labels.

        That rises with how clearly the images fall into classes, and with how often the two models
        agree. The constants are fitted on the development sets.
        """
        few = self._rows[self.usable[sample(len(self.usable), 1000)]]
        scores = guessed(few)

        def confidence(scale: float) -> float:
            return float(softmax(scores * scale).max(1).mean())

        agreement = (scores.argmax(1) == plain(few).argmax(1)).mean()
        signs = logit(np.clip([agreement, confidence(1.3 / (scores.std() or 1))], 0.02, 0.98))
        accuracy = np.clip(expit(signs @ [0.5, 1.32] - 0.66), confidence(0.5), confidence(5))
        return float(brentq(lambda scale: confidence(scale) - accuracy, 0.5, 5, xtol=1e-2))


def fit_rows(rows: Rows, labels: Ints, copies: Ints, method: str) -> tuple[Problem, Fitted]:
    """A calibrated model. Any rows after the labelled ones are learned from too."""
    problem = Problem(rows, np.arange(len(labels)), labels)
    fitted = fit_linear(problem, method, copies)
    if rows.shape[0] > len(labels):
        fitted = Neighbourhood(rows, np.arange(rows.shape[0])).improve(fitted, problem, method)
    return problem, fitted


def _ridge(inputs: Floats, targets: Floats, penalty: float) -> Floats:
    covariance = inputs.T @ inputs / len(inputs) + (penalty + 1e-12) * np.eye(inputs.shape[1])
    return np.linalg.solve(covariance, inputs.T @ targets / len(inputs)).astype(np.float32)


def _standardised(scores: Floats) -> Floats:
    centred = scores - scores.mean(0)
    return centred / (centred.std() or 1)
