"""One network as the batch loader sees it: its input view, and an engine that starts on demand."""

import math
import threading
import time
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from functools import partial

from featx.arrays import Floats, Pixels
from featx.extraction.device_choice import select_device
from featx.extraction.engines import Engine, get_engine
from featx.images.view import View
from featx.models.spec import FeatureSpec


@dataclass(eq=False)
class BatchEmbedder:
    view: View
    start_engine: Callable[[], Engine]
    on_gpu: bool = False
    dimensions: int = 0
    """The length of a vector, if known. It bounds the memory of a batch."""
    find_known: Callable[[list[bytes]], Container[bytes]] = lambda digests: ()
    """Returns those of the file digests that need no vector."""
    image_count: int = field(default=0, init=False)
    thread_seconds: float = field(default=0.0, init=False)
    """The time to decode and embed `image_count` images, summed over all threads."""
    _engine: Engine | BaseException | None = field(default=None, init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    @classmethod
    def from_spec(
        cls, spec: FeatureSpec, device: str, image_count: int, *, int8: bool = False
    ) -> "BatchEmbedder":
        """Use the device and the engine that suit a job of `image_count` images."""
        on_gpu = select_device(spec, device, image_count) != "cpu"
        start_engine = partial(
            get_engine, spec, device if on_gpu else "cpu", image_count, int8=int8
        )
        return cls(spec.input_view, start_engine, on_gpu, math.prod(spec.shape))

    @property
    def bytes_per_image(self) -> int:
        return 3 * math.prod(self.view.size) + 4 * self.dimensions

    @property
    def is_started(self) -> bool:
        return self._engine is not None

    @property
    def precision(self) -> str:
        return getattr(self._engine, "precision", "")

    def get_engine(self) -> Engine:
        with self._lock:
            if self._engine is None:
                try:
                    self._engine = self.start_engine()
                except BaseException as error:  # stored, so that other threads do not retry
                    self._engine = error
        if isinstance(self._engine, BaseException):
            raise self._engine
        return self._engine

    def embed(self, pixels: Pixels, decode_seconds: float) -> Floats:
        """Embed (batch, height, width, 3) `pixels`, which took `decode_seconds` to decode."""
        engine, start_time = self.get_engine(), time.perf_counter()
        vectors = engine.embed(pixels)
        with self._lock:
            self.image_count += len(pixels)
            self.thread_seconds += time.perf_counter() - start_time + decode_seconds
        return vectors
