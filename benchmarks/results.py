"""python -m benchmarks.results [SECTION...] rewrites results/ and the tables in docs/results.md."""

import os
import shutil
import warnings
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score

import featx
from benchmarks import audits, choosing, spot_checks, subsets, trust, words
from benchmarks import labels as label_benchmarks
from benchmarks.common import (
    SHARED,
    SUBSETS,
    WORK,
    caltech,
    caltech_pool5,
    fresh,
    pool5,
    run_sections,
    standin,
    table,
    vectors_of,
)
from benchmarks.depths import FORMS, resaved
from benchmarks.draws import draw, fit_on, labels_file, score

_SHOTS, _DRAWS = (1, 5, 20), range(3)
_TEACHINGS = {"Caltech-101": "teach-caltech101", "CIFAR-10": "teach-cifar10"}


def run_pipeline(name):
    accuracy = featx.run(f"pipelines/{name}.toml", f"runs/{name}")
    Path("results", name).mkdir(parents=True, exist_ok=True)
    for stem, suffix in product(("accuracy", "training"), ("csv", "png")):
        if (file := Path("runs", name, f"{stem}.{suffix}")).exists():
            shutil.copy(file, Path("results", name))
    return accuracy


def curves(name):
    accuracy = run_pipeline(name)
    is_baseline = accuracy["features"].isin(["pixels", "hog"])
    best = accuracy[is_baseline].groupby(["features", "shots"], sort=False)["accuracy"].idxmax()
    shown = pd.concat([accuracy[~is_baseline], accuracy.loc[best].assign(method="better method")])
    rows = [
        [
            f"{features}, {method}",
            *(f"{100 * row.accuracy:.1f} ± {100 * row.ci95:.1f}" for row in line.itertuples()),
            f"{100 * line['precision_at_10'].iloc[0]:.1f}",
            ", ".join(f"{100 * error:.0f}" for error in line["calibration_error"].dropna()),
        ]
        for (features, method), line in shown.groupby(["features", "method"], sort=False)
    ]
    header = ["Labels per class", *map(str, shown["shots"].unique())]
    header += ["Precision@10", "Calibration errors"]
    return f"{table(header, rows)}\n\n![The curves](../results/{name}/accuracy.png)"


def trainings():
    rows = []
    for name in (
        "cifar100-to-cifar10",
        "small-folder",
        "alexnet-paper",
        "alexnet-mini",
        "lenet5",
    ):
        run_pipeline(name)
        for weights, history in pd.read_csv(f"results/{name}/training.csv").groupby("weights"):
            first, last = history.iloc[0], history.iloc[-1]
            rows.append(
                [
                    f"[{name}](../results/{name}/training.png)"
                    + f", {weights}" * (weights != "weights"),
                    len(history),
                    f"{len(history) * history['seconds'].median() / 60:.1f}",
                    f"{first['loss']:.2f} to {last['loss']:.2f}",
                    *(f"{100 * last[key]:.1f}" for key in ("top1", "val_top1", "val_top5")),
                ]
            )
    header = [
        "Pipeline",
        "Epochs",
        "Minutes",
        "Loss",
        "Training top-1",
        "Validation top-1",
        "Top-5",
    ]
    return table(header, rows)


def teaching_gains():
    return choosing.gains({name: run_pipeline(file) for name, file in _TEACHINGS.items()})


def saved(name, header, rows):
    pd.DataFrame(rows, columns=header).to_csv(f"results/{name}.csv", index=False)
    return table(header, rows)


@cache
def default_accuracy(path, shots):
    store = featx.Store(path)
    draws = [draw(store.listing().labels, shots, seed) for seed in _DRAWS]
    return 100 * np.mean([score(fit_on(store, train), store, train) for train in draws])


def usual_accuracy(vectors, labels, train):
    with warnings.catch_warnings(action="ignore"):
        predicted = LogisticRegression().fit(vectors[train], labels[train]).predict(vectors)
    return 100 * balanced_accuracy_score(np.delete(labels, train), np.delete(predicted, train))


def defaults():
    sources = {name: SUBSETS / name for name in ("eurosat-3000", "cifar10-1000", "fashion-2000")}
    rows, gains = [], []
    for name, source in ({"caltech101": caltech()} | sources).items():
        whole = caltech_pool5() if name == "caltech101" else pool5(source, WORK / name)
        vectors = vectors_of(pool5(source, WORK / f"{name}-crop", view="crop"))
        labels, cells = whole.listing().labels, []
        for shots in _SHOTS:
            usual = np.mean(
                [usual_accuracy(vectors, labels, draw(labels, shots, n)) for n in _DRAWS]
            )
            ours = default_accuracy(whole.path, shots)
            gains.append(ours - usual)
            cells.append(f"{ours:.1f} against {usual:.1f}")
        rows.append([name, *cells])
    text = saved("defaults", ["Labels per class", *map(str, _SHOTS)], rows)
    return f"{text}\n\nThe mean gain is {np.mean(gains):.1f} points."


def suggestions():
    store = caltech_pool5()
    paths = store.listing().paths
    picked = featx.suggest(store, 200, labels=labels_file(paths, ""))["path"]
    choices = {"200 suggested": [np.flatnonzero(np.isin(paths, picked))]} | {
        f"{count} at random": [
            np.random.default_rng(n).permutation(len(paths))[:count] for n in range(5)
        ]
        for count in (200, 400, 800)
    }
    rows = [
        [
            name,
            f"{100 * np.mean([score(fit_on(store, train), store, train) for train in draws]):.1f}",
        ]
        for name, draws in choices.items()
    ]
    return saved("suggestions", ["Labels", "Accuracy"], rows)


def depths():
    rows = []
    for form in FORMS:
        store = pool5(
            resaved(SHARED / "data/caltech20", fresh("depth"), form), fresh("depth.featx")
        )
        row = featx.evaluate(store, shots=5, method="svm").query("features == 'pool5'").iloc[0]
        rows.append([form, f"{100 * row.accuracy:.1f} ± {100 * row.ci95:.1f}"])
    return saved("depths", ["Saved as", "Accuracy"], rows)


def uneven():
    return saved("uneven", *trust.uneven())


def foreign():
    return saved("foreign", *trust.foreign())


def names():
    return saved("names", *words.names())


def text_search():
    return saved("text_search", *words.search())


def _audit_table(name):
    return saved(name, *audits.TABLES[name]())


def spot_check():
    return saved("spot_check", *spot_checks.coverage())


def tracking():
    return saved("tracking", *label_benchmarks.tracking())


if __name__ == "__main__":
    os.environ["FEATX_BFLOAT16"] = "0"  # so that every processor gives these figures
    subsets.make()
    standin()
    studies = ("caltech101", "eurosat", "cifar100-to-cifar10", *_TEACHINGS.values())
    sections = {
        one.__name__: one
        for one in (
            trainings,
            teaching_gains,
            choosing.teaching_with_new_labels,
            choosing.layers,
            names,
            text_search,
            uneven,
            foreign,
            defaults,
            suggestions,
            depths,
            tracking,
            spot_check,
        )
    }
    sections |= {name: partial(_audit_table, name) for name in audits.TABLES}
    run_sections("results.md", {name: partial(curves, name) for name in studies} | sections)
