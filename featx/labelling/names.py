"""The one rule for class names, wherever they come from."""

import re
from unicodedata import normalize

from featx.errors import FeatxError

MOST_CHARACTERS = 1000
_INVISIBLE = re.compile("[\0\xad\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
_SPACE = re.compile(r"[\s\x00-\x1f\x7f-\x9f]")
_JOINERS = "\u200c\u200d"  # within a word they are part of its spelling


def clean_label(text: str) -> str:
    """Names that look alike become equal, and one that shows nothing becomes ""."""
    if text.isascii() and text.isprintable():
        return text.strip()
    text = text.encode("utf-8", "backslashreplace").decode()  # JSON may hold half a character
    return normalize("NFC", _SPACE.sub(" ", _INVISIBLE.sub("", text))).strip(f" {_JOINERS}")


def given_label(text: str) -> str:
    """`clean_label`, for a name that someone gives on purpose."""
    if len(text) > MOST_CHARACTERS:
        raise FeatxError(
            f"The label {text[:30]!r}… is longer than the limit of {MOST_CHARACTERS:,} characters."
        )
    return clean_label(text)


def cell_text(value: object) -> str:
    """A cell of an array or a DataFrame as text. A gap is ""."""
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    if isinstance(value, float):  # how pandas holds whole-number labels that have gaps
        return "" if value != value else str(value).removesuffix(".0")
    return "" if value is None else str(value)
