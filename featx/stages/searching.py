"""`query`."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from featx.arguments import checked
from featx.errors import FeatxError, option, require_at_least, require_choice
from featx.files import PathLike, check_output
from featx.models.devices import require_device
from featx.search.index import DamagedIndex
from featx.search.searcher import METRICS, Hit, Searcher, searcher_for
from featx.stages.indexing import refresh_index
from featx.stages.inspection import note_if_moved, open_store
from featx.stages.queries import Query, Term, combined, separate, terms_of
from featx.store import Store
from featx.store.locking import locked

if TYPE_CHECKING:
    import pandas as pd

    from featx.images.sorting import Destination

_MOST_EXAMPLES_DRAWN = 11


@checked
def query(
    store: Store | PathLike,
    images: Any = None,
    k: int = 10,
    *,
    text: str | Sequence[str] | None = None,
    combine: bool = False,
    not_: Any = None,
    not_text: str | Sequence[str] | None = None,
    metric: str = "cosine",
    exact: bool = False,
    sheet: PathLike | None = None,
    copy_to: PathLike | None = None,
    link_to: PathLike | None = None,
    weights: PathLike | None = None,
    device: str = "auto",
    overwrite: bool = False,
    as_frame: bool = True,
) -> Any:
    """Find the stored images most like each image or text. A stored image finds itself first.

    Parameters
    ----------
    store
        A store or its path.
    images
        An image, a folder of them, a path in the store or a float feature vector, or a list of
        those.
    k
        Neighbours for each.
    text
        Words that describe a picture, or a list of such texts. The store's model must be "siglip".
    combine
        Make one query of all the images and texts. The examples are left out of its hits.
    not_, not_text
        Images and texts that the hits should be unlike. Either implies `combine`.
    metric
        "cosine" or, for single images, "euclidean".
    exact
        Use brute force, whatever the index.
    sheet
        A .png or .jpg file to draw the result in.
    copy_to, link_to
        A new folder in which to put a copy of each hit, or a link to it. Of several queries, each
        gets a folder within it.
    weights
        The model's weights, if their file has moved.
    device
        As for `extract`.
    overwrite
        Replace a file that featx did not write.
    as_frame
        False gives a list of dicts. That spares a short script the import of pandas, which takes
        about as long as the query.

    Returns
    -------
    pandas.DataFrame
        Columns `query`, `rank`, `path`, `label` and `similarity`; by "euclidean", also `distance`.

    Examples
    --------
    >>> featx.query(store, "cat.jpg", k=3)["rank"].tolist()
    [1, 2, 3]
    >>> len(featx.query(store, ["ring/1.png", "ring/2.png"], combine=True, not_="square/1.png"))
    10
    """
    require_at_least("k", k, 1)
    require_choice("metric", metric, METRICS)
    require_device(device)
    if sheet is not None:
        from featx.report.sheets import check_sheet

        check_sheet(check_output(sheet, overwrite))
    destination = None
    if copy_to is not None or link_to is not None:
        from featx.images.sorting import Destination

        destination = Destination.chosen(copy_to, link_to)
    if images is None and text is None:
        raise FeatxError(f"Give an image to look for, or words with {option('text')}.")
    store = open_store(store)
    searcher = _searcher(store)
    with store.consistent():
        searcher = searcher if searcher.revision == store.revision else searcher_for(store)
        terms = terms_of(store, images, text)
        negatives = terms_of(store, not_, not_text, is_negative=True)
        if metric != "cosine" and (combine or negatives or any(term.is_text for term in terms)):
            raise FeatxError(f"Words and combined queries rank by cosine: omit {option('metric')}.")
        if terms and (combine or negatives):
            queries = [combined(store, terms + negatives, weights, device)]
        else:
            queries = separate(store, terms, weights, device)
        found = _hits(store, searcher, queries, k, metric, exact)
        if destination:
            _save(store, queries, found, destination)
        if sheet is not None:
            _draw(store, queries, found, sheet, overwrite)
    width = 4 if metric == "euclidean" else 3
    columns = "query", "rank", *Hit._fields[:width]
    rows = [
        (query.name, rank, *hit[:width])
        for query, hits in zip(queries, found, strict=True)
        for rank, hit in enumerate(hits, 1)
    ]
    if not as_frame:
        return [dict(zip(columns, row, strict=True)) for row in rows]
    import pandas as pd

    return pd.DataFrame(rows, columns=_heading(*columns).copy())


@cache
def _heading(*columns: str) -> "pd.Index":
    """Making this anew would take a tenth of a warm query's time."""
    import pandas as pd

    return pd.Index(columns)


def _searcher(store: Store) -> Searcher:
    try:
        with store.consistent():
            return searcher_for(store, repairable=True)
    except DamagedIndex:
        # If the store is busy or read-only, brute force gives the same answers meanwhile.
        with suppress(FeatxError, OSError), locked(store):
            refresh_index(store)
        with store.consistent():
            return searcher_for(store)


def _hits(
    store: Store, searcher: Searcher, queries: list[Query], k: int, metric: str, exact: bool
) -> list[list[Hit]]:
    """The index is tuned for images and for words. It has no measured recall for a mixture."""
    found: list[list[Hit]] = []
    for by_words, run in groupby(queries, lambda query: query.terms[0].is_text):
        batch = list(run)
        vectors = np.array([query.vector for query in batch], np.float32)
        left_out, is_mixture = batch[0].left_out, len(batch[0].terms) > 1
        wanted = k + len(left_out)
        for hits in searcher.search(store, vectors, wanted, metric, exact or is_mixture, by_words):
            found.append([hit for hit in hits if hit.path not in left_out][:k])
    return found


def _save(
    store: Store, queries: list[Query], found: list[list[Hit]], destination: "Destination"
) -> None:
    """Of several queries, each gets a folder."""
    files = [store.file_of(hit.path) for hits in found for hit in hits]
    destination.check(files, [store.source, store.path])
    names = [query.name for query, hits in zip(queries, found, strict=True) for _ in hits]
    destination.fill(files, names if len(queries) > 1 else None)


def _draw(
    store: Store, queries: list[Query], found: list[list[Hit]], sheet: PathLike, overwrite: bool
) -> None:
    from featx.report.sheets import Tile, Words, save_sheet

    def lead(term: Term, title: str) -> Tile:
        image, detail = (Words(term.name), "") if term.is_text else (term.image, term.name)
        return Tile(image, title, detail, lead=True)

    note_if_moved(store)
    rows = []
    for query, hits in zip(queries, found, strict=True):
        tiles = [Tile(hit.path, f"{hit.similarity:.3f}  {hit.label}", hit.path) for hit in hits]
        if len(query.terms) == 1:
            rows.append([lead(query.terms[0], "query"), *tiles])
        else:
            shown = query.terms[-_MOST_EXAMPLES_DRAWN:]  # the words and negatives come last
            rows.append([lead(term, "not" if term.is_negative else "like") for term in shown])
            rows.append([Tile(Words("all together"), "query", "", lead=True), *tiles])
    save_sheet(store, rows, sheet, overwrite)
