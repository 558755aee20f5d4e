"""Graphs for many images: each rewrite holds to torch, and the runtimes keep to themselves."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
import timm
import torch
from helpers import by_class, contents, cosines, drawing, fill, photo, process, shared
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from torch.nn import functional

import featx
from featx.extraction import engines, int8_check, tuning
from featx.extraction.agreement import Agreement
from featx.extraction.cpu_engine import CpuEngine
from featx.extraction.embedder import BatchEmbedder
from featx.extraction.loader import embed_images
from featx.extraction.model_cache import Tuning, graph_file, resolve
from featx.graphs import convolutions
from featx.graphs.editor import Editor
from featx.graphs.fast_convolution import Fourier, Winograd
from featx.graphs.runtimes import RunOptions, has_amx, has_bfloat16, on_onnxruntime

needs_bfloat16 = pytest.mark.skipif(not has_bfloat16(), reason="needs a processor with bfloat16")
with_and_without_bfloat16 = pytest.mark.parametrize(
    "bfloat16", [False, pytest.param(True, marks=needs_bfloat16)]
)


@pytest.fixture(autouse=True)
def cold_engines():
    engines._get_engine_cache.cache_clear()
    yield
    engines._get_engine_cache.cache_clear()


def operations(graph):
    return [node.op_type for node in onnx.load(graph, load_external_data=False).graph.node]


def pixels_for(spec):
    images = [photo(name) for name in ("chelsea", "astronaut", "coffee")] + [drawing(1)]
    return np.stack([np.asarray(image.resize(spec.input_view.size)) for image in images])


def dark_and_pale(pixels):
    return np.concatenate([pixels // 10, pixels // 10 + 229])


class ExactFourier(Fourier):
    """In float32, where a wrong sign cannot hide in the rounding."""

    dtype = Winograd.dtype


@settings(max_examples=60)
@given(
    family=st.sampled_from([Winograd, ExactFourier]),
    height=st.integers(7, 20),
    width=st.integers(7, 20),
    kernel=st.integers(2, 5),
    padding=st.integers(0, 2),
    stride=st.sampled_from([1, 1, 1, 2]),
    pool_padding=st.sampled_from([None, 0, 1]),
    relu=st.booleans(),
)
def test_a_fast_convolution_equals_torchs(
    tmp_path, monkeypatch, family, height, width, kernel, padding, stride, pool_padding, relu
):
    monkeypatch.setattr(convolutions, "_MOST_COST", np.inf)
    torch.manual_seed(0)
    maps, weights, bias = map(torch.randn, [(3, 4, height, width), (5, 4, kernel, kernel), (5,)])
    options = {"pads": [padding] * 4, "strides": [stride] * 2}
    nodes = [helper.make_node("Conv", ["pixels", "weights", "bias"], ["conv"], **options)]
    expected = functional.conv2d(maps, weights, bias, stride, padding)
    if relu:
        nodes.append(helper.make_node("Relu", ["conv"], ["relu"]))
        expected = expected.relu()
    if pool_padding is not None:
        options = {"kernel_shape": [2, 2], "strides": [2, 1], "pads": [pool_padding] * 4}
        nodes.append(helper.make_node("MaxPool", nodes[-1].output, ["pool"], **options))
        expected = functional.max_pool2d(expected, 2, (2, 1), pool_padding)
    graph = helper.make_graph(
        nodes,
        "one layer",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["batch", 4, height, width])],
        [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)],
        [
            numpy_helper.from_array(weights.numpy(), "weights"),
            numpy_helper.from_array(bias.numpy(), "bias"),
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    onnx.save(onnx.shape_inference.infer_shapes(model), tmp_path / "direct.onnx")

    node = Editor(tmp_path / "direct.onnx")
    convolutions.use_fast_convolutions(node, family, 64)
    node.save(fast := tmp_path / "fast.onnx")
    assert ("Conv" not in operations(fast)) == (stride == 1 and padding < kernel)
    found = on_onnxruntime(fast, RunOptions(64))(maps.numpy())
    np.testing.assert_allclose(found, expected, atol=1e-3 * expected.abs().max())


@with_and_without_bfloat16
def test_alexnet_keeps_one_direct_convolution_and_its_vectors(convolutions_spec, bfloat16):
    spec, wanted = convolutions_spec, Tuning(False, bfloat16)
    engine, pixels = CpuEngine.for_spec(spec, wanted), pixels_for(spec)
    assert engine.precision == ("bfloat16" if bfloat16 else "float32")
    assert operations(graph_file(spec, wanted)).count("Conv") == (
        5 if bfloat16 and has_amx() else 1
    )
    exact, found = CpuEngine.for_spec(spec, None).embed(pixels), engine.embed(pixels)
    assert cosines(found, exact).min() > (0.9993 if bfloat16 else 0.99999)
    faint = dark_and_pale(pixels)
    assert cosines(engine.embed(faint), CpuEngine.for_spec(spec, None).embed(faint)).min() > 0.9993
    in_a_crowd = engine.embed(np.concatenate([pixels[::-1]] * 17))[-4:][::-1]
    assert cosines(found, in_a_crowd).min() > 0.99999


@pytest.mark.parametrize("has_vnni", [False, True])
def test_fast_keeps_winograd_where_integers_are_slow(
    tmp_path, monkeypatch, convolutions_spec, has_vnni
):
    spec, pixels = convolutions_spec, pixels_for(convolutions_spec)
    monkeypatch.setattr(tuning.int8, "outruns_winograd", lambda: has_vnni)
    rewrite = tuning._rewrites(spec, Tuning(True, False), np.concatenate([pixels] * 2))[0][0]
    options = rewrite(Editor(graph_file(spec)), graph := tmp_path / "graph.onnx")
    assert operations(graph).count("Conv") == (5 if has_vnni else 1)
    assert "QuantizeLinear" in operations(graph)
    found = CpuEngine(graph, options).embed(pixels)
    assert cosines(found, CpuEngine.for_spec(spec, None).embed(pixels)).min() > 0.99


@pytest.fixture
def convolutions_spec(caltech):
    return featx.Store(caltech).spec


@pytest.fixture
def vit(once):
    def write(file):
        torch.manual_seed(0)
        state = timm.create_model("test_vit2", num_classes=0).state_dict()
        for name, tensor in state.items():  # as made, each block would add nearly nothing
            if "gamma" in name or "qkv.weight" in name or name.endswith("bias"):
                tensor.normal_(std=0.7 if "gamma" in name else 0.15)
        torch.save(state, file)

    return resolve("timm/test_vit2", once("vit.pth", write), None, None)


def test_a_transformer_gets_fused_attention_and_keeps_its_vectors(vit):
    tuned, pixels = Tuning(False, False), pixels_for(vit)
    before, after = operations(graph_file(vit)), operations(graph_file(vit, tuned))
    assert after.count("MultiHeadAttention") >= before.count("Softmax") - 1 > 0
    exact = CpuEngine.for_spec(vit, None).embed(pixels)
    np.testing.assert_allclose(CpuEngine.for_spec(vit, tuned).embed(pixels), exact, atol=1e-3)


@with_and_without_bfloat16
def test_int8_gives_a_transformers_image_one_vector_in_any_company(vit, bfloat16):
    engine, pixels = CpuEngine.for_spec(vit, Tuning(True, bfloat16)), pixels_for(vit)
    assert engine.precision == "int8"
    found = engine.embed(pixels)
    assert cosines(found, CpuEngine.for_spec(vit, None).embed(pixels)).min() > 0.99
    np.testing.assert_array_equal(engine.embed(pixels[2:3])[0], found[2])


def test_dinov2_is_right_for_every_image():
    bfloat16 = has_bfloat16()
    try:
        spec = resolve("dinov2", None, None, None)
    except featx.FeatxError as error:
        pytest.skip(f"cannot download dinov2: {error}")
    files = sorted(shared("data", "caltech20").glob("*/*"))[::40]

    def vectors(wanted):
        engine = CpuEngine.for_spec(spec, wanted)
        embedder = BatchEmbedder(spec.input_view, lambda: engine)
        return engine.precision, np.stack(list(embed_images(embedder, files)))

    exact = vectors(None)[1]
    precision, found = vectors(Tuning(False, bfloat16))
    assert precision == ("bfloat16" if bfloat16 else "float32")
    assert cosines(found, exact).min() > 0.9995
    precision, found = vectors(Tuning(True, bfloat16))
    assert precision == "int8" and cosines(found, exact).min() > 0.97


def test_one_image_that_int8_moves_far_fails_the_check():
    exact = np.random.default_rng(0).normal(size=(16, 500))
    rough = np.vstack([exact[:15], exact[15] + 0.4 * exact[0]])
    agreement = Agreement.between(exact, rough)
    assert agreement.mean > 0.99 and not agreement.reaches(int8_check._INT8_AGREEMENT)
    assert Agreement.between(exact * 0, exact * 0) == (1, 1)
    assert not Agreement.between(exact, exact * np.nan).reaches(Agreement(0, 0))


@pytest.mark.parametrize("fault", ["raises", "changes the vectors"])
def test_a_faulty_rewrite_is_left_out(tmp_path, monkeypatch, tiny, fault, capsys):
    def rewrite(node):
        if fault == "raises":
            raise NotImplementedError("no such node")
        node.model.graph.outputs[0] = node("Cos", node.output)

    monkeypatch.setenv("FEATX_HOME", str(tmp_path))
    monkeypatch.setattr(tuning.transformers, "fold_layer_scales", rewrite)
    images, extractor = list(map(drawing, range(12))), featx.Extractor(weights=tiny, device="cpu")
    np.testing.assert_allclose(
        extractor.transform(images)[:2], extractor.transform(images[:2]), atol=1e-4
    )
    assert ("no such node" in capsys.readouterr().err) == (fault == "raises")


def test_extraction_goes_on_where_tuning_fails(tmp_path, monkeypatch, tiny, capsys):
    monkeypatch.setenv("FEATX_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(
        tuning.RunOptions, "save_beside", Mock(side_effect=OSError("No space left"))
    )
    store = featx.extract(fill(tmp_path / "photos", by_class(4)), tmp_path / "s", weights=tiny)
    assert len(store.features()) == 12
    assert "runs untuned, and so more slowly. Tuning failed: No space" in capsys.readouterr().err


def test_a_forked_child_extracts_too(caltech, convolutions):
    script = """
