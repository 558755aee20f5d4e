"""Add nodes to an ONNX graph, and put them in the place of others."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes import common as passes

Value = ir.Value


class Editor:
    def __init__(self, source: Path | ir.Model, prefix: str = "featx") -> None:
        """New nodes are named from `prefix`, which no name in `source` may start with."""
        self.model = source if isinstance(source, ir.Model) else ir.load(source)
        self._graph, self._prefix = self.model.graph, prefix
        self._added = 0

    def __call__(self, operation: str, *inputs: Any, domain: str = "", **attributes: Any) -> Value:
        """Add a node. An input that is not a `Value` is a constant, and float64 becomes float32."""
        values = [one if isinstance(one, Value) else self._initializer(one) for one in inputs]
        node = ir.node(operation, values, attributes, domain=domain, name=self._new_name())
        node.outputs[0].name = self._new_name()
        self._graph.append(node)
        self._graph.opset_imports.setdefault(domain, 1)
        return node.outputs[0]

    @property
    def output(self) -> Value:
        return self._graph.outputs[0]

    def nodes(self, *operations: str) -> list[ir.Node]:
        """The nodes of these kinds that the output needs, in the order in which they run."""
        self._tidy()
        return [node for node in self._graph if node.op_type in operations]

    def replace(self, old: Value, new: Value) -> None:
        new.shape, new.type = old.shape, old.type
        ir.convenience.replace_all_uses_with(old, new, replace_graph_outputs=True)

    def save(self, file: Path) -> None:
        self._tidy()
        ir.save(self.model, file, external_data=f"{file.name}.data")  # which runtimes map

    def _tidy(self) -> None:
        self._graph.sort()
        passes.RemoveUnusedNodesPass()(self.model)

    def _initializer(self, value: Any) -> Value:
        array = np.asarray(value, order="C")
        tensor = ir.tensor(array.astype(np.float32) if array.dtype == np.float64 else array)
        initializer = ir.val(self._new_name(), tensor.dtype, array.shape, const_value=tensor)
        self._graph.register_initializer(initializer)
        return initializer

    def _new_name(self) -> str:
        self._added += 1
        return f"{self._prefix}_{self._added}"


def constant(node: ir.Node, position: int) -> NDArray[Any] | None:
    """None if the node has no such input, or computes it."""
    value = node.inputs[position] if position < len(node.inputs) else None
    return value.const_value.numpy() if value is not None and value.const_value else None


def operand(node: ir.Node, position: int = 0) -> Value:
    value = node.inputs[position]
    assert value is not None
    return value


def attributes_of(node: ir.Node) -> dict[str, Any]:
    return {name: attribute.value for name, attribute in node.attributes.items()}


def sizes(value: Value) -> list[int]:
    """The shape, with -1 for the batch and for whatever else is not known."""
    return [size if isinstance(size, int) else -1 for size in value.shape or ()]


def sole_consumer(value: Value, *operations: str) -> ir.Node | None:
    """The node that alone reads the value, if it is of one of these kinds."""
    consumers = [] if value.is_graph_output() else value.consumers()
    return consumers[0] if len(consumers) == 1 and consumers[0].op_type in operations else None


def sole_producer(value: Value, operation: str) -> ir.Node | None:
    """The node that makes the value, if it is of this kind and has one reader."""
    node = value.producer()
    return node if node and node.op_type == operation and len(value.uses()) == 1 else None


def with_bias(layer: ir.Node) -> tuple[Value, NDArray[Any] | None]:
    """A layer's result once its bias is added, and that bias, be it an input or the next node's."""
    add = sole_consumer(layer.outputs[0], "Add")
    if len(layer.inputs) == 2 and add and (bias := constant(add, 1)) is not None:
        return add.outputs[0], bias
    bias = constant(layer, 2)
    is_planar = layer.op_type == "Conv" and bias is not None
    return layer.outputs[0], bias[:, None, None] if is_planar else bias  # type: ignore[index]
