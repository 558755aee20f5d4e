"""timm's published preprocessing and weights."""

import functools
import http.server
import json
import sqlite3
import threading
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from helpers import assert_same_store, cli, cli_error, contents, cosines, photo

import featx
from featx.images.decode import decode
from featx.models.timm_networks import published_preprocessing

MODEL = "timm/test_resnet"


def distinct_configurations():
    configurations = map(timm.get_pretrained_cfg, timm.list_pretrained())
    return {
        (one.input_size, one.crop_pct, one.crop_mode, one.interpolation)
        + (one.mean if one.crop_mode == "border" else ()): one
        for one in configurations
    }


def test_pixels_equal_timms_for_every_distinct_configuration():
    configurations = distinct_configurations()
    assert {key[2] for key in configurations} >= {"center", "squash"}
    oblong = replace(timm.get_pretrained_cfg("test_resnet"), input_size=(3, 96, 160))
    made_up = [
        replace(oblong, crop_mode=mode, crop_pct=share)
        for mode in ("center", "squash", "border")
        for share in (0.875, 1.15)
    ]
    images = [photo(), photo("coffee").resize((233, 517))]
    for config in [*configurations.values(), *made_up]:
        options = timm.data.resolve_data_config(pretrained_cfg=config.to_dict())
        prepare = timm.data.create_transform(**options, normalize=False)
        for image in images:
            expected = prepare(image).permute(1, 2, 0).numpy().astype(int)
            found = decode(image, [published_preprocessing(config).view])[0]
            assert found.shape == expected.shape, options
            # Resizing a part rounds otherwise than cropping afterwards does.
            assert abs(found - expected).mean() < 0.25 and abs(found - expected).max() < 12, options


@pytest.fixture
def publish(monkeypatch, tmp_path):
    """Changes what timm says of its small test network, and gives weights for it."""
    monkeypatch.setenv("FEATX_HOME", str(tmp_path / "home"))
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=0).eval()
    torch.save(network.state_dict(), tmp_path / "weights.pth")

    def published(**changes):
        config = replace(timm.get_pretrained_cfg("test_resnet"), **changes)
        monkeypatch.setattr(timm, "get_pretrained_cfg", lambda _: config)
        options = timm.data.resolve_data_config(pretrained_cfg=config.to_dict())
        with torch.inference_mode():
            return network(timm.data.create_transform(**options)(photo())[None]).numpy()

    published.weights = tmp_path / "weights.pth"
    return published


def test_an_oblong_input_goes_through_a_store_and_a_classifier(tmp_path, photos, publish):
    expected = publish(input_size=(3, 128, 96), crop_mode="squash")
    photo().save(photos / "cat.png")
    store = featx.extract(photos, tmp_path / "s", model=MODEL, weights=publish.weights)
    np.testing.assert_allclose(contents(store)[2][:1], expected, atol=0.002 * abs(expected).max())
    featx.fit(store, tmp_path / "classifier")
    from_files, stored = (featx.predict(tmp_path / "classifier", one) for one in (photos, store))
    np.testing.assert_allclose(from_files["confidence"], stored["confidence"], atol=0.01)


def test_weights_that_have_only_a_url_are_downloaded(tmp_path, monkeypatch, publish):
    monkeypatch.setenv("FEATX_ALEXNET_URL", "file:///is-for-alexnet-alone")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        expected = publish(hf_hub_id=None, url=f"http://127.0.0.1:{server.server_port}/weights.pth")
        found = featx.Extractor(MODEL, device="cpu").transform([photo()])
        server.shutdown()
    assert cosines(found, expected).min() > 0.999


def test_a_store_with_an_assumed_crop_is_never_mixed_with_the_published_one(
    tmp_path, photos, publish, monkeypatch
):
    monkeypatch.setenv("FEATX_BFLOAT16", "0")  # random weights give nearly one vector for any crop
    photo().save(photos / "cat.png")
    options = {"model": MODEL, "weights": publish.weights}
    store, same = (featx.extract(photos, tmp_path / name, **options).path for name in "ab")
    classifier = featx.fit(store)
    with closing(sqlite3.connect(store / "store.sqlite")) as connection, connection:
        spec = classifier.spec.to_json()
        crop, _ = spec.pop("crop"), spec.pop("is_crop_assumed")
        spec |= {
            "size": 160,
            "short_side": crop["scaled"][0],
            "interpolation": crop["interpolation"],
        }
        connection.execute("UPDATE meta SET value = ? WHERE key = 'settings'", [json.dumps(spec)])
    featx.labels(store, add={"cat.png": "cat"})
    featx.labels(same, add={"cat.png": "cat"})
    for record in (tmp_path / "home/models").iterdir():
        record.unlink()
    expected = publish(crop_mode="squash")

    photo("coffee").save(photos / "coffee.png")
    for given in ([], ["--weights", publish.weights]):
        assert "--replace" in cli("extract", photos, store, *given).stderr
    assert_same_store(store, featx.extract(photos, same))

    cli("extract", photos, store, "--replace")
    _, labels, features = contents(store)
    np.testing.assert_allclose(features[:1], expected, atol=0.002 * abs(expected).max())
    assert labels[0] == "cat"
    classifier.save(tmp_path / "old")
    assert "crop-squash" in cli_error("predict", tmp_path / "old", store)
