"""Labels as a user gives them: rows of a path and a label, to be matched to images."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from featx.console import counted, note
from featx.errors import FeatxError, some
from featx.files import PathLike
from featx.images.find import as_text
from featx.images.remote import Location
from featx.labelling.columns import ONE_CLASS, Columns, Row, labelled_rows, require_classes
from featx.labelling.names import cell_text, given_label
from featx.labelling.row_matching import images_named
from featx.labelling.table_files import grid_from_frame, read_grid, with_none_for_gaps

if TYPE_CHECKING:
    import pandas as pd

Labels: TypeAlias = "PathLike | Mapping[Any, Any] | pd.Series | pd.DataFrame | LabelTable"


@dataclass(frozen=True)
class LabelTable:
    rows: list[Row] = field(default_factory=list)
    file: Path | None = None
    is_whole_truth: bool = False
    """A pipeline's: the store is to show nothing of the tables and options of earlier runs."""

    @property
    def name(self) -> str:
        return str(self.file) if self.file else "the table of labels"

    @property
    def origin(self) -> str:
        return "file" if self.file else "python"

    def match(
        self,
        paths: Collection[str],
        source: Location | None = None,
        earlier: Collection[str] = (),
        *,
        all_rows: bool = False,
    ) -> dict[str, Row]:
        """Each named image's row. Whatever would need a guess is an error.

        With `all_rows`, so is a row that names no image. `earlier` are paths that images have had,
        which an older file may still use.
        """
        named = images_named(self.rows, self.file, source, paths, earlier)
        found: dict[str, Row] = {}
        unmatched, faults = [], []
        for row, matches in zip(self.rows, named, strict=True):
            if not matches:
                unmatched.append(f"row {row.number}: {row.path.strip()!r}")
            elif len(matches) > 1:
                fits = some(matches, 3)
                faults.append(f"row {row.number}: {row.path!r} fits {fits}; give its folder")
            elif (path := matches[0]) not in found or not found[path].label:
                found[path] = row
            elif row.label not in ("", found[path].label):
                faults.append(
                    f"row {row.number}: {path} is {row.label!r} here and "
                    f"{found[path].label!r} in row {found[path].number}; keep one"
                )
        if faults:
            raise FeatxError(f"Rows of {self.name} are ambiguous:\n  " + some(faults, 10, "\n  "))
        if all_rows and unmatched:
            raise FeatxError(f"Nothing was changed, as no image was found for {some(unmatched)}.")
        if not found:
            raise FeatxError(
                f"No row of {self.name} names one of the images ({some(unmatched, 3) or 'no rows'})"
                f". Write paths relative to the image folder, like {min(paths, default='a.jpg')!r}."
            )
        if unmatched:
            heading = f"No image was found for {counted(len(unmatched), 'row')} of {self.name}:"
            note(f"{heading}\n  " + some(unmatched, 20, "\n  "))
        _note_similar_labels({row.label for row in found.values()})
        return found


def label_table(
    labels: "Labels | None", path_column: str | None = None, label_column: str | None = None
) -> LabelTable | None:
    if labels is None or isinstance(labels, LabelTable):
        return labels
    named = Columns(path_column, label_column)
    if isinstance(labels, str | os.PathLike):
        file = Path(labels).expanduser()
        return LabelTable(labelled_rows(read_grid(file, named), named), file)
    pandas = sys.modules.get("pandas")  # whoever holds a DataFrame has imported it
    if pandas and isinstance(labels, pandas.DataFrame):
        return LabelTable(labelled_rows(grid_from_frame("The DataFrame", labels), named))
    if pandas and isinstance(labels, pandas.Series):
        if labels.index.dtype.kind in "iu" and labels.index.name is None:  # 7 would match 7.jpg
            raise FeatxError(
                "The Series is indexed by row number. Index it by path, as in "
                "frame.set_index('path')['label'], or give the whole DataFrame."
            )
        return _pair_table(with_none_for_gaps(labels).items())
    if isinstance(labels, Mapping):
        return _pair_table(labels.items())
    raise FeatxError(
        "Labels are a file, a dict from path to label, a Series indexed by path or a DataFrame "
        f"with the columns path and label. These are of type {type(labels).__name__}."
    )


def label_of(value: Any) -> str:
    """A Python value as a class name."""
    if getattr(value, "ndim", None) == 0:  # NumPy's and torch's scalars
        value = value.item()
    if isinstance(value, Collection) and not isinstance(value, str | bytes):
        raise FeatxError(f"A label is one name or number, not {value!r}.")
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return ""
    return given_label(cell_text(value))


def _pair_table(pairs: Any) -> LabelTable:
    table = LabelTable(
        [
            Row(number, as_text(cell_text(path)), label_of(label), {})
            for number, (path, label) in enumerate(pairs, 1)
        ]
    )
    require_classes(table.name, (row.label for row in table.rows))
    return table


def _note_similar_labels(labels: set[str]) -> None:
    spellings = defaultdict(list)
    for label in sorted(labels):
        spellings[label.casefold()].append(repr(label))
    if alike := [" and ".join(names) for names in spellings.values() if len(names) > 1]:
        note(f"These labels differ only in letter case, and count as two classes: {some(alike)}.")
    lists = (
        one for one in sorted(labels) if labels.intersection(re.split("[|;]", one)) - {one, ""}
    )
    if combined := some(map(repr, lists), 3):
        note(f"{ONE_CLASS}, so each of these is a class of its own: {combined}.")
