"""Work through batches on every core. Pillow and the engines release the GIL."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from typing import TypeVar

from featx.files import cores

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS, _LEAST_BATCH = 32, 8


def thread_count() -> int:
    return min(cores(), _MOST_THREADS)


def limit_blas_threads(max_threads: int = 1) -> AbstractContextManager[object]:
    """Limit BLAS to `max_threads`. The limit is process-wide: enter this around a thread pool."""
    from threadpoolctl import threadpool_limits

    return threadpool_limits(max_threads, "blas")


@contextmanager
def libraries_on_one_thread(items: int) -> Iterator[None]:
    """Beside `map_batches`, the threads of OpenCV and BLAS would only get in each other's way."""
    if items <= _LEAST_BATCH:
        yield
        return
    import cv2

    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with limit_blas_threads():
            yield
    finally:
        cv2.setNumThreads(before)


def run_in_background(work: Callable[[], Result]) -> Future[Result]:
    """Call `work` on a daemon thread, so that an error or Ctrl-C need not wait for it."""
    future: Future[Result] = Future()

    def resolve_future() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=resolve_future, daemon=True).start()
    return future


def map_batches(
    work: Callable[[list[Item]], list[Result]],
    items: Iterable[Item],
    count: int,
    batch_size: int,
    threads: int | None = None,
) -> Generator[list[Result], None, None]:
    """Results in order. Few batches are in flight, so memory does not grow with `count`."""
    threads = threads or thread_count()
    remaining = iter(items)
    pending: deque[Future[list[Result]]] = deque()
    # An engine may pad a batch, so none is very small unless a core would have none.
    least = max(1, min(_LEAST_BATCH, -(-count // threads)))
    pool = ThreadPoolExecutor(threads)
    try:
        # Batches shrink towards the end, so that no core waits for another's last one.
        while batch := list(islice(remaining, min(batch_size, max(least, -(-count // threads))))):
            count -= len(batch)
            pending.append(pool.submit(work, batch))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
