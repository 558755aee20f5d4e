"""The small network that learns from a teacher, and its place in AlexNet's dense layers."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from featx.models.networks import Network

_DROPOUT = 0.2
_KEPT_WEIGHT = 0.25  # more helps with many labels, and less with one


class Student(nn.Module):
    """Half of fc6, and a linear map from it to the teacher's vector."""

    def __init__(self, network: Network, dimensions: int) -> None:
        super().__init__()
        start = _dense_layers(network)[0][0].weight.detach()
        units, inputs = len(start) // 2, start.shape[1]
        self.hidden, self.norm = nn.Linear(inputs, units, bias=False), nn.BatchNorm1d(units)
        self.head = nn.Linear(units, dimensions)
        # At the size that the learning rate was chosen for. Batch norm undoes any factor.
        self.hidden.weight.data = start[:units] / start.std() / (3 * inputs) ** 0.5

    def forward(self, maps: Tensor) -> Tensor:
        maps = functional.dropout(maps, _DROPOUT, self.training)
        return self.head(self.norm(self.hidden(maps)).relu())

    @torch.no_grad()
    def write_into(self, network: Network, maps: Tensor) -> None:
        """Half of fc7 becomes the estimate of the teacher's vector, along random directions.

        Dense units trained to feed that estimate are far worse features than the estimate is.
        The other half passes on the untouched half of fc6, which holds what the teacher ignores.
        `maps` is a sample of fc6's inputs, on which both halves are centred and scaled.
        """
        hidden, norm, head = self.hidden.cpu(), self.norm.cpu(), self.head.cpu()
        assert norm.running_mean is not None and norm.running_var is not None
        (fc6, fc6_norm), (fc7, fc7_norm), (fc8, _) = _dense_layers(network)
        learned, kept = hidden.out_features, fc6.weight[hidden.out_features :]
        gain = norm.weight / (norm.running_var + norm.eps).sqrt()
        kept, kept_bias = _standardised(kept, maps)
        weight = torch.cat([hidden.weight * gain[:, None], kept])
        bias = torch.cat([norm.bias - norm.running_mean * gain, kept_bias])
        _set(fc6, fc6_norm, weight, bias)

        pairs = fc7.out_features // 4
        directions = torch.randn(pairs, head.out_features, generator=torch.manual_seed(0))
        units = functional.linear(maps, weight[:learned], bias[:learned]).relu()
        spread, spread_bias = _standardised(_and_opposite(directions @ head.weight), units)
        passing = _KEPT_WEIGHT * torch.eye(fc7.out_features - 2 * pairs, len(kept))
        bias = torch.cat([spread_bias, torch.zeros(len(passing))])
        _set(fc7, fc7_norm, torch.block_diag(spread, passing), bias)

        back = functional.pad(_and_opposite(torch.linalg.pinv(directions).T).T, (0, len(passing)))
        _set(fc8, None, back, torch.zeros(len(back)))  # the estimate itself, up to scale


def _dense_layers(network: Network) -> list[tuple[nn.Linear, nn.BatchNorm1d | None]]:
    modules = list(network.classifier)
    return [
        (layer, after if isinstance(after, nn.BatchNorm1d) else None)
        for layer, after in zip(modules, [*modules[1:], None], strict=True)
        if isinstance(layer, nn.Linear)
    ]


def _and_opposite(rows: Tensor) -> Tensor:
    """So that the ReLU loses nothing."""
    return torch.cat([rows, -rows])


def _standardised(weight: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Weights and biases whose outputs each have mean 0, and together a deviation of 1."""
    outputs = inputs @ weight.T
    scale = (outputs - outputs.mean(0)).std().clamp(min=1e-8)
    return weight / scale, -outputs.mean(0) / scale


def _set(layer: nn.Linear, norm: nn.BatchNorm1d | None, weight: Tensor, bias: Tensor) -> None:
    layer.weight.copy_(weight)
    if norm:
        norm.reset_parameters()
    (norm or layer).bias.copy_(bias)
