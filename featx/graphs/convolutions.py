"""Rewrite each convolution that a fast algorithm would speed up."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from featx.graphs.editor import (
    Editor,
    Value,
    attributes_of,
    constant,
    operand,
    sizes,
    sole_consumer,
)
from featx.graphs.fast_convolution import Fourier, Geometry, Winograd

Algorithm = Winograd | Fourier

_SWAP_LAYOUTS = [2, 3, 0, 1]  # (batch, channels, height, width) to (height, width, batch, channels)
_MOST_COST = 0.6  # of the direct convolution's, whose kernels are fused and tuned
_MOST_WEIGHT_BYTES = 70_000_000  # for one layer
_OPERATIONS_PER_BYTE = 14  # that a core could do while a weight comes from memory


def use_fast_convolutions(node: Editor, family: type[Algorithm], batch_size: int) -> int:
    """Returns how many were rewritten."""
    spatial_first: dict[Value, Value] = {}  # so that a run of them stays in one layout
    for found in node.nodes("Conv"):
        convolution = _Convolution.of(found)
        if not convolution or not (algorithm := convolution.cheapest(family, batch_size)):
            continue
        maps = spatial_first.get(operand(found))
        if maps is None:
            maps = node("Cast", operand(found), to=family.dtype)
            maps = node("Transpose", maps, perm=_SWAP_LAYOUTS)
        old, maps = _finish(node, found, convolution.apply(node, algorithm, maps), family.dtype)
        new = node("Cast", node("Transpose", maps, perm=_SWAP_LAYOUTS), to=ir.DataType.FLOAT)
        node.replace(old, new)
        spatial_first[new] = maps
    return len(spatial_first)


@dataclass(frozen=True)
class _Convolution:
    geometry: Geometry
    weights: NDArray[Any]
    """(filters, channels, kernel, kernel)"""

    @classmethod
    def of(cls, found: ir.Node) -> "_Convolution | None":
        """None unless it is dense and square, at stride 1, on a map of known size."""
        weights, options, shape = constant(found, 1), attributes_of(found), sizes(operand(found))
        if weights is None or len(shape) != 4 or min(shape[1:]) < 1:
            return None
        kernel, pads = weights.shape[-1], set(options.get("pads", [0]))
        if weights.shape[1:] != (shape[1], kernel, kernel) or len(pads) > 1 or kernel <= max(pads):
            return None
        if kernel == 1 or not _is_undilated(options) or max(options.get("strides", [1])) > 1:
            return None
        return cls(Geometry(shape[2], shape[3], kernel, pads.pop()), weights)

    def cheapest(self, family: type[Algorithm], batch_size: int) -> Algorithm | None:
        filters, channels = self.weights.shape[:2]

        def weight_bytes(algorithm: Algorithm) -> float:
            return algorithm.points * channels * filters * family.dtype.itemsize

        def cost(algorithm: Algorithm) -> float:
            each = 2 * channels * filters + algorithm.transform_cost * (channels + filters)
            fetching = weight_bytes(algorithm) * _OPERATIONS_PER_BYTE / batch_size
            return algorithm.points * algorithm.tiles * each + fetching

        limit = _MOST_COST * 2 * self.weights.size * math.prod(self._output_size)
        candidates: list[Algorithm] = [*family.candidates(self.geometry)]
        worthwhile = [
            one
            for one in candidates
            if cost(one) < limit and weight_bytes(one) < _MOST_WEIGHT_BYTES
        ]
        return min(worthwhile, key=cost, default=None)

    def apply(self, node: Editor, algorithm: Algorithm, maps: Value) -> Value:
        filters, channels = self.weights.shape[:2]
        taps = self.weights.transpose(2, 3, 1, 0).reshape(-1, channels * filters)
        weights = np.asarray(algorithm.kernel_transform(), np.float32) @ taps
        weights = weights.astype(algorithm.dtype.numpy(), copy=False).reshape(-1, channels, filters)
        points = node("Reshape", algorithm.to_points(node, maps), [len(weights), -1, channels])
        maps = algorithm.from_points(node, node("MatMul", points, weights))
        return node("Reshape", maps, [*self._output_size, -1, filters])

    @property
    def _output_size(self) -> list[int]:
        return [self.geometry.output(size) for size in (self.geometry.height, self.geometry.width)]


def _finish(node: Editor, found: ir.Node, maps: Value, dtype: ir.DataType) -> tuple[Value, Value]:
    """Add the bias, and take over a ReLU and a pooling. Gives the old and the new result."""
    old = found.outputs[0]
    if relu := sole_consumer(old, "Relu"):
        old = relu.outputs[0]
    if (pool := sole_consumer(old, "MaxPool")) and _is_unpadded(pool):
        old, maps = pool.outputs[0], _max_pool(node, pool, maps)  # first, so that less is left
    if (bias := constant(found, 2)) is not None:
        maps = node("Add", maps, bias.astype(dtype.numpy()))
    return old, node("Relu", maps) if relu else maps


def _max_pool(node: Editor, pool: ir.Node, maps: Value) -> Value:
    options = attributes_of(pool)
    for axis, size in enumerate(sizes(pool.outputs[0])[2:]):
        starts = np.arange(size) * options.get("strides", [1, 1])[axis]
        window = range(options["kernel_shape"][axis])
        maps = node("Max", *(node("Gather", maps, starts + step, axis=axis) for step in window))
    return maps


def _is_undilated(options: dict[str, Any]) -> bool:
    return options.get("auto_pad", "NOTSET") == "NOTSET" and max(options.get("dilations", [1])) == 1


def _is_unpadded(pool: ir.Node) -> bool:
    options = attributes_of(pool)
    padded = any(options.get("pads", [])) or options.get("ceil_mode")
    return _is_undilated(options) and not padded and len(sizes(pool.outputs[0])) == 4
