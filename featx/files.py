"""Writing files: whole or not at all, and never over someone else's work."""

import glob
import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TypeAlias

from featx.errors import FeatxError, option

PathLike: TypeAlias = str | os.PathLike[str]

_ABANDONED_AFTER_SECONDS = 24 * 3600


def cache_folder() -> Path:
    from platformdirs import user_cache_dir

    return Path(os.environ.get("FEATX_HOME") or user_cache_dir("featx"))


def shipped(package: str, *parts: str) -> Path:
    """A file inside an installed package, found without importing that."""
    spec = find_spec(package)
    assert spec and spec.origin
    return Path(spec.origin).parent.joinpath(*parts)


def cores() -> int:
    """How many processors this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def digest_of(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:24]


def file_digest(path: PathLike) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp(status: os.stat_result) -> int:
    """Changes when a file does. The change time catches a swap that keeps size and date."""
    return hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path at which to build a file or a folder. It takes `path`'s place once whole."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{path.name[:50]}."
    for leftover in path.parent.glob(f"{glob.escape(prefix)}*.featx-partial"):
        with suppress(FileNotFoundError):
            if time.time() - leftover.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                remove(leftover)
    partial = path.with_name(f"{prefix}{os.urandom(4).hex()}.featx-partial")
    try:
        yield partial
        for file in filter(Path.is_file, partial.iterdir() if partial.is_dir() else [partial]):
            with file.open("r+b") as written:
                os.fsync(written.fileno())
        partial.replace(path)
    finally:
        remove(partial)


def require_room(path: Path) -> None:
    if blocker := next(filter(Path.is_file, path.parents), None):
        raise FeatxError(f"{blocker} is a file, where a folder is needed. Choose another name.")


def check_output(path: PathLike, overwrite: bool) -> Path:
    """Refuse a path that holds anything but an unedited file from featx. Call before the work."""
    path = Path(path)
    require_room(path)
    if path.is_dir():
        raise FeatxError(f"{path} is a folder. Give the name of a file to write.")
    if path.exists() and not path.is_file():
        raise FeatxError(f"{path} is not an ordinary file. Give the name of a file to write.")
    if path.exists() and not overwrite and not _receipt(path).exists():
        raise FeatxError(
            f"{path} already exists, and featx did not write it or it has been edited since. "
            f"Choose another name, or pass {option('overwrite', True)}."
        )
    return path


@contextmanager
def output(path: PathLike, overwrite: bool) -> Iterator[Path]:
    """`atomic` for a file that the user named."""
    with atomic(check_output(path, overwrite)) as partial:
        yield partial
        receipt = _receipt(partial)
        receipt.parent.mkdir(parents=True, exist_ok=True)
        receipt.touch()


def discard_output(path: Path) -> None:
    """Remove a result that no longer holds, unless someone has edited it."""
    if path.is_file() and _receipt(path).exists():
        path.unlink()


def _receipt(path: Path) -> Path:
    """An empty file named after content that featx wrote. A CSV has no room for a mark inside."""
    from platformdirs import user_state_dir

    home = Path(os.environ.get("FEATX_HOME") or user_state_dir("featx"))
    return home / "written" / file_digest(path)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
