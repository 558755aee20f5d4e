"""Which of a table's columns name the images and their classes."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from featx.errors import FeatxError, option, some
from featx.images.find import as_text, has_image_suffix
from featx.labelling.names import clean_label, given_label

ONE_CLASS = "featx learns one class an image"

_PATH_HEADING = re.compile(
    r"(image|img|photo|picture|pic|file)?(file)?(path|name|fname|url|uri|id|code|idcode|number)?s?"
)
_LABEL_HEADING = re.compile(r"(class)?labels?|labelname|class(name)?|choice")
# What annotation tools and data sets note beside the label.
_BOOKKEEPING = re.compile(
    r"|(unnamed|level)\d+|index|annotator|annotationid|createdat|updatedat|leadtime|agreement|"
    r"split|subset|partition|set|dataset|usage|k?fold|width|height|notes?|remarks?|comments?"
)
_FRACTION = re.compile(r"[+-]?\d*[.,]\d*[1-9]\d*(e[+-]?\d+)?|[+-]?\d+e-\d+", re.I)
_VAGUE = ("id", "code", "name", "number")
_YES, _NO = {"1", "1.0", "true"}, {"0", "0.0", "false", ""}
_MANY_NUMBERS = 30
_ROWS_SAMPLED = 200
_FEWEST_TO_CALL_UNIQUE = 20


class Row(NamedTuple):
    number: int
    path: str
    """As typed."""
    label: str
    columns: dict[str, str]
    """The other cells, by lower-case heading, for `group_by`."""


class Columns(NamedTuple):
    """As the user named them."""

    path: str | None = None
    label: str | None = None
    is_one_hot: bool = False


@dataclass(frozen=True)
class Grid:
    """A table of any format as text. A cell that holds several values is None."""

    name: str
    headings: list[str]
    rows: Sequence[tuple[int, Sequence[str | None]]]
    """Each with its number in the file, and as wide as `headings`."""
    has_header: bool = True
    is_typed: bool = False
    """Its cells are set apart by delimiters and quotes, which may be amiss."""

    def cells(self, column: int, most: int | None = None) -> list[str]:
        """Those that are not blank."""
        cleaned = (clean_label(cells[column] or "") for _, cells in self.rows[:most])
        return [cell for cell in cleaned if cell]


def is_path_heading(text: str) -> bool:
    return bool(_squeezed(text) and _PATH_HEADING.fullmatch(_squeezed(text)))


def is_image_name(cell: str) -> bool:
    return has_image_suffix(cell.strip()) or has_image_suffix(cell.partition("?")[0])


def labelled_rows(grid: Grid, named: Columns) -> list[Row]:
    if not grid.rows and not (named.path or named.label):
        return []
    label_at = _named(grid, named.label or "label", required=bool(named.label))
    path_at = _named(grid, named.path or "path", required=bool(named.path))
    if path_at is None:
        path_at = _path_column(grid, label_at)
    if path_at == label_at:
        raise FeatxError(f"{_options()} must name two different columns.")
    if named.is_one_hot:
        chosen = [at for at in range(len(grid.headings)) if at != path_at]
    else:
        chosen = _label_columns(grid, path_at) if label_at is None else [label_at]
    is_one_hot = named.is_one_hot or len(chosen) > 1
    others = {
        at: heading.casefold()
        for at, heading in enumerate(grid.headings)
        if heading and at != path_at and at not in chosen
    }
    rows = [
        Row(
            number,
            as_text(cells[path_at] or ""),
            _label(grid, number, cells, chosen, is_one_hot),
            {
                name: clean_label(cell)
                for at, name in others.items()
                if (cell := cells[at]) is not None
            },
        )
        for number, cells in grid.rows
    ]
    labels = [row.label for row in rows]
    if len(chosen) == 2 and not named.is_one_hot and labels.count("") > len(rows) / 3:
        raise _several(grid, chosen)  # so these are two questions, each with a yes or a no
    if not named.label or len(set(labels)) >= _MANY_NUMBERS:
        require_classes(grid.name, labels)
    return rows


def require_classes(name: str, labels: Iterable[str]) -> None:
    if are_measurements(given := [label for label in labels if label]):
        raise FeatxError(
            f"The labels in {name} are measurements, such as {some(given[:3])}, and {ONE_CLASS}. "
            "Sort the numbers into a few named ranges first."
        )


def are_measurements(cells: list[str]) -> bool:
    """Grades such as 0.5 and 1.5 repeat, and so are classes."""
    distinct = set(cells)
    fractions = [cell for cell in distinct if _FRACTION.fullmatch(cell)]
    is_precise = len(fractions) > 2 and any(re.search(r"[.,]\d{3}", cell) for cell in fractions)
    are_many = len(fractions) >= _MANY_NUMBERS
    are_distinct = len(fractions) > max(len(distinct) / 2, len(cells) / (5 if are_many else 2))
    return are_distinct and (is_precise or len(fractions) > 5)


def _named(grid: Grid, name: str, *, required: bool) -> int | None:
    wanted = clean_label(name).casefold()
    found = [at for at, heading in enumerate(grid.headings) if heading.casefold() == wanted]
    if len(found) > 1:
        raise FeatxError(f"{grid.name} has two columns named {wanted!r}.")
    if required and not found:
        raise _unclear(grid, f"has no column {name!r}")
    return found[0] if found else None


def _path_column(grid: Grid, label_at: int | None) -> int:
    free = [at for at in range(len(grid.headings)) if at != label_at]
    sampled = {at: grid.cells(at, _ROWS_SAMPLED) for at in free}
    files = [at for at in free if 2 * sum(map(is_image_name, sampled[at])) > len(sampled[at])]
    headed = [at for at in files or free if is_path_heading(grid.headings[at])]
    headed = [at for at in headed if _squeezed(grid.headings[at]) not in _VAGUE] or headed
    found = headed or files
    if len(grid.headings) == 2 and len(found) != 1 and not _is_row_counter(grid, free[0]):
        found = free[:1]
    if len(found) != 1:
        raise _unclear(grid, "has no one column that names the images")
    return found[0]


def _is_row_counter(grid: Grid, column: int) -> bool:
    """pandas saves one, and 7 would match 7.jpg."""
    return not grid.headings[column] and grid.cells(column, 3) == ["0", "1", "2"]


def _label_columns(grid: Grid, path_at: int) -> list[int]:
    """One column, or else one for each class."""
    found = [at for at in range(len(grid.headings)) if at != path_at]
    flags = [at for at in found if grid.headings[at] and _is_flag(grid.cells(at))]
    classes = flags if len(flags) > 2 else []  # of which one may be called `notes`
    headings = list(map(_squeezed, grid.headings))
    # Each test narrows the choice, unless it would leave nothing.
    for is_likely in (
        lambda at: at in classes or not _BOOKKEEPING.fullmatch(headings[at]),
        lambda at: _LABEL_HEADING.fullmatch(headings[at]),
        lambda at: at in flags or _may_hold_classes(grid, at),
        lambda at: not grid.has_header and not all(map(str.isdigit, grid.cells(at))),
    ):
        found = list(filter(is_likely, found)) or found
    if len(found) == 1 or (found and grid.has_header and set(found) <= set(flags)):
        if _is_unique(grid.cells(found[0])) and not are_measurements(grid.cells(found[0])):
            raise FeatxError(
                f"Each row of {grid.name} has another {grid.headings[found[0]]!r}, so that does "
                f"not look like a class. If it is, name it with {option('label_column')}."
            )
        return found
    if not found:
        raise _unclear(grid, "has no column for the labels")
    raise _several(grid, found)


def _several(grid: Grid, columns: list[int]) -> FeatxError:
    names = some((repr(grid.headings[at]) for at in columns), 12)
    return FeatxError(
        f"Several columns of {grid.name} could be the label: {names}. "
        f"Choose one with {option('label_column', 'NAME')}."
    )


def _is_flag(cells: list[str]) -> bool:
    return bool(cells) and {cell.lower() for cell in set(cells)} <= _YES | _NO


def _may_hold_classes(grid: Grid, column: int) -> bool:
    cells = grid.cells(column)
    is_id = _squeezed(grid.headings[column]) == "id" or all(map(is_image_name, cells[:9]))
    return not (is_id or _is_unique(cells) or are_measurements(cells))


def _is_unique(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) >= _FEWEST_TO_CALL_UNIQUE


def _label(
    grid: Grid, number: int, cells: Sequence[str | None], chosen: list[int], is_one_hot: bool
) -> str:
    if is_one_hot:
        names = [grid.headings[at] for at in chosen if (cells[at] or "").strip().lower() in _YES]
        names = [name for name in names if name != "Unlabeled"]  # Roboflow's column for none
    elif (cell := cells[chosen[0]]) is None:
        raise FeatxError(f"Row {number} of {grid.name} has several labels, and {ONE_CLASS}.")
    elif "\n" in cell.strip() and grid.is_typed:
        raise FeatxError(
            f"The label that ends in row {number} of {grid.name} spans several lines. "
            "Check that its quotes are closed."
        )
    else:
        names = _choices(cell)
    if len(names) > 1:
        raise FeatxError(
            f"Row {number} of {grid.name} marks {some(map(repr, names))}, and {ONE_CLASS}. Keep "
            f"one in each row, or learn one column at a time with {option('label_column', 'NAME')}."
        )
    return given_label(names[0]) if names else ""


def _choices(cell: str) -> list[str]:
    """Label Studio writes several as JSON."""
    with suppress(ValueError, KeyError, TypeError):
        if cell.startswith('{"choices"'):
            return list(map(str, json.loads(cell)["choices"]))
    return [cell]


def _squeezed(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _unclear(grid: Grid, why: str) -> FeatxError:
    has = f"Its columns are {some(map(repr, grid.headings), 12)}"
    if not grid.has_header:
        has = f"It has no header, so its columns are called 1 to {len(grid.headings)}"
    return FeatxError(f"{grid.name} {why}. {has}. Name yours with {_options()}.")


def _options() -> str:
    return f"{option('path_column')} and {option('label_column')}"
