"""Routes that write."""

from typing import Annotated, Literal

from fastapi import APIRouter, Body
from pydantic import BaseModel, Field

from featx.errors import FeatxError
from featx.extraction.texts import require_words
from featx.labelling import changes
from featx.labelling.class_names import MOST_NAMES
from featx.labelling.names import given_label
from featx.stages.labelling import save_from_page
from featx.store import LabelHistory, Store
from featx.store.notes import PageNotes
from featx.web.rows import Bench, Row, listed, of_paths, shown

_MOST_DESCRIBED = 1000
router = APIRouter()


@router.put("/labels")
def put_labels(
    bench: Bench,
    labels: Annotated[dict[str, str | None], Body()],
    expect: Annotated[dict[str, str] | None, Body()] = None,
) -> Row:
    change, undo = save_from_page(bench.store, labels, expect or {})
    return {"change": change, "undo": undo, "images": shown(bench.store, of_paths(labels))}


class Edit(BaseModel):
    """One step on the page, which is saved whole or not at all."""

    labels: dict[str, str | None] = {}
    expect: dict[str, str] = {}
    rename: tuple[str, str] | None = None
    undo: int | None = None
    """A change in the store's history."""
    verdicts: dict[str, Literal["accepted", "dismissed"] | None] = {}
    names: Annotated[list[str] | None, Field(max_length=MOST_NAMES)] = None


@router.post("/edit")
def edit(bench: Bench, step: Annotated[Edit, Body()], showing: Annotated[list[str], Body()]) -> Row:
    """Answers with the step that takes this one back, and with the `showing` images as they are."""
    store, log = bench.store, LabelHistory(bench.store)
    with log.editing():
        inverse = _change_notes(store, step)
        if change := _change_labels(store, step):
            inverse["undo"] = change
        undone = [row for row in log.rows(change) if row.path] if step.undo else []
        described = ({"path": row.path, "before": row.before} for row in undone[:_MOST_DESCRIBED])
        return listed(bench, of_paths(showing), len(showing)) | {
            "inverse": inverse,
            "undone": {"total": len(undone), "images": shown(store, described)},
        }


def _change_labels(store: Store, step: Edit) -> int | None:
    log = LabelHistory(store)
    if step.undo:
        return log.commit(log.undoing(step.undo, "page"))
    if step.rename:
        old, new = map(given_label, step.rename)
        is_only_a_name = step.names is not None and not store.count(old)
        return (
            None if is_only_a_name else log.commit(changes.renamed(log.ledger(), old, new, "page"))
        )
    return save_from_page(store, step.labels, step.expect)[0]


def _change_notes(store: Store, step: Edit) -> Row:
    notes, inverse = PageNotes(store), dict[str, object]()
    if step.verdicts:
        before = notes.verdicts
        inverse["verdicts"] = {key: before.get(key) for key in step.verdicts}
        notes.judge(step.verdicts)
    if step.names is not None:
        require_words(store.spec, "A class without a label")
        names = list(dict.fromkeys(filter(None, map(given_label, step.names))))
        if len(names) == 1 and not set(store.label_counts()) - {"", *names}:
            raise FeatxError("Name at least two classes, such as cat and dog.")
        inverse["names"], notes.class_names = notes.class_names, names
    return inverse
