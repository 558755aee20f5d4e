"""Leave files out of a source by pattern."""

import re
from collections.abc import Iterable, Iterator
from unicodedata import normalize

from featx.console import counted, note
from featx.errors import FeatxError, option, some
from featx.images.find import Found
from featx.images.remote import Location

_WILDCARDS = {"**/": "(.*/)?", "?": "[^/]"}


def as_patterns(exclude: str | Iterable[str] | None) -> list[str]:
    patterns = [exclude] if isinstance(exclude, str) else list(exclude or ())
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise FeatxError(f"{option('exclude')} takes patterns as text, such as '*_mask.png'.")
    return [pattern.strip() for pattern in patterns if pattern.strip()]


def without(patterns: list[str], source: Location, found: Iterable[Found]) -> Iterator[Found]:
    """The files that no pattern fits. At the end it says how many each one left out."""
    if not patterns:
        yield from found
        return
    matchers = {pattern: _matcher(pattern, source) for pattern in patterns}
    counts, is_any_left = dict.fromkeys(patterns, 0), False
    for file in found:
        path = normalize("NFC", f"/{file.path}/")
        fitting = [pattern for pattern, matcher in matchers.items() if matcher.search(path)]
        for pattern in fitting:
            counts[pattern] += 1
        if not fitting:
            is_any_left = True
            yield file
    if not is_any_left:
        raise FeatxError(f"{option('exclude')} leaves no image: {some(patterns)}.")
    parts = (f"{counted(count, 'file')} for {pattern!r}" for pattern, count in counts.items())
    note(f"Left out {', '.join(parts)}.")


def _matcher(pattern: str, source: Location) -> re.Pattern[str]:
    """A pattern fits whole names at any depth, or from the top if it starts with a slash."""
    plain = normalize("NFC", pattern).replace("\\", "/").rstrip("/")
    spellings = {plain.removeprefix(".") if plain.startswith("./") else plain}
    # As the shell completes it.
    for prefix in (str(source).replace("\\", "/"), source.name, f"./{source.name}"):
        if plain.startswith(f"{prefix}/"):
            spellings.add(plain.removeprefix(prefix))
    return re.compile("|".join(map(_as_regex, spellings)), re.IGNORECASE | re.DOTALL)


def _as_regex(pattern: str) -> str:
    parts = re.split(r"(\*\*/|\*+|\?)", pattern)
    body = "".join(
        _WILDCARDS.get(part[:3], "[^/]*" if "*" in part else re.escape(part)) for part in parts
    )
    return f"{'^' if pattern.startswith('/') else '/'}{body}/"
