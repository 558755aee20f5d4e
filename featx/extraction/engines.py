"""Start the engine for a model on a device, and keep the last ones for later calls."""

import os
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Protocol

from featx.arrays import Floats, Pixels
from featx.extraction.cpu_engine import CpuEngine
from featx.extraction.device_choice import FEW_IMAGES
from featx.extraction.isolated_engine import IsolatedEngine
from featx.extraction.model_cache import Tuning
from featx.graphs.runtimes import has_bfloat16
from featx.models.devices import (
    GpuOutOfMemoryError,
    note_fallback,
    uses_cuda,
)
from featx.models.spec import FeatureSpec

BATCH_SIZE = 64


class Engine(Protocol):
    precision: str

    def embed(self, pixels: Pixels) -> Floats:
        """uint8 (batch, height, width, 3) to float32 (batch, dimensions). Safe across threads."""


def get_engine(spec: FeatureSpec, device: str, image_count: int, *, int8: bool = False) -> Engine:
    """Return an engine on the `device` that `select_device` gave, or on the CPU if that fails."""
    start_cached = _get_engine_cache(os.getpid())
    try:
        if (device == "mps" or uses_cuda(device)) and (
            engine := start_cached(_start_gpu_engine, spec, "mps" if device == "mps" else "cuda")
        ):
            return engine
    except GpuOutOfMemoryError:
        if device != "auto":
            raise
        note_fallback("the GPU has too little free memory for this model")
    # For a few images, the exported graph is done before a tuned one would have started.
    is_tuned = int8 or image_count > FEW_IMAGES
    return start_cached(
        CpuEngine.for_spec, spec, Tuning(int8, has_bfloat16()) if is_tuned else None
    )


@cache
def _get_engine_cache(process_id: int) -> Callable[..., Engine]:
    """A forked child can neither run nor free its parent's engines."""
    return lru_cache(maxsize=2)(lambda start, *arguments: start(*arguments))


def _start_gpu_engine(spec: FeatureSpec, device: str) -> Engine | None:
    if device == "mps":
        engine = IsolatedEngine(spec, device)
        return engine if engine.precision else None
    from featx.extraction.device_check import start_engine

    return start_engine(spec, device)
