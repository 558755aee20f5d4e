"""The architectures, their weights, and parity with torchvision and timm."""

import functools
import hashlib
import http.server
import os
import tarfile
import threading

import numpy as np
import pytest
import timm
import torch
from helpers import cli_error, cli_json, contents, cosines, drawing, photo, process, shared
from PIL import Image, ImageOps
from torchvision import models, transforms

import featx
from featx.extraction.torch_engine import TorchEngine
from featx.models.catalogue import MODELS
from featx.models.loading import load
from featx.models.networks import Network, local_response_norm
from featx.models.summary import layers
from featx.training.job import TRAINABLE

TOTALS = {
    "alexnet": 61_100_840,
    "alexnet-paper": 60_965_224,
    "alexnet-ungrouped": 62_378_344,
    "alexnet-mini": 8_576_906,
    "lenet5": 61_706,
}


def upright(file):
    return ImageOps.exif_transpose(Image.open(file)).convert("RGB")


@pytest.mark.parametrize("model", TOTALS)
def test_parameter_totals(model):
    assert sum(row["parameters"] for row in layers(model)) == TOTALS[model]


def test_models_prints_the_papers_layers():
    rows = {row.pop("layer"): row for row in cli_json("models", "alexnet-ungrouped")}
    assert rows["conv1"] == {"shape": "55x55x96", "parameters": 34_944, "activations": 290_400}
    assert [rows[name]["shape"] for name in ("pool1", "pool2")] == ["27x27x96", "13x13x256"]
    assert rows["pool5"] == {"shape": "6x6x256", "parameters": 0, "activations": 9216}
    assert list(rows)[-1] == "fc8"


def test_lrn_gives_the_worked_value():
    values = torch.tensor([32.0, 29, 39]).view(1, 3, 1, 1)
    assert local_response_norm(n=3, k=1)(values)[0, 1].item() == pytest.approx(23.303, abs=1e-3)


@pytest.mark.xdist_group("fc7")  # or one process would wait for the other's export
@pytest.mark.parametrize("view", ["whole", "crop"])
@pytest.mark.parametrize("folder", ["caltech20", "camera"])
def test_fc7_equals_torchvisions(tmp_path, standin, folder, view):
    source = shared("data", folder)
    left_out = "*[1-8].jpg" if (folder, view) == ("caltech20", "crop") else None  # for CI's time
    store = featx.extract(source, tmp_path / "s", weights=standin, view=view, exclude=left_out)
    paths, _, features = contents(store)
    network = models.alexnet().eval()
    network.load_state_dict(torch.load(standin))
    network.classifier = network.classifier[:6]
    prepare = models.AlexNet_Weights.IMAGENET1K_V1.transforms()
    resize = transforms.Resize((224, 224))
    if view == "whole":
        normalise = transforms.Normalize(prepare.mean, prepare.std)
        prepare = transforms.Compose([resize, transforms.ToTensor(), normalise])
    with torch.inference_mode():
        images = torch.stack([prepare(upright(source / path)) for path in paths])
        expected = torch.cat([network(batch) for batch in images.split(64)]).numpy()
    assert features.shape[1] == 4096
    assert cosines(features, expected).min() >= 0.999


def test_a_timm_model_equals_timm(tmp_path):
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=0).eval()
    torch.save(network.state_dict(), tmp_path / "weights.pth")
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    images = [photo(), photo("astronaut")]
    found = featx.Extractor("timm/test_resnet", weights=tmp_path / "weights.pth").transform(images)
    with torch.inference_mode():
        expected = network(torch.stack([prepare(image) for image in images])).numpy()
    np.testing.assert_allclose(found, expected, rtol=0.02, atol=0.002 * abs(expected).max())


def test_a_timm_models_inner_layer_equals_timms(tmp_path):
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=0).eval()
    torch.save(network.state_dict(), tmp_path / "weights.pth")
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    maps = []
    network.layer2.register_forward_hook(lambda *call: maps.append(call[-1].flatten(1).numpy()))
    with torch.inference_mode():
        network(prepare(photo())[None])
    extractor = featx.Extractor(
        "timm/test_resnet", weights=tmp_path / "weights.pth", layer="layer2"
    )
    assert cosines(extractor.transform([photo()]), maps[0]).min() >= 0.999


def test_dinov2_equals_timm():
    name = "vit_small_patch14_dinov2.lvd142m"
    try:
        network = timm.create_model(name, pretrained=True, num_classes=0, img_size=224).eval()
    except Exception as error:
        pytest.skip(f"cannot download {name}: {error}")
    config = timm.data.resolve_model_data_config(network) | {"input_size": (3, 224, 224)}
    images = [photo(), photo("astronaut"), photo("coffee")]
    with torch.inference_mode():
        expected = network(torch.stack(list(map(timm.data.create_transform(**config), images))))
    found = featx.Extractor("dinov2", device="cpu").transform(images)
    assert found.shape == (3, 384) and cosines(found, expected.numpy()).min() >= 0.999


