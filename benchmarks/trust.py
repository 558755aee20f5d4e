"""Classifiers on uneven labels, and on images of no known class."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score

import featx
from benchmarks.common import SUBSETS, caltech, pool5
from benchmarks.draws import draw, fit_on
from featx.arrays import rank_within
from featx.fewshot.calibration import calibration_error
from featx.fewshot.solvers import METHODS

_MODELS = ("pool5", "dinov2")


@cache
def _store(name, model):
    source = caltech() if name == "caltech101" else SUBSETS / "eurosat-3000"
    if model == "pool5":
        return pool5(source, f"runs/{name}/alexnet.featx")
    return featx.extract(source, f"runs/{name}/{model}.featx", model=model)


def _uneven_draw(store, few, method, seed):
    """Accuracy with all the labels and with each class cut to `few`, and the calibration error."""
    labels = store.listing().labels
    classes, numbers = np.unique(labels, return_inverse=True)
    is_rare = np.random.default_rng(seed).permutation(len(classes)) % 2 == 1
    drawn = np.random.default_rng(seed).permutation(draw(labels, 30, seed))
    is_first = rank_within(numbers[drawn]) < few
    uneven = np.sort(drawn[is_first | ~is_rare[numbers[drawn]]])
    test = np.setdiff1d(np.arange(len(labels)), uneven)
    found, cut = (
        featx.predict(fit_on(store, train, method=method), store).iloc[test]
        for train in (uneven, np.sort(drawn[is_first]))
    )
    accuracies = [balanced_accuracy_score(labels[test], one["label"]) for one in (found, cut)]
    right = found["label"].to_numpy() == labels[test]
    return *accuracies, calibration_error(found["confidence"].to_numpy(), right)


def uneven():
    rows, gains = [], {method: [] for method in METHODS}
    for name, model, few in product(("caltech101", "eurosat"), _MODELS, (1, 3)):
        cells, errors = [], []
        for method in METHODS:
            draws = [_uneven_draw(_store(name, model), few, method, seed) for seed in range(3)]
            found, cut, error = 100 * np.mean(draws, axis=0)
            gains[method].append(found - cut)
            cells.append(f"{found:.1f} against {cut:.1f}")
            errors.append(f"{error:.0f}")
        rows.append([f"{name}, {model}", few, *cells, ", ".join(errors)])
    rows.append(["Mean gain", "", *(f"{np.mean(gains[method]):.1f}" for method in METHODS), ""])
    return ["", "Labels of a rare class", "SVM", "Logistic regression", "Calibration errors"], rows


def _foreign_draw(store, method, seed):
    labels = store.listing().labels
    classes = sorted(set(labels) - {"BACKGROUND_Google"})
    is_known = np.isin(labels, np.random.default_rng(seed).choice(classes, 5, replace=False))
    train = np.intersect1d(draw(labels, 20, seed), np.flatnonzero(is_known))
    table = featx.predict(fit_on(store, train, method=method), store).assign(truth=labels)
    known, foreign = table[is_known].drop(index=train), table[~is_known]
    right = (known["label"] == known["truth"]).to_numpy()
    return {
        "Foreign with a confidence of 0.8": (foreign["confidence"] >= 0.8).mean(),
        "Known kept": known["familiar"].mean(),
        "Foreign rejected": 1 - foreign["familiar"].mean(),
        "Calibration error on the known": calibration_error(known["confidence"].to_numpy(), right),
    }


def foreign():
    rows = []
    for model, method in product(_MODELS, METHODS):
        store = _store("caltech101", model)
        means = pd.DataFrame(_foreign_draw(store, method, seed) for seed in range(20)).mean()
        rows.append([f"{model}, {method}", *(f"{100 * value:.1f}" for value in means)])
    return ["", *means.index], rows
