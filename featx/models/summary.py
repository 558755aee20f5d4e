"""A model's layers, with their shapes and sizes."""

import copy
from typing import Any

import torch

from featx.models.catalogue import find_model
from featx.models.loading import build


def layers(name: str) -> list[dict[str, Any]]:
    network = build(find_model(name))
    network.to("meta").eval()
    width, height = network.preprocessing.view.size
    rows, before = [], 0
    for layer in network.ends:
        part = copy.deepcopy(network)
        part.cut(layer)
        output = part(torch.empty(1, 3, height, width, device="meta"))[0]
        shape = (*output.shape[1:], output.shape[0])  # channels last, as papers give them
        total = sum(parameter.numel() for parameter in part.parameters())
        rows.append(
            {
                "layer": layer,
                "shape": "x".join(map(str, shape)),
                "parameters": total - before,
                "activations": output.numel(),
            }
        )
        before = total
    return rows
