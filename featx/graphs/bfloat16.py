"""Multiply by the weights in bfloat16. Sums between layers and attention stay in float32."""

import math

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

_NARROW = ir.DataType.BFLOAT16
_DEEP = 10  # convolutions


def multiplications(node: Editor) -> int:
    """By the weights, for one image."""
    total = 0
    for found in node.nodes("Conv", "Gemm", "MatMul"):
        if (weights := constant(found, 1)) is not None:
            shape = sizes(found.outputs[0])
            total += weights.size * abs(math.prod(shape[2:] if weights.ndim > 2 else shape[1:-1]))
    return total


def early_nodes(node: Editor) -> list[ir.Node]:
    """The nodes to leave in float32: a deep network multiplies the rounding of its first layers."""
    convolutions = node.nodes("Conv")
    if len(convolutions) <= _DEEP:
        return convolutions if node.nodes("Softmax") else []
    nodes = list(node.model.graph)
    return nodes[: nodes.index(convolutions[len(convolutions) // 4])]


def use_bfloat16(node: Editor) -> None:
    kept = set(early_nodes(node))
    for found in node.nodes("Conv", "Gemm", "MatMul"):
        weights, (old, bias) = constant(found, 1), with_bias(found)
        has_computed_bias = bias is None and len(found.inputs) > 2
        if found in kept or weights is None or weights.dtype != "float32" or has_computed_bias:
            continue
        inputs = _narrowed(node, operand(found)), weights.astype(_NARROW.numpy())
        new = node(found.op_type, *inputs, **attributes_of(found))
        if activation := sole_consumer(old, "Relu", "Gelu"):  # the runtime fuses all three
            new = new if bias is None else node("Add", new, bias.astype(_NARROW.numpy()))
            while activation:
                old, new = (
                    activation.outputs[0],
                    node(activation.op_type, new, **attributes_of(activation)),
                )
                activation = sole_consumer(old, "MaxPool")
            new = node("Cast", new, to=ir.DataType.FLOAT)
        else:
            new = node("Cast", new, to=ir.DataType.FLOAT)
            new = new if bias is None else node("Add", new, bias)
        node.replace(old, new)


def _narrowed(node: Editor, value: Value) -> Value:
    """Before any change of shape, so that the runtime fuses the cast with what made the value."""
    made = value.producer()
    if made and made.op_type in ("Reshape", "Transpose") and len(value.uses()) == 1:
        inputs = _narrowed(node, operand(made)), *made.inputs[1:]
        return node(made.op_type, *inputs, **attributes_of(made))
    return node("Cast", value, to=_NARROW)
