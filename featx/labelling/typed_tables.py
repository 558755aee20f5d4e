"""Tables as people type them and spreadsheets save them: any delimiter, and perhaps no header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from featx.errors import FeatxError
from featx.labelling.columns import Columns, Grid, is_image_name, is_path_heading
from featx.labelling.names import clean_label
from featx.tables import undefuse

Line = tuple[int, list[str]]

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 50
_NAME_THEN_SPACE = re.compile(r"\s*([^,;\t|]+?\.[A-Za-z]\w{1,3}) +([^\s,;|].*)")


def grid_from_text(name: str, text: str, named: Columns) -> Grid:
    delimiter = _delimiter(text, named)
    try:
        return grid_from_lines(name, _lines(text, delimiter), named, delimiter)
    except csv.Error as error:
        raise FeatxError(
            f"Cannot read {name}: {error}. Check that its quotes are closed."
        ) from None


def grid_from_lines(name: str, lines: Iterable[Line], named: Columns, delimiter: str = "") -> Grid:
    filled = (line for line in lines if any(map(clean_label, line[1])))
    start = list(islice(filled, _HEADER_WITHIN_ROWS))
    first, has_header = _first_row(start, named)
    if first is None:
        begins = (
            f"it begins {(delimiter or ' ').join(start[0][1])[:120]!r}" if start else "it is empty"
        )
        raise FeatxError(
            f"{name} has no header and no rows with an image and its label; {begins}. "
            "Give two columns, such as path and label."
        )
    if has_header:
        headings = _cleaned(start[first][1])
    else:
        widths = Counter(len(cells) for _, cells in start[first:] if len(cells) > 1)
        headings = [str(number + 1) for number in range(widths.most_common(1)[0][0])]
    header, rows = [heading.casefold() for heading in headings], []
    for number, cells in chain(start[first + has_header :], filled):
        may_repeat = has_header and header[0] in cells[0].casefold()
        if may_repeat and [cell.casefold() for cell in _cleaned(cells)] == header:
            continue  # two files put together
        if any(map(clean_label, cells[len(header) :])):
            raise FeatxError(
                f"Row {number} of {name} has more cells than the "
                f"{'header' if has_header else 'others'}. "
                f'Put "quotes" round a cell that contains {delimiter!r}.'
            )
        cells = [undefuse(cell.strip()) if cell.lstrip()[:1] == "'" else cell for cell in cells]
        rows.append((number, (cells + [""] * len(header))[: len(header)]))
    return Grid(name, headings, rows, has_header, is_typed=bool(delimiter))


def _first_row(lines: list[Line], named: Columns) -> tuple[int | None, bool]:
    """Where the table begins, below any titles, and whether it does so with a header."""
    rows = {at: _cleaned(cells) for at, (_, cells) in enumerate(lines) if len(cells) > 1}
    if (header := _named_header(rows.items(), named)) is not None:
        return header, True
    wide = {at: cells for at, cells in rows.items() if any(cells[1:])}
    images = next((at for at, cells in rows.items() if any(map(is_image_name, cells))), None)
    above = [at for at in wide if images is None or at < images]
    for at in above:  # but `photo` may be a class, which recurs or is not in the first column
        for column, cell in enumerate(wide[at] if at == above[0] or images else wide[at][:1]):
            if (
                is_path_heading(cell)
                and sum(cell in row[column:][:1] for row in wide.values()) == 1
            ):
                return at, True
    if images is not None:
        return (above[-1], True) if above else (images, False)
    if not above:
        return None, False
    top, *others = wide.values()
    # Without file names to go by, a header is a row whose words occur nowhere below it.
    is_data = top[0].isdigit() or any(top[1] == cells[1] for cells in others)
    numbers_below = bool(others) and all(cells[0].isdigit() for cells in others)
    return above[0], not is_data and (numbers_below or sum(map(bool, top)) > 2)


def _named_header(rows: Iterable[tuple[int, list[str]]], named: Columns) -> int | None:
    """The first row with the columns that were asked for, or else with the usual two."""
    wanted = [name for name in (named.path, named.label) if name] or ["path", "label"]
    names = {name.casefold() for name in _cleaned(wanted)}
    return next((at for at, cells in rows if names <= set(map(str.casefold, cells))), None)


def _delimiter(text: str, named: Columns) -> str:
    """The one that reveals the header, or else the most even table."""
    starts = {}
    for delimiter in _DELIMITERS:
        with suppress(csv.Error):
            start = [cells for _, cells in islice(_lines(text, delimiter), _HEADER_WITHIN_ROWS)]
            starts[delimiter] = [_cleaned(cells) for cells in start if len(cells) > 1]
            if _named_header(enumerate(starts[delimiter]), named) is not None:
                return delimiter
    lines = [line for line in islice(io.StringIO(text, None), _HEADER_WITHIN_ROWS) if line.strip()]
    if 2 * sum(_name_then_rest(line) is not None for line in lines) >= len(lines):
        return " "
    even = {key: max(Counter(map(len, rows)).values(), default=0) for key, rows in starts.items()}
    best = max(reversed(even), key=even.__getitem__, default=",")  # a comma may be text
    return best if even.get(best, 1) else " "


def _lines(text: str, delimiter: str) -> Iterator[Line]:
    if delimiter == " ":
        for number, line in enumerate(io.StringIO(text, None), 1):
            yield number, _name_then_rest(line) or _split_on_spaces(line)
        return
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, cells


def _name_then_rest(line: str) -> list[str] | None:
    """`my photo.jpg red rose` has two cells, and `1.jpg 0 1` three."""
    if not (parts := _NAME_THEN_SPACE.match(line[:5000])) or not is_image_name(parts[1]):
        return None
    return [parts[1], *_rest(parts[2])]


def _split_on_spaces(line: str) -> list[str]:
    first, *rest = line.split(maxsplit=1) or [""]
    return line.split() if is_path_heading(first) or not rest else [first, *_rest(rest[0])]


def _rest(text: str) -> list[str]:
    words = text.split()
    return words if all(word.lstrip("-").isdigit() for word in words) else [text.strip()]


def _cleaned(cells: list[str]) -> list[str]:
    return [undefuse(clean_label(cell)) for cell in cells]
