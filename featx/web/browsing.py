"""Routes for the store, its images, their groups and the map."""

from typing import Annotated, Literal

import numpy as np
import pandas as pd
from fastapi import APIRouter, Body, Depends, Query, Response
from fastapi.responses import JSONResponse

from featx.store.notes import PageNotes
from featx.web.guard import MOST_UPLOAD_BYTES
from featx.web.rows import Bench, Count, Row, listed, of_paths, vector_id_at

router = APIRouter()


@router.get("/version")
def version(bench: Bench) -> str:
    return bench.version()


@router.get("/store")
def store_summary(bench: Bench) -> Row:
    store = bench.store
    with store.consistent():
        counts, spec, names = store.label_counts(), store.spec, bench.class_names()
        images, unlabelled = sum(counts.values()), counts.pop("", 0)
        sizes = sorted((dict.fromkeys(names, 0) | counts).items())
        return {
            "identity": bench.identity(),
            "version": bench.version(),
            "images_version": str(bench.settled()),
            "name": store.source_name or store.path.stem,
            "model": spec.model,
            "layer": spec.layer,
            "takes_words": spec.takes_words,
            "images": images,
            "unlabelled": unlabelled,
            "labels": [{"label": label, "size": size} for label, size in sizes],
            "names": names,
            "verdicts": PageNotes(store).verdicts,
            "complete": store.complete,
            "most_upload_bytes": MOST_UPLOAD_BYTES,
        }


def _members(
    bench: Bench, cluster: int | None = None, group: int | None = None
) -> pd.DataFrame | None:
    """None where neither filters. Group 0 stands for every duplicate."""
    if cluster is not None:
        return bench.clusters().query("cluster == @cluster")
    if group is None:
        return None
    table = bench.duplicates().drop(columns="similarity")
    return table[table["group"] == group] if group else table


Members = Annotated[pd.DataFrame | None, Depends(_members)]


@router.get("/images")
def images(
    bench: Bench,
    members: Members,
    label: str | None = None,
    page: Annotated[int, Query(ge=1, le=2**31)] = 1,
    start: str | None = None,
    limit: Count = 96,
) -> Row:
    """A class shrinks as it is relabelled, so its pages `start` at a path, and not at a number."""
    store = bench.store
    with store.consistent():
        total = store.count(label) if members is None else len(members)
        offset = (page - 1) * limit if start is None else store.count(label, before=start)
        if offset >= total:
            offset = max(0, total - 1) // limit * limit
        if members is None:
            answer = listed(bench, of_paths(store.paths(label, offset, limit)), total)
        else:
            answer = listed(bench, members[offset:][:limit].to_dict("records"), total)  # type: ignore[arg-type]

        def place(first: int) -> Row:
            if label is None or members is not None:
                return {"page": first // limit + 1}
            return {"start": store.paths(label, first, 1)[0]}

        answer["previous"] = place(max(0, offset - limit)) if offset else None
        answer["next"] = place(offset + limit) if offset + limit < total else None
    return answer | {"offset": offset}


@router.get("/matching")
def matching(bench: Bench, members: Members, label: str | None = None) -> Response:
    """Every image that a filter lets through, with its label."""
    now = bench.store.listing()
    labels = now.labels_by_path()
    paths = labels if members is None else filter(labels.__contains__, members["path"])
    rows = [
        {"path": path, "label": labels[path]} for path in paths if label in (None, labels[path])
    ]
    return JSONResponse(rows)  # FastAPI's own encoder takes seconds for a large store


@router.post("/rows")
def rows(bench: Bench, paths: Annotated[list[str], Body(embed=True, max_length=1000)]) -> Row:
    return listed(bench, of_paths(paths), len(paths))


@router.get("/groups/{kind}")
def groups(bench: Bench, kind: Literal["cluster", "group"]) -> list[Row]:
    table = bench.clusters() if kind == "cluster" else bench.duplicates()
    return [{kind: number, "size": size} for number, size in table.groupby(kind).size().items()]


@router.get("/thumbnail")
def thumbnail(bench: Bench, path: str, large: bool = False, v: str = "") -> Response:
    """`v` changes with the picture, and so lets a browser keep it."""
    data, is_stand_in = bench.thumbnail(
        path, 1024 if large else 224, vector_id_at(bench.store, path)
    )
    caching = "private, max-age=3600" if v and not is_stand_in else "no-store"
    return Response(data, 200, {"Cache-Control": caching}, "image/jpeg")


@router.get("/map")
def places(bench: Bench) -> Response:
    return JSONResponse(bench.places().to_dict("list"))


@router.get("/map/labels")
def labels_on_map(bench: Bench) -> Response:
    """In the map's order, as positions among the names."""
    paths, now = bench.places()["path"], bench.store.listing()
    labels = paths.map(now.labels_by_path()).fillna("")
    numbers, names = pd.factorize(np.array(labels, object), sort=True)
    return JSONResponse({"names": names.tolist(), "numbers": numbers.tolist()})
