"""Download a named data set through torchvision, and lay it out as one folder per class."""

import shutil
import socket
from pathlib import Path

from filelock import FileLock
from torchvision import datasets

from featx.console import note
from featx.errors import FeatxError
from featx.files import atomic, remove

_IN_ARRAYS = {
    "cifar10": datasets.CIFAR10,
    "cifar100": datasets.CIFAR100,
    "fashion-mnist": datasets.FashionMNIST,
}
# Taken from the folder: torchvision's loader would drop Caltech-101's background class.
_IN_FOLDERS = {
    "caltech101": (datasets.Caltech101, "caltech101/101_ObjectCategories"),
    "eurosat": (datasets.EuroSAT, "eurosat/2750"),
}
# torchvision takes whatever it has begun to unpack for the whole. Each one's archives, and what
# they unpack to. CIFAR's files have checksums of their own.
_UNPACKED = {
    "caltech101": ("caltech101/*.*[zp]", "caltech101/101_ObjectCategories"),
    "eurosat": ("eurosat/*.zip", "eurosat/2750"),
    "fashion-mnist": ("FashionMNIST/raw/*.gz", "FashionMNIST/raw/*-ubyte"),
}


def download(name: str, folder: Path) -> None:
    downloads = folder.parent / "downloads"
    downloads.mkdir(parents=True, exist_ok=True)
    with FileLock(downloads / f"{name}.lock"):  # torchrun starts several processes at once
        if not folder.exists():
            _drop_unpacked(name, downloads)
            _lay_out(name, downloads, folder)


def _drop_unpacked(name: str, downloads: Path) -> None:
    if name in _UNPACKED:
        archives, unpacked = _UNPACKED[name]
        if any(downloads.glob(archives)):
            for path in list(downloads.glob(unpacked)):
                remove(path)


def _lay_out(name: str, downloads: Path, folder: Path) -> None:
    note(f"Getting {name} into {folder}.")
    socket.setdefaulttimeout(15)
    try:
        with atomic(folder) as partial:
            if name in _IN_FOLDERS:
                loader, classes = _IN_FOLDERS[name]
                loader(downloads, download=True)
                shutil.copytree(downloads / classes, partial)
            else:
                for split in ("train", "test"):
                    dataset = _IN_ARRAYS[name](downloads, train=split == "train", download=True)
                    _write_pngs(dataset, partial / split)
    except (OSError, RuntimeError) as error:
        raise FeatxError(
            f"Could not get the data set {name}: {str(error).splitlines()[0]}\n"
            f"Try again with a network, or put its images in {folder}, one folder per class."
        ) from None


def _write_pngs(dataset: datasets.VisionDataset, folder: Path) -> None:
    class_folders = [folder / name.replace("/", "-") for name in dataset.classes]
    for number, (image, label) in enumerate(dataset):
        class_folders[label].mkdir(parents=True, exist_ok=True)
        image.save(class_folders[label] / f"{number:05}.png")
