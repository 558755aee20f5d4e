"""Photos from featx's dependencies, on which graphs are calibrated and checked.

They are never the user's images, as a vector must depend on its own image alone.
"""

from pathlib import Path

import numpy as np
from PIL import Image

from featx.arrays import Pixels
from featx.files import shipped
from featx.images.decode import decode, preview
from featx.images.view import THUMBNAIL, Size, View

_PHOTOS = {
    "sklearn": ("datasets/images", "china.jpg flower.jpg"),
    "matplotlib": ("mpl-data/sample_data", "grace_hopper.jpg"),
    "skimage": (
        "data",
        "astronaut.png brick.png camera.png chelsea.png coffee.png coins.png logo.png "
        "motorcycle_left.png rocket.jpg",
    ),
}


def sample_photos(size: Size, step: int = 1) -> Pixels:
    """Every `step`th of five forms of each photo, at `size`.

    Tiny images and plain backgrounds reach values that photos do not.
    """
    files = [
        shipped(package, folder, name)
        for package, (folder, names) in _PHOTOS.items()
        for name in names.split()
    ]
    forms = []
    for number, file in enumerate(filter(Path.exists, files)):
        photo = preview(file, 512)
        width, height = photo.size
        ground = ("white", "black")[number % 2]
        on_ground = Image.new("RGB", (width * 8 // 5, height * 8 // 5), ground)
        on_ground.paste(photo.rotate(number % 3 * 30, fillcolor=ground), (width // 3, height // 3))
        corners = (0, 0, width // 2, height // 2), (width // 2, height // 2, width, height)
        forms += [photo, *map(photo.crop, corners), photo.resize(THUMBNAIL.size), on_ground]
    return np.stack(
        [decode(form, [View(size, interpolation="bicubic")])[0] for form in forms[::step]]
    )
