"""Read and decode images into a preallocated batch, in this process or in a worker process."""

import math
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from featx.arrays import Pixels
from featx.images.decode import HUGE_PIXELS, FileBytes, decode_with_time
from featx.images.formats import formats
from featx.images.identity import FileIdentity, read_file
from featx.images.shared_memory import SharedMemory
from featx.images.unreadable import UnreadableImage
from featx.images.view import View

_MAX_BUFFERED_BYTES = 2**24
WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would return each image's buffers to the system, and fault them in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**26),
}


@dataclass(frozen=True)
class BufferLayout:
    """`slot_count` slots, each with a batch of `batch_size` images for every view."""

    views: tuple[View, ...]
    slot_count: int
    batch_size: int

    @property
    def byte_count(self) -> int:
        return sum(math.prod(self._get_shape(view)) for view in self.views)

    def create_arrays(self, buffer: Any) -> dict[View, Pixels]:
        """For each view, a (slots, batch, height, width, 3) array that is backed by `buffer`."""
        arrays, offset = dict[View, Pixels](), 0
        for view in self.views:
            arrays[view] = np.ndarray(self._get_shape(view), np.uint8, buffer, offset)
            offset += arrays[view].nbytes
        return arrays

    def _get_shape(self, view: View) -> tuple[int, ...]:
        return self.slot_count, self.batch_size, view.size[1], view.size[0], 3


class BatchDecoder:
    """Works in two steps, so that the caller can skip the files whose digests it knows."""

    def __init__(self, arrays: dict[View, Pixels]) -> None:
        self._arrays = arrays
        self._contents: dict[int, Any] = {}

    def read_images(self, images: Sequence[Any]) -> list[FileIdentity | UnreadableImage | None]:
        """Read a prefix of `images` into memory, of at least one image and about 16 MB at most.

        Returns each one's identity, its error, or None for an image that is not a file.
        """
        identities: list[FileIdentity | UnreadableImage | None] = []
        self._contents, byte_count = {}, 0
        for index, image in enumerate(images):
            identity: FileIdentity | UnreadableImage | None = None
            try:
                if isinstance(image, UnreadableImage):  # stands for a refused download
                    raise image
                if isinstance(image, str | os.PathLike):
                    image, identity = read_file(Path(image))
                self._contents[index] = image
            except UnreadableImage as error:
                identity = error
            identities.append(identity)
            byte_count += image.byte_count if isinstance(image, FileBytes) else 0
            if byte_count >= _MAX_BUFFERED_BYTES:
                break
        return identities

    def decode_images(
        self, indices: Sequence[int], slot: int, row: int
    ) -> list[str | UnreadableImage | None]:
        """Decode `indices` of the images last read into consecutive rows of `slot`, from `row`.

        Returns each one's capture time, or its error. An image that fails takes no row.
        """
        results: list[str | UnreadableImage | None] = []
        for index in indices:
            try:
                outputs, capture_time = decode_with_time(self._contents[index], list(self._arrays))
            except UnreadableImage as error:
                results.append(error.with_traceback(None))  # its frames hold the file's content
                continue
            for array, pixels in zip(self._arrays.values(), outputs, strict=True):
                array[slot, row] = pixels
            results.append(capture_time)
            row += 1
        self._contents = {}
        return results


def create_worker_decoder(layout: BufferLayout, memory: SharedMemory) -> BatchDecoder:
    """The entry point of a worker process."""
    configure_worker()
    return BatchDecoder(layout.create_arrays(memory.map()))


def configure_worker() -> None:
    warnings.filterwarnings("ignore", module="PIL")
    formats()  # raises Pillow's limit, so it must come first
    # Pillow refuses twice this. The parent then decodes such images, one at a time.
    Image.MAX_IMAGE_PIXELS = HUGE_PIXELS // 2
