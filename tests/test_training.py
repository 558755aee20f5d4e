"""Training."""

import itertools
import os
import pickle
import shutil
import socket
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import FEATX, by_class, cli, contents, fill, process
from safetensors.numpy import load_file
from torchvision import datasets

import featx
from featx import tensorfile
from featx.training import loop

NARROW = ["--width", "0.25", "--device", "cpu"]


@pytest.mark.parametrize(
    "options",
    [
        {"model": "lenet5", "epochs": 25},
        {"model": "alexnet-mini", "epochs": 6},
        {"width": 0.25, "size": 48, "epochs": 8, "recipe": "paper", "batch_size": 16},
        {"width": 0.25, "epochs": 40, "unlabelled": True},
    ],
    ids=["lenet5", "mini", "paper recipe", "unlabelled"],
)
def test_each_kind_learns(tmp_path, drawings, options):
    history = featx.train(drawings, tmp_path / "w.safetensors", **options)
    assert history["loss"].iloc[-1] < 0.75 * history["loss"].iloc[0]
    assert (history["val_top5"] >= history["val_top1"]).all()


@pytest.mark.parametrize(("model", "width"), [("alexnet-paper", 4096), ("lenet5", 84)])
@pytest.mark.slow
def test_trained_weights_load_on_their_own(tmp_path, photos, model, width):
    options = "--model", model, "--recipe", "paper", "--epochs", 1, "--report", tmp_path
    cli("train", photos, tmp_path / "w.safetensors", *options)
    store = featx.extract(photos, tmp_path / "store", weights=tmp_path / "w.safetensors")
    assert featx.info(store)["model"] == model
    assert contents(store)[2].shape == (18, width)
    assert "First-layer filters" in (tmp_path / "report.html").read_text()


def test_frozen_convolutions_stay_and_dense_layers_learn(tmp_path, drawings, tiny):
    featx.train(drawings, tmp_path / "w.safetensors", init=tiny, freeze="conv", epochs=1)
    before, after = load_file(tiny), load_file(tmp_path / "w.safetensors")
    changed = {name.split(".")[0] for name in before if (before[name] != after[name]).any()}
    assert changed == {"classifier"}


def test_a_partial_start_takes_what_fits(tmp_path, photos, convolutions):
    featx.train(photos, tmp_path / "w.safetensors", init=convolutions, epochs=0)
    weights = load_file(tmp_path / "w.safetensors")
    assert all((weights[name] == given).all() for name, given in load_file(convolutions).items())
    assert weights["classifier.6.weight"].shape == (3, 4096)


def test_a_killed_run_resumes_exactly(tmp_path, drawings):
    def command(name):
        return ["train", str(drawings), str(tmp_path / name), "--epochs", "8", *NARROW]

    cli(*command("whole"))
    with subprocess.Popen([*FEATX, *command("killed")], stderr=subprocess.DEVNULL) as child:
        while child.poll() is None and not (tmp_path / ".killed.checkpoint").exists():
            time.sleep(0.005)
        child.kill()
    resumed = subprocess.run([*FEATX, *command("killed")], capture_output=True, text=True)
    assert "Resuming after epoch" in resumed.stderr
    np.testing.assert_equal(load_file(tmp_path / "killed"), load_file(tmp_path / "whole"))


def test_a_loss_that_is_not_finite_stops_the_run(tmp_path, drawings):
    options = {"model": "alexnet-mini", "recipe": "paper", "batch_size": 8, "learning_rate": 1e9}
    with pytest.raises(featx.FeatxError, match="not finite"):
        featx.train(drawings, tmp_path / "w.safetensors", **options)
    assert not (tmp_path / "w.safetensors").exists()


