"""The index's file, and what it says about itself. Nothing here imports FAISS."""

from dataclasses import dataclass
from typing import Any

from featx import tensorfile
from featx.errors import FeatxError
from featx.store import Store


@dataclass(frozen=True)
class IndexInfo:
    generation: str
    revision: str
    """The store's, when the index was made."""
    forced: bool
    """Exact by the user's choice."""
    vectors: int
    kind: str = "exact"
    recall: float = 1.0
    candidates: int = 0
    text_recall: float = 1.0
    text_candidates: int = 0
    """0 if queries by words use brute force."""


def index_info(store: Store) -> IndexInfo | None:
    """None if the store has no index that belongs to its vectors."""
    try:
        metadata = tensorfile.read_metadata(store.index_file, "index")
    except FeatxError:
        return None
    info = IndexInfo(**metadata) if metadata else None
    return info if info and info.generation == store.generation else None


def describe_index(store: Store) -> dict[str, Any] | None:
    if info := index_info(store):
        return {
            "kind": info.kind,
            "vectors": info.vectors,
            "recall": info.recall,
            **({"text_recall": info.text_recall} if store.spec.takes_words else {}),
            "bytes": store.index_file.stat().st_size,
            "up_to_date": info.revision == store.revision,
        }
    return None
