"""Read a file once, for its pixels and for the values that identify it."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

from featx.images.decode import FileBytes, explained, open_image

_CHECK_HEADER_ABOVE_BYTES, _MAX_BUFFERED_BYTES = 2**24, 2**26


class FileIdentity(NamedTuple):
    digest: bytes
    """The SHA-256 of the content."""
    file_id: int | None
    """A number that a renamed file keeps and a copy does not."""


def read_file(path: Path) -> tuple[FileBytes | Path, FileIdentity]:
    """Return the content for the decoder, or `path` if it is too large to buffer, and identity."""
    with explained(path), path.open("rb", buffering=0) as stream:
        status = os.fstat(stream.fileno())
        file_id = hash((status.st_ino, status.st_mtime_ns)) if status.st_ino else None
        if status.st_size > _CHECK_HEADER_ABOVE_BYTES:
            with open_image(path):  # refuses an image past the pixel limit before it is read
                pass
        if status.st_size > _MAX_BUFFERED_BYTES:
            return path, FileIdentity(hashlib.file_digest(stream, "sha256").digest(), file_id)
        content = stream.readall()
        return FileBytes(content, path), FileIdentity(hashlib.sha256(content).digest(), file_id)


def identify(path: Path) -> FileIdentity:
    return read_file(path)[1]
