"""Vectors for images outside a store, made the way the store's or a classifier's were."""

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from featx.arrays import Floats
from featx.errors import FeatxError
from featx.files import PathLike
from featx.images.find import as_text, find_images
from featx.images.remote import is_gone, location
from featx.images.sources import as_list
from featx.models.spec import FeatureSpec

if TYPE_CHECKING:
    from featx.images.unreadable import UnreadableImage


def name_of(image: object, position: int) -> str:
    is_path = isinstance(image, str | os.PathLike)
    return as_text(os.fspath(image)) if is_path else f"image {position + 1}"  # type: ignore[call-overload]


def named_images(source: object) -> tuple[list[str], list[Any]]:
    """Each folder gives way to the images in it."""
    names: list[str] = []
    images: list[Any] = []
    for item in as_list(source):
        is_path = isinstance(item, str | os.PathLike)
        if is_path and not is_gone(folder := location(item)):
            found = sorted(find_images(folder), key=lambda file: file.path)
            names += [file.path for file in found]
            images += [file.file(folder) for file in found]
        elif is_path and not Path(item).exists():
            raise FeatxError(f"{item} does not exist. Give images, a folder of them or a store.")
        else:
            names.append(name_of(item, len(images)))
            images.append(item)
    return names, images


def vectors_like(
    spec: FeatureSpec, images: Sequence[Any], weights: PathLike | None = None, device: str = "auto"
) -> "Iterator[Floats | UnreadableImage]":
    """A float array is a vector already. `weights` says where the same weights have moved to."""
    pictures = [image for image in images if not _is_vector(image)]
    made = _embedded(spec, pictures, weights, device) if pictures else iter(())
    width = math.prod(spec.shape)
    for image in images:
        if _is_vector(image) and (image.shape != (width,) or not np.isfinite(image).all()):
            raise FeatxError(
                f"A float array is taken for a feature vector, which needs {width} finite values; "
                f"this one is shaped {image.shape}. Give pixels as uint8."
            )
        yield image.astype(np.float32, copy=False) if _is_vector(image) else next(made)


def all_read(
    names: Sequence[str], results: "Iterator[Floats | UnreadableImage]"
) -> Iterator[Floats]:
    for name, result in zip(names, results, strict=True):
        if isinstance(result, Exception):
            raise FeatxError(f"Cannot read {name}: {result}.")
        yield result


def _is_vector(image: object) -> bool:
    return isinstance(image, np.ndarray) and image.dtype.kind == "f"


def _embedded(
    spec: FeatureSpec, images: Sequence[Any], weights: PathLike | None, device: str
) -> "Iterator[Floats | UnreadableImage]":
    # Imported here, as a query by a stored image needs no decoder and no engine.
    from featx.extraction.embedder import BatchEmbedder
    from featx.extraction.loader import embed_images
    from featx.extraction.model_cache import with_weights_at

    spec.input_view  # noqa: B018 - refuses imported vectors before any weights are loaded
    embedder = BatchEmbedder.from_spec(with_weights_at(spec, weights), device, len(images))
    return embed_images(embedder, images)
