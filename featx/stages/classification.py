"""`fit`."""

from collections.abc import Sequence

import numpy as np

from featx.analysis.named_classes import Naming
from featx.arguments import checked
from featx.console import counted, note, show_activity
from featx.errors import command, option, require_at_least, require_choice, some
from featx.fewshot.classifier import Classifier
from featx.files import PathLike, check_output
from featx.labelling.class_names import Names
from featx.labelling.tables import Labels, label_table
from featx.stages.snapshots import open_snapshot
from featx.store import Store

_MANY_LABELS = 10


@checked
def fit(
    store: Store | PathLike,
    out: PathLike | None = None,
    *,
    names: "Names | bool | None" = None,
    method: str = "svm",
    shots: int | None = None,
    transductive: bool = False,
    labels: "Labels | None" = None,
    path_column: str | None = None,
    label_column: str | None = None,
    classes: Sequence[str] | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Classifier:
    """Fit a linear classifier on the store's labelled images. Nothing is learned from `test/`.

    On a "siglip" store it also uses the class names, as far as the labels bear them out.

    Parameters
    ----------
    store
        A store or its path.
    out
        A file to save the classifier in.
    names
        The classes, which then need no label: "cat,dog", a list, a dict from name to description,
        or a file. Labels of other classes are passed over. False learns from the labels alone.
    method
        "svm" or "logreg".
    shots
        Draw at most this many labels of each class. Copies of a picture count once.
    transductive
        Also learn from the unlabelled images.
    labels
        For this call alone, labels in place of the store's: a file, a dict or a Series by
        path, or a DataFrame.
    path_column, label_column
        The names of those columns in a file or a DataFrame, where featx cannot tell.
    classes
        Use only these classes.
    seed
        For the draw.
    overwrite
        Replace a file that featx did not write.

    Returns
    -------
    Classifier

    Examples
    --------
    >>> paths = store.to_frame()["path"]
    >>> featx.fit(store, labels={paths[0]: "cat", paths[1]: "dog"}).classes
    ['cat', 'dog']
    """
    # Imported here so that a run with nothing to do need not load scikit-learn.
    from featx.analysis.fitting import fit_classifier
    from featx.fewshot.solvers import METHODS

    require_choice("method", method, METHODS)
    naming = Naming.of(names)
    require_at_least("shots", 1 if shots is None else shots, 0)
    require_at_least("seed", seed, 0)
    if out is not None:
        check_output(out, overwrite)
    with open_snapshot(store, label_table(labels, path_column, label_column), classes) as snapshot:
        naming.check(snapshot.store.spec, without_labels=shots == 0)
        naming, snapshot = naming.over(snapshot)
        usable = snapshot.outside_test
        if naming.given is None:
            usable.require_two_classes("" if usable is snapshot else " outside its test folder")
        named = sorted(naming.given or set(usable.images.labels) - {""})
        texts = naming.texts(snapshot.store.spec, named, needed=shots == 0)
        with show_activity("Fitting the classifier"):
            classifier = fit_classifier(
                usable,
                named,
                texts,
                method=method,
                shots=shots,
                transductive=transductive,
                seed=seed,
            )
    _note_single_labels(classifier)
    if out is not None:
        classifier.save(out, overwrite=overwrite)
        count, shares = sum(classifier.label_counts or []), classifier.name_shares
        source = f"{method} on {counted(count, 'label')}" if count else "the names"
        weight = f", whose names count for {np.mean(shares):.0%}" if shares and count else ""
        note(f"Fitted {source} of {len(named)} classes{weight}: {out}")
        if naming.given:
            note(f"The classes are {some(map(repr, named), 20)}.")
    return classifier


def _note_single_labels(classifier: Classifier) -> None:
    counts = np.array(classifier.label_counts)
    if counts.max() >= _MANY_LABELS and len(single := np.array(classifier.classes)[counts == 1]):
        note(
            "These classes have one label, and get the same chance as the others. If one is a "
            f"typo, mend it with {command('labels', 'STORE', option('rename'))}: {some(single)}."
        )
