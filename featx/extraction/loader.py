"""The batch loader: images in, vectors out. Every command that runs a network goes through it.

Each thread fills one slot of a preallocated buffer, and passes that slot to the engines. For a GPU
the buffer is shared memory, which worker processes fill.
"""

import os
import time
from collections.abc import Callable, Container, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from featx.arrays import Floats, Pixels
from featx.extraction.embedder import BatchEmbedder
from featx.extraction.engines import BATCH_SIZE
from featx.images.batch_decoder import BatchDecoder, BufferLayout
from featx.images.decode import ImageLike
from featx.images.decoder_pool import DecoderPool
from featx.images.identity import FileIdentity
from featx.images.remote import on_disk
from featx.images.threads import map_batches, thread_count
from featx.images.unreadable import UnreadableImage
from featx.images.view import View

_GPU_BATCH_SIZE, _MIN_BATCH_SIZE, _MAX_BATCH_BYTES = 256, 16, 48 * 2**20
_MIN_IMAGES_FOR_WORKERS = 200


@dataclass(slots=True)
class LoadedImage:
    """The loader's result for one item."""

    item: Any
    image: Any
    error: UnreadableImage | None = None
    identity: FileIdentity | None = None
    capture_time: str | None = None
    thumbnail: Pixels | None = None
    vectors: dict[BatchEmbedder, Floats | UnreadableImage] = field(default_factory=dict)
    """Without the embedders that know the file's digest."""


