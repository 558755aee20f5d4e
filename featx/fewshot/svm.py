"""One binary SVM on a precomputed Gram matrix."""

from typing import NamedTuple

import numpy as np
from sklearn.svm import _libsvm

from featx.arrays import Floats, Ints, Mask

_CACHE_MEGABYTES, _MAX_ITERATIONS = 64, 10**6


class DualSolution(NamedTuple):
    support_indices: Ints
    coefficients: Floats
    bias: float


def fit_binary_svm(
    gram: Floats, is_positive: Mask, sample_weights: Floats, c: float, tolerance: float
) -> DualSolution:
    """Return the solution of `SVC(kernel="precomputed", C=c, tol=tolerance)`.

    `gram` and `sample_weights` are C-contiguous float64. This calls the libsvm binding behind
    `SVC`, whose validation holds the GIL for about 1 ms a fit: longer than a small fit takes.
    """
    _libsvm.set_verbosity_wrap(0)
    support_indices, _, _, coefficients, biases, *_ = _libsvm.fit(
        gram,
        is_positive.astype(np.float64),
        kernel="precomputed",
        C=c,
        tol=tolerance,
        sample_weight=sample_weights,
        cache_size=_CACHE_MEGABYTES,
        max_iter=_MAX_ITERATIONS,
    )
    # libsvm's decision function is positive for the lower label.
    return DualSolution(support_indices, -coefficients[0], -biases[0])
