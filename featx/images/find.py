"""Walk a folder for image files."""

import os
import stat
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from featx.errors import FeatxError
from featx.files import stamp
from featx.images.formats import suffixes
from featx.images.remote import Location, Refused, Remote, on_disk

# Bins, snapshots and thumbnails of operating systems and network disks, in lower case.
_SYSTEM_FOLDERS = frozenset(
    [
        "__macosx",
        "__pycache__",
        "$recycle.bin",
        "recycler",
        "system volume information",
        "lost+found",
        "network trash folder",
        "temporary items",
        "#recycle",
        "#snapshot",
        "~snapshot",
        "@eadir",
        "@sharebin",
        "@sharesnap",
        "@tmp",
        "@recycle",
        "@recycle.bin",
        "@recently-snapshot",
        "@__thumb",
        "@transcode",
        "$trash",
    ]
)


class Found(NamedTuple):
    path: str
    """Relative to the source, with `/`, and always valid Unicode."""
    raw: bytes | None
    """The name on disk, where that is not UTF-8 and so differs from `path`."""
    stamp: int

    def file(self, source: Location) -> Location:
        return source / (os.fsdecode(self.raw) if self.raw else self.path)


def as_text(name: str) -> str:
    """A name with its non-UTF-8 bytes spelled `\\xe9`, which every output format can hold."""
    return name if name.isascii() else os.fsencode(name).decode("utf-8", "backslashreplace")


def find_images(source: Location) -> Iterator[Found]:
    """Every file that may be an image. It is an error if there is none."""
    if isinstance(source, Remote):
        found = _walk_remote(source)
    elif not source.exists():
        raise FeatxError(f"The folder {source} does not exist. Check the name, or mount its disk.")
    elif not source.is_dir():
        raise FeatxError(f"{source} is a file. Give the folder that holds the images.")
    else:
        found = _walk(source)
    seen = []
    for item in found:
        seen.append(item)
        if "." in item.path.rpartition("/")[2] or _is_picture(item.file(source)):
            return chain(seen, found)
    raise FeatxError(
        f"There are no images in {source} or its subfolders. Check the name, or mount its disk."
    )


def find_listed(files: Iterable[Path], source: Path) -> Iterator[Found]:
    """These files under `source`, and the images in these folders, each once."""
    found: dict[str, Found] = {}
    for file in files:
        name = file.relative_to(source).as_posix()
        if file.is_dir():
            inside = _walk(file, "" if file == source else f"{name}/")
        else:
            inside = iter([_found(name, stamp(file.stat()))])
        found |= {item.path: item for item in inside}
    return iter(found.values())


def _is_picture(file: Location) -> bool:
    from featx.images.decode import open_image
    from featx.images.unreadable import UnreadableImage

    try:
        with on_disk([file]) as (place,), open_image(place):
            return True
    except UnreadableImage:
        return False


def _walk(source: Path, first_prefix: str = "") -> Iterator[Found]:
    # Linked folders wait until the real ones are done, so that a folder keeps its real name.
    folders = deque([(str(source), first_prefix)])
    linked: deque[tuple[str, str]] = deque()
    visited = set()
    while folders or linked:
        folder, prefix = (folders or linked).popleft()
        try:
            status = Path(folder).stat()
            identity = (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(folder)
            if identity in visited:
                continue
            visited.add(identity)
            entries = os.scandir(folder)
        except OSError:
            if not prefix:
                raise
            yield _found(prefix.rstrip("/"), 0)  # reading it will give the reason
            continue
        subfolders = []
        with entries:
            for entry in entries:
                name = entry.name
                if _is_hidden(name):
                    continue
                try:
                    status = entry.stat()
                except OSError:
                    yield _found(prefix + name, 0)
                    continue
                if stat.S_ISDIR(status.st_mode):
                    subfolders.append((name, entry.path, entry.is_symlink()))
                elif stat.S_ISREG(status.st_mode) and _may_be_image(name):
                    yield _found(prefix + name, stamp(status))
        for name, path, is_link in sorted(subfolders):
            (linked if is_link else folders).append((path, f"{prefix}{name}/"))


def _walk_remote(source: Remote, prefix: str = "") -> Iterator[Found]:
    try:
        entries = list((source / prefix.rstrip("/")).entries())
    except Refused:
        if not prefix:
            raise
        yield Found(prefix.rstrip("/"), None, 0)  # reading it will give the reason
        return
    for name, version in entries:
        if any(map(_is_hidden, filter(None, name.split("/")))):
            continue
        if version is None:
            yield from _walk_remote(source, f"{prefix}{name}/")
        elif _may_be_image(name.rpartition("/")[2]):
            yield Found(prefix + name, None, version)


def _is_hidden(name: str) -> bool:
    return name[0] == "." or name.lower() in _SYSTEM_FOLDERS


def _may_be_image(name: str) -> bool:
    _, dot, suffix = name.rpartition(".")
    return not dot or _wanted(suffix)


def has_image_suffix(name: str) -> bool:
    _, dot, suffix = name.rpartition(".")
    return bool(dot) and len(suffix) < 6 and suffix[:1].isalpha() and _wanted(suffix)


@cache
def _wanted(suffix: str) -> bool:
    # Asking Pillow loads all its plugins, which takes a third of an idle run.
    return suffix.lower() in ("jpg", "jpeg", "png") or f".{suffix.lower()}" in suffixes()


def _found(name: str, stamp: int) -> Found:
    text = as_text(name)
    return Found(text, None if text == name else os.fsencode(name), stamp)
