"""featx's own safetensors files: arrays, a JSON description, a format version and a checksum."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from featx.errors import FeatxError, check_version

VERSIONS = {"weights": 2, "classifier": 3, "index": 2}


def encode(kind: str, arrays: Mapping[str, NDArray[Any]], metadata: object) -> bytes:
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {
        "kind": kind,
        "version": VERSIONS[kind],
        "facts": metadata,
        "crc32": _checksum(arrays, metadata),
    }
    return safetensors.numpy.save(arrays, {"featx": json.dumps(header)})


def read(path: Path, kind: str) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    header = _header(path, kind)
    if header is None:
        raise FeatxError(f"{path} is not a featx {kind} file.")
    try:
        arrays = safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, TypeError) as error:
        raise _damaged(path, kind, error) from None
    if _checksum(arrays, header["facts"]) != header["crc32"]:
        raise _damaged(path, kind, "its checksum is wrong")
    return arrays, header["facts"]


def read_metadata(path: Path, kind: str) -> dict[str, Any] | None:
    """The description alone, or None for a safetensors file from another program."""
    header = _header(path, kind)
    return header["facts"] if header else None


def _header(path: Path, kind: str) -> dict[str, Any] | None:
    if not path.is_file():
        raise FeatxError(f"There is no {kind} file at {path}.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            text = (file.metadata() or {}).get("featx")
        if text is None:
            return None
        header = json.loads(text)
        if header["kind"] != kind:
            raise FeatxError(f"{path} is a featx {header['kind']} file, not a {kind} file.")
        check_version(path, kind, header["version"], VERSIONS[kind])
        return {key: header[key] for key in ("facts", "crc32")}
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise _damaged(path, kind, error) from None


def _checksum(arrays: Mapping[str, NDArray[Any]], metadata: object) -> int:
    value = zlib.crc32(json.dumps(metadata, sort_keys=True).encode())
    for name in sorted(arrays):
        value = zlib.crc32(arrays[name].data, value)
    return value


def _damaged(path: Path, kind: str, cause: object) -> FeatxError:
    return FeatxError(f"{path} is damaged or is not a {kind} file ({cause}). Get or make it again.")
