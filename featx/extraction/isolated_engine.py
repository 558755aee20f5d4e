"""A torch engine in a worker process, as torch's OpenMP runtime clashes with FAISS's on macOS."""

import threading
import weakref

from featx.arrays import Floats, Pixels
from featx.isolation import IsolatedObject
from featx.models.spec import FeatureSpec


class IsolatedEngine:
    """`precision` is None if `device` gives wrong vectors for `spec`."""

    def __init__(self, spec: FeatureSpec, device: str) -> None:
        self._lock = threading.Lock()
        self._engine = IsolatedObject(f"{__name__}:_HostedEngine", spec, device)
        weakref.finalize(self, self._engine.close)
        self.precision = self._engine.get_precision()

    def embed(self, pixels: Pixels) -> Floats:
        with self._lock:
            return self._engine.embed(pixels)


class _HostedEngine:
    def __init__(self, spec: FeatureSpec, device: str) -> None:
        from featx.extraction.device_check import start_engine

        self._engine = start_engine(spec, device)

    def get_precision(self) -> str | None:
        return self._engine.precision if self._engine else None

    def embed(self, pixels: Pixels) -> Floats:
        assert self._engine
        return self._engine.embed(pixels)
