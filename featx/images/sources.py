"""The ways in which users point at images."""

import io
import os
import reprlib
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from featx import isolation
from featx.errors import FeatxError, some
from featx.files import PathLike
from featx.images.find import Found, find_listed
from featx.images.remote import Location, is_gone, is_url, location

DATASETS = ("caltech101", "cifar10", "cifar100", "eurosat", "fashion-mnist")


def source_folder(source: PathLike) -> Location:
    """A named data set is downloaded on first use. A folder of the same name comes first."""
    folder = location(source)
    name = dataset_name(source)
    if name is None or not is_gone(folder):
        return folder
    folder = Path(os.environ.get("FEATX_DATA", "data"), name)
    if not folder.exists():
        isolation.call("featx.images.datasets:download", name, folder)
    return folder


def listed_files(paths: Any, home: Location | None) -> tuple[Path, Iterator[Found]]:
    """The folder that holds them all, which is `home` if that does, and the files."""
    files = []
    for path in as_list(paths):
        if not isinstance(path, str | os.PathLike) or is_url(path):
            raise FeatxError(
                "source must be a folder, a URL or a list of local paths, and it holds "
                f"{reprlib.repr(path)}. For images in memory, use featx.Extractor."
            )
        files.append(Path(path).expanduser())
    if not files:
        raise FeatxError("The list of images is empty.")
    if absent := [file for file in files if not file.exists()]:
        raise FeatxError(f"These images do not exist: {some(absent)}.")
    # Links are not resolved: a set of links into classes' folders says what its maker meant.
    files = [Path(os.path.abspath(file)) for file in files]  # noqa: PTH100
    folder = Path(os.path.commonpath([file if file.is_dir() else file.parent for file in files]))
    real = folder.resolve()
    root = home if isinstance(home, Path) and real.is_relative_to(home) else real
    return root, find_listed([real / file.relative_to(folder) for file in files], root)


def dataset_name(source: PathLike) -> str | None:
    typed = os.fspath(source).lower().replace("-", "").replace("_", "")
    return next((name for name in DATASETS if name.replace("-", "") == typed), None)


def as_list(images: Any) -> list[Any]:
    """One image or vector, or several, as a list. Tensors become arrays."""
    images = _as_array(images)
    return [_as_array(image) for image in images] if is_several(images) else [images]


def is_several(images: Any) -> bool:
    images = _as_array(images)
    if isinstance(images, np.ndarray) and images.dtype.kind in "biuf":
        is_colour = images.ndim == 3 and images.shape[2] <= 4
        vectors = images.ndim == 2 and images.dtype.kind == "f"
        return vectors or (images.ndim > 2 and not is_colour)
    return isinstance(images, Iterable) and not isinstance(images, str | bytes | io.IOBase)


def _as_array(images: Any) -> Any:
    """Whoever holds a tensor or a DataFrame has imported its library."""
    torch, pandas = sys.modules.get("torch"), sys.modules.get("pandas")
    if torch and isinstance(images, torch.Tensor):
        return _tensor_pixels(images.detach().cpu())
    if pandas and isinstance(images, pandas.DataFrame):
        if len(images.columns) != 1:
            raise FeatxError(
                f"Give one column of images, not a DataFrame with {some(images.columns)}."
            )
        return images.iloc[:, 0]
    if isinstance(images, np.ndarray) and images.dtype.kind in "OU":
        return images[:, 0] if images.shape[1:] == (1,) else images[()]
    return images


def _tensor_pixels(tensor: Any) -> Any:
    """torch has the channels first, and floats from 0 to 1. Fewer dimensions stay as they are."""
    values = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    if values.ndim < 3:
        return values
    if values.shape[-3] in (1, 3, 4):
        values = np.moveaxis(values, -3, -1)
    if values.dtype.kind != "f":
        return values
    if not ((values > -0.002) & (values < 1.002)).all():
        raise FeatxError(
            f"A float tensor must hold pixels from 0 to 1, not {values.min():.3g} to "
            f"{values.max():.3g}. Leave out Normalize: featx normalises for the model."
        )
    return np.rint(values * 255).astype(np.uint8)
