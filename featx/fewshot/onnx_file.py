"""A network and its classifier as one ONNX file. Tests hold it to `describe` and `Head`."""

import json
from dataclasses import asdict
from itertools import pairwise
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import TensorProto, helper

from featx import __version__
from featx.errors import FeatxError
from featx.extraction.model_cache import graph_file, with_weights_at
from featx.fewshot.classifier import Classifier
from featx.fewshot.descriptors import POOLED_WEIGHT, is_map
from featx.fewshot.linear import TRUST, Head, NameScores
from featx.files import PathLike
from featx.graphs.editor import Editor, Value

_MOST_BYTES = 2**31 - 2**24  # protobuf's limit


def to_onnx(classifier: Classifier, weights: PathLike | None) -> bytes:
    view, spec = classifier.spec.input_view, with_weights_at(classifier.spec, weights)
    file = graph_file(spec)
    size = sum(part.stat().st_size for part in file.parent.iterdir())
    if size + len(classifier.to_bytes()) > _MOST_BYTES:
        raise FeatxError(f"{spec.model} is too large for one ONNX file, which holds up to 2 GB.")
    node = Editor(file)
    ir.external_data.load_to_model(node.model)
    probabilities = _judge(node, _describe(node, node.output, spec.shape), classifier.head)
    node("Identity", probabilities).name = "probabilities"
    model = ir.to_proto(node.model)
    shape: list[str | int] = ["batch", len(classifier.classes)]
    del model.graph.output[:]
    model.graph.output.append(
        helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, shape)
    )
    for part in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.input):
        part.ClearField("metadata_props")  # torch notes the paths of its source files there
    model.producer_name, model.producer_version = "featx", __version__
    metadata = {"classes": classifier.classes, "view": asdict(view)}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    return model.SerializeToString()


def _describe(node: Editor, features: Value, shape: tuple[int, ...]) -> Value:
    flat = node("Flatten", features)
    roots = node("Mul", node("Sign", flat), node("Sqrt", node("Abs", flat)))
    unit = _unit_length(node, roots)
    if not is_map(shape):
        return unit
    pooled = _describe(node, node("ReduceMean", features, [2, 3]), shape[:1])
    joined = node("Concat", unit, node("Mul", pooled, POOLED_WEIGHT), axis=1)
    return node("Div", joined, np.hypot(1, POOLED_WEIGHT))


def _unit_length(node: Editor, rows: Value) -> Value:
    return node("Div", rows, node("Max", node("ReduceL2", rows, [1]), 1e-30))


def _mix(node: Editor, descriptors: Value, by_labels: Value, names: NameScores) -> Value:
    vectors = _unit_length(node, node("Mul", descriptors, node("Abs", descriptors)))
    by_names = node("Gemm", vectors, names.scores.weights, names.scores.biases, transB=1)
    scores = node("Add", by_labels, node("Mul", node("Sub", by_names, by_labels), names.shares))
    best = (
        node("ReduceMax", node("Gather", one, np.flatnonzero(names.shares), axis=1), [1])
        for one in (scores, by_labels)
    )
    return node("Add", scores, node("Mul", node("Sub", *best), 1.0 * (names.shares == 0)))


def _judge(node: Editor, descriptors: Value, head: Head) -> Value:
    scores = node("Gemm", descriptors, head.scores.weights, head.scores.biases, transB=1)
    if head.names is not None:
        scores = _mix(node, descriptors, scores, head.names)
    probabilities = node("Softmax", scores, axis=1)
    if head.familiarity is None:
        return probabilities
    best = node("ArgMax", scores, axis=1, keepdims=0)
    spans = node("Gather", head.familiarity.spans, best)
    within = node("Flatten", node("MatMul", spans, node("Unsqueeze", descriptors, [2])))
    near = node(
        "Add",
        node("ReduceL2", within, [1]),
        node("Gather", head.familiarity.offsets[:, None], best),
    )
    familiarity = node(
        "Add", near, node("Mul", node("ReduceMax", scores, [1]), head.familiarity.score_weight)
    )
    trust: Any = TRUST[0][1]
    for (start, low), (end, high) in pairwise(TRUST):
        along = node("Sub", node("Clip", familiarity, start, end), start)
        trust = node("Add", trust, node("Mul", along, (high - low) / (end - start)))
    even = node("Div", node("Sub", 1.0, trust), float(len(head.scores.biases)))
    return node("Add", node("Mul", trust, probabilities), even)
