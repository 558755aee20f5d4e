"""The engine for CUDA and MPS. On the CPU it is the reference for both, and runs users' modules."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from featx.arrays import Floats, Pixels
from featx.console import note
from featx.errors import option
from featx.models.devices import GpuOutOfMemoryError, is_out_of_memory
from featx.models.loading import Embedder

_MAX_BATCH_SIZE = 256


class TorchEngine:
    """Moves `embedder` to `device`. `precision` is "float16" or "float32"."""

    def __init__(self, embedder: Embedder, device: torch.device, precision: str) -> None:
        self.precision, self._device, self._batch_size = precision, device, _MAX_BATCH_SIZE
        # cuDNN and cuBLAS create handles and plans for each thread, so one thread makes all calls.
        self._executor = ThreadPoolExecutor(1)
        try:
            self._embedder = embedder.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        except RuntimeError as error:
            raise _create_memory_error() if is_out_of_memory(error) else error from None

    def embed(self, pixels: Pixels) -> Floats:
        return self._executor.submit(self._embed_in_parts, pixels).result()

    def _embed_in_parts(self, pixels: Pixels) -> Floats:
        parts = []
        while len(batch := pixels[: self._batch_size]):
            try:
                parts.append(self._embed_batch(batch))
                pixels = pixels[len(batch) :]
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if len(batch) == 1:
                    raise _create_memory_error() from None
                self._batch_size = _round_up_to_power_of_two(len(batch)) // 2
                note(f"The GPU's memory ran out. Going on with {self._batch_size} at a time.")
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    @torch.inference_mode()
    def _embed_batch(self, pixels: Pixels) -> Floats:
        count, is_half = len(pixels), self.precision == "float16"
        # Each new shape costs a GPU library a new plan, so there are only a few batch sizes.
        padded_count = count if self._device.type == "cpu" else _round_up_to_power_of_two(count)
        batch = torch.zeros(padded_count, *pixels.shape[1:], dtype=torch.uint8, device=self._device)
        batch[:count].copy_(torch.from_numpy(pixels))
        features = self._run_network(batch, is_half)[:count]
        if is_half and not features.isfinite().all():  # float16 overflows above 65,504
            features = self._run_network(batch, False)[:count]
        return features.cpu().numpy()

    def _run_network(self, batch: torch.Tensor, is_half: bool) -> torch.Tensor:
        with torch.autocast(self._device.type, torch.float16, enabled=is_half):
            return self._embedder(batch).flatten(1).float()


def _round_up_to_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _create_memory_error() -> GpuOutOfMemoryError:
    return GpuOutOfMemoryError(
        "The GPU has too little free memory for even one image. Close what else is using it, or "
        f"use {option('device', 'cpu')}. Finished work is kept."
    )
