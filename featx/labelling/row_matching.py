"""Which images a table's rows can mean, given where its file lies and what it is called."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from featx.console import note
from featx.images.find import as_text
from featx.images.path_matching import PathMatcher
from featx.images.remote import Location
from featx.labelling.columns import Row
from featx.labelling.folders import Layout
from featx.labelling.roles import split_named, stated_split

_HINTS = {
    "train": re.compile("train", re.I),
    "test": re.compile("(?<!la)test|submission|solution|answer", re.I),
    "val": re.compile("^val", re.I),
}


def images_named(
    rows: Sequence[Row],
    file: Path | None,
    source: Location | None,
    paths: Collection[str],
    earlier: Collection[str],
) -> list[list[str]]:
    """For each row, the images that it fits best: none, one, or several if it is ambiguous."""
    current = set(paths)
    matcher = PathMatcher(
        current.union(earlier), source.name if source else "", (row.path for row in rows)
    )
    own_folder, found = _own_folder(file, source), []
    for row in rows:
        matches = matcher.match(row.path, own_folder) if row.path.strip() else []
        found.append([path for path in matches if path in current] or matches)
    if file is None or (not own_folder and all(len(matches) < 2 for matches in found)):
        return found
    return _within_splits(rows, found, file, own_folder, Layout().over(current))


def _own_folder(file: Path | None, source: Location | None) -> str:
    """Where the file lies within the source, or ""."""
    folder = file.parent.resolve() if file else None
    if folder and isinstance(source, Path) and source.resolve() in folder.parents:
        return as_text(folder.relative_to(source.resolve()).as_posix())
    return ""


def _within_splits(
    rows: Sequence[Row], found: list[list[str]], file: Path, own_folder: str, layout: Layout
) -> list[list[str]]:
    """Where `train/1.jpg` and `test/1.jpg` both exist, a bare name means one split's image."""
    lies_in = layout.split(f"{own_folder}/{file.name}")
    has_namesakes = any(len(set(map(layout.split, matches))) > 1 for matches in found)
    if not has_namesakes and not lies_in:
        return found
    hinted = next((split for split, hint in _HINTS.items() if hint.search(file.stem)), "")
    of_file = split_named(file.stem) or lies_in or hinted or "train"
    if not lies_in and not all(stated_split(row.columns) for row in rows):
        note(f"Several splits have images of the same names. {file.name} is taken for {of_file}.")
    narrowed = []
    for row, matches in zip(rows, found, strict=True):
        is_scored = row.columns.get("usage") in ("Public", "Private")  # on Kaggle's leaderboards
        split = "test" if is_scored else stated_split(row.columns) or of_file
        inside = [path for path in matches if layout.split(path) == split]
        # A row whose own image is absent must not label its namesake in another split.
        is_stray = (
            len(matches) == 1 and layout.split(matches[0]) and not re.search(r"[/\\]", row.path)
        )
        narrowed.append(inside or ([] if is_stray else matches))
    return narrowed
