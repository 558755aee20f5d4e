"""Class names as users list them, each with any descriptions."""

import csv
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias

from featx.errors import FeatxError, option
from featx.images.typed_text import read_text
from featx.labelling.names import cell_text, clean_label, given_label
from featx.labelling.table_files import SUFFIXES, with_none_for_gaps, workbook_rows
from featx.tables import undefuse

Names: TypeAlias = str | os.PathLike[str] | Sequence[str] | Mapping[str, str | list[str]]
Descriptions: TypeAlias = dict[str, list[str]]
"""By class. "" stands for the name itself."""

MOST_NAMES = 10_000
_KIND = "names file"
_DELIMITERS = "\t:;,|="
_HEADINGS = {
    "name": r"((class|label|category)[ _]?)?names?|class(es)?|labels?|categor(y|ies)|species",
    "description": r"(description|prompt|caption)s?",
    "id": r"(class[ _]?)?(id|index|number)",
}
_BULLET = re.compile(r"^\s*([-*•]|\d+[.)])\s+")


def class_descriptions(given: Names) -> Descriptions:
    """From "cat,dog", a list, a dict from name to description, or a file."""
    rows: Iterable[Sequence[Any]]
    if file := names_file(given):
        rows = _below_header(_rows_of(file))
    elif isinstance(given, str):
        rows = _listed(given)
    elif hasattr(given, "columns"):
        rows = _below_header([list(map(cell_text, row)) for row in _frame_rows(given)])
    elif hasattr(given, "items") and not _is_numbered_series(given):
        rows = ([name, *(one if isinstance(one, list) else [one])] for name, one in given.items())
    elif isinstance(given, Iterable) and not isinstance(given, bytes):
        rows = ([name] for name in given)
    else:
        raise FeatxError(f"{option('names')} takes a list, a dict or a file, not {given!r:.40}.")
    described: Descriptions = {}
    for name, *others in rows:
        texts = [text for text in map(_cleaned, others) if text]
        if label := given_label(cell_text(name)):
            described.setdefault(label, []).extend(texts or [""])
        elif texts:
            raise FeatxError(f"The description {texts[0][:40]!r} has no class name before it.")
        if len(described) > MOST_NAMES:
            raise FeatxError(f"There are more names than the limit of {MOST_NAMES:,}.")
    if len(described) < 2:
        raise FeatxError(
            f"{file or option('names')} must name at least two classes, such as cat,dog, and has "
            f"{f'only {min(described)!r}' if described else 'none'}. To find one kind of picture, "
            f"use query's {option('text')}."
        )
    return described


def names_file(given: object) -> Path | None:
    """None for names that are given directly."""
    if isinstance(given, str):
        is_file_name = given.lower().endswith(SUFFIXES) and "," not in given
        given = Path(given) if is_file_name or os.path.isfile(given) else given  # noqa: PTH113
    return Path(given).expanduser() if isinstance(given, os.PathLike) else None


def _frame_rows(frame: Any) -> list[Any]:
    header = [list(frame.columns)]
    is_known = _header([list(map(cell_text, header[0]))]) is not None
    return header * is_known + with_none_for_gaps(frame).to_numpy().tolist()


def _is_numbered_series(given: Any) -> bool:
    return hasattr(given, "iloc") and given.index.dtype.kind in "iu"


def _rows_of(file: Path) -> list[list[str]]:
    suffix = file.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return next((rows for rows in workbook_rows(file, _KIND).values() if rows), [])
    text = read_text(file, _KIND, 10)
    if suffix == ".json":
        return _from_json(file, text)
    lines = [_BULLET.sub("", line) for line in text.splitlines() if clean_label(line)]
    lines = [line for line in lines if not re.match(r'"?(#(\s|$)|sep=.$|```)', line.lstrip())]
    if len(lines) == 1:
        return _listed(lines[0])
    firsts = (re.search(f"[{_DELIMITERS}]", re.sub(r'^\s*"[^"]*"', "", line)) for line in lines)
    counts = Counter(first[0] for first in firsts if first)
    delimiter = max(_DELIMITERS, key=counts.__getitem__)
    rows = _cells(lines, delimiter)
    if _header(rows) is not None:
        return rows
    if delimiter == "," and max(map(len, rows)) > 2 and _are_single_words(rows):
        raise FeatxError(
            f"{file} could list several classes a line, or a class and its description. Put one "
            "class on each line, with a colon before any description."
        )
    return [[name, f"{delimiter} ".join(filter(None, rest))] for name, *rest in rows]


def _are_single_words(rows: list[list[str]]) -> bool:
    return all(len(cell.split()) < 2 for row in rows for cell in row)


def _listed(text: str) -> list[list[str]]:
    delimiter = next((one for one in "\t;," if one in text), ",")
    rows = [item.split(": ", 1) for row in _cells(text.splitlines(), delimiter) for item in row]
    if any(len(one) > len(after) and " " in after[0].strip() for one, after in pairwise(rows)):
        raise FeatxError(
            f"In {text[:60]!r}, a {delimiter!r} could end a class or belong to its description. "
            "Use a file, with one class on each line."
        )
    return rows


def _cells(lines: list[str], delimiter: str) -> list[list[str]]:
    ended = (f"{line}\n" for line in lines)
    try:
        rows = list(csv.reader(ended, delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise FeatxError(f"Cannot read the names: {error}.") from None
    if rows and rows[-1] and rows[-1][-1].endswith("\n"):
        raise FeatxError(f"Among the names, the quote before {rows[-1][-1][:30]!r} is not closed.")
    return rows


def _from_json(file: Path, text: str) -> list[list[str]]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FeatxError(f"{file} is not valid JSON: {error}.") from None
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        return [[name] for name in value]
    if isinstance(value, dict) and all(isinstance(one, str | None) for one in value.values()):
        return [[name, description or ""] for name, description in value.items()]
    raise FeatxError(f"{file} must hold a list of names, or an object from name to description.")


def _below_header(rows: list[list[str]]) -> list[list[str]]:
    """Each row as a name and its descriptions. Titles above a header drop out."""
    rows = [[undefuse(cell) for cell in row] for row in rows if any(map(clean_label, row))]
    if (at := _header(rows)) is None:
        return rows
    headings = _headings(rows[at])
    names, descriptions, others = (
        [column for column, heading in enumerate(headings) if _kind_of(heading) == kind]
        for kind in ("name", "description", "")
    )
    columns = [*names, *others, 0][:1] + descriptions[:1]
    # Cells past the header are the rest of a description that has commas and no quotes.
    last = len(headings) - 1
    full = (
        [*(row + [""] * last)[:last], ", ".join(filter(None, row[last:]))]
        for row in rows[at + 1 :]
        if _headings(row) != headings
    )
    return [[row[column] for column in columns] for row in full]


def _header(rows: list[list[str]]) -> int | None:
    """A heading may be a class too, such as `label`, unless its place or its company tells."""
    for at, row in enumerate(rows[:20]):
        headings = [heading for heading in _headings(row) if heading]
        kinds = set(map(_kind_of, headings))
        if len(headings) > 1 and ("description" in kinds or (not at and kinds & {"name", "id"})):
            return at
        if not at and kinds == {"name"} and headings != ["label"]:
            return at
    return None


def _kind_of(heading: str) -> str:
    return next((kind for kind, words in _HEADINGS.items() if re.fullmatch(words, heading)), "")


def _headings(row: list[str]) -> list[str]:
    return [clean_label(cell).casefold().rstrip(":") for cell in row]


def _cleaned(cell: object) -> str:
    return clean_label(cell_text(cell))