def test_nothing_in_a_test_folder_is_learned(tmp_path):
    folder = fill(tmp_path / "photos", by_class(5, "train/") + by_class(2, "test/"))
    featx.train(folder, tmp_path / "first", width=0.25, epochs=1, device="cpu")
    fill(folder, [*by_class(2, "test/"), "test/other/1.png"], 500)
    featx.train(folder, tmp_path / "second", width=0.25, epochs=1, device="cpu")
    np.testing.assert_equal(load_file(tmp_path / "first"), load_file(tmp_path / "second"))


@pytest.mark.slow
def test_two_processes_train_one_network(tmp_path, drawings):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launcher += ["--master-addr", "127.0.0.1", "--master-port", str(20_000 + os.getpid() % 10_000)]
    command = [
        *launcher,
        "-m",
        "featx",
        "train",
        drawings,
        tmp_path / "w",
        "--epochs",
        "6",
        *NARROW,
    ]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run(
        [*command, "--format", "csv"], env=environment, capture_output=True, text=True, timeout=240
    )
    assert result.returncode == 0, result.stderr
    header, *rows = result.stdout.splitlines()
    assert len(rows) == 6
    assert float(rows[-1].split(",")[header.split(",").index("top1")]) > 0.9
    assert (tmp_path / "w").exists()


def write_cifar(folder, loader):
    pixels = np.random.default_rng(0).integers(0, 255, (4, 3072), np.uint8)
    batch = {"data": pixels, "labels": [0, 1, 0, 1], loader.meta["key"]: ["cat", "dog"]}
    (folder / loader.base_folder).mkdir(parents=True)
    for name in [*dict(loader.train_list + loader.test_list), loader.meta["filename"]]:
        (folder / loader.base_folder / name).write_bytes(pickle.dumps(batch))


