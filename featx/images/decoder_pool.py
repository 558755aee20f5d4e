"""The batch buffers and the worker processes that a loader's threads share.

Pillow holds the GIL for a part of each image, so threads alone cannot feed a GPU.
"""

import queue
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, cast

import numpy as np

from featx.images.batch_decoder import WORKER_ENVIRONMENT, BatchDecoder, BufferLayout
from featx.images.shared_memory import create_shared_memory
from featx.isolation import IsolatedObject


class DecoderPool:
    """With a `worker_count` of 0 the buffers are private memory, and no process is started."""

    def __init__(self, layout: BufferLayout, worker_count: int) -> None:
        self.worker_count = worker_count
        self._exit_stack = ExitStack()
        self._slots, self._workers = queue.LifoQueue[int](), queue.LifoQueue[IsolatedObject]()
        for slot in range(layout.slot_count):
            self._slots.put(slot)
        if not worker_count:
            self.arrays = layout.create_arrays(np.empty(layout.byte_count, np.uint8))
            return
        memory = self._exit_stack.enter_context(create_shared_memory(layout.byte_count))
        self.arrays = layout.create_arrays(memory.map())
        for _ in range(worker_count):
            worker = IsolatedObject(
                "featx.images.batch_decoder:create_worker_decoder",
                layout,
                memory,
                file_descriptors=memory.file_descriptors,
                environment=WORKER_ENVIRONMENT,
            )
            self._exit_stack.callback(worker.close)
            self._workers.put(worker)

    def acquire_slot(self) -> AbstractContextManager[int]:
        """Reserve an index into the first axis of `arrays`."""
        return _acquire_item(self._slots)

    def acquire_worker(self) -> AbstractContextManager[BatchDecoder]:
        return cast(AbstractContextManager[BatchDecoder], _acquire_item(self._workers))

    def close(self) -> None:
        self._exit_stack.close()


@contextmanager
def _acquire_item(idle_items: queue.LifoQueue[Any]) -> Iterator[Any]:
    item = idle_items.get()
    try:
        yield item
    finally:
        idle_items.put(item)
