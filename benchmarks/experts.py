"""The best short scripts for extraction: python -m benchmarks.experts FOLDER OUT SETTINGS

Threads decode at reduced size, and the network normalises. A script imports only its runtime.
With `tune` in place of OUT, it prints the fastest settings that keep the vectors faithful.
"""

import itertools
import json
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

CORES = len(os.sched_getaffinity(0))


def read(file, scaled, interpolation):
    """`scaled` is the short side before a centre crop, or None to squeeze the whole picture."""
    image = Image.open(file)
    image.draft(None, (560, 560))
    ImageOps.exif_transpose(image, in_place=True)
    image, method = image.convert("RGB"), Image.Resampling[interpolation.upper()]
    if scaled is None:
        return np.asarray(image.resize((224, 224), method))
    width, height = (int(scaled * side / min(image.size)) for side in image.size)
    left, top = round((width - 224) / 2), round((height - 224) / 2)
    return np.asarray(
        image.resize((width, height), method).crop((left, top, left + 224, top + 224))
    )


def on_torch(settings):
    import torch

    torch.set_num_threads(settings["threads"])
    weights, dtype = settings["weights"], getattr(torch, settings["precision"])
    if weights == "siglip":
        from benchmarks.siglip_peers import image_tower

        network, mean, std = image_tower(), [0.5] * 3, [0.5] * 3
    else:
        from benchmarks.peers import alexnet_fc7, timm_network

        network = alexnet_fc7(weights) if Path(weights).exists() else timm_network(weights)
        mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    for block in list(network.modules()):
        for (name, layer), (after, norm) in itertools.pairwise(list(block.named_children())):
            if isinstance(norm, torch.nn.BatchNorm2d):
                setattr(block, name, torch.nn.utils.fuse_conv_bn_eval(layer, norm))
                setattr(block, after, torch.nn.Identity())
    network.to(memory_format=torch.channels_last)
    first = dtype
    if hasattr(network, "layer2"):  # a ResNet is faithful only if its first stage stays in float32
        for stage in (network.layer2, network.layer3, network.layer4):
            stage.to(dtype)
        network.layer2.register_forward_pre_hook(lambda _, inputs: inputs[0].to(dtype))
        first = torch.float32
    else:
        network.to(dtype)
    mean = torch.tensor(mean).repeat(224) * 255
    scale = 1 / (torch.tensor(std).repeat(224) * 255)

    @torch.inference_mode()
    def embed(pixels):
        rows = torch.from_numpy(pixels).flatten(2).sub(mean).mul_(scale).to(first)
        return network(rows.view(pixels.shape).permute(0, 3, 1, 2)).float().numpy()

    return embed


def on_onnxruntime(settings):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings["threads"]
    session = onnxruntime.InferenceSession(settings["graph"], options)
    return lambda pixels: session.run(None, {"pixels": pixels})[0]


def on_openvino(settings):
    sys.modules["openvino_telemetry"] = None
    import openvino

    core, local = openvino.Core(), threading.local()
    model = core.read_model(settings["graph"])
    model.reshape([settings["batch"], 224, 224, 3])
    options = {
        "INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[settings["precision"]],
        "NUM_STREAMS": CORES // settings["threads"],
    }
    compiled = core.compile_model(model, "CPU", options)

    def embed(pixels):
        if not hasattr(local, "request"):
            local.request = compiled.create_infer_request()
        whole = np.resize(pixels, (settings["batch"], *pixels.shape[1:]))
        return local.request.infer([whole], share_inputs=True)[0][: len(pixels)]

    openvino.Tensor(np.zeros(1))  # two threads would deadlock on the first one
    return embed


def extract(files, settings, embed):
    def work(batch):
        return embed(np.stack([read(file, *settings["view"]) for file in batch]))

    size = settings["batch"]
    batches = [files[start : start + size] for start in range(0, len(files), size)]
    with ThreadPoolExecutor(CORES // settings["threads"]) as pool:
        return np.concatenate(list(pool.map(work, batches)))


def start(settings):
    return globals()[f"on_{settings['runtime']}"](settings)


def tune(files, fixed):
    """One setting after another, by the best of three passes over a sample of the folder."""
    files = files[:: max(1, len(files) // fixed["sample"])][: fixed["sample"]]
    choices = {
        "precision": fixed["precisions"],
        "batch": fixed["batches"],
        "threads": sorted({1, CORES}),
    }
    best, exact, least = fixed | {key: values[0] for key, values in choices.items()}, None, np.inf
    changes = ({key: value} for key, values in choices.items() for value in values[1:])
    for change in [{}, *changes]:
        settings = best | change
        embed, spent = start(settings), []
        for _ in range(3):
            started = time.perf_counter()
            vectors = extract(files, settings, embed)
            spent.append(time.perf_counter() - started)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        exact = vectors if exact is None else exact
        if np.vecdot(vectors, exact).min() >= 0.999 and min(spent) < least:
            best, least = settings, min(spent)
    return best


if __name__ == "__main__":
    folder, out, given = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
    found = sorted(map(str, Path(folder).glob("*/*")))
    if out == "tune":
        print(json.dumps(tune(found, given)))
    else:
        np.save(out, extract(found, given, start(given)))
