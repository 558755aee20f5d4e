"""What each way of labelling does to the labels that are there. Nothing here writes."""

import json
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from featx.console import counted, note
from featx.errors import FeatxError, command, option, require_choice, some
from featx.labelling.columns import Row
from featx.labelling.folders import Layout, folders_are_not_classes
from featx.labelling.names import given_label
from featx.labelling.records import PIPELINE, Change, LabelState, Ledger, Picture
from featx.labelling.tables import LabelTable


class StaleLabel(FeatxError):
    """A write expected another label than the one that is there."""

    def __init__(self, found: Mapping[str, str]) -> None:
        listed = some(f"{path} is {label!r}" for path, label in found.items())
        super().__init__(f"No label was changed, as some are not what was expected: {listed}.")
        self.found = dict(found)


@dataclass(frozen=True)
class Request:
    """How `extract` is to take a table."""

    replacing: bool = False
    """Drop every label but the table's and the page's."""
    only_file: bool = False
    """The table is a pipeline's, and takes the place of the one that the pipeline had before."""
    is_another_folder: bool = False
    layout: Layout | None = None
    """Rules for the folder names to start from, in place of the store's."""


def require_expected(pictures: Mapping[str, Picture], expected: Mapping[str, str]) -> None:
    found = {path: pictures[path].label for path in expected}
    if stale := {path: label for path, label in found.items() if label != expected[path]}:
        raise StaleLabel(stale)


def from_page(pictures: Mapping[str, Picture], labels: Mapping[str, str | None]) -> Change:
    """An empty label unlabels, and None drops the page's own."""
    change = Change("page", "label")
    for path, typed in labels.items():
        label = typed and given_label(typed)
        if label or not typed:  # a name that shows nothing is a blank cell, as in a file
            change.set(pictures[path], pictures[path].state._replace(page_label=label))
    return change


def added(ledger: Ledger, rows: Mapping[str, Row], table: LabelTable) -> Change:
    """The rows overrule whatever is there."""
    change = Change(table.origin, _action("add", table))
    targets = _targets(ledger, rows)
    for picture, (path, row) in targets.items():
        state = _with_columns(picture.state, row)
        if row.label and row.label != picture.given:
            state = state._replace(label=row.label, origin=table.origin, page_label=None)
            if not state.file_path:
                state = state._replace(file_label=row.label, file_path=path, file_time=time.time())
        change.set(picture, state)
    labels = {picture: row.label for picture, (_, row) in targets.items()}
    change.layout = _judged(ledger.layout, ledger, labels, table)
    return change


def extracted(
    ledger: Ledger, rows: Mapping[str, Row], table: LabelTable, request: Request
) -> Change:
    """A table given to `extract`, perhaps for the tenth time. Only its news counts."""
    replacing = request.replacing
    verb = "replace" if replacing else "add"
    change = Change(table.origin, _action(verb, table)) if rows else Change("folder", "extract")
    repeated = {} if request.is_another_folder else _repeated(ledger, rows, table)
    targets = _targets(ledger, {path: row for path, row in rows.items() if path not in repeated})
    targets = {picture: (path, rows[path]) for path, picture in repeated.items()} | targets
    origin, overruled, states = PIPELINE if request.only_file else table.origin, [], {}
    for picture, (path, row) in targets.items():
        state = picture.state._replace(columns=None) if replacing else picture.state
        is_known = row.label == state.file_label and state.label == row.label
        if not row.label:
            state = _withdrawn(state, request)
        elif replacing or is_known or path not in repeated:
            state = state._replace(label=row.label, origin=origin)
        if row.label and row.label != state.file_label:
            state = state._replace(file_label=row.label, file_path=path, file_time=time.time())
        states[picture] = _with_columns(state, row)
        if row.label and picture.having(state).label != row.label:
            overruled.append(picture.path)
    for picture in ledger.pictures:
        if picture not in states:
            states[picture] = _withdrawn(picture.state, request)
    for picture, state in states.items():
        change.set(picture, state)
    if overruled:
        note(
            f"{counted(len(overruled), 'label')} from the page, or changed since this table first "
            f"gave them, differ from it and were kept: {some(overruled)}. To let the table decide, "
            f"use {command('labels', 'STORE', option('add', 'FILE'))}."
        )
    labels = {picture: row.label for picture, (_, row) in targets.items()}
    if request.layout:  # judged afresh, so every label that stays has a say
        labels = {picture: state.label or "" for picture, state in states.items()}
    layout = request.layout or ledger.layout
    switched_off = replace(layout, names_classes=False)
    change.layout = switched_off if replacing and rows else _judged(layout, ledger, labels, table)
    return change


