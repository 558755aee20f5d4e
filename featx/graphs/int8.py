"""Multiply by the weights in 8-bit integers, at scales that are fixed on sample photos."""

import logging
import tempfile
import timeit
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import DTypeLike

from featx.arrays import Floats, Pixels
from featx.graphs.bfloat16 import early_nodes
from featx.graphs.editor import (
    Editor,
    Value,
    attributes_of,
    constant,
    operand,
    sole_producer,
    with_bias,
)
from featx.graphs.runtimes import RunOptions, onnxruntime, session
from featx.graphs.transformers import linear_layers
from featx.images.threads import map_batches

_FIRST_BLOCK = 4  # linear layers. Rounding there moves single images far.
# How much of a channel's range moves into the weights, as in SmoothQuant (Xiao et al., 2023).
# Without a normalisation before it, the samples say less about a channel's range.
_SMOOTHING_IF_NORMALISED, _SMOOTHING = 0.65, 0.25
_LEAST_REACH = 0.2  # of a channel that the samples hardly stirred
_MASSIVE = 18  # times the usual channel's range. Beside such a one, the others would round to 0.


class _Ranges(NamedTuple):
    """Of each channel."""

    low: Floats
    high: Floats
    mean: Floats


def outruns_winograd() -> bool:
    """Integers multiply four times as fast as floats with VNNI or its like, and else twice.

    It is timed, because no library here tells of every such instruction set.
    """
    floats = _product_seconds("MatMul", np.float32, np.float32)
    return floats > 2.8 * _product_seconds("MatMulInteger", np.uint8, np.int8)


