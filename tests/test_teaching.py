"""`train --teacher`. The tiny network teaches its own fc7 to a copy with random dense layers."""

import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import by_class, cli, cli_error, cli_json, cosines, fill, shared, unit
from safetensors.numpy import load_file
from safetensors.torch import load_file as load_tensors
from torchvision import models

import featx
from featx import tensorfile
from featx.extraction.embedder import BatchEmbedder
from featx.training import loop

pytestmark = pytest.mark.xdist_group("teaching")


@pytest.fixture(scope="module")
def untaught(once, tiny):
    def write(file):
        arrays, metadata = tensorfile.read(tiny, "weights")
        for name in ("classifier.0.weight", "classifier.3.weight"):
            arrays[name] = np.random.default_rng(0).normal(0, 0.05, arrays[name].shape).astype("f4")
        file.write_bytes(tensorfile.encode("weights", arrays, metadata))

    return once("untaught.safetensors", write)


@pytest.fixture
def teach(tmp_path, tiny, untaught):
    def taught(source, name="taught.safetensors", **options):
        options = {"init": untaught, "teacher": f"{tiny}:fc6", "device": "cpu"} | options
        return featx.train(source, tmp_path / name, **options), tmp_path / name

    return taught


def record_of(weights):
    return tensorfile.read_metadata(weights, "weights")


def test_the_student_agrees_with_its_teacher_on_new_images(tmp_path, drawings, tiny, teach, capsys):
    history, weights = teach(drawings, epochs=40, report=tmp_path / "report")
    assert history["agreement"].iloc[-1] > max(0.9, history["agreement"].iloc[0])
    assert "7 images held back" in capsys.readouterr().err
    assert "taught by tiny.safetensors" in (tmp_path / "report/report.html").read_text()
    new = sorted(fill(tmp_path / "new", by_class(5), 5000).glob("*/*"))
    theirs = unit(featx.Extractor(weights=tiny, layer="fc6").transform(new))
    both = featx.Extractor(weights=weights, layer=["fc7", "fc8"]).set_output(transform="pandas")
    for layer in ("fc7", "fc8"):
        ours = both.transform(new).filter(like=layer).to_numpy()
        centred = [unit(one - one.mean(0)) for one in (ours, theirs)]
        assert np.corrcoef([(one @ one.T).ravel() for one in centred])[0, 1] > 0.85


def test_labels_and_test_images_make_no_difference(tmp_path, teach):
    folder = fill(tmp_path / "photos", by_class(5, "train/") + by_class(2, "test/"))
    first = load_file(teach(folder, "first", epochs=2)[1])
    fill(folder, by_class(3, "test/"), 500)
    labels = {"train/ring/0.png": "a", "train/ring/1.png": "b"}
    np.testing.assert_equal(load_file(teach(folder, "second", epochs=2, labels=labels)[1]), first)


def test_the_teacher_sees_a_bounded_sample_once(tmp_path, drawings, teach, monkeypatch):
    folder = shutil.copytree(drawings, tmp_path / "photos")
    for name in ("ring/0.png", "ring/1.png"):
        shutil.copy(folder / name, folder / name.replace(".png", " copy.png"))
    (folder / "ring/broken.png").write_bytes(b"not a picture")
    assert len(record_of(teach(folder, epochs=1)[1])["taught_on"]) == 72 - 7
    no_engine = type("NoEngine", (BatchEmbedder,), {"get_engine": Mock(side_effect=AssertionError)})
    monkeypatch.setattr("featx.extraction.shared_pass.BatchEmbedder", no_engine)
    assert 24 <= len(record_of(teach(folder, epochs=1, sample=30)[1])["taught_on"]) <= 27
    teach(folder, epochs=0)  # the smaller sample has not cost the larger one


