"""Everything that decides what a vector means."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from featx.arrays import Floats
from featx.errors import FeatxError
from featx.files import digest_of
from featx.images.view import View
from featx.models.catalogue import MODELS, split_size

LAYER_SEPARATOR = ","
_FORMAT_1_CROP = "size", "short_side", "interpolation"


@dataclass(frozen=True)
class FeatureSpec:
    model: str
    layer: str
    shape: tuple[int, ...]
    """The layer's output for one image, before flattening."""
    weights: str | None = None
    """The file that was given. None means the model's published weights."""
    weights_digest: str | None = None
    """A hash of the tensors up to the layer. None for vectors made by another program."""
    view: str | None = None
    crop: View | None = None
    """The model's published view, whether or not `view` asks for it."""
    is_crop_assumed: bool = False
    """Format 1 took a square from the centre, whatever had been published."""

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "FeatureSpec":
        values = _with_tuples(values)
        if "crop" not in values:
            side, short_side, interpolation = map(values.pop, _FORMAT_1_CROP)
            crop = replace(View.square(side, short_side), interpolation=interpolation)
            return cls(**values, crop=crop if side else None, is_crop_assumed=bool(side))
        crop = values.pop("crop")
        return cls(**values, crop=crop and View(**_with_tuples(crop)))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def parts(self) -> tuple["FeatureSpec", ...]:
        """One for each layer in the vector."""
        return (self,)

    def split(self, vectors: Floats) -> list[Floats]:
        """The values of each part."""
        ends = np.cumsum([math.prod(part.shape) for part in self.parts])
        return np.split(vectors, ends[:-1], axis=-1)

    @property
    def fingerprint(self) -> str:
        if self.weights_digest is None:
            return f"imported/{'x'.join(map(str, self.shape))}"
        size = split_size(self.model)[1]
        return f"{self.weights_digest[:16]}/{self.layer}/{self._view_name}{f'@{size}' * bool(size)}"

    @property
    def takes_words(self) -> bool:
        return self.model in MODELS and MODELS[self.model].takes_words

    @property
    def input_view(self) -> View:
        if self.crop is None:
            raise FeatxError(
                "These vectors were imported from another program, so featx cannot make matching "
                "ones from image files. Use images that are in an imported store."
            )
        whole = View(self.crop.size, interpolation=self.crop.interpolation)
        return self.crop if self.view == "crop" else whole

    @property
    def _view_name(self) -> str:
        """With whatever sets it apart from a square at the centre."""
        (width, height), mode = self.input_view.size, self.input_view.crop_mode
        parts = [self.view, mode != "center" and mode, width != height and f"{width}x{height}"]
        return "-".join(part for part in parts if part)

    def __str__(self) -> str:
        if self.weights_digest is None:
            return f"imported vectors of {'×'.join(map(str, self.shape))} values"
        weights = f"{self.weights or 'as published'}, {self.weights_digest[:8]}"
        return f"{self.model} layer {self.layer} (view {self._view_name}; weights {weights})"


@dataclass(frozen=True)
class JointSpec(FeatureSpec):
    """Several layers of one network, flattened and side by side. No store holds these."""

    layers: tuple[FeatureSpec, ...] = ()

    @property
    def parts(self) -> tuple[FeatureSpec, ...]:
        return self.layers


def joined(parts: Sequence[FeatureSpec]) -> FeatureSpec:
    """For one pass that gives all of these layers."""
    if len(parts) == 1:
        return parts[0]
    own: dict[str, Any] = {
        "layer": LAYER_SEPARATOR.join(part.layer for part in parts),
        "shape": (sum(math.prod(part.shape) for part in parts),),
        "weights_digest": digest_of([part.weights_digest for part in parts]),
    }
    return JointSpec(**vars(parts[0]) | own, layers=tuple(parts))


def _with_tuples(values: dict[str, Any]) -> dict[str, Any]:
    return {
        key: tuple(value) if isinstance(value, list) else value for key, value in values.items()
    }
