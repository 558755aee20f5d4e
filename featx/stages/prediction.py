"""`predict`."""

import os
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featx.analysis.predictions import prediction_table
from featx.arguments import checked
from featx.console import counted, note, progress
from featx.errors import FeatxError, option, require_at_least, some
from featx.extraction.inputs import named_images, vectors_like
from featx.fewshot.classifier import Classifier
from featx.files import PathLike
from featx.images.sorting import Destination
from featx.images.sources import as_list
from featx.labelling.folders import Layout
from featx.stages.snapshots import open_snapshot
from featx.store import is_store


@checked
def predict(
    classifier: Classifier | PathLike,
    source: Any,
    *,
    min_confidence: float = 0,
    reject_unknown: bool = False,
    top: int = 1,
    copy_to: PathLike | None = None,
    link_to: PathLike | None = None,
    weights: PathLike | None = None,
    device: str = "auto",
) -> pd.DataFrame:
    """Label images. Those that cannot be read are skipped and listed.

    Where images have labels already, a note says how many it got right.

    Parameters
    ----------
    classifier
        What `fit` returned, or its file.
    source
        A store, a folder, an image or a list of images.
    min_confidence
        Below this, the label is "".
    reject_unknown
        For an image that is not `familiar`, the label is "".
    top
        Also give the next likeliest classes, as `label_2`, `confidence_2` and so on.
    copy_to, link_to
        A new folder in which to put a copy of each image, or a link to it, under its class.
        Images without a label go into `unsorted`.
    weights
        The model's weights, if their file has moved.
    device
        As for `extract`.

    Returns
    -------
    pandas.DataFrame
        Columns `path`, `label`, `confidence` and `familiar`, which is false for an image unlike
        every label.

    Examples
    --------
    >>> featx.predict(classifier, "cat.jpg")["path"].tolist()
    ['cat.jpg']
    """
    if not 0 <= min_confidence <= 1:
        raise FeatxError(f"{option('min_confidence')} lies between 0 and 1, not {min_confidence}.")
    require_at_least("top", top, 1)
    model = Classifier.of(classifier)
    if reject_unknown and model.head.familiarity is None and model.name_shares:
        raise FeatxError(
            f"{option('reject_unknown', True)} needs labels of every class, and this classifier "
            "knows some by name alone. Label a few images of each, or name the other things that "
            "your pictures show as classes too."
        )
    if reject_unknown and model.head.familiarity is None:
        raise FeatxError(
            f"This classifier is from an older featx, and {option('reject_unknown', True)} needs "
            "a threshold that it lacks. Fit it again."
        )
    destination = Destination.chosen(copy_to, link_to)
    if is_store(source):
        with open_snapshot(source) as snapshot:
            store, images = snapshot.store, snapshot.images
            files = list(map(store.file_of, images.paths)) if destination else []
            if destination:
                destination.check(files, [store.source, store.path])
            table = prediction_table(snapshot, model, top)
        labels, splits = images.labels, images.splits
    else:
        given = as_list(source)
        names, files = named_images(given)
        if destination:
            destination.check(
                files, [Path(one) for one in given if isinstance(one, str | os.PathLike)]
            )
        table = _predict_images(model, names, files, top, weights, device)
        layout = Layout().over(names)
        labels, splits = (
            np.array([tell(names[at]) for at in table.index], object)
            for tell in (layout.label, layout.split)
        )
    _note_accuracy(table, labels, splits, model.classes)
    is_rejected = (table["confidence"] < min_confidence) | (
        bool(reject_unknown) & ~table["familiar"]
    )
    table.loc[is_rejected, "label"] = ""
    if destination:
        destination.fill([files[at] for at in table.index], table["label"].tolist())
    return table.reset_index(drop=True)


def _note_accuracy(
    table: pd.DataFrame, labels: np.ndarray, splits: np.ndarray, classes: list[str]
) -> None:
    known, right = pd.Series(labels).isin(classes).to_numpy(), table["label"].to_numpy() == labels

    def share(among: np.ndarray) -> str:
        return f"{right[among].sum():,} of {among.sum():,} ({right[among].mean():.1%})"

    if (in_test := known & (splits == "test")).any():
        note(f"Right on {share(in_test)} labelled images in the test split.")
    if (others := known & ~in_test).any():
        note(
            f"Right on {share(others)} {'other ' if in_test.any() else ''}labelled images, of "
            "which it may have learned some."
        )
    if known.any() and len(foreign := labels[~known & (labels != "")]):
        note(
            f"{counted(len(foreign), 'image')} left out of that, for a class that it lacks: "
            f"{some(sorted(set(foreign)))}."
        )


def _predict_images(
    classifier: Classifier,
    names: list[str],
    images: list[Any],
    top: int,
    weights: PathLike | None,
    device: str,
) -> pd.DataFrame:
    """Indexed by position in `images`."""
    results = enumerate(vectors_like(classifier.spec, images, weights, device))
    tables, skipped = [], []
    with progress("Predicting", len(images)) as bar:
        while batch := list(islice(results, 64)):
            read = []
            for at, result in batch:
                if isinstance(result, np.ndarray):
                    read.append((at, result))
                elif result.is_picture:
                    skipped.append(f"{names[at]}: {result}")
            if read:
                positions, vectors = zip(*read, strict=True)
                paths, rows = (
                    [names[at] for at in positions],
                    classifier.described(np.stack(vectors)),
                )
                tables.append(classifier.table(paths, rows, top).set_axis(list(positions)))
            bar.update(len(batch))
    if images and not tables:
        raise FeatxError("No image can be read:\n  " + some(skipped or names, 10, "\n  "))
    if skipped:
        note(f"Skipped {counted(len(skipped), 'file')}:\n  " + "\n  ".join(skipped))
    return pd.concat(tables) if tables else classifier.table([], np.empty((0, 1)), top)