@dataclass(frozen=True)
class BatchLoader:
    """Reads and decodes each image once, for all of `embedders`."""

    embedders: Sequence[BatchEmbedder]
    locate: Callable[[Any], ImageLike] = lambda item: item
    """Maps an item to its image."""
    thumbnail_view: View | None = None
    forced_items: Container[Any] = ()
    """These are embedded even if their digests are known."""
    core_count: int = field(default_factory=thread_count)

    def iter_batches(self, items: Iterable[Any], count: int) -> Generator[list[LoadedImage]]:
        """Yield the results for `count` `items` in order. Memory does not grow with `count`."""
        on_gpu = any(embedder.on_gpu for embedder in self.embedders)
        worker_count = self.core_count if on_gpu and count >= _MIN_IMAGES_FOR_WORKERS else 0
        # A worker fills a second slot while its first waits for the GPU.
        slot_count = self.core_count + worker_count
        views = [*(embedder.view for embedder in self.embedders), self.thumbnail_view]
        batch_size = max(1, min(count, self._get_batch_size(on_gpu)))
        layout = BufferLayout(tuple(filter(None, dict.fromkeys(views))), slot_count, batch_size)
        with closing(DecoderPool(layout, worker_count)) as pool, ThreadPoolExecutor(1) as starter:

            def load_batch(batch_items: list[Any]) -> list[LoadedImage]:
                with pool.acquire_slot() as slot:
                    return _Batch(self, pool, slot, starter).load(batch_items)

            yield from map_batches(load_batch, items, count, batch_size, slot_count)

    def _get_batch_size(self, on_gpu: bool) -> int:
        image_bytes = max(embedder.bytes_per_image for embedder in self.embedders)
        limit = max(_MIN_BATCH_SIZE, _MAX_BATCH_BYTES // image_bytes)
        return min(limit, _GPU_BATCH_SIZE if on_gpu else BATCH_SIZE)


def embed_images(
    embedder: BatchEmbedder, images: Sequence[ImageLike]
) -> Iterator[Floats | UnreadableImage]:
    """Yield, for each of `images` in order, its vector or its error."""
    for batch in BatchLoader([embedder]).iter_batches(images, len(images)):
        for loaded in batch:
            yield loaded.error or loaded.vectors[embedder]


class _Batch:
    """The work of one thread on one slot. Engines are started on `starter`."""

    def __init__(
        self, loader: BatchLoader, pool: DecoderPool, slot: int, starter: ThreadPoolExecutor
    ) -> None:
        self._loader, self._pool, self._slot, self._starter = loader, pool, slot, starter
        self._rows: list[LoadedImage] = []
        self._rows_by_embedder = {embedder: list[int]() for embedder in loader.embedders}
        self._decode_seconds = 0.0

    def load(self, items: list[Any]) -> list[LoadedImage]:
        with on_disk(list(map(self._loader.locate, items))) as images:
            batch = pending = list(map(LoadedImage, items, images))
            if self._pool.worker_count:
                files = [loaded for loaded in batch if isinstance(loaded.image, str | os.PathLike)]
                for loaded in files:
                    loaded.image = os.fspath(loaded.image)  # a str pickles ten times faster
                with self._pool.acquire_worker() as worker:
                    self._decode(worker, files)
                # A worker's failures are retried here, where the user's Pillow plugins are.
                pending = [loaded for loaded in batch if loaded.error or not loaded.identity]
            self._decode(BatchDecoder(self._pool.arrays), pending)
        if view := self._loader.thumbnail_view:
            thumbnails = self._pool.arrays[view][self._slot, : len(self._rows)].copy()
            for loaded, thumbnail in zip(self._rows, thumbnails, strict=True):
                loaded.thumbnail = thumbnail
        for embedder, rows in self._rows_by_embedder.items():
            if rows:
                self._embed(embedder, rows)
        return batch

    def _decode(self, decoder: BatchDecoder, pending: list[LoadedImage]) -> None:
        start_time = time.perf_counter()
        while pending:
            identities = decoder.read_images([loaded.image for loaded in pending])
            chunk, pending = pending[: len(identities)], pending[len(identities) :]
            for loaded, identity in zip(chunk, identities, strict=True):
                if isinstance(identity, UnreadableImage):
                    loaded.error, loaded.identity = identity, None
                else:
                    loaded.error, loaded.identity = None, identity
            selections = {
                embedder: self._select(embedder, chunk) for embedder in self._loader.embedders
            }
            indices = sorted(set[int]().union(*selections.values()))
            results = decoder.decode_images(indices, self._slot, len(self._rows))
            for index, result in zip(indices, results, strict=True):
                if isinstance(result, UnreadableImage):
                    chunk[index].error = result
                    continue
                chunk[index].capture_time = result
                for embedder, selection in selections.items():
                    if index in selection:
                        self._rows_by_embedder[embedder].append(len(self._rows))
                self._rows.append(chunk[index])
        self._decode_seconds += time.perf_counter() - start_time

    def _select(self, embedder: BatchEmbedder, chunk: list[LoadedImage]) -> set[int]:
        """Return the indices of the images in `chunk` that `embedder` has no vector for."""
        known = embedder.find_known([loaded.identity.digest for loaded in chunk if loaded.identity])
        indices = {
            index
            for index, loaded in enumerate(chunk)
            if not loaded.error
            and (
                not loaded.identity
                or loaded.identity.digest not in known
                or loaded.item in self._loader.forced_items
            )
        }
        if indices and not embedder.is_started and (embedder.on_gpu or len(indices) > 1):
            self._starter.submit(embedder.get_engine)  # decoding goes on meanwhile
        return indices

    def _embed(self, embedder: BatchEmbedder, rows: list[int]) -> None:
        pixels = self._pool.arrays[embedder.view][self._slot, : len(self._rows)]
        decode_seconds = self._decode_seconds * len(rows) / len(pixels)
        vectors = embedder.embed(
            pixels if len(rows) == len(pixels) else pixels[rows], decode_seconds
        )
        finite_mask = np.all(np.isfinite(vectors), 1)
        for row, vector, is_finite in zip(rows, vectors, finite_mask, strict=True):
            self._rows[row].vectors[embedder] = (
                vector
                if is_finite
                else UnreadableImage("the network's output for it is not finite")
            )
