"""One builder for every network that featx can train."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from featx.errors import FeatxError, option
from featx.images.view import View
from featx.models.backbone import Backbone, Preprocessing
from featx.models.catalogue import IMAGENET_MEAN, Model


@dataclass(frozen=True)
class Conv:
    channels: int
    kernel: int = 3
    stride: int = 1
    padding: int = 1
    groups: int = 1
    lrn: bool = False
    pool: bool = False


@dataclass(frozen=True)
class Architecture:
    convolutions: tuple[Conv, ...]
    dense: tuple[int, ...]
    classes: int
    pool: tuple[int, int, int] = (3, 2, 0)
    """Kernel, stride and padding."""
    dropout: float = 0.5
    drops_inputs: bool = False
    """torchvision drops a dense layer's input; the paper drops its output."""
    batch_norm: bool = False
    lenet: bool = False
    """Grey input, tanh and average pooling."""


def _paper(groups: int) -> Architecture:
    convolutions = (
        Conv(96, 11, 4, 0, lrn=True, pool=True),
        Conv(256, 5, 1, 2, groups, lrn=True, pool=True),
        Conv(384),
        Conv(384, groups=groups),
        Conv(256, groups=groups, pool=True),
    )
    return Architecture(convolutions, (4096, 4096), 1000)


def _three_by_three(*channels: int, lrn: bool = False) -> tuple[Conv, ...]:
    return tuple(
        Conv(count, lrn=lrn and number < 3, pool=number in (1, 2, 5))
        for number, count in enumerate(channels, 1)
    )


ARCHITECTURES = {
    "alexnet": Architecture(
        (
            Conv(64, 11, 4, 2, pool=True),
            Conv(192, 5, 1, 2, pool=True),
            Conv(384),
            Conv(256),
            Conv(256, pool=True),
        ),
        (4096, 4096),
        1000,
        drops_inputs=True,
    ),
    "alexnet-paper": _paper(groups=2),
    "alexnet-ungrouped": _paper(groups=1),
    "alexnet-mini": Architecture(
        _three_by_three(96, 256, 384, 384, 256, lrn=True), (1024, 1024), 10, pool=(2, 2, 0)
    ),
    "alexnet-small": Architecture(
        _three_by_three(32, 96, 160, 160, 128),
        (1024, 4096),
        100,
        pool=(2, 2, 0),
        dropout=0,
        batch_norm=True,
    ),
    "lenet5": Architecture(
        (Conv(6, 5, 1, 0, pool=True), Conv(16, 5, 1, 0, pool=True), Conv(120, 5, 1, 0)),
        (84,),
        10,
        pool=(2, 2, 0),
        dropout=0,
        lenet=True,
    ),
}


class _LocalResponseNorm(nn.LocalResponseNorm):
    def forward(self, maps: Tensor) -> Tensor:
        # Squares overflow float16, and dividing by infinity gives a zero that looks sound.
        return super().forward(maps.float()).to(maps.dtype)


def local_response_norm(
    n: int = 5, k: float = 2, alpha: float = 1e-4, beta: float = 0.75
) -> nn.Module:
    """The paper's LRN. torch divides alpha by n and the paper does not."""
    return _LocalResponseNorm(n, alpha * n, beta, k)


class Network(Backbone):
    """Convolutions, then dense layers, under the parameter names of torchvision's AlexNet."""

    def __init__(
        self, model: Model, size: int, classes: int | None = None, width: float = 1.0
    ) -> None:
        super().__init__()
        plan = ARCHITECTURES[model.base_name]
        self.native_size, size = (size, size), model.requested_size or size
        view = View.square(size, stored_side(size))
        self.preprocessing = Preprocessing(IMAGENET_MEAN, model.std, view)
        self.grey = plan.lenet
        self.features, self.classifier = nn.Sequential(), nn.Sequential()
        self.ends = {}  # the number of modules up to each layer's end
        activation = nn.Tanh() if plan.lenet else nn.ReLU(inplace=True)
        pool = (nn.AvgPool2d if plan.lenet else nn.MaxPool2d)(*plan.pool)

        channels = 1 if plan.lenet else 3
        for number, conv in enumerate(plan.convolutions, 1):
            wide = conv.channels if width == 1 else max(8, round(conv.channels * width / 8) * 8)
            shape = conv.kernel, conv.stride, conv.padding
            self.features.append(
                nn.Conv2d(channels, wide, *shape, groups=conv.groups, bias=not plan.batch_norm)
            )
            self.features.extend([nn.BatchNorm2d(wide)] if plan.batch_norm else [])
            self.features.append(activation)
            self._end(f"conv{number}")
            channels, size = wide, _side_after(size, *shape)
            self.features.extend([local_response_norm()] if conv.lrn else [])
            if conv.pool:
                self.features.append(pool)
                self._end(f"pool{number}")
                size = _side_after(size, *plan.pool)

        inputs = channels * size * size
        for number, outputs in enumerate(plan.dense, len(plan.convolutions) + 1):
            self._add_dropout(plan.dropout if plan.drops_inputs else 0)
            self.classifier.append(nn.Linear(inputs, outputs, bias=not plan.batch_norm))
            self.classifier.extend([nn.BatchNorm1d(outputs)] if plan.batch_norm else [])
            self.classifier.append(activation)
            self._end(f"fc{number}")
            self._add_dropout(0 if plan.drops_inputs else plan.dropout)
            inputs = outputs
        self.classifier.append(nn.Linear(inputs, classes or plan.classes))
        self._end(f"fc{number + 1}")

    def forward(self, images: Tensor) -> Tensor:
        maps = self.features(images.mean(1, keepdim=True) if self.grey else images)
        return self.classifier(torch.flatten(maps, 1)) if len(self.classifier) else maps

    def activations(self, images: Tensor, layers: Sequence[str]) -> list[Tensor]:
        after = [images.mean(1, keepdim=True) if self.grey else images]
        for position, module in enumerate([*self.features, *self.classifier]):
            is_first_dense = position == len(self.features)
            after.append(module(torch.flatten(after[-1], 1) if is_first_dense else after[-1]))
        return [after[self.ends[layer]] for layer in layers]

    def cut(self, layer: str) -> None:
        end = self.ends[layer]
        self.classifier = self.classifier[: max(0, end - len(self.features))]
        self.features = self.features[:end]

    def take(self, state: dict[str, Tensor]) -> None:
        self.load_state_dict(state, strict=False, assign=True)  # no copy of 228 MB

    def last_layer_before(self, parameter: str) -> str | None:
        part, index, _ = parameter.split(".")
        position = int(index) + (len(self.features) if part == "classifier" else 0)
        return next((name for name, end in reversed(self.ends.items()) if end <= position), None)

    def _end(self, layer: str) -> None:
        self.ends[layer] = len(self.features) + len(self.classifier)

    def _add_dropout(self, share: float) -> None:
        self.classifier.extend([nn.Dropout(share)] if share else [])


def stored_side(size: int) -> int:
    """The side from which an input of `size` is cropped: 256 for both 224 and 227."""
    return 256 if size == 227 else round(size * 8 / 7)


def _side_after(side: int, kernel: int, stride: int, padding: int) -> int:
    if side + 2 * padding < kernel:
        raise FeatxError(
            f"The input is too small for this network. Give a larger {option('size')}."
        )
    return (side + 2 * padding - kernel) // stride + 1
