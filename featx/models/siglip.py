"""SigLIP from transformers: an image tower, and a text tower whose vectors lie beside its own."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import SiglipConfig, SiglipModel

from featx.errors import FeatxError, option
from featx.images.view import View
from featx.models.backbone import Backbone, Preprocessing
from featx.models.catalogue import CONFIG_FILE, Model

# Other keys of a configuration can name code for transformers to fetch and run.
_ARCHITECTURE = {
    *("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("hidden_act", "layer_norm_eps", "image_size", "patch_size"),
    *("vocab_size", "max_position_embeddings", "projection_size"),
}


class SiglipNetwork(Backbone):
    """It holds both towers, so that the digest of its weights vouches for the text side too."""

    def __init__(self, model: Model, folder: Path | None) -> None:
        """Without a folder, it has the published model's sizes, which are transformers' own."""
        super().__init__()
        try:
            config = _configuration(folder)
            with torch.device("meta"):
                self.body: Any = SiglipModel(config)
        except Exception as error:  # transformers checks the values in many ways
            raise FeatxError(
                f"The {CONFIG_FILE} in {folder} does not describe a SigLIP model: {error}"
            ) from None
        for tower in (self.body.vision_model, self.body.text_model):
            positions = tower.embeddings.position_ids  # no weights file holds these
            tower.embeddings.position_ids = torch.arange(positions.shape[1])[None]
        side = config.vision_config.image_size
        if model.requested_size not in (None, side):
            raise FeatxError(
                f"{model.base_name} takes only {side} px, the size at which its images match its "
                f"texts; got {option('size', model.requested_size)}."
            )
        self.native_size = side, side
        self.preprocessing = Preprocessing(
            (0.5, 0.5, 0.5), (0.5, 0.5, 0.5), View((side, side), interpolation="bicubic")
        )
        self.hub_id, self.ends = model.hub_id, {model.layer: 0}

    def forward(self, images: Tensor) -> Tensor:
        return self.body.vision_model(images).pooler_output

    def cut(self, layer: str) -> None:
        """Only the last layer lies beside the text."""

    def adapt(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        return {f"body.{name}": tensor for name, tensor in state.items()}

    def take(self, state: dict[str, Tensor]) -> None:
        self.load_state_dict(state, assign=True)


class TextTower(nn.Module):
    """int64 (batch, length) tokens to vectors."""

    def __init__(self, network: SiglipNetwork) -> None:
        super().__init__()
        self.tower = network.body.text_model
        self.length = self.tower.config.max_position_embeddings
        self.eval()

    def forward(self, tokens: Tensor) -> Tensor:
        return self.tower(tokens).pooler_output


def _configuration(folder: Path | None) -> Any:
    stated = json.loads((folder / CONFIG_FILE).read_bytes()) if folder else {}
    if (kind := stated.get("model_type", "siglip")) != "siglip":
        raise ValueError(f"its model_type is {kind!r}.")
    towers: dict[str, Any] = {
        tower: {key: value for key, value in stated.get(tower, {}).items() if key in _ARCHITECTURE}
        for tower in ("vision_config", "text_config")
    }
    towers["text_config"] |= {"bos_token_id": None, "eos_token_id": None}  # unused, but checked
    attention: dict[str, Any] = {"attn_implementation": "sdpa"}
    return SiglipConfig(**towers, **attention)
