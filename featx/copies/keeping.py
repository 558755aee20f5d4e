"""Which of several copies is the best to keep, and why."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from featx.arrays import Ints
from featx.copies.comparable import Comparable
from featx.images.decode import open_image
from featx.store import Original
from featx.store.originals import remembered

_LOSSLESS = ("PNG", "TIFF", "BMP", "PPM")
_OTHER_LOSS = 20.0  # formats that do not say count as a JPEG of quality 83


class Merits(NamedTuple):
    """In order of weight. More is better."""

    colour: bool
    corners: bool
    pixels: int
    camera_data: bool
    fidelity: float
    age: int
    brevity: int


_REASONS = {
    "pixels": "it has the most pixels",
    "colour": "it is in colour",
    "corners": "its corners are not filled in",
    "camera_data": "it has the camera's data",
    "fidelity": "it is the least compressed",
    "age": "its file is the oldest",
    "brevity": "it has the shortest path",
}


def merits_of(images: Comparable, positions: Ints, *, are_edited: bool) -> list[Merits]:
    """Of edited copies the older is the original, however finely the other was saved."""
    brevities = [-len(path) for path in images.paths[positions]]
    if not images.thumbnails:
        return [Merits(True, True, 0, False, 0, 0, brevity) for brevity in brevities]
    originals = images.originals(positions)
    headers = remembered("Reading headers", [[one] for one in originals], _header)
    merits = []
    for at, original, header, brevity in zip(positions, originals, headers, brevities, strict=True):
        pixels, loss = header or (0, 0)
        thumbnail = images.colours(np.array([at]))[0]
        colour = not are_edited or np.ptp(thumbnail, axis=-1).mean() > 1
        corners = not are_edited or thumbnail[::31, ::31].max() > 24
        fidelity, age = (0, _age(original)) if are_edited else (-loss, 0)
        has_data = bool(original.capture_time)
        merits.append(Merits(bool(colour), bool(corners), pixels, has_data, fidelity, age, brevity))
    return merits


def reason(best: Merits, others: list[Merits]) -> str:
    """What sets it apart from the next best."""
    for name, own, rival in zip(Merits._fields, best, max(others), strict=True):
        if own != rival:
            return _REASONS[name] if own > rival else "it shows the most"
    return "it is as good as any"


def _header(_: int, file: Path) -> list[Any]:
    with open_image(file) as image:
        loss = 0.0 if image.format in _LOSSLESS else _OTHER_LOSS
        if tables := getattr(image, "quantization", None):
            loss = float(np.mean(tables[min(tables)]))
        return [image.width * image.height, loss]


def _age(original: Original) -> int:
    with suppress(OSError):
        if isinstance(original.file, Path):
            return -original.file.stat().st_mtime_ns
    return 0
