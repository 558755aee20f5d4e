"""Create a store, take its lock, and add vectors."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featx.arrays import Floats, Pixels
from featx.errors import FeatxError
from featx.files import atomic, remove
from featx.images.find import Found
from featx.images.view import PILLOW_THUMBNAIL, THUMBNAIL, View
from featx.labelling.folders import Layout
from featx.labelling.records import Change, LabelState, Picture
from featx.models.catalogue import taught_marks
from featx.models.spec import FeatureSpec
from featx.store import database
from featx.store.labels import LabelHistory, set_layout
from featx.store.locking import locked
from featx.store.movements import drop_files, note_previous, remember_pictures
from featx.store.reading import Store, checksums

_ROWS_AT_ONCE = 64


class Entry(NamedTuple):
    """What became of one file. A digest without a vector means that the store has it already."""

    file: Found
    digest: bytes | None = None
    vector: Floats | None = None
    thumbnail: Pixels | None = None
    problem: str | None = None
    keeps_vector: bool = False
    """The file is there but could not be read this time, so what the store has of it stands."""
    file_id: int | None = None
    capture_time: str | None = None


def existing_store(folder: Path) -> Store | None:
    """The store at `folder`, or None if one can be made there."""
    if database.is_store(folder):
        return Store(folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FeatxError(f"{folder} exists and is not a featx store. Choose another name.")
    return None


def create_store(folder: Path, spec: FeatureSpec) -> Store:
    try:
        with _new_store(folder, spec):
            pass
    except OSError:
        if not database.is_store(folder):  # else another process has just made it
            raise
    return Store(folder)


def delete_store(store: Store) -> None:
    """For a store that the same command created, and that has no image."""
    store._database.close()
    remove(store.path)


def reset(store: Store, spec: FeatureSpec) -> None:
    """Drop every vector, for another model's. Labels stay."""
    with store._database.transaction(write=True) as connection:
        drop_files(store, "1")
        if store.source:
            remember_pictures(store)
        else:  # imported vectors say nothing of their files, so each label waits at its path
            connection.execute("UPDATE pictures SET digest = NULL")
        for table in ("vectors", "thumbnails", "capture_times", "contents"):
            connection.execute(f"DELETE FROM {table}")
        store._database.set(
            settings=spec.to_json(),
            taught_on=taught_marks(spec.weights),
            generation=_token(),
            precisions=[],
            int8_verdict=None,
            unfinished=True,
        )
        mark_changed(store)


def get_thumbnail_view(store: Store) -> View:
    """A store keeps its resizer, as labels follow an edit of metadata by equal thumbnails."""
    return THUMBNAIL if store._database.get("simd_thumbnails") else PILLOW_THUMBNAIL


def mark_changed(store: Store) -> None:
    store._database.set(revision=_token())


def add(store: Store, entries: Sequence[Entry]) -> None:
    with store._database.transaction(write=True):
        layout = store.layout
        describe_directory = cache(lambda prefix: (layout.label(prefix), layout.split(prefix)))
        note_previous(store, [entry.file.path for entry in entries])
        for start in range(0, len(entries), _ROWS_AT_ONCE):
            batch, rows = entries[start : start + _ROWS_AT_ONCE], []
            for entry, stored in zip(batch, _vector_ids(store, batch), strict=True):
                path = entry.file.path
                vector_id = store.vector_id_of(path) if entry.keeps_vector else stored
                folder_says = describe_directory(path[: path.rfind("/") + 1])
                rows.append((*entry.file, vector_id, entry.problem, *folder_says, entry.file_id))
            store._database.insert("REPLACE INTO files", rows)
        mark_changed(store)


def _vector_ids(store: Store, entries: Sequence[Entry]) -> list[int | None]:
    """The stored vector of each entry's bytes, added now if they are new."""
    ids = store.vector_ids_with([entry.digest for entry in entries if entry.digest])
    new: dict[bytes, Entry] = {}
    for entry in entries:
        if entry.digest and entry.digest not in ids and entry.vector is not None:
            new.setdefault(entry.digest, entry)
    insert = store._database.insert
    insert("INSERT INTO contents (digest)", [[digest] for digest in new])
    # The rows of one statement get consecutive ids.
    first = store._database.value("SELECT last_insert_rowid()") - len(new) + 1
    added = dict(enumerate(new.values(), first))
    _add_rows(store, "vectors", {one: entry.vector for one, entry in added.items()}, "<f4")
    _add_rows(store, "thumbnails", {one: entry.thumbnail for one, entry in added.items()}, "u1")
    times = [(one, entry.capture_time) for one, entry in added.items() if entry.capture_time]
    insert("INSERT INTO capture_times", times)
    ids |= dict(zip(new, added, strict=True))
    return [ids.get(entry.digest or b"") for entry in entries]


def replace_vector(store: Store, vector_id: int, entry: Entry) -> None:
    """Call within a write transaction. The bytes are the same, so labels stay where they are."""
    execute = store._database.connection.execute
    execute("DELETE FROM contents WHERE id = ?", [vector_id])
    [new_id] = _vector_ids(store, [entry])
    execute("UPDATE files SET content = ? WHERE content = ?", (new_id, vector_id))
    mark_changed(store)


def import_store(
    folder: Path,
    spec: FeatureSpec,
    paths: Sequence[str],
    names: Sequence[str],
    vector_blocks: Iterable[Floats],
) -> Store:
    """A store of vectors made elsewhere. It takes the place of any store at `folder` once whole."""
    old = existing_store(folder)
    with _new_store(folder, spec) if old is None else _emptied(old, spec) as store:
        set_layout(store, Layout(names_classes=False).over(paths))
        remaining = iter(paths)
        for block in vector_blocks:
            entries = [
                Entry(Found(path, None, 0), hashlib.sha256(vector.data).digest(), vector)
                for vector, path in zip(block, remaining, strict=False)
            ]
            add(store, entries)
        store._database.rows("DELETE FROM previous_files")
        change, history = Change("file", "import"), LabelHistory(store)
        for path, name in zip(paths, names, strict=True):
            if name:
                change.set(Picture(None, path, False, "", LabelState()), LabelState(name, "file"))
        with history.editing():
            history.commit(change)
        store._database.set(precisions=["float32"], unfinished=False)
    return Store(folder)


@contextmanager
def _emptied(store: Store, spec: FeatureSpec) -> Iterator[Store]:
    """In one transaction and in the same folder, as Windows will not remove one that is in use."""
    with locked(store):
        with store._database.transaction(write=True, durable=True) as connection:
            tables = (
                "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
            )
            for table in store._database.column(tables):
                connection.execute(f"DELETE FROM {table}")
            reset(store, spec)
            yield store
        store.index_file.unlink(missing_ok=True)


@contextmanager
def _new_store(folder: Path, spec: FeatureSpec) -> Iterator[Store]:
    with atomic(folder) as partial:
        database.create(partial)
        store = Store(partial)
        try:
            reset(store, spec)
            store._database.set(simd_thumbnails=True)
            yield store
            store._database.rows("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            store._database.close()
        if folder.is_dir():
            folder.resolve().rmdir()  # Windows cannot rename over an empty folder


def _add_rows(store: Store, table: str, arrays: dict[int, NDArray[Any] | None], dtype: str) -> None:
    if present := {one: array for one, array in arrays.items() if array is not None}:
        values = np.array(list(present.values()), dtype).reshape(len(present), -1)
        blobs = (row.data for row in values)
        rows = zip(present, checksums(values).tolist(), blobs, strict=True)
        store._database.insert(f"INSERT INTO {table}", list(rows))


def _token() -> str:
    return os.urandom(8).hex()
