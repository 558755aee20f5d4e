"""The CUDA tests and benchmarks, on generated images and random weights, within eight minutes.

`python -m benchmarks.gpu [PART...]` runs each part in a process of its own, so that one which fails
or overruns costs only its own row.
"""

import json
import os
import signal
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from PIL import Image

from benchmarks.common import (
    FEATX,
    PEER,
    WORK,
    cosines,
    fresh,
    publish,
    require,
    run,
    table,
    vectors_of,
)
from featx.files import cores
from featx.models.catalogue import MODELS

_TIMEOUT_SECONDS = 465
_SCENES = 64


def generate(name, count, size):
    """Blotches with grain, which make JPEGs about as large as a photo's."""
    folder = fresh(name)

    def write(scene):
        random = np.random.default_rng(scene)
        blotches = Image.fromarray(random.integers(0, 240, (24, 24, 3), np.uint8))
        grain = random.integers(0, 16, (size[1], size[0], 1), np.uint8)
        pixels = np.asarray(blotches.resize(size, Image.Resampling.BICUBIC))
        (classes := folder / str(scene % 8)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.minimum(pixels, 240) + grain).save(first := classes / f"{scene:06}.jpg")
        content = first.read_bytes()
        for number in range(scene + _SCENES, count, _SCENES):
            # Bytes after the picture's end keep featx from reusing the vector.
            (classes / f"{number:06}.jpg").write_bytes(content + str(number).encode())

    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(write, range(_SCENES)))
    return folder


def write_random_weights(model):
    if (file := WORK / f"{model}.pth").exists():
        return file
    import torch
    from torchvision import models

    from benchmarks.peers import timm_network

    torch.manual_seed(0)
    if name := MODELS[model].timm_name:
        network = timm_network(name, pretrained=False)
    else:
        network = models.alexnet()
        for tensor in (tensor for tensor in network.parameters() if tensor.ndim > 1):
            torch.nn.init.kaiming_normal_(tensor)  # the default would give all images one vector
    torch.save(network.state_dict(), file)
    return file


def time_extract(source_directory, model, device):
    options = "--model", model, "--weights", write_random_weights(model), "--device", device
    return run(*FEATX, "extract", source_directory, fresh("store"), *options).seconds


def measure_extraction(model, image_count, size, device="cuda"):
    source_directory = generate("images", image_count, size)
    time_extract(generate("warm-up", _SCENES, (64, 64)), model, device)  # the model's first use
    seconds, output_file = time_extract(source_directory, model, device), WORK / "peer.npy"
    cells, peer_vectors = [f"{seconds:.1f}"], []
    for style in ("plain", "best"):
        options = MODELS[model].timm_name or "", write_random_weights(model), style, device
        peer_seconds = run(*PEER, "on_gpu", source_directory, output_file, *options).seconds
        cells.append(f"{peer_seconds:.1f}, {peer_seconds / seconds:.2f}x")
        peer_vectors.append(np.load(output_file))
    actual = vectors_of(WORK / "store")
    min_cosines = [cosines(actual, expected).min() for expected in peer_vectors]
    require(min(min_cosines) >= 0.999, f"the least cosines are {min_cosines}")
    return f"{cells[0]} s | plain loop {cells[1]}; best script {cells[2]} | {min_cosines[0]:.5f}"


def measure_small_job():
    source_directory, seconds = generate("images", 800, (320, 240)), {"auto": [], "cpu": []}
    for _ in range(4):
        for device, times in seconds.items():
            times.append(time_extract(source_directory, "alexnet", device))
    auto, cpu = (statistics.median(times[1:]) for times in seconds.values())  # after the first use
    return f"{auto:.1f} s | `--device cpu` {cpu:.1f}, {cpu / auto:.2f}x | "


def measure_training(device="cuda"):
    from benchmarks.learning import training

    _, rate, peer_rate, ratio = training(generate("images", 10_000, (32, 32)), device)
    return f"{rate} | {peer_rate}, {ratio} | "


def run_tests():
    command = [sys.executable, "-m", "pytest", "-q", "-n", "5", "tests/test_cuda.py"]
    subprocess.run(
        command, check=True, stdout=sys.stderr, env=os.environ | {"OMP_NUM_THREADS": "3"}
    )
    return "passed | | "


_PARTS = {
    "tests": ("The CUDA tests", run_tests),
    "alexnet": (
        "AlexNet `fc7`, 100,000 of 320 × 240",
        partial(measure_extraction, "alexnet", 100_000, (320, 240)),
    ),
    "small-job": ("The same, 800 under `auto`", measure_small_job),
    "camera": (
        "The same, 1,000 of 12 megapixels",
        partial(measure_extraction, "alexnet", 1000, (4000, 3000)),
    ),
    "dinov2": (
        "`dinov2`, 30,000 of 320 × 240",
        partial(measure_extraction, "dinov2", 30_000, (320, 240)),
    ),
    "training": ("Training `alexnet-small`", measure_training),
}


def run_part(name, timeout_seconds):
    """Returns the part's cells, or None if it fails or overruns."""
    script = f"import json, benchmarks.gpu as gpu; print(json.dumps(gpu._PARTS[{name!r}][1]()))"
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            output = process.communicate(timeout=max(0, timeout_seconds))[0]
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            os.killpg(process.pid, signal.SIGKILL)
            return None
    return None if process.returncode else json.loads(output.splitlines()[-1])


def main():
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    import torch

    if not torch.cuda.is_available():
        sys.exit("This needs an NVIDIA GPU.")
    results = {}
    for name in sys.argv[1:] or _PARTS:
        results[name] = run_part(name, deadline - time.monotonic())
        print(f"{name}: {results[name]}; {deadline - time.monotonic():.0f} s left", flush=True)
    rows = [
        [_PARTS[name][0], cells or "failed or timed out | | "] for name, cells in results.items()
    ]
    header = ["Work", "featx", "Peer, and featx's speed against it", "Least cosine"]
    card = f"On one {torch.cuda.get_device_name()} with {cores()} cores."
    publish("speed.md", "gpu", f"{table(header, rows)}\n\n{card}")
    sys.exit(not all(results.values()))


if __name__ == "__main__":
    main()
