"""Routes that search, and that classify one image."""

import io
from typing import Annotated, Any

import pandas as pd
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response

from featx.images.decode import preview
from featx.images.unreadable import UnreadableImage
from featx.stages.prediction import predict
from featx.stages.searching import query
from featx.web.rows import Bench, Count, Row, first_of, vector_id_at
from featx.web.workbench import Workbench, as_jpeg

Terms = Annotated[list[str] | None, Query(max_length=100)]
router = APIRouter()


async def _upload(request: Request) -> io.BytesIO:
    return io.BytesIO(await request.body())


Upload = Annotated[io.BytesIO, Depends(_upload)]


@router.get("/search")
def search_stored(
    bench: Bench,
    path: Terms = None,
    text: Terms = None,
    not_path: Annotated[list[str] | None, Query(alias="not", max_length=100)] = None,
    not_text: Terms = None,
    k: Count = 10,
) -> Row:
    """Several terms make one query."""
    if not (path or text):
        raise HTTPException(422, "Give 'path' or 'text'.")
    store, count = bench.store, len(path or []) + len(text or [])
    with store.consistent():
        # By vector, as a name could also mean a file outside the store.
        like, unlike = (
            paths and store.vectors([vector_id_at(store, one) for one in paths])[:]
            for paths in (path, not_path)
        )
        options = {"text": text, "combine": count > 1, "not_": unlike, "not_text": not_text}
        return _neighbours(bench, like, k, **options)


@router.post("/search")
def search_upload(bench: Bench, image: Upload, k: Count = 10) -> Row:
    with bench.decoding:
        return _neighbours(bench, image, k)


@router.post("/preview")
def preview_upload(bench: Bench, image: Upload) -> Response:
    """Browsers cannot show HEIC or TIFF."""
    try:
        with bench.decoding:
            return Response(as_jpeg(preview(image, 320)), media_type="image/jpeg")
    except UnreadableImage as error:
        raise HTTPException(400, f"Cannot read this file: {error}.") from None


@router.get("/predict")
def predict_path(bench: Bench, path: str, top: Count = 1) -> Row:
    classifier = bench.classifier()
    with bench.store.consistent():
        vectors = bench.store.vectors([vector_id_at(bench.store, path)])
        return _answer(classifier.table([path], classifier.described(vectors), top))


@router.post("/predict")
def predict_upload(bench: Bench, image: Upload) -> Row:
    classifier = bench.classifier()
    with bench.decoding:
        return _answer(predict(classifier, image, device=bench.device))


def _answer(table: pd.DataFrame) -> Row:
    return table.drop(columns="path").to_dict("records")[0]


def _neighbours(bench: Workbench, image: Any, k: int, **options: Any) -> Row:
    hits = query(bench.store, image, k, device=bench.device, **options)
    return first_of(bench, hits[["path", "similarity"]], k)
