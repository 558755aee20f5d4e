"""From a snapshot's labels, and any names, to a classifier."""

from dataclasses import replace

import numpy as np

from featx.analysis.snapshot import Snapshot
from featx.console import note
from featx.errors import option, some
from featx.fewshot.class_texts import NAMES, Texts
from featx.fewshot.classifier import Classifier
from featx.fewshot.familiarity import with_familiarity
from featx.fewshot.naming import blend, names_alone, stand_ins
from featx.fewshot.splits import draw_shots
from featx.fewshot.transductive import fit_rows


def fit_classifier(
    usable: Snapshot,
    named: list[str],
    texts: Texts | None,
    *,
    method: str,
    shots: int | None,
    transductive: bool,
    seed: int,
) -> Classifier:
    """`named` has the classes in order. Without `texts`, each needs a label."""
    known = usable.labelled if shots is None else _draw(usable.labelled, shots, seed)
    learned = known if texts is None or not len(known) else _filled(known, usable, named, texts)
    if texts is not None and len(set(learned.images.labels)) < 2:
        return _from_names(usable, named, texts, transductive)
    return _from_labels(known, learned, usable if transductive else None, named, texts, method)


def _filled(known: Snapshot, usable: Snapshot, named: list[str], texts: Texts) -> Snapshot:
    """With stand-ins for the classes that have no label, for the others to be set against."""
    names, others = np.array(named, object), usable.unlabelled
    lacking = np.flatnonzero(~np.isin(names, list(set(known.images.labels))))
    if not len(lacking) or not len(others):
        return known
    chosen, classes = stand_ins(texts, others.descriptors_once, lacking)
    labels = known.images.labels_by_path()
    labels |= zip(others.images.paths[chosen], names[classes], strict=True)
    return usable.with_labels(labels).labelled


def _from_names(usable: Snapshot, named: list[str], texts: Texts, transductive: bool) -> Classifier:
    head = names_alone(texts, usable.descriptors_once if transductive else None)
    counts, shares = [0] * len(named), [1.0] * len(named)
    return Classifier(named, NAMES, usable.store.spec, head, (0, 0), counts, shares)


def _from_labels(
    known: Snapshot,
    learned: Snapshot,
    usable: Snapshot | None,
    named: list[str],
    texts: Texts | None,
    method: str,
) -> Classifier:
    """`learned` is `known` with any stand-ins. The other `usable` images are learned from too."""
    rows = _with_unlabelled(learned, usable).descriptors if usable else learned.descriptors_once
    names = np.array(named, object)
    labelled, numbers = np.unique(names.searchsorted(learned.images.labels), return_inverse=True)
    problem, fitted = fit_rows(rows, numbers, learned.copies.leaders, method)
    counts = np.bincount(names.searchsorted(known.images.labels), minlength=len(named))
    if texts is None:
        head, shares, right = with_familiarity(problem, fitted), None, fitted.right
    else:
        head, right = blend(problem, fitted, texts, labelled)
        shares = head.names.shares.tolist() if head.names else [0.0] * len(named)
    if not counts.all():  # stand-ins are too typical to test on, or to set a threshold by
        head, right = replace(head, familiarity=None), right[:0]
    held_out = int(right.sum()), len(right)
    return Classifier(named, method, known.store.spec, head, held_out, counts.tolist(), shares)


def _draw(known: Snapshot, shots: int, seed: int) -> Snapshot:
    if not (shots and len(known)):
        return known.only(np.empty(0, int))
    names, numbers = np.unique(known.images.labels, return_inverse=True)
    drawn = draw_shots(numbers, known.copies.leaders, shots, np.random.default_rng(seed))
    if len(short := names[np.bincount(numbers[drawn]) < shots]):
        note(f"These classes have fewer than {shots} labels, and use all: {some(short)}.")
    return known.only(drawn)


def _with_unlabelled(known: Snapshot, usable: Snapshot) -> Snapshot:
    """`known`, and then one image for each other vector."""
    vector_ids, first = np.unique(usable.images.vector_ids, return_index=True)
    others = usable.images.paths[first[~np.isin(vector_ids, known.images.vector_ids)]]
    if not len(others):
        note(f"Every image is labelled, so {option('transductive', True)} has nothing to add.")
    return usable.at([*known.images.paths, *others])
