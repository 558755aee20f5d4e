"""Fit on chosen images of a labelled store, and score on all the others."""

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score

import featx
from benchmarks.common import WORK
from featx.arrays import rank_within


def draw(labels, shots, seed):
    order = np.random.default_rng(seed).permutation(len(labels))
    return np.sort(order[rank_within(np.unique(labels, return_inverse=True)[1][order]) < shots])


def labels_file(paths, labels):
    WORK.mkdir(parents=True, exist_ok=True)
    pd.DataFrame({"path": paths, "label": labels}).to_csv(WORK / "labels.csv", index=False)
    return WORK / "labels.csv"


def fit_on(store, train, **options):
    chosen = store.listing().only(train)
    return featx.fit(store, labels=dict(zip(chosen.paths, chosen.labels, strict=True)), **options)


def score(classifier, store, train):
    truth, predicted = store.listing().labels, featx.predict(classifier, store)["label"].to_numpy()
    return balanced_accuracy_score(np.delete(truth, train), np.delete(predicted, train))
