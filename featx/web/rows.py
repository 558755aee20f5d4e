"""Images as the page gets them."""

from collections.abc import Iterable
from typing import Annotated, Any
from urllib.parse import urlencode

import pandas as pd
from fastapi import Depends, HTTPException, Query, Request

from featx.store import LabelHistory, Store
from featx.web.workbench import Workbench

Row = dict[str, Any]
Count = Annotated[int, Query(ge=1, le=1000)]


async def _bench(request: Request) -> Workbench:
    return request.app.state.bench


Bench = Annotated[Workbench, Depends(_bench)]


def vector_id_at(store: Store, path: str) -> int:
    if vector_id := store.vector_id_of(path):
        return vector_id
    raise HTTPException(404, f"{path} is not an image in this store.")


def listed(bench: Workbench, rows: Iterable[Row], total: int) -> Row:
    """With the version of the store that they show."""
    with bench.store.consistent():
        return {"total": total, "images": shown(bench.store, rows), "version": bench.version()}


def first_of(bench: Workbench, table: pd.DataFrame, limit: int) -> Row:
    return listed(bench, table.head(limit).to_dict("records"), len(table))  # type: ignore[arg-type]


def of_paths(paths: Iterable[str]) -> list[Row]:
    return [{"path": path} for path in paths]


def shown(store: Store, rows: Iterable[Row]) -> list[Row]:
    """Each row with its label as it is now and its thumbnail. Images that are gone drop out."""
    by_path = {row["path"]: row for row in rows}
    with store.consistent():
        pictures, vector_ids = LabelHistory(store).at(by_path), store.vector_ids_at(by_path)
        generation = store.generation
    return [
        row
        | {
            "label": pictures[path].label,
            "from_page": pictures[path].origin == "page",
            "thumbnail": "/api/thumbnail?"
            + urlencode({"path": path, "v": f"{generation}-{vector_ids[path]}"}),
        }
        for path, row in by_path.items()
        if path in pictures
    ]
