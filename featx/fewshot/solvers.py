"""Linear SVMs and logistic regressions, in coordinates that suit their solvers."""

import re
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import linalg
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

from featx.arrays import Floats, Ints, Rows, gather, rank_within
from featx.fewshot.balance import ClassMeans, rebalanced
from featx.fewshot.descent import descend
from featx.fewshot.linear import Linear
from featx.fewshot.logistic import fit_logistic
from featx.fewshot.svm import fit_binary_svm
from featx.files import cores

METHODS = ("svm", "logreg")
# For vectors that are centred and scaled to a mean squared length of 1.
PENALTY = {"svm": 3.0, "logreg": 30.0}
_SOLVED_AT_ONCE = 10_000


class Problem:
    """One set of training vectors. Its costly parts serve every method and fold.

    Of very many labels, `vectors` and `labels` hold the `core`, drawn evenly from the classes.
    Different methods may be solved concurrently, if `rows` is in memory.
    """

    def __init__(self, rows: Rows, positions: Ints, labels: Ints) -> None:
        """Labels count from 0, with no gap."""
        self._rows, self.positions, self._all_labels = rows, positions, labels
        order = np.random.default_rng(0).permutation(len(labels))
        order = order[np.argsort(rank_within(labels[order]), kind="stable")]
        self.core = np.sort(order[: max(_SOLVED_AT_ONCE, labels.max() + 1)])
        self.labels, self.vectors = labels[self.core], gather(rows, positions[self.core])
        self._centre = self.vectors.mean(0)
        self.vectors -= self._centre
        self._scale = float(np.sqrt(np.vecdot(self.vectors, self.vectors).mean())) or 1.0
        self.vectors /= self._scale
        # Not a cached_property: before Python 3.12, all instances would share one lock.
        self._gram: Floats | None = None
        self._gram_lock = threading.Lock()

    def solve(self, method: str, subset: Ints | None = None) -> Linear:
        """A model for `vectors`, from a subset of them or else from every label."""
        chosen: Ints | slice = slice(None) if subset is None else subset
        labels = self.labels[chosen]
        sizes = np.bincount(labels)
        balance = (sizes.mean() / sizes)[labels]
        if method == "logreg":
            with configure_solvers():
                model = self._logistic(chosen, labels, balance)
        else:
            model = Linear(*self._kernel_svm(chosen, labels, balance))
        if subset is None and (unseen := len(self.positions) - len(self.core)):
            model = descend(model, method, PENALTY[method], self._read, self._all_labels, unseen)
        # Rebalancing moves the scores, and a fold's must stand for those of the whole.
        is_uneven = np.ptp(np.bincount(self.labels))
        return rebalanced(model, self.class_means(subset)) if is_uneven else model

    def class_means(self, subset: Ints | None = None) -> ClassMeans:
        return (
            self._all_means if subset is None else ClassMeans.of(self.vectors, self.labels, subset)
        )

    @cached_property
    def _all_means(self) -> ClassMeans:
        return self.class_means(np.arange(len(self.labels)))

    def raw(self, vectors: Floats) -> Floats:
        """Back to rows as they were given."""
        rows = vectors * self._scale
        rows += self._centre
        return rows

    def for_raw_rows(self, model: Linear) -> Linear:
        weights = model.weights / self._scale
        return Linear(weights, model.biases - weights @ self._centre)

    def _read(self, batch: Ints) -> Floats:
        vectors = self._rows[self.positions[batch]] - self._centre
        vectors /= self._scale
        return vectors

    @cached_property
    def _room(self) -> Floats:
        """Fresh memory costs more than filling it, so every SVM uses this."""
        return np.empty(len(self.vectors) ** 2)

    def _gram_of(self, chosen: Ints | slice, buffer: Floats) -> Floats:
        """Return the Gram matrix of the rows `chosen`, written into the float64 `buffer`."""
        with self._gram_lock:
            if self._gram is None:
                self._gram = self.vectors @ self.vectors.T
        positions = np.arange(len(self.vectors))[chosen]
        gram, whole = buffer[: len(positions) ** 2].reshape(len(positions), -1), self._gram

        def fill(start: int) -> None:
            rows = whole[positions[start : start + 64]]
            gram[start : start + 64] = rows if isinstance(chosen, slice) else rows.take(chosen, 1)

        map_on_all_cores(fill, range(0, len(gram), 64), len(gram))
        return gram

    def _kernel_svm(
        self, chosen: Ints | slice, labels: Ints, balance: Floats
    ) -> tuple[Floats, Floats]:
        """One against the rest. All classes share the inner products, the costly part."""
        gram = self._gram_of(chosen, self._room)
        duals = np.zeros((labels.max() + 1, len(self.vectors)), np.float32)
        positions = np.arange(len(self.vectors))[chosen]
        tolerance = 1e-2 if isinstance(chosen, slice) else 0.1  # a fold only sets a scale

        def fit(label: int) -> float:
            solution = fit_binary_svm(gram, labels == label, balance, PENALTY["svm"], tolerance)
            duals[label, positions[solution.support_indices]] = solution.coefficients
            return solution.bias

        # With two classes the second machine would be the first one, reversed.
        machines = range(1, 2) if len(duals) == 2 else range(len(duals))
        biases = np.array(map_on_all_cores(fit, machines, len(gram)), np.float32)
        if len(duals) == 2:
            duals[0], biases = -duals[1], np.hstack([-biases, biases])
        return duals @ self.vectors, biases

    def _logistic(self, chosen: Ints | slice, labels: Ints, balance: Floats) -> Linear:
        vectors = self.vectors[chosen]
        if 2 * len(labels) > vectors.shape[1]:
            return fit_logistic(vectors, labels, balance, PENALTY["logreg"])
        # The solution lies in the span of the n vectors, so n coordinates are as good as d.
        gram = self._gram_of(chosen, np.empty(len(labels) ** 2))
        gram[np.diag_indices_from(gram)] += 1e-4
        # The transpose is the same matrix in LAPACK's order, so it is factored in place.
        factor = linalg.cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False)
        factor = factor.astype(np.float32)
        model = fit_logistic(factor, labels, balance, PENALTY["logreg"])
        duals = linalg.solve_triangular(factor, model.weights.T, lower=True, trans="T")
        return Linear(duals.T.astype(np.float32) @ vectors, model.biases)


