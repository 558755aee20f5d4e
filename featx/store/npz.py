"""Stream vectors to and from .npz files, which may be larger than memory."""

import json
import math
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from featx.arrays import Floats, blocks
from featx.errors import FeatxError, some
from featx.images.find import as_text
from featx.labelling.names import cell_text, clean_label
from featx.models.spec import FeatureSpec
from featx.store.reading import Listing, Store

_BLOCK_VALUES = 2**22
_MOST_DIMENSIONS = 2**22
_LARGEST_VALUE = 1e15  # beyond this, squared lengths overflow float32


def write_npz(store: Store, listing: Listing, file: Path) -> None:
    rows = store.vectors(listing.vector_ids)
    with zipfile.ZipFile(file, "w") as archive:
        # In the comment, so that the file holds nothing but its three arrays.
        archive.comment = json.dumps({"featx_settings": store.spec.to_json()}).encode()
        with archive.open("features.npy", "w", force_zip64=True) as member:
            header = {"descr": "<f4", "fortran_order": False, "shape": rows.shape}
            npy.write_array_header_1_0(member, header)
            for _, block in blocks(rows):
                member.write(block.tobytes())
        for name, values in (("paths", listing.paths), ("labels", listing.labels)):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, values.astype(str), allow_pickle=False)


@dataclass(frozen=True)
class Incoming:
    spec: FeatureSpec
    paths: list[str]
    labels: list[str]
    vector_blocks: Iterator[Floats]


@contextmanager
def read_npz(file: Path) -> Iterator[Incoming]:
    if not file.is_file():
        raise FeatxError(f"The file {file} does not exist.")
    try:
        with zipfile.ZipFile(file) as archive:
            arrays = [name.removesuffix(".npy") for name in archive.namelist()]
            if "features" not in arrays:
                raise FeatxError(
                    f"{file} has no array named 'features'; it has {some(arrays) or 'none'}. Save "
                    "it with numpy.savez(file, features=..., paths=..., labels=...)."
                )
            with archive.open("features.npy") as member:
                yield _incoming(file, archive, member)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise FeatxError(f"{file} is damaged or is not a .npz file ({error}).") from None


def _incoming(file: Path, archive: zipfile.ZipFile, member: IO[bytes]) -> Incoming:
    first_version = npy.read_magic(member) == (1, 0)
    read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
    shape, column_major, dtype = read_header(member)
    width = math.prod(shape[1:])
    if len(shape) < 2 or not all(shape) or width > _MOST_DIMENSIONS or dtype.kind not in "fiub":
        raise FeatxError(
            f"'features' in {file} must be numbers shaped (images, dimensions), with at most "
            f"{_MOST_DIMENSIONS:,} dimensions, not {dtype} {shape}."
        )
    count = shape[0]
    if count * width * dtype.itemsize > archive.getinfo("features.npy").file_size:
        raise ValueError("'features' is cut short")
    paths = _texts(file, archive, "paths", count) or [str(row) for row in range(count)]
    if repeated := [path for path, times in Counter(paths).items() if times > 1]:
        raise FeatxError(f"Each path in {file} must differ. These repeat: {some(repeated)}.")

    def vector_blocks() -> Iterator[Floats]:
        step = count if column_major else max(1, _BLOCK_VALUES // width)
        for start in range(0, count, step):
            rows = min(step, count - start)
            block = np.frombuffer(member.read(rows * width * dtype.itemsize), dtype)
            block = block.reshape(rows, *shape[1:], order="F" if column_major else "C")
            block = block.reshape(rows, width)
            sound = np.maximum(block.max(1), -block.min(1).astype(float)) < _LARGEST_VALUE
            if not sound.all():
                row = start + int(sound.argmin())
                raise FeatxError(
                    f"Row {row} of {file} ({paths[row]}) holds a value that is not finite or is "
                    f"above {_LARGEST_VALUE:g}. Remove or repair that row."
                )
            yield np.ascontiguousarray(block, "<f4")

    labels = list(map(clean_label, _texts(file, archive, "labels", count) or [""] * count))
    return Incoming(_spec(archive, shape[1:]), paths, labels, vector_blocks())


def _texts(file: Path, archive: zipfile.ZipFile, name: str, count: int) -> list[str] | None:
    if f"{name}.npy" not in archive.namelist():
        return None
    try:
        with archive.open(f"{name}.npy") as member:
            values = npy.read_array(member, allow_pickle=False)
    except ValueError as error:
        raise FeatxError(
            f"Cannot read '{name}' in {file} ({error}). featx opens no pickles: save text as "
            f"numpy.array({name}, dtype=str)."
        ) from None
    if values.shape not in [(count,), (count, 1)]:
        raise FeatxError(f"{file} has {count} features, but '{name}' is shaped {values.shape}.")
    return [as_text(cell_text(value)) for value in values.ravel().tolist()]


def _spec(archive: zipfile.ZipFile, shape: tuple[int, ...]) -> FeatureSpec:
    if archive.comment.startswith(b'{"featx_settings"'):
        spec = FeatureSpec.from_json(json.loads(archive.comment)["featx_settings"])
        if math.prod(spec.shape) == math.prod(shape):
            return spec
    return FeatureSpec("imported", "imported", (math.prod(shape),))
