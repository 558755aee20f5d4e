"""Other tools and scripts, as whole commands: python -m benchmarks.peers NAME ARGUMENTS"""

import os
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torchvision import datasets, models, transforms

from benchmarks import experts

WORKERS = len(os.sched_getaffinity(0))
NORMALISE = [
    transforms.ToTensor(),
    transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
]
WHOLE = transforms.Compose([transforms.Resize((224, 224)), *NORMALISE])


def read(file):
    image = Image.open(file)
    ImageOps.exif_transpose(image, in_place=True)
    return image.convert("RGB")


def files_in(folder):
    return sorted(map(str, Path(folder).glob("*/*")))


def batches(folder, prepare, size=64, pinned=False, read=read):
    images = datasets.ImageFolder(folder, prepare, loader=read)
    images.samples = [(file, 0) for file in files_in(folder)]
    loader = torch.utils.data.DataLoader(images, size, num_workers=WORKERS, pin_memory=pinned)
    return (batch for batch, _ in loader)


def alexnet_fc7(weights):
    network = models.alexnet()
    network.load_state_dict(torch.load(weights))
    network.classifier = network.classifier[:6]
    return network.eval()


@torch.inference_mode()
def loop(folder, out, weights):
    network = alexnet_fc7(weights)
    np.save(out, torch.cat([network(batch) for batch in batches(folder, WHOLE)]))


def img2vec(folder, out):
    from img2vec_pytorch import Img2Vec

    tool, files = Img2Vec(model="alexnet"), files_in(folder)
    parts = (files[start : start + 64] for start in range(0, len(files), 64))
    np.save(out, np.concatenate([tool.get_vec(list(map(read, part))) for part in parts]))


def timm_network(name, pretrained=True):
    import timm

    size = {"img_size": 224} if "dinov2" in name else {}
    return timm.create_model(name, pretrained=pretrained, num_classes=0, **size).eval()


def timm_transform(network):
    import timm

    config = timm.data.resolve_model_data_config(network) | {"input_size": (3, 224, 224)}
    return timm.data.create_transform(**config)


@torch.inference_mode()
def timm_eager(folder, out, name):
    network = timm_network(name)
    loaded = batches(folder, timm_transform(network), 4)
    np.save(out, torch.cat([network(batch) for batch in loaded]))


@torch.inference_mode()
def on_gpu(folder, out, timm_name, weights, style, device):
    """The plain loop, or the best script: reduced decoding, bytes to the card, and float16."""
    if timm_name:
        network = timm_network(timm_name, pretrained=False)
        network.load_state_dict(torch.load(weights))
        prepare = timm_transform(network)
        view = prepare.transforms[0].size, prepare.transforms[0].interpolation.value
    else:
        network, prepare, view = alexnet_fc7(weights), WHOLE, (None, "bilinear")
    network, pinned = network.to(device), device == "cuda"
    if style == "plain":
        loaded = batches(folder, prepare, pinned=pinned)
        return np.save(out, torch.cat([network(batch.to(device)).cpu() for batch in loaded]))
    network.to(torch.float16, memory_format=torch.channels_last)
    normalise, parts = transforms.Normalize(NORMALISE[1].mean, NORMALISE[1].std), []
    for batch in batches(folder, np.array, 64, pinned, lambda file: experts.read(file, *view)):
        pixels = batch.to(device, non_blocking=True).permute(0, 3, 1, 2)
        parts.append(network(normalise(pixels / 255).half()))
    return np.save(out, torch.cat(parts).float().cpu())


@torch.inference_mode()
def query(index, image, weights):
    import faiss

    vector = alexnet_fc7(weights)(WHOLE(read(image))[None]).numpy()
    faiss.normalize_L2(vector)
    print(*faiss.read_index(index).search(vector, 10)[1][0])


def train(folder, device):
    """Prints the second epoch's images a second."""
    from featx.models.catalogue import MODELS
    from featx.models.networks import Network

    augment = [transforms.RandomResizedCrop(32, (0.55, 1)), transforms.RandomHorizontalFlip()]
    images = datasets.ImageFolder(folder, transforms.Compose([*augment, *NORMALISE]))
    loader = torch.utils.data.DataLoader(
        images, 128, True, num_workers=WORKERS, persistent_workers=True, drop_last=True
    )
    network = Network(MODELS["alexnet-small"], 32, len(images.classes)).to(device)
    optimiser = torch.optim.AdamW(network.parameters())
    for _ in range(2):
        started = time.perf_counter()
        for batch, labels in loader:
            loss = torch.nn.functional.cross_entropy(network(batch.to(device)), labels.to(device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        loss.item()  # waits for a GPU
    print(128 * len(loader) / (time.perf_counter() - started))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
