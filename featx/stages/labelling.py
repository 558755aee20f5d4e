"""`labels`, and the other ways in which labels reach a store's history."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING

from featx.arguments import checked
from featx.console import counted, note
from featx.errors import FeatxError, command, on_command_line, option, some
from featx.files import PathLike
from featx.images.find import as_text
from featx.labelling import changes
from featx.labelling.changes import Request
from featx.labelling.columns import Row
from featx.labelling.names import cell_text
from featx.labelling.records import Change, Ledger, Picture
from featx.labelling.tables import Labels, LabelTable, label_of, label_table
from featx.stages.inspection import open_store
from featx.store import LabelHistory, Store
from featx.store.labels import HistoryRow

if TYPE_CHECKING:
    import pandas as pd


@checked
def labels(
    store: Store | PathLike,
    *,
    add: "Labels | None" = None,
    remove: PathLike | Iterable[PathLike] | None = None,
    rename: tuple[str, str] | None = None,
    expect: "Labels | None" = None,
    undo: bool = False,
    history: bool = False,
    change: int | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
) -> "pd.DataFrame":
    """Show or edit a store's labels. No image is read, and every edit can be undone.

    Parameters
    ----------
    store
        A store or its path.
    add
        Labels to give: a file, a dict or a Series by path, or a DataFrame. They overrule those
        that are there. A blank changes nothing.
    remove
        Paths of images to leave without a label.
    rename
        A class's old and new name. If the new one exists, the two are merged.
    expect
        Labels, in any form that `add` takes, that must be there now; a blank expects none.
        Otherwise nothing is changed, and the error says what is there.
    undo
        Take back the latest change that still holds.
    history
        Return the changes instead of the labels.
    change
        The number of the change to undo or to list. Undoing an undo is a redo.
    path_column, label_column
        The names of those columns in a file or a DataFrame, where featx cannot tell.

    Returns
    -------
    pandas.DataFrame
        A row for each label, after any edit: `path`, `label`, `origin` ("folder", "file", "page",
        "python" or "command") and `missing`, which is true while its picture is away. With
        `history`: `change`, `time`, `origin`, `action`, `path`, `before`, `after` and `undone`.

    Examples
    --------
    >>> path = store.to_frame()["path"][0]
    >>> featx.labels(store, add={path: "kitten"})["label"][0]
    'kitten'
    >>> "kitten" in set(featx.labels(store, undo=True)["label"])
    False
    """
    import pandas as pd

    asked = {"add": add, "remove": remove, "rename": rename, "undo": undo or None}
    edits = [option(name) for name, value in asked.items() if value is not None]
    if len(edits) > 1:
        raise FeatxError(f"Make one change at a time, not {' and '.join(edits)}.")
    if change is not None and not (undo or history):
        raise FeatxError(f"{option('change')} goes with {option('undo')} or {option('history')}.")
    if rename is not None and len(rename) != 2:
        raise FeatxError(f"{option('rename')} takes the old name and the new one.")
    table, expected = (label_table(one, path_column, label_column) for one in (add, expect))
    store = open_store(store)
    log, origin = LabelHistory(store), "command" if on_command_line() else "python"
    with log.editing() if edits else store.consistent():
        ledger = log.ledger()
        if expected:
            rows = _match(expected, store, ledger, all_rows=True)
            changes.require_expected(ledger.by_path(), {path: rows[path].label for path in rows})
        if table:
            made = changes.added(ledger, _match(table, store, ledger), table)
        elif remove is not None:
            made = changes.removed(_pictures_at(remove, store, ledger), origin)
        elif rename is not None:
            made = changes.renamed(ledger, label_of(rename[0]), label_of(rename[1]), origin)
        elif undo:
            made = log.undoing(change, origin)
        ledger = _commit(store, ledger, made) if edits else ledger
        if history:
            return _history_frame(log.rows(None if undo else change))
    rows_shown = [
        (one.path, one.label, one.origin, one.missing) for one in ledger.pictures if one.label
    ]
    frame = pd.DataFrame(rows_shown, columns=["path", "label", "origin", "missing"])
    return frame.astype({"missing": bool})


def save_extracted(
    store: Store, rows: Mapping[str, Row], table: LabelTable, request: Request
) -> None:
    """Call within `LabelHistory.editing`."""
    log = LabelHistory(store)
    if rows or log.has_labels() or request.layout != store.layout:
        ledger = log.ledger()
        change = changes.extracted(ledger, rows, table, request)
        if rows or change.edits:
            _commit(store, ledger, change)
        elif log.commit(change) and not request.only_file:
            _note_overruled_folders(log.ledger())


def save_from_page(
    store: Store, labels: Mapping[str, str | None], expected: Mapping[str, str]
) -> tuple[int | None, dict[str, str | None]]:
    """Save all or none. Gives the change's number, and the page labels that were there."""
    log = LabelHistory(store)
    with log.editing():
        pictures = log.at([*labels, *expected])
        if unknown := [path for path in (*labels, *expected) if path not in pictures]:
            raise FeatxError(f"{unknown[0]!a} is not an image in the store. No label was changed.")
        changes.require_expected(pictures, {path: label_of(expected[path]) for path in expected})
        number = log.commit(changes.from_page(pictures, labels))
    return number, {path: pictures[path].state.page_label for path in labels}


