"""timm's models, behind the same interface as featx's own."""

import inspect
from collections.abc import Sequence
from typing import Any

import timm
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor

from featx.errors import FeatxError, option
from featx.images.view import View
from featx.models.backbone import Backbone, Preprocessing
from featx.models.catalogue import Model

POOL = "pool"


def published_preprocessing(config: Any, side: int | None = None) -> Preprocessing:
    height, width = (side, side) if side else config.input_size[1:]
    scaled = int(width / config.crop_pct), int(height / config.crop_pct)
    mode = config.crop_mode if config.crop_mode in ("squash", "border") else "center"
    fill = tuple(round(255 * mean) if mode == "border" else 0 for mean in config.mean)
    view = View((width, height), scaled, config.interpolation, mode, fill)
    return Preprocessing(config.mean, config.std, view)


def _require_whole_patches(body: Any, model: Model, size: int) -> None:
    """A transformer would ignore the pixels beyond its last whole patch."""
    patch_size = getattr(getattr(body, "patch_embed", None), "patch_size", 1)
    patch_side = patch_size if isinstance(patch_size, int) else patch_size[0]
    if size % patch_side:
        lower = size - size % patch_side
        raise FeatxError(
            f"{option('size')} must be a multiple of {patch_side} for {model.base_name}, such as "
            f"{lower} or {lower + patch_side}; got {size}."
        )


class TimmNetwork(Backbone):
    def __init__(self, model: Model) -> None:
        super().__init__()
        name = model.timm_name or ""
        try:
            # is_model also keeps "hf-hub:" and "local-dir:" names from reaching create_model.
            config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
        except RuntimeError:
            config = None
        if config is None:
            raise FeatxError(f"timm has no model named {name!r}. timm.list_models() has the names.")
        self.hub_id, self.url = (
            config.hf_hub_id,
            config.url if isinstance(config.url, str) else None,
        )
        self.native_size = published_preprocessing(config, model.size).view.size
        size = model.requested_size or model.size
        self.preprocessing = published_preprocessing(config, size)
        is_resized = size and (size, size) != tuple(config.input_size[1:])
        options: dict[str, Any] = (
            {"img_size": size} if is_resized and config.fixed_input_size else {}
        )
        self.body: Any = timm.create_model(name, num_classes=0, **options)
        if size and is_resized:
            _require_whole_patches(self.body, model, size)
        stages: Any = self.body.feature_info if hasattr(self.body, "forward_intermediates") else []
        self.ends = {stage["module"]: index for index, stage in enumerate(stages)} | {POOL: -1}
        self.stage = -1

    def forward(self, images: Tensor) -> Tensor:
        return self.body(images) if self.stage < 0 else self._maps(images, [self.stage])[0]

    def activations(self, images: Tensor, layers: Sequence[str]) -> list[Tensor]:
        stages = sorted(self.ends[layer] for layer in layers if layer != POOL)
        if POOL in layers:
            last, maps = self.body.forward_intermediates(images, indices=stages)
            stages, maps = [*stages, self.ends[POOL]], [*maps, self.body.forward_head(last)]
        else:
            maps = self._maps(images, stages)
        return [maps[stages.index(self.ends[layer])] for layer in layers]

    def _maps(self, images: Tensor, stages: list[int]) -> list[Tensor]:
        return self.body.forward_intermediates(
            images, indices=stages, stop_early=True, intermediates_only=True
        )

    def cut(self, layer: str) -> None:
        self.stage = self.ends[layer]
        if layer != POOL:
            self.body.prune_intermediate_layers([self.stage], prune_norm=True)

    def adapt(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        # It resizes a ViT's position embeddings, and renames what other publishers saved.
        convert = getattr(inspect.getmodule(self.body), "checkpoint_filter_fn", None)
        if convert and (isinstance(self.body, VisionTransformer) or (self.url and not self.hub_id)):
            state = convert(state, self.body)
        return {f"body.{name}": tensor for name, tensor in state.items()}
