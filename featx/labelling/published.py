"""The labels files that a data set brings along."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from featx.console import note
from featx.errors import FeatxError, some
from featx.images.remote import Location
from featx.labelling.columns import Columns, Row, labelled_rows
from featx.labelling.folders import Layout
from featx.labelling.roles import UNLABELLED, role_key
from featx.labelling.table_files import SUFFIXES, read_grid
from featx.labelling.tables import LabelTable

_HUGGING_FACE = Columns("file_name", "label")  # any other may be a caption, a date or a place
# Hugging Face's image folders and Roboflow's exports define these as part of the layout.
_STANDARD = {
    "metadata.csv": _HUGGING_FACE,
    "metadata.jsonl": _HUGGING_FACE,
    "metadata.parquet": _HUGGING_FACE,
    "_classes.csv": Columns("filename", is_one_hot=True),
}
_LIKELY = re.compile(r"train|label|class|metadata|annot|truth|^project-", re.I)
_UNLIKELY = re.compile(r"^[.~]|readme|licen[cs]e|submission|^classes\.txt$", re.I)


def _names_classes(layout: Layout, paths: Iterable[str]) -> bool:
    """Folders with numbers for names may be a large data set's shards."""
    names = set(map(layout.label, paths)) - {""}
    return len(names) > 1 and not all(map(str.isdigit, names))


def standard_files(source: Location, layout: Layout) -> list[Path]:
    folders = _structural_folders(source, layout) if isinstance(source, Path) else []
    return [file for folder in folders for name in _STANDARD if (file := folder / name).is_file()]


def standard_table(source: Location, layout: Layout, paths: Collection[str]) -> LabelTable | None:
    """The standard files as one table, if they plainly are the labels."""
    files = standard_files(source, layout)
    if not isinstance(source, Path) or not files or _names_classes(layout, paths):
        return None
    if any(len(_tables_in(file.parent)) > 1 for file in files):
        return None
    rows, used = [], []
    for file in files:
        try:
            rows += _rows_of(file, source, paths)
            used.append(file)
        except FeatxError as error:
            note(f"Took no labels from {file.relative_to(source).as_posix()}. {error}")
    if not used:
        return None
    note(f"Reading the labels in {some(file.relative_to(source).as_posix() for file in used)}.")
    return LabelTable(rows, max(used, key=lambda file: file.stat().st_mtime))


def _rows_of(file: Path, source: Path, paths: Collection[str]) -> list[Row]:
    """With paths from the source. Hugging Face gives -1 for a label that is withheld."""
    columns = _STANDARD[file.name]
    table = LabelTable(labelled_rows(read_grid(file, columns), columns), file)
    return [
        row._replace(path=path, label="" if row.label == "-1" else row.label)
        for path, row in table.match(paths, source).items()
    ]


def likely_files(source: Path, layout: Layout) -> list[Path]:
    """Tables in and just above the source, of which one may hold the labels."""
    inside = [file for one in _structural_folders(source, layout) for file in _tables_in(one)]
    likely = [file for file in inside + _tables_in(source.parent) if _LIKELY.search(file.name)]
    tables = [file for file in inside if file.suffix.lower() not in (".txt", ".json")]
    return list(dict.fromkeys(likely + tables))


def _tables_in(folder: Path) -> list[Path]:
    with suppress(OSError):
        names = (name for name in os.listdir(folder) if name.lower().endswith(SUFFIXES))  # noqa: PTH208
        return sorted(folder / name for name in names if not _UNLIKELY.search(name))
    return []


def _structural_folders(folder: Path, layout: Layout, depth: int = 0) -> Iterator[Path]:
    """The source, its splits and its packaging."""
    yield folder
    prefix = role_key(depth, "")
    for key, role in layout.roles.items():
        inside = folder / key.removeprefix(prefix)
        if key.startswith(prefix) and role != UNLABELLED and inside.is_dir():
            yield from _structural_folders(inside, layout, depth + 1)
