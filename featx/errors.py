"""The error that featx raises for anything a user can put right."""

import os
import re
import shlex
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import islice

_command_line: list[bool] = []
# A Path has one slash left of a URL's two. A password may hold slashes, and a port is none.
_URL_START = r"(?P<start>\b[a-z][a-z0-9+.-]+:[/\\]{1,2})"
_PASSWORD = re.compile(_URL_START + r"[^/\\@\s:]*:(?!\d+[/\\])[^@\s]*@(?:[^/\\@\s]*@)*", re.I)
_USER = re.compile(_URL_START + r"[^/\\@\s]+@", re.I)
_QUERY = re.compile(_URL_START + r"(?P<place>[^?\s]*)\?[^\s'\"/]*=[^\s'\"]*", re.I)
# Here the user part is the name of an account or a container. Elsewhere it is a token.
_NAMES_USER = re.compile(r"(abfss?|az|wasbs?|oci|s?ftp|ssh|smb|(web)?hdfs):", re.I)


class FeatxError(Exception):
    """A mistake in the input. The message names the cause and the fix.

    Examples
    --------
    >>> featx.query(store, "cat.jpg", k=0)
    Traceback (most recent call last):
    featx.errors.FeatxError: k must be at least 1, not 0.
    """

    def __str__(self) -> str:
        return without_secrets(super().__str__())


class DownloadFailed(FeatxError):
    @property
    def cause(self) -> str:
        """Which weights and why, without the advice."""
        return str(self).partition("\n")[0]


def without_secrets(text: str) -> str:
    """Take passwords, tokens and query strings out of any URL in the text."""
    text = _PASSWORD.sub(r"\g<start>", text)
    text = _USER.sub(lambda url: url[0] if _NAMES_USER.match(url[0]) else url["start"], text)
    return _QUERY.sub(r"\g<start>\g<place>", text)


@contextmanager
def command_line_spelling() -> Iterator[None]:
    """Messages made in this block, on any thread, name options and commands as a shell does."""
    _command_line.append(True)
    try:
        yield
    finally:
        _command_line.pop()


def on_command_line() -> bool:
    return bool(_command_line)


def option(name: str, value: object = None) -> str:
    """`--min-confidence 1` or `min_confidence=1`. A value in capitals is a placeholder."""
    if on_command_line():
        flag = f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"
        return flag if value is None or value is True else f"{flag} {value}"
    return name if value is None else f"{name}={value if str(value).isupper() else repr(value)}"


def command(name: str, *arguments: str) -> str:
    """`featx info STORE` or `featx.info(STORE)`, in backticks."""
    if on_command_line():
        return f"`{' '.join(['featx', name.removeprefix('list_'), *arguments])}`"
    return f"`featx.{name}({', '.join(arguments)})`"


def invocation(name: str, *arguments: object, **options: object) -> str:
    """A whole command, quoted so that it can be pasted. Empty options are left out."""
    texts = [without_secrets(str(argument)) for argument in arguments]
    given = {key: value for key, value in options.items() if value}
    given = {key: str(one) if isinstance(one, os.PathLike) else one for key, one in given.items()}
    if not on_command_line():
        named = (f"{key}={value!r}" for key, value in given.items())
        return f"featx.{name}({', '.join([*map(repr, texts), *named])})"
    import subprocess  # slow to import

    words = ["featx", name, *texts]
    for key, value in given.items():
        for one in value if isinstance(value, list) else [value]:
            words += [option(key)] if one is True else [option(key), str(one)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def require_choice(what: str, value: object, choices: Collection[str]) -> None:
    if isinstance(value, str) and value in choices:
        return
    close = get_close_matches(str(value).lower(), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise FeatxError(f"Unknown {what} {value!r}.{hint} Choose from: {some(choices, 30)}.")


def require_at_least(name: str, value: float, least: float) -> None:
    if not value >= least:
        raise FeatxError(f"{option(name)} must be at least {least}, not {value}.")


def some(items: Iterable[object], most: int = 5, separator: str = ", ") -> str:
    """The first few items as text, with a count of the rest."""
    remaining = iter(items)
    shown = separator.join(str(item) for item in islice(remaining, most))
    rest = sum(1 for _ in remaining)
    return f"{shown}{separator}and {rest:,} more" if rest else shown


def check_version(path: object, kind: str, found: int, newest: int) -> None:
    if found > newest:
        raise FeatxError(
            f"{path} was written by a newer featx ({kind} format version {found}; this one reads "
            f"up to {newest}). Upgrade featx to open it."
        )
