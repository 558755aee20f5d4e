"""The lock that an extraction or an index build holds. Labels are written without it."""

from collections.abc import Iterator
from contextlib import contextmanager

from featx.errors import FeatxError
from featx.store.reading import Store


@contextmanager
def locked(store: Store) -> Iterator[None]:
    """One writer at a time. The system lets go of the lock when a process dies."""
    from filelock import FileLock, Timeout  # slow to import, and a query seldom needs it

    lock = FileLock(store.path / "writer.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise FeatxError(
            f"Another featx process is writing to {store.path}. Wait for it to end, then run this "
            "again. Commands that only read, such as query, work meanwhile."
        ) from None
    try:
        yield
    finally:
        lock.release()