def write_fashion(folder, count=2):
    raw = folder / "FashionMNIST/raw"
    raw.mkdir(parents=True)
    for part in ("train", "t10k"):
        images = struct.pack(">4I", 0x803, count, 28, 28) + bytes(range(196)) * 4 * count
        (raw / f"{part}-images-idx3-ubyte").write_bytes(images)
        labels = struct.pack(">2I", 0x801, count) + bytes([0, 9]) * (count // 2)
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(labels)


@pytest.mark.parametrize(
    ("name", "count", "classes"),
    [
        ("CIFAR-10", 24, {"cat", "dog"}),
        ("cifar100", 8, {"cat", "dog"}),
        ("fashion-mnist", 4, {"T-shirt-top", "Ankle boot"}),
        ("caltech101", 2, {"BACKGROUND_Google", "ant"}),
        ("eurosat", 2, {"Forest", "River"}),
    ],
)
def test_named_data_sets(tmp_path, monkeypatch, store, extract, name, count, classes):
    """Small files in the publishers' formats lie where torchvision would have downloaded them."""
    monkeypatch.setenv("FEATX_DATA", str(tmp_path / "data"))
    monkeypatch.setattr(datasets.cifar, "check_integrity", lambda *_: True)
    downloads = tmp_path / "data/downloads"
    write_cifar(downloads, datasets.CIFAR10)
    write_cifar(downloads, datasets.CIFAR100)
    write_fashion(downloads)
    fill(downloads / "caltech101/101_ObjectCategories", ["BACKGROUND_Google/1.jpg", "ant/1.jpg"])
    fill(downloads / "eurosat/2750", ["Forest/1.jpg", "River/1.jpg"])
    labels = contents(extract(name, "named"))[1]
    assert (len(labels), set(labels)) == (count, classes)


def test_an_interrupted_unpack_is_not_taken_for_the_data_set(tmp_path, monkeypatch, extract):
    monkeypatch.setenv("FEATX_DATA", str(tmp_path / "data"))
    monkeypatch.setattr(datasets.utils, "check_integrity", lambda *_: True)
    whole = fill(tmp_path / "whole", ["2750/Forest/1.jpg", "2750/River/1.jpg"])
    begun = fill(tmp_path / "data/downloads/eurosat", ["2750/Forest/1.jpg"])
    shutil.make_archive(begun / "EuroSAT", "zip", whole)
    assert contents(extract("eurosat"))[1] == ["Forest", "River"]


def ranks(*commands, **environment):
    """Start each command as torchrun would, and wait for all."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    group |= {"WORLD_SIZE": str(len(commands)), "GLOO_SOCKET_IFNAME": "lo"} | environment

    def run(rank, command):
        return process(*command, env=os.environ | group | {"RANK": str(rank)}, timeout=200)

    with ThreadPoolExecutor() as pool:
        return list(pool.map(run, itertools.count(), commands))


@pytest.mark.slow
def test_ranks_unpack_a_named_data_set_once(tmp_path):
    write_fashion(tmp_path / "downloads", count=2000)
    command = "train", "fashion-mnist", tmp_path / "w", "--model", "lenet5", "--epochs", 0
    results = ranks(command, command, FEATX_DATA=str(tmp_path))
    assert [result.returncode for result in results] == [0, 0], results
    assert sum("Getting fashion-mnist" in result.stderr for result in results) == 1


@pytest.fixture
def interrupted(monkeypatch, drawings):
    """Leaves the checkpoint of two epochs out of three."""

    def train(out):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(loop.Trainer, "finish", Mock(side_effect=KeyboardInterrupt))
            featx.train(drawings, out, epochs=3, width=0.25, device="cpu")

    return train


@pytest.mark.parametrize("holder", [0, 1])
def test_ranks_on_separate_disks_resume_together(tmp_path, drawings, interrupted, holder):
    outs = [tmp_path / "first/w", tmp_path / "second/w"]
    interrupted(outs[holder])
    results = ranks(*(["train", drawings, out, "--epochs", 3, *NARROW] for out in outs))
    assert [result.returncode for result in results] == [0, 0], results
    assert "Resuming after epoch 2" in results[0].stderr and outs[0].exists()


def test_ranks_with_different_images_stop(tmp_path, drawings, photos):
    results = ranks(*(["train", source, tmp_path / "w", *NARROW] for source in (drawings, photos)))
    assert all("different images" in result.stderr for result in results)


def test_a_checkpoint_resumes_in_float16(tmp_path, monkeypatch, drawings, interrupted, capsys):
    interrupted(tmp_path / "w")
    monkeypatch.setattr(loop, "_half_precision", lambda _: torch.float16)
    assert len(featx.train(drawings, tmp_path / "w", epochs=3, width=0.25, device="cpu")) == 3
    assert "Resuming after epoch 2" in capsys.readouterr().err


def test_training_does_without_torchs_private_check(tmp_path, monkeypatch, photos):
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported", raising=False)
    assert len(featx.train(photos, tmp_path / "w", model="lenet5", epochs=1, device="cpu")) == 1


def test_training_halves_a_batch_that_does_not_fit(tmp_path, monkeypatch, drawings, capsys):
    forward = loop.Trainer._forward

    def with_little_memory(self, model, images):
        if len(images) > 5:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return forward(self, model, images)

    monkeypatch.setattr(loop.Trainer, "_forward", with_little_memory)
    assert len(featx.train(drawings, tmp_path / "w", model="lenet5", epochs=2)) == 2
    assert "batches of 4" in capsys.readouterr().err
    with pytest.raises(featx.FeatxError, match="smaller batch_size"):
        featx.train(drawings, tmp_path / "w", model="lenet5", batch_size=16)


def test_training_takes_a_data_sets_own_labels_and_leaves_out_masks(tmp_path):
    names = [f"{kind}{number}.png" for kind in ("ring", "square") for number in range(3)]
    folder = fill(tmp_path / "set", [*names, "masks/1.png"])
    rows = "".join(f"{name},{name[:-5]}\n" for name in names)
    (folder / "metadata.csv").write_text(f"file_name,label\n{rows}")
    featx.train(folder, tmp_path / "w", model="lenet5", epochs=0, exclude="masks")
    assert tensorfile.read_metadata(tmp_path / "w", "weights")["classes"] == ["ring", "square"]
