"""`info`, and the notes that any command gives about a store's state."""

import os
from pathlib import Path
from typing import Any

from featx.arguments import checked, require_type
from featx.console import note
from featx.errors import command
from featx.files import PathLike
from featx.images.find import as_text
from featx.images.remote import is_gone
from featx.models.spec import FeatureSpec
from featx.search.index_file import describe_index
from featx.store import LabelHistory, Store


@checked
def info(store: Any) -> dict[str, Any]:
    """Describe a store or a classifier.

    Parameters
    ----------
    store
        A store, a classifier, or the path of either.

    Returns
    -------
    dict
        The counts `images`, `labelled`, `classes` and `missing_labels`; how the vectors were made;
        the `source` and its `exclude` patterns; the `skipped` files, each with its reason; and the
        `index`. For a classifier: its `method`, its `classes` with the `labels` of each, the
        `held_out` accuracy, any `name_shares`, and the model whose vectors it takes.

    Examples
    --------
    >>> featx.info(store)["dimensions"]
    4096
    """
    if is_classifier(store):
        return _describe_classifier(store)
    require_type("store", store, Store | PathLike)
    store = open_store(store)
    note_if_moved(store)
    with store.consistent():
        spec, source, counts = store.spec, store.source, store.label_counts()
        unlabelled = counts.pop("", 0)
        return {
            "images": unlabelled + sum(counts.values()),
            "labelled": sum(counts.values()),
            "classes": len(counts),
            "missing_labels": sum(bool(picture.label) for picture in LabelHistory(store).away()),
            "dimensions": store.dimensions,
            **_describe_model(spec),
            "precision": " and ".join(store.precisions),
            "fingerprint": spec.fingerprint,
            "source": source and as_text(str(source)),
            "exclude": store.exclude,
            "labels_from": "folders" if store.layout.names_classes else "file",
            "complete": store.complete,
            "format_version": store.format_version,
            "skipped": store.skipped(),
            "index": describe_index(store),
        }


def is_classifier(given: object) -> bool:
    """A store is a folder, and a classifier is a file."""
    if isinstance(given, str | os.PathLike):
        return Path(given).expanduser().is_file()
    return hasattr(given, "predict_proba")


def _describe_classifier(given: Any) -> dict[str, Any]:
    from featx.fewshot.classifier import Classifier  # `info` on a store needs no pandas

    classifier = Classifier.of(given)
    (right, tested), counts = classifier.held_out, classifier.label_counts
    shares = classifier.name_shares
    return {
        "method": classifier.method,
        "classes": classifier.classes,
        "labels": counts and dict(zip(classifier.classes, counts, strict=True)),
        **({"name_shares": dict(zip(classifier.classes, shares, strict=True))} if shares else {}),
        "held_out": {"right": right, "tested": tested},
        "rejects_unknown": classifier.head.familiarity is not None,
        **_describe_model(classifier.spec),
        "fingerprint": classifier.spec.fingerprint,
    }


def _describe_model(spec: FeatureSpec) -> dict[str, Any]:
    weights = spec.weights and as_text(spec.weights)
    return {"model": spec.model, "weights": weights, "layer": spec.layer, "view": spec.view}


def open_store(store: Store | PathLike) -> Store:
    store = Store.of(store)
    if not store.complete:
        note(
            f"{store.path.name} may lack images: its extraction is running or was interrupted. "
            f"{command('extract')} finishes it."
        )
    return store


def note_if_moved(store: Store) -> None:
    source = store.source
    if source and is_gone(source):
        note(
            f"The images are no longer in {source}. Point the store at their new place with "
            f"{command('extract', 'NEW_FOLDER', 'STORE')}; the vectors are reused."
        )
