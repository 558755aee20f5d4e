"""Estimate whether the CPU would finish a job before a GPU has started."""

import math
import sys

from featx.extraction.model_cache import Preparation, get_multiplication_count
from featx.images.threads import thread_count
from featx.models.devices import may_use_gpu, note_install_fault
from featx.models.spec import FeatureSpec

FEW_IMAGES = 8
"""So many never pay for a GPU's start, or for a tuned graph's."""
# Importing torch, starting CUDA and loading the weights, and the last of these alone.
_COLD_START_SECONDS, _WARM_START_SECONDS = 6.0, 1.0
# Between a core with AVX2 alone and one with bfloat16. Further cores add less than the first.
_MULTIPLICATIONS_PER_SECOND, _CORE_SCALING_EXPONENT = 1e11, 0.8


def _get_cpu_limit(device: str, image_count: int) -> float:
    """Return the multiplications an image below which the CPU takes a job of `image_count`."""
    if not may_use_gpu(device) or (device == "auto" and image_count <= FEW_IMAGES):
        return math.inf
    if device != "auto":
        return 0
    cuda = sys.modules.get("torch.cuda")
    is_warm = getattr(cuda, "is_initialized", bool)()
    rate = _MULTIPLICATIONS_PER_SECOND * thread_count() ** _CORE_SCALING_EXPONENT
    return (_WARM_START_SECONDS if is_warm else _COLD_START_SECONDS) * rate / image_count


def plan_preparation(device: str, image_count: int) -> Preparation:
    """A first use makes only the graphs that a job of `image_count` images on `device` runs."""
    return Preparation(_get_cpu_limit(device, image_count), tunes=image_count > FEW_IMAGES)


def select_device(spec: FeatureSpec, device: str, image_count: int) -> str:
    """Return "cpu" if `device` allows the CPU and that would finish first, or else `device`."""
    if image_count > FEW_IMAGES:
        note_install_fault(device)
    if (limit := _get_cpu_limit(device, image_count)) == math.inf:
        return "cpu"
    multiplication_count = get_multiplication_count(spec)
    return "cpu" if multiplication_count is not None and multiplication_count < limit else device
