"""Run a function on image files in worker processes, one for each calling thread.

Pillow and OpenCV hold the GIL for most of the work on a small image, so threads do not scale.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from featx.images.batch_decoder import WORKER_ENVIRONMENT, configure_worker
from featx.images.unreadable import UnreadableImage
from featx.isolation import WorkerProcess

Work = Callable[..., list[Any]]


class FileWorkers:
    """Unless `uses_processes`, the work runs on the calling thread and no process is started."""

    def __init__(self, uses_processes: bool) -> None:
        self._uses_processes = uses_processes
        self._processes: dict[int, WorkerProcess] = {}

    def map(self, work: Work, calls: Sequence[Sequence[Any]]) -> list[list[Any] | None]:
        """Return `work(*arguments)` for each of `calls`, or None where a file is unreadable.

        What a worker cannot read is retried in this process, which has the user's Pillow plugins.
        """
        results: list[list[Any] | None] = [None] * len(calls)
        if self._uses_processes:
            if (thread_id := threading.get_ident()) not in self._processes:
                self._processes[thread_id] = WorkerProcess(WORKER_ENVIRONMENT)
            results = self._processes[thread_id].call(f"{__name__}:_map_in_worker", work, calls)
        return [
            _try_call(work, arguments) if result is None else result
            for arguments, result in zip(calls, results, strict=True)
        ]

    def close(self) -> None:
        while self._processes:
            self._processes.popitem()[1].close()


def _try_call(work: Work, arguments: Sequence[Any]) -> list[Any] | None:
    try:
        return work(*arguments)
    except UnreadableImage:
        return None


def _map_in_worker(work: Work, calls: Sequence[Sequence[Any]]) -> list[list[Any] | None]:
    import cv2

    cv2.setNumThreads(1)
    configure_worker()
    return [_try_call(work, arguments) for arguments in calls]
