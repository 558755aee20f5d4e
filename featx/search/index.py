"""Build, update and load a store's index."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from numpy.typing import NDArray

from featx import tensorfile
from featx.arrays import Floats
from featx.console import note
from featx.errors import FeatxError
from featx.files import atomic
from featx.search.index_file import IndexInfo
from featx.search.openmp import call_with_faiss
from featx.store import Store

EXACT_UP_TO = 10_000


@dataclass
class Index:
    info: IndexInfo
    arrays: dict[str, NDArray[Any]]
    """For `Compressed.from_arrays`. Empty for an exact index, which reads the store's vectors."""


class DamagedIndex(FeatxError):
    pass


def load_index(store: Store) -> Index | None:
    if not store.index_file.exists():
        return None
    try:
        arrays, metadata = tensorfile.read(store.index_file, "index")
    except FeatxError as error:
        raise DamagedIndex(str(error)) from None
    info = IndexInfo(**metadata)
    if info.generation != store.generation:
        return None
    return Index(info, arrays)


def update_index(store: Store, exact: bool | None, texts: Callable[[], Floats | None]) -> bool:
    """Call under the store's lock. `exact=None` keeps the last choice. Says if it had work.

    `texts` gives queries by words to tune on, where the model takes words.
    """
    with store.consistent():
        try:
            old = load_index(store)
        except DamagedIndex:
            note("The index is damaged or from another version. Rebuilding it.")
            old = None
        forced = bool(old and old.info.forced) if exact is None else exact
        if old and (old.info.revision, old.info.forced) == (store.revision, forced):
            return False
        vector_ids = store.vector_ids()
        index = Index(IndexInfo(store.generation, store.revision, forced, len(vector_ids)), {})
        if not forced and len(vector_ids) > EXACT_UP_TO:
            arguments = store, vector_ids, index.info, old, texts()
            index = call_with_faiss("featx.search.compressed:build_index", *arguments)
    with atomic(store.index_file) as partial:
        partial.write_bytes(tensorfile.encode("index", index.arrays, asdict(index.info)))
    return True
