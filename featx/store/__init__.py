"""The only code that knows a store's on-disk format."""

from featx.store.database import is_store
from featx.store.labels import LabelHistory
from featx.store.reading import Listing, Original, Store

__all__ = ["LabelHistory", "Listing", "Original", "Store", "is_store"]
