"""Fitting, evaluating and training, beside plain scikit-learn and torchvision."""

import subprocess
import sys
import warnings
from functools import partial
from itertools import product

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.svm import LinearSVC
from sklearn.utils.extmath import randomized_svd

import featx
from benchmarks.common import (
    PEER,
    SHARED,
    SUBSETS,
    WORK,
    caltech_pool5,
    fresh,
    median_seconds,
    pool5,
    require,
    run,
    table,
    timed,
    vectors_of,
)
from benchmarks.draws import draw, fit_on, score
from benchmarks.searching import real_store
from featx.analysis.snapshot import Snapshot
from featx.arrays import leading_directions, unit_length
from featx.fewshot.baselines import baselines
from featx.fewshot.solvers import PENALTY


def plain_accuracy(model, rows, labels, train):
    """The seconds that the fit takes, and the accuracy. Centred and scaled as featx does it."""
    rows = rows - rows[train].mean(0)
    rows /= np.sqrt((rows[train] ** 2).sum(1).mean())
    test = np.setdiff1d(np.arange(len(labels)), train)
    with warnings.catch_warnings(action="ignore"):
        seconds = timed(lambda: model.fit(rows[train], labels[train]))[0]
    return seconds, balanced_accuracy_score(labels[test], model.predict(rows[test]))


def _timed_row(work, ours, found, peer, theirs, expected):
    cells = f"{ours:.1f} s, {found:.1%}", f"{peer}: {theirs:.1f} s, {expected:.1%}"
    return [work, *cells, f"{theirs / ours:.1f}x"]


def rate_row(work, ours, theirs):
    cells = f"{ours:,.0f} images/s", f"torchvision loop: {theirs:,.0f} images/s"
    return [work, *cells, f"{ours / theirs:.1f}x"]


def svm():
    store = caltech_pool5()
    listing = store.listing()
    train, rows = draw(listing.labels, 30, seed=0), Snapshot.of(store).descriptors[:]
    theirs, expected = plain_accuracy(LinearSVC(), rows, listing.labels, train)
    fit_on(store, draw(listing.labels, 1, seed=0))  # the imports
    ours, classifier = timed(lambda: fit_on(store, train))
    found = score(classifier, store, train)
    require(found > expected - 0.005, f"accuracy {found} and {expected}")
    return _timed_row(
        "SVM fit, 102 classes × 30 labels", ours, found, "`LinearSVC`", theirs, expected
    )


def plain_sweep(store):
    listing = store.listing()
    sets = {"pool5": Snapshot.of(store).descriptors} | baselines(
        store.thumbnails(listing.vector_ids)
    )
    models = LinearSVC(), LogisticRegression(C=PENALTY["logreg"])
    accuracies = []
    for rows in (lazy[:] for lazy in sets.values()):
        for shots, seed, model in product((1, 5, 20), range(5), models):
            train = draw(listing.labels, shots, seed)
            accuracies.append(plain_accuracy(model, rows, listing.labels, train)[1])
    return np.mean(accuracies)


def sweep():
    store = pool5(SHARED / "data/caltech20", WORK / "caltech20")
    featx.evaluate(store, shots=1, repeats=1)  # the imports
    theirs, expected = timed(lambda: plain_sweep(store))
    ours, found = timed(lambda: featx.evaluate(store)["accuracy"].mean())
    require(found > expected - 0.015, f"mean accuracy {found} and {expected}")
    return _timed_row(
        "`evaluate`, 20 classes × 40 images", ours, found, "scikit-learn", theirs, expected
    )


def training(folder=SUBSETS / "dev-cifar100", device="cpu"):
    theirs = float(run(*PEER, "train", folder, device).output)
    history = featx.train(folder, WORK / "w.safetensors", epochs=2, batch_size=128, device=device)
    ours = history["images_per_second"].iloc[-1]
    return rate_row("Training `alexnet-small`", ours, theirs)


def training_beside_a_busy_process():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            return ["The same beside one busy process", *training()[1:]]
        finally:
            busy.kill()


def randomised_svd():
    """featx's own beside scikit-learn's, at the same oversampling and number of passes."""
    vectors, rows = unit_length(vectors_of(real_store("10000"))[:4096]), []
    for count in (128, 511):

        def theirs(count=count):
            options = {"n_oversamples": count // 8 + 8, "n_iter": 2, "random_state": 0}
            return randomized_svd(vectors, count, **options)[2].T

        cells = []
        for find in (partial(leading_directions, vectors, count), theirs):
            kept = np.square(vectors @ find()).sum(1).mean()
            cells.append(f"{median_seconds(find, 5):.2f} s, {kept:.2%}")
        rows.append([count, *cells])
    return table(["Directions", "featx", "scikit-learn"], rows)


def learning():
    return table(
        ["Work", "featx", "Peer", "Speed"],
        [svm(), sweep(), training(), training_beside_a_busy_process()],
    )


def _made_store(count, classes=1000, dimensions=4096):
    random = np.random.default_rng(0)
    centres = random.standard_normal((classes, dimensions), np.float32)
    labels = np.arange(count) % classes
    features = centres[labels] + 5 * random.standard_normal((count, dimensions), np.float32)
    np.savez(WORK / "made.npz", features=features, labels=labels)
    return featx.import_(WORK / "made.npz", fresh("made.featx"))


def cliffs():
    """Where one more label could change the work."""
    store, rows = _made_store(12_001), []
    for count in (10_000, 10_001):
        seconds, classifier = timed(partial(fit_on, store, np.arange(count)))
        right = (classifier.predict(store) == store.listing().labels)[10_001:]
        rows.append(
            [f"`fit`, 1,000 classes, {count:,} labels", f"{seconds:.1f}", f"{right.mean():.1%}"]
        )
    table_of = (store := caltech_pool5()).to_frame()
    sizes = table_of.groupby("label")["path"].transform("size")
    chosen = table_of[sizes >= 99].reset_index(drop=True)
    for name, typos in (("no typo", 0), ("one mistyped label", 1), ("the same typo twice", 2)):
        labels = chosen.assign(label=chosen["label"].mask(chosen.index < typos, "typo"))
        seconds, found = timed(partial(featx.evaluate, store, labels=labels))
        accuracy = found.query("features == 'pool5' and shots == 20")["accuracy"].iloc[0]
        rows.append(
            [f"`evaluate`, {len(labels):,} photos, {name}", f"{seconds:.1f}", f"{accuracy:.1%}"]
        )
    return table(["Work", "Seconds", "Accuracy"], rows)
