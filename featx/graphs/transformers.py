"""Rewrites that spare a transformer work, and leave its result as it was."""

from collections import defaultdict
from functools import cache

import numpy as np
import onnx_ir as ir

from featx.graphs.editor import (
    Editor,
    Value,
    attributes_of,
    constant,
    operand,
    sizes,
    sole_consumer,
    with_bias,
)

_ELEMENTWISE = {"Add", "Mul", "Gelu", "Relu", "Sigmoid"}
_REARRANGING = {"Concat", "Reshape", "Shape", "Slice", "Split", "Squeeze", "Transpose"}


def is_transformer(node: Editor) -> bool:
    return bool(node.nodes("Softmax", "MultiHeadAttention") and linear_layers(node))


def linear_layers(node: Editor) -> list[ir.Node]:
    return [found for found in node.nodes("MatMul") if _is_linear(found)]


def _is_linear(found: ir.Node) -> bool:
    return found.op_type == "MatMul" and np.ndim(constant(found, 1)) == 2  # type: ignore[arg-type]


def fold_layer_scales(node: Editor) -> None:
    """A constant factor on each output of a linear layer goes into its weights."""
    for linear in linear_layers(node):
        biased, bias = with_bias(linear)
        if bias is None or not (multiply := sole_consumer(biased, "Mul")):
            continue
        if (scale := constant(multiply, 1)) is not None and scale.ndim == 1:
            product = node("MatMul", operand(linear), constant(linear, 1) * scale)
            product.shape, product.type = linear.outputs[0].shape, linear.outputs[0].type
            node.replace(multiply.outputs[0], node("Add", product, bias * scale))


def join_projections(node: Editor) -> None:
    """Queries, keys and values come from one linear layer, as in timm's graphs, not from three."""
    by_input = defaultdict(list)
    for linear in linear_layers(node):
        biased, bias = with_bias(linear)
        if bias is not None and (heads := sole_consumer(biased, "Reshape")):
            by_input[operand(linear)].append((constant(linear, 1), bias, heads.outputs[0]))
    for inputs, projections in by_input.items():
        weights, biases, outputs = zip(*projections, strict=True)
        shape = sizes(outputs[0])  # batch, tokens, heads, width
        if len(shape) != 4 or [sizes(output) for output in outputs] != [shape] * 3:
            continue
        product = node("MatMul", inputs, np.hstack(weights))
        joined = node("Add", product, np.hstack(biases))
        parts = node("Reshape", joined, [*shape[:2], 3, *shape[2:]])
        product.shape = joined.shape = ir.Shape(["batch", shape[1], 3 * len(biases[0])])
        parts.shape = ir.Shape(["batch", shape[1], 3, *shape[2:]])
        product.type = joined.type = parts.type = outputs[0].type
        for at, output in enumerate(outputs):
            node.replace(output, node("Squeeze", node("Slice", parts, [at], [at + 1], [2]), [2]))


def fuse_attention(node: Editor) -> None:
    """ONNX Runtime has one kernel for self-attention, but misses it in torch's graphs."""
    for reshape in node.nodes("Reshape"):
        shape = sizes(reshape.outputs[0])  # batch, tokens, 3, heads, width
        if len(shape) != 5 or shape[2] != 3 or sizes(operand(reshape))[1:2] != shape[1:2]:
            continue
        inside, ends = _up_to_linear_layers(reshape)
        work = [one for one in inside if one.op_type not in _REARRANGING]
        factors = [constant(one, 1) for one in work if one.op_type == "Mul"]
        kinds = sorted(one.op_type for one in work if one.op_type != "Mul")
        if len(ends) != 1 or kinds != ["MatMul", "MatMul", "Softmax"]:
            continue
        if all(factor is not None and factor.size == 1 for factor in factors):
            width = shape[3] * shape[4]
            parts = [
                node("Slice", operand(reshape), [at * width], [(at + 1) * width], [2])
                for at in range(3)
            ]
            options = {"num_heads": shape[3], "scale": float(np.prod(factors))}  # type: ignore[arg-type]
            node.replace(
                ends.pop(), node("MultiHeadAttention", *parts, domain="com.microsoft", **options)
            )


def _up_to_linear_layers(start: ir.Node) -> tuple[set[ir.Node], set[Value]]:
    """The nodes that follow from this one before any linear layer, and what those layers read."""
    inside, ends, waiting = {start}, set(), [start]
    while waiting:
        for value in waiting.pop().outputs:
            for reader in set(value.consumers()) - inside:
                if _is_linear(reader):
                    ends.add(value)
                else:
                    inside.add(reader)
                    waiting.append(reader)
    return inside, ends


def keep_only_class_token(node: Editor) -> None:
    """If the output is one token, the others need no work after the last attention."""
    gather = node.output.producer()
    if not gather or gather.op_type != "Gather" or attributes_of(gather).get("axis") != 1:
        return
    index, shape = constant(gather, 1), sizes(operand(gather))
    if index is None or index.ndim or len(shape) != 3:
        return

    @cache
    def token_of(value: Value) -> Value:
        if sizes(value)[-2:-1] != shape[1:2] or len(sizes(value)) != 3:
            return value  # a weight
        made = value.producer()
        if made and _is_tokenwise(made) and _only_feeds(value):
            inputs = [token_of(operand(made, at)) for at in range(len(made.inputs))]
            return node(made.op_type, *inputs, **attributes_of(made))
        return node("Gather", value, index, axis=1)

    def _only_feeds(value: Value) -> bool:
        """Where attention needs every token anyway, working one out again would gain nothing."""
        return all(
            reader is gather or (_is_tokenwise(reader) and _only_feeds(reader.outputs[0]))
            for reader in value.consumers()
        )

    node.replace(node.output, token_of(operand(gather)))


def _is_tokenwise(found: ir.Node) -> bool:
    """And not with a constant or a vector that differs from token to token."""
    if found.op_type == "LayerNormalization":
        return attributes_of(found).get("axis", -1) == -1
    if found.op_type in _ELEMENTWISE:
        whole = sizes(found.outputs[0])
        return all(value and sizes(value) in ([], whole[-1:], whole) for value in found.inputs)
    return _is_linear(found)
