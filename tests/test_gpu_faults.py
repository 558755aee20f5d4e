"""GPUs that fail, emulated on the CPU."""

import subprocess
import sys
from unittest.mock import Mock
from uuid import uuid4

import numpy as np
import pytest
import torch
from helpers import (
    assert_same_store,
    cli,
    cli_error,
    cli_json,
    contents,
    cosines,
    drawing,
)

import featx
from featx.extraction import device_check, device_choice, engines, torch_engine
from featx.extraction.isolated_engine import IsolatedEngine
from featx.extraction.model_cache import NO_EXPORT, get_multiplication_count, resolve
from featx.models import devices
from featx.models.networks import local_response_norm

DEFAULT_RATE = device_choice._MULTIPLICATIONS_PER_SECOND


@pytest.fixture
def driver(monkeypatch):
    """A driver and a CUDA build of torch. `auto` takes the GPU from nine images."""
    monkeypatch.setattr(devices, "_has_nvidia_driver", lambda: True)
    monkeypatch.setattr(devices, "_get_driver_cuda_version", lambda: 13)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(device_choice, "_MULTIPLICATIONS_PER_SECOND", 1)
    caches = (
        devices._find_install_fault,
        devices._find_runtime_fault,
        devices.note_fallback,
        engines._get_engine_cache,
    )
    for cached in caches:
        cached.cache_clear()
    yield
    for cached in caches:
        cached.cache_clear()


@pytest.mark.parametrize(
    ("torch_cuda", "driver_cuda", "cause", "fix"),
    [
        (None, 13, "torch was built without CUDA", "whl/cu130"),
        (None, 12, "torch was built without CUDA", "whl/cu126"),
        ("13.0", 12, "the NVIDIA driver supports CUDA 12", "update the driver or run `pip install"),
        ("13.0", 11, "the NVIDIA driver supports CUDA 11", "update the driver: "),
    ],
)
def test_an_unusable_install_is_named_with_its_fix(
    tmp_path, monkeypatch, photos, tiny, driver, torch_cuda, driver_cuda, cause, fix
):
    monkeypatch.setattr(torch.version, "cuda", torch_cuda)
    monkeypatch.setattr(devices, "_get_driver_cuda_version", lambda: driver_cuda)
    command = "extract", photos, tmp_path / "s", "--weights", tiny
    error = cli_error(*command, "--device", "cuda")
    assert not (tmp_path / "s").exists()
    for message in error, cli(*command).stderr:
        assert message.count(cause) == 1 and fix in message


def test_a_card_without_kernels_gives_way_to_the_cpu(
    tmp_path, monkeypatch, photos, tiny, store, driver
):
    fault = "CUDA error: no kernel image is available for execution on the device"
    monkeypatch.setattr(torch, "ones", Mock(side_effect=RuntimeError(f"{fault}\nAdvice")))
    command = "extract", photos, tmp_path / "s", "--weights", tiny
    assert fault in cli_error(*command, "--device", "cuda")
    assert not (tmp_path / "s").exists()
    assert (
        cli(*command).stderr.count(f"Using the CPU, as torch cannot run on this GPU ({fault}") == 1
    )
    assert_same_store(tmp_path / "s", store)


@pytest.fixture
def emulate_gpu(monkeypatch, driver):
    """The GPU is the CPU under another index. Its outputs pass through the given function."""
    gpu, run_network = torch.device("cpu", 0), torch_engine.TorchEngine._run_network
    monkeypatch.setattr(engines, "uses_cuda", lambda device: device != "cpu")
    monkeypatch.setattr(device_check, "torch_device", lambda _: gpu)
    monkeypatch.setattr(device_check, "_describe_device", Mock(return_value=uuid4().hex))

    def emulate(transform):
        def run_on_device(engine, batch, is_half):
            features = run_network(engine, batch, False)
            return transform(features, is_half) if engine._device == gpu else features

        monkeypatch.setattr(torch_engine.TorchEngine, "_run_network", run_on_device)

    return emulate


@pytest.fixture
def memory_for(emulate_gpu):
    def limit_batch(max_count, error):
        def check_batch(features, is_half):
            if len(features) > max_count:
                raise error
            return features

        emulate_gpu(check_batch)

    return limit_batch


@pytest.mark.parametrize(
    ("faulty_precisions", "expected"),
    [((), "float16"), ((True,), "float32"), ((True, False), "cpu")],
)
def test_wrong_vectors_give_way_to_float32_and_then_to_the_cpu(
    tmp_path, photos, tiny, store, emulate_gpu, faulty_precisions, expected
):
    emulate_gpu(
        lambda features, is_half: features.flip(1) if is_half in faulty_precisions else features
    )
    notes = cli("extract", photos, tmp_path / "s", "--weights", tiny).stderr
    assert ("Using float32, as float16 on this GPU" in notes) == (expected != "float16")
    assert ("Using the CPU, as float32 on this GPU" in notes) == (expected == "cpu")
    assert featx.info(tmp_path / "s")["precision"] == expected.replace("cpu", "float32")
    assert_same_store(tmp_path / "s", store)


