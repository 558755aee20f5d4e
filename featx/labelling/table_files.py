"""A labels file in any of its formats, or a DataFrame, as a `Grid`."""

import json
import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featx.errors import FeatxError, some
from featx.images.typed_text import read_text, require_file
from featx.labelling.columns import Columns, Grid, is_path_heading
from featx.labelling.names import cell_text, clean_label
from featx.labelling.typed_tables import grid_from_lines, grid_from_text

if TYPE_CHECKING:
    import pandas as pd

SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".xlsx", ".parquet")

_KIND = "labels file"
_MOST_MEGABYTES, _MOST_WORKBOOK_MEGABYTES = 500, 50
_MOST_KEYS = 1000


def read_grid(file: Path, named: Columns) -> Grid:
    suffix = file.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise FeatxError(f'featx does not read {suffix}. Save {file} as .xlsx or "CSV UTF-8".')
    if suffix in (".xlsx", ".xlsm"):
        return _from_workbook(file, named)
    if suffix in (".parquet", ".pq"):
        return grid_from_frame(
            str(file), _with_pandas(file, _KIND, "read_parquet", _MOST_MEGABYTES)
        )
    text = read_text(file, _KIND, _MOST_MEGABYTES)
    if suffix in (".json", ".jsonl", ".ndjson"):
        return _from_records(str(file), list(_records(file, text)))
    return grid_from_text(str(file), text, named)


def grid_from_frame(name: str, frame: "pd.DataFrame") -> Grid:
    if frame.index.name is not None or frame.index.dtype.kind not in "iu":
        frame = (
            frame if frame.index.name in frame.columns else frame.reset_index(allow_duplicates=True)
        )
    values = with_none_for_gaps(frame).itertuples(index=False, name=None)
    rows = [(number, list(map(_text, cells))) for number, cells in enumerate(values, 1)]
    return Grid(name, [clean_label(cell_text(heading)) for heading in frame.columns], rows)


def with_none_for_gaps(table: Any) -> Any:
    return table.astype(object).where(table.notna(), None)


def _text(value: Any) -> str | None:
    if isinstance(value, Mapping):  # Hugging Face's image, or Label Studio's choices
        value = value.get("path") or value.get("choices") or [None, None]
    if getattr(value, "ndim", None) == 0:  # NumPy's and torch's scalars
        value = value.item()
    if isinstance(value, Collection) and not isinstance(value, str | bytes):
        return None if len(value) > 1 else _text(next(iter(value), None))
    return cell_text(value)


def _with_pandas(file: Path, kind: str, reader: str, most_megabytes: int, **options: Any) -> Any:
    import pandas as pd

    require_file(file, kind, most_megabytes)
    with file.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        try:
            return getattr(pd, reader)(stream, **options)
        except Exception as error:  # each reader raises its own kinds
            raise FeatxError(
                f"{file} is damaged, or is not a {file.suffix} file: {error}"
            ) from None


def workbook_rows(file: Path, kind: str) -> dict[str, list[list[str]]]:
    """By the sheet's title."""
    options = {"header": None, "dtype": object, "na_filter": False, "engine": "openpyxl"}
    sheets = _with_pandas(
        file, kind, "read_excel", _MOST_WORKBOOK_MEGABYTES, sheet_name=None, **options
    )
    return {
        title: [list(map(cell_text, row)) for row in sheet.to_numpy()]
        for title, sheet in sheets.items()
    }


def _from_workbook(file: Path, named: Columns) -> Grid:
    grids, errors = {}, []
    for title, rows in workbook_rows(file, _KIND).items():
        try:
            grids[title] = grid_from_lines(str(file), enumerate(rows, 1), named)
        except FeatxError as error:  # a sheet of notes, or an empty one
            errors.append(error)
    headed = {
        title: grid for title, grid in grids.items() if any(map(is_path_heading, grid.headings))
    }
    if len(found := headed or grids) > 1:
        raise FeatxError(
            f"Several sheets of {file} could hold the labels: {some(map(repr, found))}. "
            "Save the one that does as a file of its own."
        )
    if not found:
        raise errors[0]
    return next(iter(found.values()))


def _records(file: Path, text: str) -> Iterator[tuple[int, Any]]:
    """A list of objects, an object on each line, or one object from path to label."""
    is_lines = bool(re.match(r"\s*\{[^\r\n]*\}[ \t]*([\r\n]|$)", text))
    parts = text.replace("\r", "\n" * ("\n" not in text)).split("\n") if is_lines else [text]
    for line, part in enumerate(parts, 1):
        try:
            value = json.loads(part) if part.strip() else []
        except (ValueError, RecursionError) as error:
            where = line + getattr(error, "lineno", 1) - 1
            raise FeatxError(
                f"Line {where} of {file} is not valid JSON: {getattr(error, 'msg', error)}."
            ) from None
        if isinstance(value, dict) and any("." in key or key.isdigit() for key in list(value)[:1]):
            value = [{"path": path, "label": label} for path, label in value.items()]
        elif isinstance(value, dict) and _is_by_column(value):
            keys = next(iter(value.values()))
            value = [{name: column.get(key) for name, column in value.items()} for key in keys]
        yield from enumerate(value, 1) if isinstance(value, list) else [(line, value)]


def _is_by_column(value: dict[str, Any]) -> bool:
    """As pandas writes JSON by default."""
    return len(value) > 1 and all(isinstance(column, dict) for column in value.values())


def _from_records(name: str, records: list[tuple[int, Any]]) -> Grid:
    for number, record in records:
        if not isinstance(record, dict):
            raise FeatxError(f"Row {number} of {name} is not an object with a path and a label.")
        if {"images", "annotations"} <= record.keys():
            raise _not_classes(name, "COCO annotations, which mark objects within images")
    if records and all(isinstance(record.get("data"), dict) for _, record in records):
        records = _from_tasks(name, records)
    keys = list(dict.fromkeys(key for _, record in records for key in record))
    if len(keys) > _MOST_KEYS:
        raise FeatxError(f"The rows of {name} have more than {_MOST_KEYS:,} different keys.")
    rows = [(number, [_text(record.get(key)) for key in keys]) for number, record in records]
    return Grid(name, list(map(clean_label, keys)), rows)


def _from_tasks(name: str, tasks: list[tuple[int, Any]]) -> list[tuple[int, Any]]:
    """Label Studio's full export. What was answered outranks what was imported with the task."""
    try:
        answers = [_answers(task) for _, task in tasks]
    except (AttributeError, KeyError, TypeError):  # another tool's file, with the same word
        return tasks
    questions = {question for answered in answers for question in answered}
    if not questions:
        raise _not_classes(name, "Label Studio tasks without any choice of class")
    records = []
    for (number, task), answered in zip(tasks, answers, strict=True):
        data = {key: value for key, value in task["data"].items() if key.casefold() != "label"}
        label = {"label": answered.get(min(questions))} if len(questions) == 1 else {}
        records.append((number, data | answered | label))
    return records


def _answers(task: dict[str, Any]) -> dict[str, set[str]]:
    answers: dict[str, set[str]] = {}
    for annotation in task.get("annotations", []):
        for result in [] if annotation.get("was_cancelled") else annotation["result"]:
            if choices := result.get("value", {}).get("choices"):
                answers.setdefault(result.get("from_name", "choice"), set()).update(choices)
    return answers


def _not_classes(name: str, content: str) -> FeatxError:
    return FeatxError(
        f"{name} holds {content}. Export it for classification, with one label an image."
    )
