"""Routes for the classifier, and for the queues of images that want a person's eye.

A queue changes with every label, so it has no pages. The page says what it has `passed` over.
"""

import io
from typing import Annotated, Literal

import pandas as pd
from fastapi import APIRouter, Body, Response

from featx.analysis.findings import COLUMNS, ISSUES
from featx.analysis.predictions import predict_unlabelled
from featx.analysis.snapshot import Snapshot
from featx.analysis.spot_check import SpotChecks
from featx.analysis.verdicts import with_verdicts
from featx.stages.snapshots import open_snapshot
from featx.store import LabelHistory
from featx.store.notes import PageNotes
from featx.tables import write_csv
from featx.web.rows import Bench, Count, Row, first_of, listed, of_paths, shown

Passed = Annotated[list[str], Body(embed=True)]
router = APIRouter()


@router.get("/classifier")
def classifier_summary(bench: Bench) -> Row:
    return {"classes": bench.classifier().classes}


@router.get("/accuracy")
def accuracy(bench: Bench) -> Row:
    estimate = bench.accuracy()
    has_checked = bool(PageNotes(bench.store).draws)
    return {"estimate": estimate and estimate._asdict(), "has_checked": has_checked}


@router.post("/suggestions")
def suggestions(bench: Bench, passed: Passed, n: Count = 24) -> Row:
    suggester, now = bench.suggester(), bench.store.listing()
    return first_of(bench, suggester.table([*now.paths[now.labels != ""], *passed], n), n)


@router.post("/predictions")
def predictions(bench: Bench, passed: Passed, predicted: str | None = None, n: Count = 96) -> Row:
    """The least sure first, or those of one class with the surest first."""
    table = bench.predictions().rename(columns={"label": "predicted"})
    table = table if predicted is None else table[table["predicted"] == predicted]
    table = table[~table["path"].isin(passed)]
    return first_of(
        bench, table.sort_values("confidence", ascending=predicted is None, kind="stable"), n
    )


@router.get("/predicted")
def predicted_classes(bench: Bench) -> list[Row]:
    sizes = bench.predictions().groupby("label").size()
    return [{"predicted": label, "size": size} for label, size in sizes.items()]


@router.post("/check")
def spot_check(bench: Bench, passed: Passed) -> Row:
    """The latest draw while it has images to label, and else a new one."""
    notes = PageNotes(bench.store)
    with LabelHistory(bench.store).editing():  # or two tabs might each draw
        checks = SpotChecks(Snapshot.of(bench.store), notes.draws)
        if set(checks.unanswered()) - set(passed):
            paths = notes.draws[-1].paths
        elif paths := (draw := checks.draw()).paths:
            notes.draws = [*notes.draws, draw]
    return listed(bench, of_paths(paths), len(paths))


@router.get("/issues")
def issues(bench: Bench) -> list[Row]:
    sizes = _open_findings(bench)["issue"].value_counts()
    return [{"issue": issue, "size": int(sizes[issue])} for issue in ISSUES if issue in sizes]


@router.post("/findings")
def findings(bench: Bench, passed: Passed, issue: str, n: Count = 48) -> Row:
    table = _open_findings(bench)
    answer = first_of(bench, table[(table["issue"] == issue) & ~table["path"].isin(passed)], n)
    originals = shown(bench.store, of_paths(row["original"] for row in answer["images"]))
    thumbnails = {row["path"]: row["thumbnail"] for row in originals}
    for row in answer["images"]:
        row["original_thumbnail"] = thumbnails.get(row["original"])
    return answer


def _open_findings(bench: Bench) -> pd.DataFrame:
    return with_verdicts(bench.findings(), bench.store).query("verdict == ''")


@router.get("/download/{name}")
def download(
    bench: Bench,
    name: Literal["labels.csv", "predictions.csv", "audit.csv", "classifier.safetensors"],
) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    if name == "classifier.safetensors":
        return Response(bench.classifier().to_bytes(), 200, headers, "application/octet-stream")
    if name == "predictions.csv":
        classifier = bench.classifier()
        with open_snapshot(bench.store) as snapshot:  # with all that an extraction has added so far
            table = predict_unlabelled(snapshot, classifier)
    elif name == "audit.csv":
        table = with_verdicts(bench.findings(), bench.store)[[*COLUMNS, "verdict"]]
    else:
        table = bench.store.to_frame().query("label != ''")[["path", "label"]]
    text = io.StringIO(newline="")
    write_csv(text, table)
    return Response(text.getvalue(), 200, headers, "text/csv")
