"""Rewrite the start of the exported graph, which is Transpose, Cast, Sub and Mul."""

import numpy as np
import onnx_ir as ir

from featx.arrays import Floats
from featx.graphs.editor import (
    Editor,
    Value,
    attributes_of,
    constant,
    sizes,
    sole_consumer,
)


def normalise_by_rows(node: Editor) -> None:
    if found := _normalisation(node):
        mean, scale, normalised = found
        node.replace(normalised, _by_rows(node, Sub=mean, Mul=scale))


def fold_into_first_convolution(node: Editor) -> None:
    """For bfloat16, whose rounding would drown the faint detail of a dark or a pale photo.

    The inputs become whole numbers, which it holds exactly. Each kernel keeps its sum when it is
    rounded, so that an even brightness gives no false edges.
    """
    if not (found := _normalisation(node)) or not (first := sole_consumer(found[2], "Conv")):
        return
    (mean, scale, _), weights, bias = found, constant(first, 1), constant(first, 2)
    if weights is None or bias is None or weights.shape[1] != mean.size:
        return
    weights = weights * scale
    bias = bias + (weights * (mean.round() - mean)).sum((1, 2, 3))
    exact = weights.reshape(-1, weights[0, 0].size)
    taps = exact.astype(ir.DataType.BFLOAT16.numpy()).astype(np.float32)
    taps[np.arange(len(taps)), np.abs(taps).argmin(1)] += (exact - taps).sum(1)
    inputs = _by_rows(node, Sub=mean.round()), taps.reshape(weights.shape), bias
    node.replace(first.outputs[0], node("Conv", *inputs, **attributes_of(first)))


def _by_rows(node: Editor, **steps: Floats) -> Value:
    """Kernels with channels last would otherwise transpose twice, or step by three values."""
    pixels = node.model.graph.inputs[0]
    _, height, width, channels = sizes(pixels)
    rows = node("Cast", node("Reshape", pixels, [-1, width * channels]), to=ir.DataType.FLOAT)
    for operation, by_channel in steps.items():
        rows = node(operation, rows, np.tile(by_channel.ravel(), width))
    images = node("Reshape", rows, [-1, height, width, channels])
    return node("Transpose", images, perm=[0, 3, 1, 2])


def _normalisation(node: Editor) -> tuple[Floats, Floats, Value] | None:
    """Each channel's mean and scale, and the result."""
    subtract = node.nodes("Sub")[:1]
    if not subtract or not (multiply := sole_consumer(subtract[0].outputs[0], "Mul")):
        return None
    mean, scale = constant(subtract[0], 1), constant(multiply, 1)
    if mean is None or scale is None or mean.shape != (1, 3, 1, 1):
        return None
    return mean, scale, multiply.outputs[0]
