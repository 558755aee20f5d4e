"""Images in object storage. A `Remote` stands in for a `Path`, so other code need not care."""

import os
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from featx.errors import FeatxError, without_secrets
from featx.files import PathLike
from featx.images.unreadable import UnreadableImage

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_VERSION_KEYS = ("size", "ETag", "etag", "generation", "LastModified", "last_modified", "mtime")
_DOWNLOADS_AT_ONCE = 8
# s3fs raises PermissionError for both. Other libraries only say so.
_REFUSAL = re.compile(r"\b(Forbidden|BlobArchived|AuthorizationPermissionMismatch)\b")


@dataclass(frozen=True)
class Remote:
    """A folder's fsspec URL and a name below it, kept apart as a name may hold `#` or `::`."""

    root: str
    key: str = ""

    def __str__(self) -> str:
        return f"{self.root}/{self.key}" if self.key else self.root

    def __truediv__(self, key: str) -> "Remote":
        return Remote(self.root, key)

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    def resolve(self) -> "Remote":
        return self

    def entries(self) -> Iterator[tuple[str, int | None]]:
        """The name of everything directly inside, with a stamp for a file and None for a folder.

        A folder with an empty name cannot be listed, so its files come as `/name`.
        """
        with self._reached() as (system, path), suppress(FileNotFoundError):
            system.invalidate_cache()  # fsspec would keep every listing for good
            for entry in system.ls(path, detail=True):
                name = entry["name"].removeprefix(path).strip("/")
                if name:
                    yield name, None if entry["type"] == "directory" else _stamp(entry)
                elif entry["type"] == "directory":
                    for key, file in system.find(path, detail=True).items():
                        if key.startswith(f"{path}//") and not key.endswith("/"):
                            yield key.removeprefix(f"{path}/"), _stamp(file)

    def download(self, folder: Path) -> Path | UnreadableImage:
        """An object that has just been deleted gives a path with no file, as on a disk."""
        folder.mkdir()
        file = folder / ("image" + re.sub(r"[^\w.]", "", Path(self.name).suffix[:20]))
        try:
            with self._reached() as (system, path), suppress(FileNotFoundError):
                system.get_file(path, str(file))
        except Refused as error:
            return UnreadableImage(f"forbidden or archived: {error.reason}", transient=True)
        return file

    @contextmanager
    def _reached(self) -> Iterator[tuple[Any, str]]:
        from fsspec.core import url_to_fs

        try:
            system, path = url_to_fs(self.root)
            yield system, f"{path}/{self.key}" if self.key else path
        except Exception as error:  # each storage library has its own kinds
            reason = str(error) or type(error).__name__
            is_refused = isinstance(error, PermissionError) or _REFUSAL.search(reason)
            raise (Refused if is_refused else Unreachable)(self, reason) from None


class Unreachable(FeatxError):
    def __init__(self, place: Remote, reason: str) -> None:
        super().__init__(place, reason)
        self.place, self.reason = place, without_secrets(reason.splitlines()[0])

    def __str__(self) -> str:
        return (
            f"Cannot read {self.place}: {self.reason}\nCheck the URL, the network and your "
            "credentials, then run the command again. s3:// needs featx's extra `s3`."
        )


class Refused(Unreachable):
    """The storage answered, and withholds this one object or folder."""


def _stamp(entry: dict[str, Any]) -> int:
    version = str([entry.get(key) for key in _VERSION_KEYS]).encode()
    return ((entry.get("size") or 0) << 32 | zlib.crc32(version)) % 2**62 + 1


Location: TypeAlias = Path | Remote


def is_url(text: object) -> bool:
    return isinstance(text, str) and bool(_URL.match(text))


def location(typed: PathLike) -> Location:
    if not is_url(typed):
        return Path(typed).expanduser()
    if without_secrets(str(typed)) != typed:
        raise FeatxError(
            "The URL holds a password, a token or a query string, which would be saved in the "
            "store. Give credentials through the environment or fsspec's configuration."
        )
    return Remote(str(typed).rstrip("/"))


def is_gone(folder: Location) -> bool:
    """Object storage is taken to be there: asking would need the network."""
    return isinstance(folder, Path) and not folder.is_dir()


def spellings(folder: Location, home: Path) -> list[str]:
    """What to save so that `recalled` finds `folder`, also after it has moved along with `home`."""
    if isinstance(folder, Path):
        with suppress(ValueError):  # Windows has no relative path between drives
            return [str(folder), os.path.relpath(folder, home)]
    return [str(folder)]


def recalled(saved: list[str], home: Path) -> Location | None:
    places = [Remote(text) if is_url(text) else (home / text).resolve() for text in saved]
    return next((place for place in places if not is_gone(place)), places[0]) if places else None


@contextmanager
def on_disk(images: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """The same images, with a temporary file in place of each remote one.

    For an object that is refused, there is the error that reading it is to raise.
    """
    if not any(isinstance(image, Remote) for image in images):
        yield images
        return
    # Imported here, as every command loads this module.
    import tempfile
    from concurrent.futures import ThreadPoolExecutor

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:

        def fetched(number: int, image: Any) -> Any:
            is_remote = isinstance(image, Remote)
            return image.download(Path(scratch, str(number))) if is_remote else image

        yield list(pool.map(fetched, range(len(images)), images))
