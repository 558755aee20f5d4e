"""The same photos, saved as deep sensors would save them."""

from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

FORMS = ("8-bit colour", "10-bit colour", "8-bit grey", "thermal grey")


def resaved(source: Path, folder: Path, form: str) -> Path:
    """Deep forms get noise in their low bits, and each thermal frame its own offset and gain."""
    random = np.random.default_rng(0)
    for file in sorted(source.rglob("*.jpg")):
        with Image.open(file) as image:
            values = np.asarray(image.convert("L" if "grey" in form else "RGB"))
        fine = values + random.random(values.shape, np.float32)
        if form == "10-bit colour":
            values = np.minimum(fine * 4, 1023).astype(np.uint16)
        elif form == "thermal grey":
            values = (random.uniform(7000, 50_000) + random.uniform(1, 6) * fine).astype(np.uint16)
        target = (folder / file.relative_to(source)).with_suffix(".tif")
        target.parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(target, values)
    return folder
