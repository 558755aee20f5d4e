"""What featx needs of a network, whichever library builds it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from featx.images.view import View


@dataclass(frozen=True)
class Preprocessing:
    mean: tuple[float, ...]
    std: tuple[float, ...]
    view: View
    """The published crop."""


class Backbone(nn.Module, ABC):
    """Normalised (batch, 3, height, width) images to one layer's activations."""

    preprocessing: Preprocessing
    ends: dict[str, int]
    """The layers at which it can be cut, in order, each with a position of the class's own."""
    native_size: tuple[int, int]
    """The input's width and height unless a size is requested."""
    hub_id: str | None = None
    """Where Hugging Face keeps the published weights."""
    url: str | None = None
    """Where they are otherwise."""

    @abstractmethod
    def cut(self, layer: str) -> None:
        """Drop everything after `layer`."""

    def activations(self, images: Tensor, layers: Sequence[str]) -> list[Tensor]:
        """Those of several layers up to the cut, from one pass."""
        raise NotImplementedError("A network with one layer has no need of it.")

    def adapt(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """A checkpoint under this module's own names and shapes."""
        return state

    def take(self, state: dict[str, Tensor]) -> None:
        self.load_state_dict(state, strict=False)

    def last_layer_before(self, parameter: str) -> str | None:
        """The deepest layer that does without this parameter, if that can be told."""
        return None