def _product_seconds(operation: str, inputs: DTypeLike, weights: DTypeLike) -> float:
    x, helper = np.ones((512, 512), inputs), onnx.helper
    graph = helper.make_graph(
        [helper.make_node(operation, ["x", "weights"], ["y"])],
        "product",
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [helper.make_empty_tensor_value_info("y")],
        [onnx.numpy_helper.from_array(x.astype(weights), "weights")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    run = session(model.SerializeToString(), RunOptions(len(x))).run
    return min(timeit.repeat(lambda: run(None, {"x": x}), number=1, repeat=20))


def sensitive_nodes(node: Editor) -> list[ir.Node]:
    """Those of a convolutional network that stay in float32."""
    first = next(iter(node.nodes("Conv", "Gemm", "MatMul")))
    nodes = list(node.model.graph)
    return [*nodes[: nodes.index(first)], *early_nodes(node), *node.nodes("Sub", "Mul")]


def quantise_convolutions(
    node: Editor, photos: Pixels, file: Path, kept: list[ir.Node], *, may_saturate: bool
) -> None:
    """ONNX Runtime's own quantiser does it. Without VNNI, weights of eight bits `may_saturate`."""
    onnxruntime()
    logging.disable(logging.WARNING)
    from onnxruntime import quantization

    batches = ({"pixels": batch} for batch in np.array_split(photos, len(photos) // 5))

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, Pixels] | None:
            return next(batches, None)

    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        node.save(source := Path(scratch, file.name))
        graph = onnx.load(source)
        del graph.graph.value_info[:]  # the quantiser infers shapes itself, and trips over these
        with mock.patch.object(tempfile, "tempdir", scratch):  # its copies are large
            quantization.quantize_static(
                graph,
                file,
                Reader(),
                per_channel=True,
                reduce_range=may_saturate,
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
                nodes_to_exclude=[one.name for one in kept],
                use_external_data_format=True,
                extra_options={"TensorQuantOverrides": _finer_steps(node) if may_saturate else {}},
            )


def _finer_steps(node: Editor) -> dict[str | None, list[dict[str, Any]]]:
    """Where neighbours are known to be channels, weights keep more than seven bits."""
    return {
        operand(found, 1).name: [
            {"axis": 0, "scale": np.array(step), "zero_point": np.array(0, np.int8)}
            for step in _steps(weights.transpose(2, 3, 1, 0).reshape(-1, len(weights)))
        ]
        for found in node.nodes("Conv")
        if (weights := constant(found, 1)) is not None
        and weights.ndim == 4
        and weights.shape[1] % 2 == 0
    }


def quantise_linear_layers(node: Editor, photos: Pixels, file: Path) -> None:
    # A layer that has no shape works on the class token alone, and costs nothing.
    layers = [one for one in linear_layers(node)[_FIRST_BLOCK:] if operand(one).shape]
    measured = _ranges_of(node, [operand(layer) for layer in layers], photos, file)
    for layer, ranges in zip(layers, measured, strict=True):
        weights, reach = constant(layer, 1), np.maximum(ranges.high, -ranges.low)
        assert weights is not None
        if reach.max() > _MASSIVE * max(np.median(reach), _LEAST_REACH):
            continue
        inputs, centre, spread = _evened_out(node, operand(layer), ranges, weights)
        low = min(0, ((ranges.low - centre) / spread).min())
        high = max(1e-6, ((ranges.high - centre) / spread).max())
        step = np.float32((high - low) / 255)
        zero = np.uint8(round(-low / step))
        inputs = node("DequantizeLinear", node("QuantizeLinear", inputs, step, zero), step, zero)
        product = node("MatMul", inputs, _in_int8(node, weights * spread[:, None]))
        old, bias = with_bias(layer)
        node.replace(old, node("Add", product, centre @ weights + (0 if bias is None else bias)))
    node.save(file)


def _ranges_of(node: Editor, values: list[Value], photos: Pixels, file: Path) -> list[_Ranges]:
    outputs = node.model.graph.outputs
    for value in values:
        rows = node("Flatten", value, axis=-1)
        kinds = "ReduceMin", "ReduceMax", "ReduceMean"
        outputs.append(node("Concat", *(node(kind, rows, [0]) for kind in kinds), axis=0))
    with tempfile.TemporaryDirectory(dir=file.parent, ignore_cleanup_errors=True) as scratch:
        node.save(tapped := Path(scratch, file.name))
        seen = _extra_outputs(tapped, photos)
    for _ in values:
        outputs.pop()
    by_value = (np.stack(one, 1) for one in zip(*seen, strict=True))
    return [_Ranges(low.min(0), high.max(0), mean.mean(0)) for low, high, mean in by_value]


def _extra_outputs(graph: Path, photos: Pixels) -> list[list[Floats]]:
    run = session(graph, RunOptions(1)).run
    return list(
        map_batches(lambda one: run(None, {"pixels": np.stack(one)})[1:], photos, len(photos), 1)
    )


def _evened_out(
    node: Editor, inputs: Value, ranges: _Ranges, weights: Floats
) -> tuple[Value, Floats, Floats]:
    """(inputs - centre) / spread, so that a few wide channels do not set the step for all."""
    largest = np.abs(weights).max(1).clip(1e-6)
    if norm := sole_producer(inputs, "LayerNormalization"):
        scale, shift = constant(norm, 1), constant(norm, 2)
        if scale is not None and shift is not None and scale.ndim == 1:
            centre = ranges.mean
            reach = np.maximum(ranges.high - centre, centre - ranges.low).clip(1e-6)
            spread = reach**_SMOOTHING_IF_NORMALISED / largest ** (1 - _SMOOTHING_IF_NORMALISED)
            affine = scale / spread, (shift - centre) / spread
            return node(norm.op_type, operand(norm), *affine, **attributes_of(norm)), centre, spread
    reach = np.maximum(ranges.high, -ranges.low).clip(_LEAST_REACH)
    spread = (reach / largest) ** _SMOOTHING
    return node("Mul", inputs, 1 / spread), np.zeros_like(spread), spread


def _steps(weights: Floats) -> Floats:
    """Without VNNI, two neighbours' products are added in 16 bits, which saturate in silence."""
    pairs = np.add.reduceat(weights, range(0, len(weights), 2))
    return (np.abs(np.vstack([weights, pairs])).max(0) / 127).clip(1e-12)


def _in_int8(node: Editor, weights: Floats) -> Value:
    steps = _steps(weights)
    integers = np.round(weights / steps).astype(np.int8)
    return node("DequantizeLinear", integers, steps, np.zeros(len(steps), np.int8), axis=1)