import multiprocessing, sys, numpy, featx
def vectors():
    images = numpy.random.default_rng(0).integers(256, size=(9, 40, 40, 3), dtype="uint8")
    return featx.Extractor(weights=sys.argv[1], layer="pool5", device="cpu").transform(images)
first = vectors()
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert numpy.allclose(first, pool.apply_async(vectors).get(60), atol=0.05 * first.max())
"""
    subprocess.run([sys.executable, "-c", script, convolutions], check=True)


def test_ctrl_c_ends_a_child_that_another_thread_waits_for():
    script = """
import signal
from concurrent.futures import ThreadPoolExecutor
from featx import isolation
signal.signal(signal.SIGINT, signal.default_int_handler)
with ThreadPoolExecutor() as pool:
    work = "import os, signal, time; os.killpg(0, signal.SIGINT); time.sleep(600)"
    pool.submit(isolation.call, "builtins:exec", work).result()
"""
    command = [sys.executable, "-c", script]
    ended = subprocess.run(command, start_new_session=True, timeout=60, capture_output=True)
    assert ended.stderr.strip().endswith(b"KeyboardInterrupt")


def test_a_float32_store_takes_new_vectors_of_another_precision(tmp_path, convolutions):
    folder, options = (
        fill(tmp_path / "photos", by_class(4)),
        ["--weights", convolutions, "--layer", "pool5"],
    )
    process(
        "extract",
        folder,
        tmp_path / "s",
        *options,
        env=os.environ | {"FEATX_BFLOAT16": "0"},
        check=True,
    )
    assert featx.info(tmp_path / "s")["precision"] == "float32"
    paths, _, before = contents(tmp_path / "s")
    fill(folder / "more", by_class(4), first_seed=500)
    store = featx.extract(folder, tmp_path / "s", device="cpu")
    after = dict(zip(*contents(store)[::2], strict=True))
    assert len(after) == 2 * len(paths)
    np.testing.assert_array_equal([after[path] for path in paths], before)
    assert featx.info(store)["precision"] == "bfloat16 and " * has_bfloat16() + "float32"


def test_extraction_reports_to_nobody(tmp_path, caltech, convolutions):
    """The hook also refuses, so a regression sends nothing either."""
    script = """
import json, sys
events = []
def watch(event, arguments):
    sends = event in ("socket.connect", "socket.getaddrinfo", "subprocess.Popen", "os.fork")
    if sends or (event == "import" and arguments[0].startswith("openvino_telemetry.")):
        events.append(event)
        raise OSError("refused")
sys.addaudithook(watch)
import featx
featx.extract(sys.argv[1], sys.argv[2], weights=sys.argv[3], layer="pool5", device="cpu")
print(json.dumps(events + [name for name in sys.modules if "openvino_telemetry" in name]))
"""
    (home := tmp_path / "home").mkdir()
    arguments = fill(tmp_path / "photos", by_class(4)), tmp_path / "s", convolutions
    environment = {key: value for key, value in os.environ.items() if key != "CI"}
    output = subprocess.check_output(
        [sys.executable, "-c", script, *arguments], env=environment | {"HOME": str(home)}
    )
    assert json.loads(output) == [] and not list(Path(home).rglob("*"))
