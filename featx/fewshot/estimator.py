"""featx's classifier as a scikit-learn estimator."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from featx.arrays import Floats, Mapped, blocks
from featx.errors import FeatxError, require_choice
from featx.fewshot.descriptors import describe
from featx.fewshot.familiarity import with_familiarity
from featx.fewshot.linear import Head
from featx.fewshot.solvers import METHODS
from featx.fewshot.transductive import fit_rows

_FEWEST_COLUMNS_TO_NORMALISE = 16


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """The calibrated linear classifier behind `fit`, for any matrix.

    It centres and scales the rows, gives rare classes the same chance as common ones, and scales
    its scores on labels held out in turn, so that a probability of 0.8 is right about 80% of the
    time. With `normalise`, a row unlike every label gets nearly even probabilities.

    Parameters
    ----------
    method
        "svm", one against the rest, or "logreg".
    normalise
        Give each row a signed square root and unit length, which suits a network's activations.
        "auto" does so from 16 columns on: with fewer, a row's length says too much to lose.
    feature_shape
        (channels, height, width), if each row is a flattened map such as `pool5`. Its mean over
        space is then used too, as `fit` does.

    Attributes
    ----------
    classes_
        The labels, in the order of the columns of `predict_proba`.
    held_out_
        Of the labels that were held out in turn, how many were found, and their number.

    Examples
    --------
    >>> model = featx.FewShotClassifier().fit(store.features(), store.to_frame()["label"])
    >>> model.predict_proba(store.features()).shape == (len(store), len(model.classes_))
    True
    """

    def __init__(
        self,
        method: str = "svm",
        *,
        normalise: bool | str = "auto",
        feature_shape: tuple[int, ...] | None = None,
    ) -> None:
        self.method = method
        self.normalise = normalise
        self.feature_shape = feature_shape

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        copies: ArrayLike | None = None,
        unlabelled: ArrayLike | None = None,
    ) -> "FewShotClassifier":
        """Learn from the rows of `X`.

        Parameters
        ----------
        X
            Shaped (images, dimensions).
        y
            A label for each row. Rows whose label is "", as in `Store.to_frame`, are left out.
        copies
            A number for each row, equal for copies of one picture. They are held out together.
            By default only equal rows count as copies.
        unlabelled
            Further rows to learn from, as `fit` does with `transductive`.

        Returns
        -------
        FewShotClassifier
            Itself.

        Examples
        --------
        >>> featx.FewShotClassifier().fit([[0, 1], [1, 0]], ["a", "b"]).classes_.tolist()
        ['a', 'b']
        """
        rows, labels = validate_data(self, X, y, dtype=np.float32)
        if labels.dtype == object and any(label is None for label in labels):
            raise ValueError('y holds None. Leave out those rows, or give them the label "".')
        # Each label is passed twice: scikit-learn warns of a regression problem when the class
        # count exceeds half the row count, which is normal with one label per class.
        check_classification_targets(np.repeat(labels, 2))
        if copies is None:
            first: dict[int, int] = {}
            copies = [first.setdefault(hash(row.tobytes()), at) for at, row in enumerate(rows)]
        check_consistent_length(rows, copies)
        if labels.dtype.kind in "OU" and not (known := labels != "").all():
            rows, labels, copies = rows[known], labels[known], np.asarray(copies)[known]
        if unlabelled is not None:
            more = validate_data(self, unlabelled, dtype=np.float32, reset=False)
            rows = np.vstack([rows, more])
        require_choice("method", self.method, METHODS)
        self.classes_, numbers = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(
                f"At least two classes are needed, and y has {len(self.classes_)} class."
            )
        problem, fitted = fit_rows(
            Mapped(rows, self._described), numbers, np.asarray(copies), self.method
        )
        self.held_out_ = int(fitted.right.sum()), len(fitted.right)
        self.head_ = (
            with_familiarity(problem, fitted) if self._normalises(rows) else Head(fitted.model)
        )
        return self

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The likeliest class of each row.

        Parameters
        ----------
        X
            Shaped (images, dimensions).

        Returns
        -------
        numpy.ndarray
            Shaped (images,).

        Examples
        --------
        >>> featx.FewShotClassifier().fit([[0, 1], [1, 0]], ["a", "b"]).predict([[0, 2]]).tolist()
        ['a']
        """
        best = self._judged(X)[0].argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Each class's probability.

        Parameters
        ----------
        X
            Shaped (images, dimensions).

        Returns
        -------
        numpy.ndarray
            Shaped (images, classes), in the order of `classes_`.

        Examples
        --------
        >>> featx.FewShotClassifier().fit([[0], [1]], ["a", "b"]).predict_proba([[2]]).shape
        (1, 2)
        """
        return self._judged(X)[1]

    def decision_function(self, X: ArrayLike) -> Floats:
        """The scores behind the probabilities.

        Parameters
        ----------
        X
            Shaped (images, dimensions).

        Returns
        -------
        numpy.ndarray
            Shaped (images, classes). With two classes, the second's lead, shaped (images,).

        Examples
        --------
        >>> featx.FewShotClassifier().fit([[0], [1]], ["a", "b"]).decision_function([[2]]) > 0
        array([ True])
        """
        scores, probabilities = self._judged(X)
        if len(self.classes_) > 2:
            return scores
        # scikit-learn expects this in the order of the probabilities, which unfamiliar rows lower.
        with np.errstate(divide="ignore"):
            odds = np.log(probabilities[:, 1]) - np.log(probabilities[:, 0])
        return np.where(np.isfinite(odds), odds, scores[:, 1] - scores[:, 0])

    def _judged(self, X: ArrayLike) -> list[Floats]:
        check_is_fitted(self)
        rows = validate_data(self, X, dtype=np.float32, reset=False)
        # In float64, so that rounding does not make a row's score depend on the rows beside it.
        described = (self._described(block.astype(np.float64)) for _, block in blocks(rows))
        parts = [self.head_.judge(block)[:2] for block in described]
        return [np.concatenate(part) for part in zip(*parts, strict=True)]

    def _described(self, rows: Floats) -> Floats:
        shape = tuple(np.ravel(self.feature_shape or rows.shape[1:]).tolist())
        if np.prod(shape) != rows.shape[1]:
            raise FeatxError(f"feature_shape {shape} does not fit {rows.shape[1]} columns.")
        return describe(rows, shape) if self._normalises(rows) else rows

    def _normalises(self, rows: Floats) -> bool:
        if self.normalise not in (True, False, "auto"):
            raise FeatxError(f"normalise must be True, False or 'auto', not {self.normalise!r}.")
        is_wide = rows.shape[1] >= _FEWEST_COLUMNS_TO_NORMALISE
        return is_wide if self.normalise == "auto" else bool(self.normalise)
