"""Put copies of images, or links to them, into a new folder. The images stay as they are."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unicodedata import normalize

from featx.console import counted, note, progress
from featx.errors import FeatxError, option, some
from featx.files import PathLike, require_room
from featx.images.remote import Location, Remote, on_disk

_NO_LABEL = "unsorted"
_UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$')
_RESERVED_ON_WINDOWS = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.I)
_MOST_BYTES = 200


@dataclass(frozen=True)
class Destination:
    folder: Path
    links: bool

    @classmethod
    def chosen(cls, copy_to: PathLike | None, link_to: PathLike | None) -> "Destination | None":
        if copy_to is not None and link_to is not None:
            raise FeatxError(f"Give {option('copy_to')} or {option('link_to')}, not both.")
        if (typed := link_to if copy_to is None else copy_to) is None:
            return None
        folder = Path(typed).expanduser()
        require_room(folder)
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise FeatxError(f"{folder} already exists. Name a new or empty folder.")
        return cls(folder, links=copy_to is None)

    def check(self, images: Sequence[Any], sources: Sequence[Location | None]) -> None:
        """Call before the work. `sources` are the folders that the images were found in."""
        kinds = (str, os.PathLike) if self.links else (str, os.PathLike, Remote)
        if not all(isinstance(image, kinds) for image in images):
            raise FeatxError(
                "Only image files can be sorted into folders, and only local ones as links."
            )
        local = (image for image in images if not isinstance(image, Remote))
        if absent := [image for image in local if not os.path.lexists(image)]:
            raise FeatxError(f"These images are no longer there: {some(absent)}. Extract again.")
        for source in sources:
            if isinstance(source, Path) and self.folder.resolve().is_relative_to(source.resolve()):
                raise FeatxError(
                    f"{self.folder} lies within {source}, where its folders would be taken for "
                    "labels. Name a folder outside it."
                )

    def fill(self, images: Sequence[Any], labels: Sequence[str] | None) -> None:
        """A folder for each label, if there are labels. All appear once all are filled."""
        names = _Names()
        folders = {"": names.free("", _NO_LABEL) if labels else ""}
        labels = labels or [""] * len(images)
        for label in sorted(set(labels) - {""}, key=lambda label: (label != _safe(label), label)):
            folders[label] = names.free("", label)
        files = [Path(str(image)) for image in images]
        places = [
            Path(folders[label], names.free(folders[label], file.stem, file.suffix))
            for file, label in zip(files, labels, strict=True)
        ]
        self._write(images, places)

    def mirror(self, images: Sequence[Location], source: Location) -> None:
        """Each image at the place that it has in `source`."""
        places = [
            Path(*map(_safe, image.key.split("/")))
            if isinstance(image, Remote)
            else image.relative_to(str(source))
            for image in images
        ]
        self._write(images, places)

    def _write(self, images: Sequence[Any], places: Sequence[Path]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)  # one that is there keeps its permissions
        with (
            TemporaryDirectory(prefix=".", dir=self.folder) as partial,
            progress("Sorting", len(images)) as bar,
        ):
            for image, place in zip(images, places, strict=True):
                Path(partial, place.parent).mkdir(parents=True, exist_ok=True)
                self._place(image, partial / place)
                bar.update()
            for entry in list(Path(partial).iterdir()):
                entry.rename(self.folder / entry.name)
        verb = "Linked" if self.links else "Copied"
        note(f"{verb} {counted(len(images), 'image')} into {self.folder.absolute()}.")

    def _place(self, image: Any, target: Path) -> None:
        if self.links:
            target.symlink_to(Path(image).absolute())
            return
        with on_disk([image]) as (file,):
            if isinstance(file, Exception):
                raise FeatxError(f"Cannot copy {image}: {file}.")
            shutil.copy2(file, target)


class _Names:
    """Names that stay distinct on disks that ignore letter case."""

    def __init__(self) -> None:
        self._uses: Counter[tuple[str, str]] = Counter()

    def free(self, folder: str, stem: str, suffix: str = "") -> str:
        stem, suffix = _safe(stem), suffix and f".{_safe(suffix[1:20])}"
        name = stem + suffix
        first = key = folder, normalize("NFC", name).casefold()
        while self._uses[key]:
            self._uses[first] += 1
            name = f"{stem} ({self._uses[first]}){suffix}"
            key = folder, normalize("NFC", name).casefold()
        self._uses[key] += 1
        return name


def _safe(name: str) -> str:
    name = _UNSAFE.sub("_", os.fsencode(name)[:_MOST_BYTES].decode(errors="ignore")) or "_"
    return f"_{name}" if _RESERVED_ON_WINDOWS.fullmatch(name) else name
