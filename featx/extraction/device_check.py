"""Start a torch engine at the fastest precision at which its device gives the right vectors."""

import copy
import platform
from collections.abc import Callable
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
import torch

from featx.arrays import Floats
from featx.console import note
from featx.extraction.agreement import Agreement
from featx.extraction.model_cache import (
    read_fact,
    require_same_weights,
    save_multiplication_count,
    weights_file,
    write_fact,
)
from featx.extraction.sample_photos import sample_photos
from featx.extraction.torch_engine import TorchEngine
from featx.images.view import View
from featx.models.catalogue import IMAGENET_MEAN, IMAGENET_STD, find_model
from featx.models.devices import torch_device
from featx.models.loading import Embedder, Normalise, load
from featx.models.spec import FeatureSpec

_MIN_COSINE = 0.999
_CPU = torch.device("cpu")
_module_precisions: WeakKeyDictionary[torch.nn.Module, dict[str, str]] = WeakKeyDictionary()


def start_engine(spec: FeatureSpec, device: str, weights: Path | None = None) -> TorchEngine | None:
    """Load `spec` onto `device`. Returns None, with a note, if its vectors there are wrong.

    The check runs once for each model, device and version of torch. `weights` says where the
    weights file is, if not where `spec` says.
    """
    target = torch_device(device)
    embedder, loaded, _ = load(find_model(spec.model), weights or weights_file(spec), spec.layer)
    require_same_weights(spec, loaded)
    save_multiplication_count(spec, embedder.multiplication_count)
    key = f"precision on {_describe_device(target)}"
    if not (precision := read_fact(spec, key)):
        if not (precision := select_precision(embedder, target, spec.input_view, spec.split)):
            return None
        write_fact(spec, key, precision)
    engine = TorchEngine(embedder, target, precision)
    engine.embed(spec.input_view.blank())  # runs out of memory while the CPU can still take over
    return engine


def _describe_device(device: torch.device) -> str:
    # macOS itself holds the kernels of MPS.
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.platform()
    return f"{device.type}, {name}, torch {torch.__version__}"


def start_module_engine(module: torch.nn.Module, device: str, view: View) -> TorchEngine:
    """For a user's `module`, which has no ONNX graph: its fallback is torch on the CPU."""
    # A copy, as the engine changes a module's mode and device.
    embedder = Embedder(copy.deepcopy(module), Normalise(IMAGENET_MEAN, IMAGENET_STD))
    if (target := torch_device(device)) != _CPU:
        precisions, key = _module_precisions.setdefault(module, {}), _describe_device(target)
        if precision := precisions.get(key) or select_precision(embedder, target, view):
            precisions[key] = precision
            return TorchEngine(embedder, target, precision)
    return TorchEngine(embedder, _CPU, "float32")


def select_precision(
    embedder: Embedder,
    device: torch.device,
    view: View,
    split_layers: Callable[[Floats], list[Floats]] = lambda vectors: [vectors],
) -> str | None:
    """Return the first precision that agrees with float32 on the CPU, for every sample photo."""
    photos = sample_photos(view.size, step=4)
    photos = np.concatenate([photos, photos[::4] // 5])  # dark ones lose the most to rounding
    expected = split_layers(TorchEngine(embedder, _CPU, "float32").embed(photos))
    for precision, fallback in ("float16", "float32"), ("float32", "the CPU"):
        actual = split_layers(TorchEngine(embedder, device, precision).embed(photos))
        cosine = np.min([layer.least for layer in map(Agreement.between, expected, actual)])
        if cosine >= _MIN_COSINE:
            return precision
        note(
            f"Using {fallback}, as {precision} on this GPU gives the sample photos a cosine of "
            f"{cosine:.4f} to their exact vectors, below {_MIN_COSINE}."
        )
    return None
