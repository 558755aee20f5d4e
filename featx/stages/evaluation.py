"""`evaluate`."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from featx.analysis.accuracy import Design, measure_accuracy
from featx.analysis.maps import prefetch_map
from featx.analysis.named_classes import Naming
from featx.analysis.snapshot import Snapshot, TooFewLabels
from featx.arguments import checked, require_type
from featx.errors import FeatxError, option, require_at_least, require_choice
from featx.fewshot.evaluation import ALL, Shots
from featx.fewshot.solvers import METHODS
from featx.files import PathLike
from featx.labelling.class_names import Names
from featx.labelling.tables import Labels, label_table
from featx.report.content import Report
from featx.report.page import check_report
from featx.stages.reporting import write_report
from featx.stages.snapshots import open_snapshot
from featx.store import Store

_USUAL_REPEATS, _USUAL_EPISODES, _MOST_REPEATS = 5, 200, 1000


@checked
def evaluate(
    store: Store | PathLike | Sequence[Store | PathLike],
    *,
    shots: Shots | Sequence[Shots] | None = None,
    names: "Names | bool | None" = None,
    all_labels: bool = False,
    ways: int | None = None,
    test: Store | PathLike | Sequence[Store | PathLike] | None = None,
    repeats: int | None = None,
    method: str | None = None,
    transductive: bool = False,
    labels: "Labels | None" = None,
    path_column: str | None = None,
    label_column: str | None = None,
    group_by: str | None = None,
    classes: Sequence[str] | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    title: str | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Measure accuracy with few labels, beside pixel and HOG baselines on the same splits.

    Parameters
    ----------
    store
        A store or its path. Several stores of the same images are compared, with the first one's
        labels.
    shots
        Labels per class, by default 1, 5 and 20. "all" cross-validates. A "siglip" store also
        takes 0, for the class names alone, and has it by default.
    names
        As for `fit`. On a "siglip" store each method has a second row, such as "svm + names",
        unless this is False.
    all_labels
        Add a quick "all" row, which estimates the accuracy of `fit`'s classifier. Not with `ways`.
    ways
        Draw this many classes for each episode, with 15 test images of each. `shots` is then 1
        and 5 by default.
    test
        A store whose labelled images to test on, or one for each store.
    repeats
        Random draws for each number of labels: by default 5, or 200 episodes.
    method
        "svm" or "logreg". By default both.
    transductive
        Add rows that also learn from the unlabelled images.
    labels
        For this call alone, labels in place of the store's, as for `fit`.
    path_column, label_column
        The names of those columns in a file or a DataFrame, where featx cannot tell.
    group_by
        "folder", or a column of the labels. Each such group stays on one side of every split.
    classes
        Use only these classes.
    seed
        For the draws.
    out
        A folder for the report and its tables.
    title
        The report's title.
    overwrite
        Replace files that featx did not write.

    Returns
    -------
    pandas.DataFrame
        A row for each `features`, `method` and `shots`, with `accuracy` (the mean over classes),
        `ci95`, `chance`, `calibration_error` and `precision_at_10`.

    Examples
    --------
    >>> featx.evaluate(store, shots=1, method="svm")["features"].tolist()
    ['fc7', 'pixels', 'hog']
    """
    stores, tests = _as_stores(store), [] if test is None else _as_stores(test)
    if tests and len(tests) != len(stores):
        raise FeatxError(f"Give {option('test')} once for each store, in the same order.")
    design = checked_design(shots, repeats, method, group_by, seed, ways)
    if out is not None:
        check_report(Path(out), overwrite)
    table = label_table(labels, path_column, label_column)
    naming = Naming.of(names)
    with ExitStack() as stack:
        snapshots = [stack.enter_context(open_snapshot(stores[0], table, classes))]
        snapshots += [stack.enter_context(open_snapshot(one)) for one in stores[1:]]
        spec = max((one.store.spec for one in snapshots), key=lambda spec: spec.takes_words)
        naming.check(spec, without_labels=0 in (design.shots or []))
        naming, snapshots[0] = naming.over(snapshots[0])
        tested = [stack.enter_context(open_snapshot(one)) for one in tests]
        design = replace(design, all_labels=all_labels, transductive=transductive, naming=naming)
        if out is not None and len(snapshots) == 1:  # of several, the report shows the best
            prefetch_map(snapshots[0])
        try:
            results = measure_accuracy(snapshots, tested, design)
        except TooFewLabels as error:
            if out is not None:
                write_report(Report(title, snapshots, why_no_results=str(error)), out, overwrite)
            raise
        if out is not None:
            write_report(
                Report(title, _best_first(snapshots, results.best), results), out, overwrite
            )
    return results.table


def checked_design(
    shots: Shots | Sequence[Shots] | None,
    repeats: int | None,
    method: str | None,
    group_by: str | None,
    seed: int,
    ways: int | None = None,
) -> Design:
    wanted = parse_shots(shots)
    if ways is not None:
        require_at_least("ways", ways, 2)
        if ALL in (wanted or []):
            raise FeatxError(f"{option('ways')} needs numbers for {option('shots')}, not 'all'.")
    if repeats is None:
        repeats = _USUAL_EPISODES if ways else _USUAL_REPEATS
    require_at_least("seed", seed, 0)
    if not 1 <= repeats <= _MOST_REPEATS:
        raise FeatxError(
            f"{option('repeats')} lies between 1 and {_MOST_REPEATS:,}, not {repeats}."
        )
    if method is not None:
        require_choice("method", method, METHODS)
    return Design(wanted, repeats, [method] if method else METHODS, group_by, seed, ways)


def _as_stores(given: Store | PathLike | Sequence[Store | PathLike]) -> list[Store | PathLike]:
    stores = [given] if isinstance(given, str | os.PathLike | Store) else list(given)
    if not stores:
        raise FeatxError("Give at least one store.")
    for one in stores:
        require_type("Each store", one, Store | PathLike)
    return stores


def _best_first(snapshots: list[Snapshot], best: int) -> list[Snapshot]:
    """The report shows that one's neighbours and clusters, under the first one's labels."""
    images = snapshots[0].images
    labels = images.labels_by_path()
    return [snapshots[best].with_labels(labels), *snapshots[:best], *snapshots[best + 1 :]]


def parse_shots(shots: Shots | Sequence[Shots] | None) -> list[Shots] | None:
    if shots is None:
        return None
    typed = shots.replace(",", " ").split() if isinstance(shots, str) else np.ravel(shots)  # type: ignore
    words = {str(word).strip().lower() for word in typed}
    if not words or not all(word == ALL or word.isdecimal() for word in words):
        raise FeatxError(
            f"{option('shots')} takes whole numbers or 'all', like 1,5,all: not {shots!r}."
        )
    return [*sorted({int(word) for word in words - {ALL}}), *(words & {ALL})]
