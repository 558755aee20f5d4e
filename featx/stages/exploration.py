"""`duplicates`, `cluster` and `suggest`: what a store can tell without labels."""

from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd

from featx.analysis.clusters import cluster_table, spread
from featx.analysis.copies import duplicate_table
from featx.analysis.maps import map_table
from featx.analysis.snapshot import Snapshot
from featx.analysis.suggestions import suggestion_table
from featx.arguments import checked
from featx.console import counted, note
from featx.errors import require_at_least
from featx.files import PathLike, check_output
from featx.labelling.tables import Labels, LabelTable, label_table
from featx.report.sheets import Tile, check_sheet, save_sheet
from featx.stages.inspection import note_if_moved
from featx.stages.snapshots import open_snapshot
from featx.store import Store


@checked
def duplicates(
    store: Store | PathLike,
    *,
    near: bool = False,
    sheet: PathLike | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Find exact, resized and recompressed copies, and say which to keep.

    Parameters
    ----------
    store
        A store or its path.
    near
        Also mirrored, turned, cropped, brightened and greyed copies.
    sheet
        A .png or .jpg file to draw them in.
    overwrite
        Replace a file that featx did not write.

    Returns
    -------
    pandas.DataFrame
        Columns `group`, `path`, `similarity`, `keep` and `detail`. Each group starts with the best
        image to keep, and `similarity` is the cosine to it. `detail` says why it is the best, or
        how a copy differs. A copy that the files could not confirm is to be kept too.

    Examples
    --------
    >>> list(featx.duplicates(store, sheet="copies.png").columns)
    ['group', 'path', 'similarity', 'keep', 'detail']
    """
    with _open(store, sheet, overwrite) as snapshot:
        table = duplicate_table(snapshot, near=near)
        groups = table["group"].nunique()
        note(f"Found {counted(groups, 'group')} of copies, with {counted(len(table), 'image')}.")
        if near and not snapshot.thumbnails:
            note("Imported vectors have no pixels, so edited copies are not looked for.")
        if sheet is None:
            note_if_moved(snapshot.store)
        if sheet is not None:
            rows = [
                [
                    Tile(row.path, f"{number}: {row.detail}", row.path, row.keep)
                    for row in copies.itertuples()
                ]
                for number, copies in table.groupby("group")
            ]
            save_sheet(snapshot.store, rows, sheet, overwrite)
    return table


@checked
def cluster(
    store: Store | PathLike,
    k: int | None = None,
    *,
    map: bool = False,
    sheet: PathLike | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Sort the images into clusters of similar ones, without labels.

    Parameters
    ----------
    store
        A store or its path.
    k
        How many clusters. By default, the number that separates the images best.
    map
        Add each image's place on a map, as `x` and `y` between 0 and 1.
    sheet
        A .png or .jpg file to draw them in.
    overwrite
        Replace a file that featx did not write.

    Returns
    -------
    pandas.DataFrame
        Columns `path` and `cluster`. Cluster 0 is the largest, and each starts with its most
        typical image.

    Examples
    --------
    >>> featx.cluster(store, k=3)["cluster"].nunique()
    3
    """
    require_at_least("k", 1 if k is None else k, 1)
    with _open(store, sheet, overwrite) as snapshot:
        table = cluster_table(snapshot, k)
        if sheet is not None:
            rows = [
                [Tile(path, f"{number} ({len(paths):,} images)", path) for path in spread(paths)]
                for number, paths in table.groupby("cluster")["path"]
            ]
            save_sheet(snapshot.store, rows, sheet, overwrite)
        return table.merge(map_table(snapshot), on="path") if map else table


@checked
def suggest(
    store: Store | PathLike,
    n: int = 20,
    *,
    labels: "Labels | None" = None,
    path_column: str | None = None,
    label_column: str | None = None,
    sheet: PathLike | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Pick the unlabelled images most worth labelling.

    Parameters
    ----------
    store
        A store or its path.
    n
        How many images.
    labels
        For this call alone, labels in place of the store's, as for `fit`.
    path_column, label_column
        The names of those columns in a file or a DataFrame, where featx cannot tell.
    sheet
        A .png or .jpg file to draw them in.
    overwrite
        Replace a file that featx did not write.

    Returns
    -------
    pandas.DataFrame
        Columns `path` and an empty `label`, the most useful first. Filled in, it is a table for
        `featx.labels(store, add=...)`.

    Examples
    --------
    >>> list(featx.suggest(store, 5).columns)
    ['path', 'label']
    """
    require_at_least("n", n, 1)
    with _open(store, sheet, overwrite, label_table(labels, path_column, label_column)) as snapshot:
        table = suggestion_table(snapshot, n)
        if table.empty:
            note("Every image has a label already.")
        if sheet is not None:
            tiles = [Tile(path, str(number), path) for number, path in enumerate(table["path"], 1)]
            lines = [tiles[start : start + 10] for start in range(0, len(tiles), 10)]
            save_sheet(snapshot.store, lines, sheet, overwrite)
    return table


@contextmanager
def _open(
    store: PathLike, sheet: PathLike | None, overwrite: bool, table: LabelTable | None = None
) -> Iterator[Snapshot]:
    with open_snapshot(store, table) as snapshot:
        if sheet is not None:
            check_sheet(check_output(sheet, overwrite))
            note_if_moved(snapshot.store)
        yield snapshot