def estimate_problem_bytes(label_count: int, dimensions: int) -> int:
    """Estimate the peak memory of a `Problem`: two Gram matrices and three copies of its rows."""
    row_count = min(label_count, _SOLVED_AT_ONCE)
    return 12 * row_count * (row_count + dimensions)


@contextmanager
def configure_solvers() -> Iterator[None]:
    """Ignore scikit-learn's expected warnings, and limit SciPy's BLAS to one thread.

    Both settings are process-wide. To solve on several threads, also enter this around the thread
    pool: each thread then saves and restores equal settings, in whatever order they finish.
    """
    with warnings.catch_warnings(), _scipys_blas().limit(limits=1):
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")  # one label a class
        yield


def map_on_all_cores(
    work: Callable[[Any], Any], items: Sequence[Any], label_count: int
) -> list[Any]:
    """Map `work` over `items`, on threads if the problem has enough labels to gain from them."""
    if label_count <= 500:
        return list(map(work, items))
    with ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(work, items))


@cache
def _scipys_blas() -> ThreadpoolController:
    """SciPy's wheel has a BLAS of its own, whose idle threads hold up NumPy's at every step."""
    libraries = ThreadpoolController()
    files = [library["filepath"] for library in libraries.info()]
    return libraries.select(
        filepath=[file for file in files if re.search("scipy[./]+(dy)?libs", file)]
    )