def removed(pictures: Iterable[Picture], origin: str) -> Change:
    change = Change(origin, "remove")
    for picture in pictures:
        if picture.label:
            change.set(picture, picture.state._replace(label="", origin=origin, page_label=None))
    return change


def renamed(ledger: Ledger, old: str, new: str, origin: str) -> Change:
    """If `new` is a class already, the two become one."""
    require_choice("class", old, sorted({picture.label for picture in ledger.pictures} - {""}))
    if not new:
        raise FeatxError(f"The new name for {old!r} is empty.")
    change = Change(origin, f"rename {old} to {new}")
    for picture in ledger.pictures:
        state = picture.state
        label, page_label = (
            new if name == old else name for name in (state.label, state.page_label)
        )
        change.set(picture, state._replace(label=label, page_label=page_label))
    if any(picture.folder_label == old for picture in ledger.pictures):
        # By rule and not image by image, so that the folder's later images follow.
        names = {old: old} | ledger.layout.renamed
        names = {folder: new if name == old else name for folder, name in names.items()}
        kept = {folder: name for folder, name in names.items() if folder != name}
        change.layout = replace(ledger.layout, renamed=kept)
    return change


def _targets(ledger: Ledger, rows: Mapping[str, Row]) -> dict[Picture, tuple[str, Row]]:
    """Where a picture has rows under an earlier path and its present one, the present one holds."""
    known, targets = ledger.by_path(), {}
    for path, row in rows.items():
        # What is not known is a file that cannot be read yet. Its label waits.
        picture = known.get(path) or Picture(None, path, True, "", LabelState())
        if picture not in targets or (picture.path == path and row.label):
            targets[picture] = path, row
    return targets


def _repeated(ledger: Ledger, rows: Mapping[str, Row], table: LabelTable) -> dict[str, Picture]:
    """The rows that were given before, with the picture that each meant then.

    In an older file a path keeps that meaning, although another picture may have taken it since.
    """
    given = [one for one in ledger.pictures if one.state.file_path]
    repeated: dict[str, Picture] = {}
    for picture in given:
        path = picture.state.file_path or ""
        is_repeated = path in rows and rows[path].label == picture.state.file_label
        if is_repeated and (path not in repeated or _is_at(picture, path)):
            repeated[path] = picture
    labelled, away = (
        sum(bool(row.label) for row in rows.values()),
        sum(one.missing for one in repeated.values()),
    )
    has_grown = len(repeated) >= max(2, min(labelled, len(given)) / 2, 2 * away)
    saved = table.file.stat().st_mtime if table.file else time.time()
    old = {
        path: picture
        for path, picture in repeated.items()
        if has_grown or saved < (picture.state.file_time or 0)
    }
    present = ledger.present()
    taken = [path for path, one in repeated.items() if present.get(path, one) != one]
    if refused := [path for path in taken if path in old]:
        note(
            f"Other pictures have taken the names in {counted(len(refused), 'row')} of "
            f"{table.name}, and do not get those labels: {some(refused)}. If they should, use "
            f"{command('labels', 'STORE', option('add', 'FILE'))}."
        )
    if labelled_anew := [path for path in taken if path not in old]:
        note(
            "These are other pictures than had the same name and label before: "
            f"{some(labelled_anew)}."
        )
    return old


def _is_at(picture: Picture, path: str) -> bool:
    return picture.path == path and not picture.missing


def _withdrawn(state: LabelState, request: Request) -> LabelState:
    if request.replacing or (request.only_file and state.origin == PIPELINE):
        return LabelState(page_label=state.page_label)
    return state


def _with_columns(state: LabelState, row: Row) -> LabelState:
    if not row.columns:
        return state
    known = json.loads(state.columns or "{}")
    cells = known | {name: cell for name, cell in row.columns.items() if cell or name not in known}
    return state._replace(columns=json.dumps(cells))


def _judged(
    layout: Layout, ledger: Ledger, labels: Mapping[Picture, str], table: LabelTable
) -> Layout:
    """`layout`, but without classes if these labels show that its folders name none."""
    if layout.label_depth is not None or not layout.names_classes:
        return layout
    present = ledger.present()
    folder_labels = {path: layout.label(path) for path in present}
    new = {one.path: label for one, label in labels.items() if label and not one.missing}
    if not any(map(folder_labels.get, new)):
        return layout
    # Any earlier label can vouch for the folders, but only files add up against them.
    names = set(folder_labels.values()) - {""}
    earlier = {
        path: one.label
        for path, one in present.items()
        if one not in labels
        and (one.given in names or (table.file and one.given and one.origin == "file"))
    }
    return replace(layout, names_classes=not folders_are_not_classes(folder_labels, earlier | new))


def _action(verb: str, table: LabelTable) -> str:
    return f"{verb} {table.file.name}" if table.file else verb
