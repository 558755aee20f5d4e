"""Small pictures of a store's images."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from PIL import Image

from featx.errors import FeatxError
from featx.images.decode import preview
from featx.images.threads import map_batches
from featx.images.view import THUMBNAIL_SIZE
from featx.store import Store


def picture(store: Store, image: Any, side: int) -> Image.Image:
    """`image` is a path in the store if it is a string, and otherwise anything that decodes.

    Where the file is gone this is the store's 32 px copy, and for imported vectors a grey square.
    """
    return picture_or_stand_in(store, image, side)[0]


def picture_or_stand_in(store: Store, image: Any, side: int) -> tuple[Image.Image, bool]:
    """Also whether it is a stand-in."""
    stored = isinstance(image, str)
    with suppress(FeatxError):
        if (source := store.file_of(image) if stored else image) is not None:
            return preview(source, side), False
    vector_id = store.vector_id_of(image) if stored else None
    if vector_id and (thumbnails := store.thumbnails([vector_id])):
        return preview(thumbnails[:].reshape(THUMBNAIL_SIZE, THUMBNAIL_SIZE, 3), side), True
    return Image.new("RGB", (side, side), "#e3e5e8"), True


def pictures(store: Store, images: Sequence[Any], side: int) -> list[Image.Image]:
    batches = map_batches(
        lambda batch: [picture(store, image, side) for image in batch], images, len(images), 8
    )
    return [made for batch in batches for made in batch]
