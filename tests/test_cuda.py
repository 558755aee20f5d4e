"""These need an NVIDIA GPU, and nothing from outside the checkout."""

import pytest
import torch
from helpers import by_class, cli_error, contents, cosines, fill

import featx
from featx.models.catalogue import MODELS
from featx.models.loading import build

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@needs_gpu
@pytest.mark.parametrize("model", ["alexnet", "alexnet-paper", "alexnet-small"])
def test_cuda_gives_the_cpus_vectors(tmp_path, drawings, model):
    weights = tmp_path / "w.safetensors"
    featx.train(drawings, weights, model=model, epochs=1, device="cuda")
    cpu, gpu = (
        featx.extract(drawings, tmp_path / device, weights=weights, device=device)
        for device in ("cpu", "cuda")
    )
    assert featx.info(gpu)["precision"] == "float16"
    assert cosines(contents(cpu)[2], contents(gpu)[2]).min() >= 0.999
    assert featx.query(gpu, drawings / "ring/0.png", 1)["path"][0] == "ring/0.png"


@needs_gpu
@pytest.mark.parametrize("model", ["resnet50", "dinov2"])
def test_many_images_on_cuda_give_the_cpus_vectors(tmp_path, model):
    torch.manual_seed(0)
    weights, photos = tmp_path / "w.pth", fill(tmp_path / "photos", by_class(350))
    torch.save(build(MODELS[model]).body.state_dict(), weights)
    (photos / "ring/broken.png").write_bytes(b"")
    gpu = featx.extract(photos, tmp_path / "gpu", model=model, weights=weights, device="cuda")
    assert featx.info(gpu)["precision"] == "float16"
    assert [row["path"] for row in gpu.skipped()] == ["ring/broken.png"]
    paths, _, vectors = contents(gpu)
    files = [photos / path for path in paths]
    cpu = featx.Extractor(model=model, weights=weights, device="cpu").transform(files[::150])
    assert cosines(cpu, vectors[::150]).min() >= 0.999
    again = featx.Extractor(model=model, weights=weights, device="cuda").transform(files)
    assert cosines(again, vectors).min() >= 0.9999


@needs_gpu
def test_words_find_pictures_that_cuda_extracted(tmp_path, drawings, siglip):
    gpu = featx.extract(drawings, tmp_path / "gpu", weights=siglip, device="cuda")
    assert set(featx.query(gpu, text="blue")["label"]) == {"square"}
    cpu = featx.extract(drawings, tmp_path / "cpu", weights=siglip, device="cpu")
    assert cosines(cpu.features(), gpu.features()).min() >= 0.999


@needs_gpu
@pytest.mark.parametrize("options", [{}, {"recipe": "paper"}, {"unlabelled": True}])
def test_training_on_cuda_learns(tmp_path, drawings, options):
    history = featx.train(drawings, tmp_path / "w", batch_size=16, device="cuda", **options)
    assert history["loss"].iloc[-1] < 0.75 * history["loss"].iloc[0]


@needs_gpu
def test_teaching_and_comparing_on_cuda(tmp_path, drawings, tiny):
    options = {"init": tiny, "teacher": tiny, "device": "cuda"}
    assert featx.train(drawings, tmp_path / "w", **options)["agreement"].iloc[-1] > 0.8
    table = featx.compare(drawings, models=[f"{tiny}:pool5", tiny], shots=5, device="cuda")
    assert table.query("layer == 'fc7'")["accuracy"].item() > 0.9


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_asking_for_a_missing_gpu_is_explained(tmp_path, photos):
    assert "--device cpu" in cli_error("extract", photos, tmp_path / "s", "--device", "cuda")
