"""Write one of featx's own networks as ONNX, layer by layer.

torch's exporter takes five seconds to start, which is most of AlexNet's first use.
"""

from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor, nn

from featx.graphs.editor import Editor, Value
from featx.models.loading import Embedder
from featx.models.networks import Network
from featx.models.spec import FeatureSpec

_OPSET, _IR_VERSION = 20, 10


@torch.inference_mode()
def export_network(embedder: Embedder, network: Network, spec: FeatureSpec, file: Path) -> None:
    """Save the graph from "pixels" to "features". `network` is the backbone in `embedder`."""
    example = torch.from_numpy(spec.input_view.blank())
    pixels = ir.val("pixels", ir.DataType.UINT8, ["batch", *example.shape[1:]])
    graph = ir.Graph([pixels], [], nodes=[], name="featx", opset_imports={"": _OPSET})
    node = Editor(ir.Model(graph, ir_version=_IR_VERSION), prefix="layer")

    value = node("Cast", node("Transpose", pixels, perm=[0, 3, 1, 2]), to=ir.DataType.FLOAT)
    value = node("Sub", value, embedder.normalise.mean.numpy())
    value = node("Mul", value, embedder.normalise.scale.numpy())
    example = example.permute(0, 3, 1, 2).float()
    if network.grey:
        value, example = node("ReduceMean", value, [1]), example.mean(1, keepdim=True)
    outputs = [_set_shape(value, example)]
    modules = [*network.features, *network.classifier]
    for module, following in zip(modules, [*modules[1:], None], strict=True):
        if isinstance(module, nn.Linear) and example.ndim > 2:
            example = example.flatten(1)
            value = _set_shape(node("Reshape", value, [-1, example.shape[1]]), example)
        example = module(example)
        value = _set_shape(_add_layer(node, value, module, following), example)
        outputs.append(value)
    if len(spec.parts) > 1:
        layers = [node("Flatten", outputs[network.ends[part.layer]]) for part in spec.parts]
        value = _set_shape(node("Concat", *layers, axis=1), torch.empty(1, *spec.shape))
    value.name = "features"
    graph.outputs.append(value)
    node.save(file)


def _set_shape(value: Value, example: Tensor) -> Value:
    value.dtype, value.shape = ir.DataType.FLOAT, ir.Shape(["batch", *example.shape[1:]])
    return value


def _add_layer(node: Editor, value: Value, module: Any, following: Any) -> Value:
    """A batch norm that is `following` is folded into `module`, and adds no node of its own."""
    if isinstance(following, nn.BatchNorm2d):
        module = nn.utils.fuse_conv_bn_eval(module, following)
    elif isinstance(following, nn.BatchNorm1d):
        module = nn.utils.fuse_linear_bn_eval(module, following)
    weights = [parameter.detach().numpy() for parameter in module.parameters()]
    match module:
        case nn.Conv2d():
            window = {"strides": module.stride, "pads": module.padding * 2}
            return node("Conv", value, *weights, group=module.groups, **window)  # type: ignore[arg-type]
        case nn.Linear():
            return node("Gemm", value, *weights, transB=1)
        case nn.MaxPool2d() | nn.AvgPool2d():
            return node(
                "MaxPool" if isinstance(module, nn.MaxPool2d) else "AveragePool",
                value,
                kernel_shape=[module.kernel_size] * 2,
                strides=[module.stride] * 2,
                pads=[module.padding] * 4,
            )
        case nn.LocalResponseNorm():
            constants = {"alpha": module.alpha, "beta": module.beta, "bias": float(module.k)}
            return node("LRN", value, size=module.size, **constants)  # type: ignore[arg-type]
        case nn.ReLU() | nn.Tanh():
            return node(type(module).__name__.capitalize(), value)
        case nn.Dropout() | nn.BatchNorm1d() | nn.BatchNorm2d():
            return value
    raise NotImplementedError(f"No ONNX node is defined for {module}.")
