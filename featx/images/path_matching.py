"""Find the image that a typed path means."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from unicodedata import normalize
from urllib.parse import unquote

from featx.tables import undefuse

_URL = re.compile(r"[a-z][a-z0-9+]+://[^/]*(?P<path>/[^?]*).*")
# Label Studio's two ways to name an image.
_LOCAL_FILE = re.compile(r"/local-files/?\?d=(?P<path>.*)")
_UPLOAD = re.compile(r"(^|/upload/(\d+/)?)[0-9a-f]{8}-(?P<name>[^/]+)$")


class PathMatcher:
    def __init__(
        self, paths: Collection[str], source_name: str = "", typed: Iterable[str] = ()
    ) -> None:
        """`typed` are all the paths that will be asked for, if they come from one table."""
        self._paths = set(paths)
        self._source_name = _parts(source_name)[-1]
        self._typed = typed

    def match(self, typed: str, first_in: str = "") -> list[str]:
        """The images that `typed` fits best: none, one, or several if it is ambiguous.

        Those below the folder `first_in` come before any other.
        """
        if first_in and (near := _plain(f"{first_in}/{typed.strip()}")) in self._paths:
            return [near]
        if typed in self._paths:
            return [typed]
        found = self._by_spelling(undefuse(typed.strip())) or self._by_other_name(typed.strip())
        return [path for path in found if first_in and path.startswith(f"{first_in}/")] or found

    def _by_spelling(self, typed: str) -> list[str]:
        spellings = [typed, unquote(typed)]
        if link := _LOCAL_FILE.search(typed) or _URL.fullmatch(typed):
            spellings.append(unquote(link["path"]))
        for spelling in dict.fromkeys(spellings):
            plain = _plain(spelling)
            if plain in self._paths:
                return [plain]
            if found := self._loosely(_parts(spelling)):
                same_case = [path for path in found if f"/{plain}".endswith(f"/{_plain(path)}")]
                return same_case or found
        return []

    def _by_other_name(self, typed: str) -> list[str]:
        """As Label Studio renames an upload, or as a spreadsheet writes 007 as 7 or 7.0."""
        if upload := _UPLOAD.search(unquote(typed)):
            return self._by_short_name.get(_short_name(upload["name"]), [])
        number = typed.removesuffix(".0")
        return self._by_short_name.get(number.lstrip("0"), []) if number.isdigit() else []

    @cached_property
    def _by_short_name(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for path in sorted(self._paths):
            name = _parts(path)[-1]
            names[_short_name(name)].append(path)
            if (stem := name.rpartition(".")[0]).isdigit():
                names[stem.lstrip("0")].append(path)
        return names

    def _loosely(self, parts: tuple[str, ...]) -> list[str]:
        if found := self._by_ending.get(parts):
            whole = [path for path in found if path.count("/") + 1 == len(parts)]
            return whole if len(parts) > 1 and whole else found
        # A longer path leads through the source folder, or through its old place. A file name
        # alone is too little to go on: a stale dog/1.jpg must not label another 1.jpg.
        absolute = parts[0] in ("", "..", "~") or parts[0].endswith(":")
        for start in range(1, len(parts)):
            ending = parts[start:]
            through_source = parts[start - 1] == self._source_name
            if through_source or len(ending) > 1 or (absolute and self._name_is_enough):
                candidates = self._by_ending.get(ending, [])
                if whole := [path for path in candidates if path.count("/") + 1 == len(ending)]:
                    return whole
        return []

    @cached_property
    def _name_is_enough(self) -> bool:
        """Not in a table that tells the source folder from others."""
        is_flat = not any("/" in path for path in self._paths)
        return is_flat and not any(self._source_name in _parts(path)[-2:-1] for path in self._typed)

    @cached_property
    def _by_ending(self) -> dict[tuple[str, ...], list[str]]:
        endings = defaultdict(list)
        for path in sorted(self._paths):
            *folders, name = _parts(path)
            for last in {name, posixpath.splitext(name)[0]}:
                for start in range(len(folders) + 1):
                    endings[(*folders[start:], last)].append(path)
        return endings


def _short_name(name: str) -> str:
    return re.sub(r"[^-\w.]", "", normalize("NFC", name).replace(" ", "_")).casefold()


def _plain(path: str) -> str:
    return posixpath.normpath(normalize("NFC", path).replace("\\", "/"))


def _parts(path: str) -> tuple[str, ...]:
    return tuple(_plain(path).casefold().split("/"))