def test_frozen_layers_run_once_and_a_broken_run_resumes(drawings, untaught, teach, monkeypatch):
    whole = load_file(teach(drawings, "whole", epochs=3)[1])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop.Trainer, "finish", Mock(side_effect=KeyboardInterrupt))
        teach(drawings, "broken", epochs=3)
    monkeypatch.setattr(torch.nn.Conv2d, "forward", Mock(side_effect=AssertionError))
    epoch = Mock(wraps=loop.Trainer.run_epoch)
    monkeypatch.setattr(loop.Trainer, "run_epoch", lambda self: epoch(self))
    np.testing.assert_equal(load_file(teach(drawings, "broken", epochs=3)[1]), whole)
    assert epoch.call_count == 1
    start = load_file(untaught)
    assert all((whole[name] == start[name]).all() for name in start if name.startswith("features"))


@pytest.mark.isolated
def test_evaluate_tests_on_no_image_that_was_taught(tmp_path, drawings, teach, capsys):
    weights = teach(drawings, sample=40, epochs=1)[1]
    store = featx.extract(drawings, tmp_path / "store", weights=weights)
    weights.unlink()
    table = featx.evaluate(store, shots="all", method="svm", out=tmp_path / "report")
    assert "No test uses the 36 images" in capsys.readouterr().err and len(table) == 3
    tested = np.loadtxt(tmp_path / "report/recall.csv", int, delimiter=",", skiprows=1, usecols=2)
    assert tested.sum() == 72 - 36

    few = {path: path.split("/")[0] for path in by_class(5)}
    featx.evaluate(store, shots=1, method="svm", labels=few)
    assert "new ones will score lower" in capsys.readouterr().err


def test_alexnet_is_taught_from_the_command_line(tmp_path, convolutions, tiny):
    source, weights = shared("data", "caltech20"), tmp_path / "taught.safetensors"
    options = "--teacher", f"{tiny}:fc6", "--init", convolutions, "--sample", 20, "--epochs", 1
    assert "agreement" in cli_json("train", source, weights, *options)[0]
    network = models.alexnet(num_classes=record_of(weights)["outputs"]).eval()
    network.load_state_dict(load_tensors(weights))
    assert network.classifier[4].out_features == 4096


def test_a_pipeline_teaches_and_a_classifier_exports(tmp_path, drawings, tiny, untaught):
    import onnxruntime

    shutil.copy(tiny, tmp_path / "teacher.st")
    (tmp_path / "plan.toml").write_text(
        f"[train]\nsource = '{drawings}'\ninit = '{untaught}'\nteacher = 'teacher.st:fc6'\n"
        f"sample = 40\nepochs = 1\n[extract]\nsource = '{drawings}'\n[fit]\n"
    )
    cli("run", tmp_path / "plan.toml", "-o", tmp_path / "out")
    classifier = featx.Classifier.load(tmp_path / "out/classifier.safetensors")
    session = onnxruntime.InferenceSession(featx.export(classifier, tmp_path / "model.onnx"))
    pixels = np.random.default_rng(0).integers(0, 255, (2, 32, 32, 3), np.uint8)
    found = session.run(None, {"pixels": pixels})[0]
    assert cosines(found, classifier.predict_proba(list(pixels))).min() > 0.999


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--teacher", "dinov3"], "Did you mean 'dinov2'"),
        (["--teacher", "gone.pth"], "does not exist"),
        (["--teacher", "dinov2", "--model", "lenet5"], "has none"),
        (["--teacher", "dinov2", "--model", "alexnet-small"], "--init FILE"),
        (["--teacher", "dinov2", "--recipe", "paper"], "Leave out --recipe"),
        (["--teacher", "dinov2", "--sample", 10**6], "50,000"),
        (["--teacher", "dinov2", "--exclude", "s*"], "at least 10"),
        (["--sample", 100], "is for --teacher"),
    ],
)
def test_mistakes_are_explained_before_any_work(tmp_path, photos, options, message):
    assert message in cli_error("train", photos, tmp_path / "w", *options)
