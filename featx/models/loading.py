"""A network with its weights, cut at a layer, that takes raw pixels."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from featx.errors import FeatxError, option, require_choice, some
from featx.images.view import View
from featx.models.backbone import Backbone
from featx.models.catalogue import (
    WEIGHTS_FILE,
    Model,
    TrainingRecord,
    training_record,
    weights_path,
)
from featx.models.checkpoints import fitting, read_state, state_digest
from featx.models.downloads import published_weights
from featx.models.networks import Network
from featx.models.spec import LAYER_SEPARATOR, FeatureSpec, joined


class Normalise(nn.Module):
    """(batch, 3, height, width) values from 0 to 255, to the scale that a network expects."""

    mean: Tensor
    scale: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).view(1, 3, 1, 1))
        self.register_buffer("scale", 1 / (255 * torch.tensor(std).view(1, 3, 1, 1)))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) * self.scale


class Embedder(nn.Module):
    """uint8 (batch, height, width, 3) to activations."""

    multiplication_count = 0
    """By the weights, for one image. `load` counts them."""

    def __init__(self, network: nn.Module, normalise: Normalise) -> None:
        super().__init__()
        self.network, self.normalise = network, normalise
        self.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network(self.normalise(pixels.permute(0, 3, 1, 2).float()))


class _SideBySide(nn.Module):
    def __init__(self, network: Backbone, layers: Sequence[str]) -> None:
        super().__init__()
        self.network, self.layers = network, layers

    def forward(self, images: Tensor) -> Tensor:
        activations = self.network.activations(images, self.layers)
        return torch.cat([one.flatten(1) for one in activations], 1)


class _SkipInitialisation(TorchFunctionMode):
    """Random values for 61 million weights take a second, and so do the meta device's imports."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(function, "__module__", None) == nn.init.__name__:
            return kwargs["tensor"]
        return function(*args, **(kwargs or {}))


def build(
    model: Model, record: TrainingRecord | None = None, folder: Path | None = None
) -> Backbone:
    """The network, without meaningful weights."""
    if model.timm_name:
        from featx.models.timm_networks import TimmNetwork

        return TimmNetwork(model)
    if model.takes_words:
        from featx.models.siglip import SiglipNetwork

        return SiglipNetwork(model, folder)
    with _SkipInitialisation():
        if record:
            return Network(model, record.size, record.outputs, record.width)
        return Network(model, model.size or 0)


def load(model: Model, weights: Path | None, layer: str) -> tuple[Embedder, FeatureSpec, Path]:
    """Also gives the features' spec, less the view, and the file that the weights came from.

    `layer` may list several, which then come from one pass.
    """
    layers = layer.split(LAYER_SEPARATOR)
    if len(layers) == 1:
        return _load_layer(model, weights, layer)
    specs, deepest = [], None
    for name in layers:
        embedder, spec, file = _load_layer(model, weights, name)
        specs.append(spec)
        network = cast(Backbone, embedder.network)
        if name == [one for one in network.ends if one in layers][-1]:
            deepest = Embedder(_SideBySide(network, layers), embedder.normalise)
            deepest.multiplication_count = embedder.multiplication_count
    assert deepest
    return deepest, joined(specs), file


def _load_layer(
    model: Model, weights: Path | None, layer: str
) -> tuple[Embedder, FeatureSpec, Path]:
    try:
        return _build_embedder(model, weights, layer)
    except (RuntimeError, AssertionError, TypeError, ValueError) as error:  # timm raises each
        if not model.requested_size:
            raise
        raise FeatxError(
            f"{model.base_name} does not take {option('size', model.requested_size)} "
            f"({str(error).strip().partition(chr(10))[0]}). Try a multiple of 32, or leave it out."
        ) from None


def _build_embedder(
    model: Model, weights: Path | None, layer: str
) -> tuple[Embedder, FeatureSpec, Path]:
    file = weights = weights_path(model, weights)
    if weights and model.takes_words:
        network, file = build(model, folder=weights), weights / WEIGHTS_FILE
    else:
        network = build(model, training_record(weights))
    require_choice(f"{model.name} layer", layer, network.ends)
    network.cut(layer)
    file = file or published_weights(model, network.hub_id, network.url)
    _fill(network, file, model, layer)

    preprocessing = network.preprocessing
    embedder = Embedder(network, Normalise(preprocessing.mean, preprocessing.std))
    shape = _trace_network(embedder, preprocessing.view)
    spec = FeatureSpec(
        model=model.name if _is_resized(network) else model.base_name,
        layer=layer,
        shape=tuple(shape),
        weights=str(weights.resolve()) if weights else None,
        weights_digest=state_digest(embedder),
        crop=preprocessing.view,
    )
    return embedder, spec, file


def _is_resized(network: Backbone) -> bool:
    return network.preprocessing.view.size != network.native_size


@torch.inference_mode()
def _trace_network(embedder: Embedder, view: View) -> torch.Size:
    """Run one image, and set `embedder.multiplication_count`. Returns the shape of its output."""

    def count_multiplications(layer: Any, inputs: object, output: Tensor) -> None:
        embedder.multiplication_count += output.numel() * layer.weight[0].numel()

    with ExitStack() as hooks:
        for module in embedder.modules():
            if isinstance(module, nn.Conv2d | nn.Linear):
                hooks.enter_context(module.register_forward_hook(count_multiplications))
        return embedder(torch.from_numpy(view.blank())).shape[1:]


def _fill(network: Backbone, file: Path, model: Model, layer: str) -> None:
    usable = fitting(network.adapt(read_state(file)), network)
    needed = [name for name in network.state_dict() if not name.endswith("num_batches_tracked")]
    if missing := [name for name in needed if name not in usable]:
        advice = f"Name the model that it belongs to with {option('model')}."
        if reached := network.last_layer_before(missing[0]) if usable else None:
            advice = f"It reaches as far as {option('layer', reached)}."
        if usable and _is_resized(network):
            other_layer = f", or use {option('layer', reached)}" if reached else ""
            raise FeatxError(
                f"{model.base_name}'s layer {layer} takes only {network.native_size[0]} px; got "
                f"{option('size', model.requested_size)}. Leave that out{other_layer}."
            )
        raise FeatxError(
            f"{file} does not hold {model.name} weights up to layer {layer}: "
            f"{some(missing, 3)} missing or of another shape. {advice}"
        )
    if not all(tensor.sum().isfinite() for tensor in usable.values()):
        raise FeatxError(f"{file} holds weights that are not finite numbers.")
    network.take(usable)
