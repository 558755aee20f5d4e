"""CSV that a spreadsheet can open without running anything in it."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TextIO

from featx.files import PathLike, output

if TYPE_CHECKING:
    import pandas as pd

_FORMULA = re.compile(r"'*[\t\r ]*[=+\-@]")
_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")


def defuse(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    if isinstance(cell, dict | list):
        return json.dumps(cell, ensure_ascii=False)
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return "" if cell != cell else cell


def undefuse(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write_rows(file: TextIO, rows: Iterable[Sequence[object]]) -> None:
    csv.writer(file).writerows(map(defuse, row) for row in rows)


def csv_line(cells: Sequence[object]) -> str:
    """One row, without its line ending."""
    line = io.StringIO(newline="")
    write_rows(line, [cells])
    return line.getvalue().removesuffix("\r\n")


def write_csv(file: TextIO, table: "pd.DataFrame") -> None:
    write_rows(file, [list(table.columns)])
    write_rows(file, table.itertuples(index=False))


def save_csv(table: "pd.DataFrame", path: PathLike, overwrite: bool) -> None:
    with (
        output(path, overwrite) as partial,
        partial.open("w", encoding="utf-8", newline="") as file,
    ):
        write_csv(file, table)