def note_missing(store: Store) -> None:
    if paths := [picture.path for picture in LabelHistory(store).away() if picture.label]:
        note(
            f"Kept {counted(len(paths), 'label')} whose picture is away, which "
            f"{command('labels', 'STORE')} lists as missing: {some(paths, 3)}."
        )


def _commit(store: Store, before: Ledger, change: Change) -> Ledger:
    """Also says what the change did."""
    log = LabelHistory(store)
    number = log.commit(change)
    after = log.ledger() if number else before
    switched_off = before.layout.names_classes and not after.layout.names_classes
    if change.undoes:
        note(f"Undid change {change.undoes}.")
    elif switched_off and (names := sorted({one.folder_label for one in before.pictures} - {""})):
        in_folders = {one.path for one in before.pictures if one.folder_label}
        lost = sum(one.path in in_folders and not one.label for one in after.pictures)
        note(
            f"The folders ({some(names, 3)}) are not the table's classes, so their names are no "
            f"labels. That leaves {counted(lost, 'image')} in them without one. To use the names "
            f"after all, extract with {option('label_depth', 1)}."
        )
    note(
        f"Labels: {_tally(before, after, folders_counted=bool(change.undoes) or not switched_off)}."
    )
    return after


def _note_overruled_folders(ledger: Ledger) -> None:
    paths = [one.path for one in ledger.pictures if one.folder_label not in ("", one.label)]
    if paths:
        note(
            f"Labels that were given rank above the folder names, and differ for {some(paths)}. "
            f"{option('replace_labels', True)} drops them."
        )


def _tally(before: Ledger, after: Ledger, *, folders_counted: bool) -> str:
    def labels_of(ledger: Ledger) -> dict[tuple[str, int | None], str]:
        return {
            (one.path, one.id if one.missing else None): one.label
            for one in ledger.pictures
            if one.label and (folders_counted or one.given)
        }

    old, new = labels_of(before), labels_of(after)
    counts = Counter(
        "added" if key not in old else "kept" if old[key] == label else "changed"
        for key, label in new.items()
    )
    removed = len(old.keys() - new.keys())
    parts = [f"{counts[name]:,} {name}" for name in ("added", "changed", "kept")]
    return ", ".join([*parts, f"{removed:,} removed"] if removed else parts)


def _match(
    table: LabelTable, store: Store, ledger: Ledger, *, all_rows: bool = False
) -> dict[str, Row]:
    if not table.rows:  # such as the corrections of an audit that found none
        return {}
    return table.match(ledger.present(), store.source, ledger.by_path(), all_rows=all_rows)


def _pictures_at(
    paths: PathLike | Iterable[PathLike], store: Store, ledger: Ledger
) -> set[Picture]:
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    rows = [Row(number, as_text(cell_text(path)), "", {}) for number, path in enumerate(listed, 1)]
    table, known = LabelTable(rows), ledger.by_path()
    return {known[path] for path in _match(table, store, ledger, all_rows=True)}


def _history_frame(rows: list[HistoryRow]) -> "pd.DataFrame":
    import pandas as pd

    frame = pd.DataFrame(rows, columns=HistoryRow._fields)
    local = {
        time: datetime.fromtimestamp(time).astimezone().isoformat(" ", "seconds")
        for time in set(frame["time"])
    }
    return frame.assign(time=frame["time"].map(local))