@pytest.mark.parametrize("name", TRAINABLE)
def test_the_graph_of_each_own_network_gives_torchs_activations(tmp_path, name):
    torch.manual_seed(0)
    network = Network(MODELS[name], MODELS[name].size)
    layers = [
        layer for layer in network.ends if name == "lenet5" or layer < "fc7" or "pool" in layer
    ]
    for tensor_name, tensor in network.state_dict().items():
        if "running" in tensor_name:
            tensor.uniform_(0.5, 1.5)
    network.cut(layers[-1])
    torch.save(network.state_dict(), weights := tmp_path / "weights.pth")
    embedder, spec, _ = load(MODELS[name], weights, ",".join(layers))
    pixels = np.stack([np.asarray(drawing(seed).resize(spec.input_view.size)) for seed in range(3)])
    actual = featx.Extractor(name, weights=weights, layer=layers, device="cpu").transform(pixels)
    with torch.inference_mode():
        expected = embedder(torch.from_numpy(pixels)).numpy()
    for actual_layer, expected_layer in zip(spec.split(actual), spec.split(expected), strict=True):
        np.testing.assert_allclose(actual_layer, expected_layer, atol=1e-4 * expected_layer.max())


def test_the_torch_engine_gives_the_same_vectors(convolutions):
    pixels = np.stack([np.asarray(drawing(seed).resize((224, 224))) for seed in range(4)])
    expected = featx.Extractor(weights=convolutions, layer="pool5", device="cpu").transform(pixels)
    embedder = load(MODELS["alexnet"], convolutions, "pool5")[0]
    found = TorchEngine(embedder, torch.device("cpu"), "float32").embed(pixels)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_vector_depends_on_its_own_image_alone(tiny):
    images = [drawing(seed) for seed in range(70)]
    extractor = featx.Extractor(weights=tiny, device="cpu")
    together = extractor.transform(images)
    np.testing.assert_allclose(extractor.transform(images[::-1])[::-1], together, atol=1e-4)
    np.testing.assert_allclose(extractor.transform(images[5:6])[0], together[5], atol=1e-4)


def test_fast_stays_close_to_float32(tmp_path, caltech, convolutions):
    options = {"weights": convolutions, "layer": "pool5", "fast": True, "device": "cpu"}
    store = featx.extract(shared("data", "caltech20"), tmp_path / "s", **options)
    assert featx.info(store)["precision"] == "int8"
    assert cosines(contents(store)[2], contents(caltech)[2]).mean() > 0.99


def test_fast_falls_back_where_int8_is_unfaithful(tmp_path, convolutions, capsys):
    folder = tmp_path / "faint"
    folder.mkdir()
    for seed in range(4):  # near the mean colour, where activations are below one int8 step
        faint = np.asarray(drawing(seed)) // 100 + np.array([123, 115, 103], np.uint8)
        Image.fromarray(faint).save(folder / f"{seed}.png")
    options = {"weights": convolutions, "layer": "pool5", "fast": True, "device": "cpu"}
    assert featx.info(featx.extract(folder, tmp_path / "s", **options))["precision"] == "float32"
    assert "is left out: on these images" in capsys.readouterr().err


def test_the_default_downloads_and_checks_its_weights(tmp_path, photos, convolutions):
    content = convolutions.read_bytes()
    good, bad = f"alexnet-{hashlib.sha256(content).hexdigest()[:8]}.pth", "alexnet-00000000.pth"
    for name in (good, bad):
        (tmp_path / name).write_bytes(content)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def extract(name):
            url = f"http://127.0.0.1:{server.server_port}/{name}"
            settings = {"FEATX_ALEXNET_URL": url, "TORCH_HOME": str(tmp_path / "torch")}
            arguments = "extract", photos, tmp_path / "s", "--layer", "pool5"
            return process(*arguments, env=os.environ | settings)

        failed = extract(bad)
        assert all(way in failed.stderr for way in ("hash", "--weights", "--model", "featx train"))
        assert failed.returncode == 1 and "Traceback" not in failed.stderr
        assert not list((tmp_path / "torch").rglob("*.pth*"))
        assert extract(good).returncode == 0
        server.shutdown()
    assert featx.info(tmp_path / "s")["dimensions"] == 9216


class Trap:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return open, (str(self.file), "w")


def test_wrong_weights_are_refused_and_run_no_code(tmp_path, photos, convolutions):
    command = "extract", photos, tmp_path / "s", "--weights"
    torch.save({"features.0.weight": Trap(tmp_path / "ran")}, tmp_path / "trap.pth")
    assert "not a weights file" in cli_error(*command, tmp_path / "trap.pth")
    assert "--layer pool5" in cli_error(*command, convolutions)
    assert "conv1, pool1" in cli_error(*command, convolutions, "--layer", "fc9")
    assert "does not exist" in cli_error(*command, tmp_path / "none.pth")
    assert not (tmp_path / "ran").exists() and not (tmp_path / "s").exists()


def test_a_checkpoint_in_the_old_format_says_how_to_save_it_again(tmp_path, photos):
    with tarfile.open(tmp_path / "old.pth", "w", format=tarfile.PAX_FORMAT) as archive:
        for name in ("sys_info", "pickle", "tensors", "storages"):
            archive.addfile(tarfile.TarInfo(name))
    message = cli_error("extract", photos, tmp_path / "s", "--weights", tmp_path / "old.pth")
    assert "old tar format" in message and "torch.save(" in message


def test_a_missing_torch_is_named(tmp_path, photos):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(\"No module named 'torch'\")")
    settings = {"PYTHONPATH": str(tmp_path), "FEATX_HOME": str(tmp_path)}
    for command in ("extract", "train"):
        said = process(command, photos, tmp_path / "s", env=os.environ | settings).stderr
        assert "No module named 'torch'" in said and "pip install" in said
        assert "memory" not in said and "Traceback" not in said