def test_a_users_module_is_checked_too(emulate_gpu, capsys):
    module = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(4), torch.nn.Flatten())
    images = list(map(drawing, range(3)))
    emulate_gpu(lambda features, is_half: features.flip(1))
    actual = featx.Extractor(module).transform(images)
    assert "Using the CPU" in capsys.readouterr().err
    emulate_gpu(lambda features, is_half: features)
    np.testing.assert_array_equal(actual, featx.Extractor(module).transform(images))


def test_the_check_runs_once_and_a_gpu_needs_no_export(
    tmp_path, monkeypatch, photos, extract, emulate_gpu
):
    monkeypatch.setenv("FEATX_HOME", str(tmp_path / "home"))
    batch_sizes = []
    emulate_gpu(lambda features, is_half: batch_sizes.append(len(features)) or features)
    extract(photos, "first")
    assert sum(batch_sizes) > 1 + 18
    assert not (tmp_path / "home/graphs").exists()
    engines._get_engine_cache.cache_clear()
    batch_sizes.clear()
    extract(photos, "second")
    assert sum(batch_sizes) == 1 + 18


def test_a_float16_overflow_is_run_again_in_float32(photos, extract, emulate_gpu):
    expected = extract(photos, "cpu", device="cpu")
    emulate_gpu(lambda features, is_half: features * torch.inf if is_half else features)
    assert_same_store(extract(photos, "gpu"), expected)


@pytest.mark.parametrize("core_count", [2, 16])
def test_auto_takes_the_gpu_only_for_a_job_that_outlasts_its_start(
    monkeypatch, standin, driver, core_count
):
    monkeypatch.setattr(device_choice, "_MULTIPLICATIONS_PER_SECOND", DEFAULT_RATE)
    monkeypatch.setattr(device_choice, "thread_count", lambda: core_count)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    spec = resolve(None, standin, None, None, preparation=NO_EXPORT)
    assert get_multiplication_count(spec) == pytest.approx(0.71e9, rel=0.01)
    assert device_choice.select_device(spec, "auto", 800) == "cpu"
    assert device_choice.select_device(spec, "auto", 20_000) == "auto"
    assert device_choice.select_device(spec, "cuda", 1) == "cuda"


def test_mps_is_refused_where_it_cannot_run(tmp_path, photos, tiny):
    if sys.platform != "darwin":
        assert "MPS is not available" in cli_error(
            "extract", photos, tmp_path / "s", "--device", "mps"
        )
    assert "'mps'" in cli_error(
        "extract", photos, tmp_path / "s", "--device", "mps", "--ray", "local"
    )
    assert not (tmp_path / "s").exists()


def test_the_engine_for_mps_runs_in_a_process_of_its_own(store, tiny):
    engine = IsolatedEngine(featx.Store(store).spec, "cpu")
    pixels = np.stack([np.asarray(drawing(seed).resize((32, 32))) for seed in range(3)])
    expected = featx.Extractor(weights=tiny, device="cpu").transform(pixels)
    assert engine.precision in ("float16", "float32")
    assert cosines(engine.embed(pixels), expected).min() >= 0.999


@pytest.mark.parametrize(
    "error",
    [torch.OutOfMemoryError("CUDA out of memory."), RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")],
)
def test_the_batch_is_halved_until_it_fits(tmp_path, photos, tiny, store, memory_for, error):
    memory_for(1, error)
    assert "1 at a time" in cli("extract", photos, tmp_path / "s", "--weights", tiny).stderr
    assert_same_store(tmp_path / "s", store)


def test_a_full_card_gives_way_to_the_cpu(tmp_path, photos, tiny, store, memory_for):
    memory_for(0, torch.OutOfMemoryError("CUDA out of memory."))
    assert "Using the CPU" in cli("extract", photos, tmp_path / "s", "--weights", tiny).stderr
    assert_same_store(tmp_path / "s", store)
    assert "--device cpu" in cli_error("query", store, photos / "ring/0.png", "--device", "cuda")
    assert cli_json("query", store, photos / "ring/0.png", "--device", "cpu")[0]["label"] == "ring"


def test_lrn_does_not_overflow_in_float16():
    maps = torch.linspace(1, 900, 64).view(1, 16, 2, 2)
    normalise = local_response_norm()
    np.testing.assert_allclose(normalise(maps.half()).float(), normalise(maps), rtol=0.01)


WITH_A_DRIVER = """
import sys, featx.models.devices
featx.models.devices._has_nvidia_driver = lambda: True
featx.extract(sys.argv[1], sys.argv[2], device=sys.argv[3])
assert "torch" not in sys.modules
"""


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_an_extraction_with_no_new_picture_imports_no_torch(photos, store, device):
    (photos / "ring/0.png").rename(photos / "renamed.png")
    for _ in range(2):
        subprocess.run([sys.executable, "-c", WITH_A_DRIVER, photos, store, device], check=True)
    assert contents(store)[0][0] == "renamed.png"


def test_query_and_serve_take_a_device(monkeypatch, store):
    monkeypatch.setattr(devices, "_has_nvidia_driver", lambda: False)
    for command in (["query", store, "ring/0.png"], ["serve", store]):
        assert "CUDA is not available" in cli_error(*command, "--device", "cuda")
