"""Add an extraction's entries to its store on a thread of their own, in large transactions."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from featx.store.sync import Sync
from featx.store.writing import Entry

_MAX_QUEUED_BYTES = 2**25
_ROW_OVERHEAD_BYTES = 4096  # a thumbnail and a path


class BulkWriter:
    """The entries that arrive during one transaction make up the next."""

    def __init__(self, sync: Sync) -> None:
        self._sync, self._executor = sync, ThreadPoolExecutor(1)
        self._max_queued_rows = _MAX_QUEUED_BYTES // (
            4 * sync.store.dimensions + _ROW_OVERHEAD_BYTES
        )
        self._queued: dict[str, list[Entry]] = defaultdict(list)
        self._transaction: Future[None] | None = None

    def add(self, entries: Sequence[Entry], precision: str) -> None:
        """Queue `entries`. Blocks while the queue is full, and raises an earlier write's error."""
        self._queued[precision] += entries
        is_full = sum(map(len, self._queued.values())) >= self._max_queued_rows
        if is_full or not self._transaction or self._transaction.done():
            self._submit()

    def close(self) -> None:
        """Write what is queued, and wait for it."""
        with self._executor:
            self._submit().result()

    def _submit(self) -> Future[None]:
        if self._transaction:
            self._transaction.result()
        self._transaction = self._executor.submit(self._write, self._queued)
        self._queued = defaultdict(list)
        return self._transaction

    def _write(self, entries_by_precision: dict[str, list[Entry]]) -> None:
        for precision, entries in entries_by_precision.items():
            self._sync.add(entries, precision)
