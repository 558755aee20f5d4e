"""Read a store."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featx.arguments import checked
from featx.arrays import Floats, Ints, Pixels, gather
from featx.files import PathLike
from featx.images.find import Found
from featx.images.remote import Location, recalled
from featx.images.view import THUMBNAIL_SIZE
from featx.labelling.folders import Layout
from featx.labelling.records import Appearance
from featx.labelling.roles import stated_split
from featx.models.spec import FeatureSpec
from featx.store.database import Database, damaged

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Listing:
    """The images in order of path. Text arrays hold Python strings; "" means none."""

    paths: NDArray[Any]
    labels: NDArray[Any]
    splits: NDArray[Any]
    vector_ids: Ints
    """Which vector each image has. Exact copies share one."""

    def labels_by_path(self) -> dict[str, str]:
        return dict(zip(self.paths, self.labels, strict=True))

    def only(self, chosen: NDArray[Any]) -> "Listing":
        return Listing(*(column[chosen] for column in vars(self).values()))


class Original(NamedTuple):
    """An image's file, and what it held when it was extracted."""

    file: Location | None
    digest: bytes
    stamp: int
    capture_time: str | None


@lru_cache(maxsize=1024)
def _stated_split(columns: str) -> str:
    return stated_split(json.loads(columns))


def _having(label: str | None) -> str:
    return "files WHERE content NOTNULL AND ? ISNULL" if label is None else "images WHERE label = ?"


def checksums(rows: NDArray[Any]) -> Ints:
    """A sum over each row's bytes. SQLite checks its own structure, but not the values in it."""
    return rows.view("<u4").sum(axis=1, dtype=np.uint32)


@dataclass(frozen=True)
class StoredRows:
    """A matrix whose rows are read from the store when they are indexed."""

    database: Database
    table: str
    vector_ids: Ints
    width: int
    dtype: str

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.vector_ids), self.width

    def __getitem__(self, positions: Any) -> NDArray[Any]:
        wanted = self.vector_ids[positions].tolist()
        found = self.database.rows(
            f"SELECT checksum, data FROM json_each(?) AS wanted CROSS JOIN {self.table} AS stored "
            "ON stored.id = wanted.value",
            json.dumps(wanted),
        )
        try:
            data = bytearray().join([row[1] for row in found])
            rows = np.frombuffer(data, self.dtype).reshape(len(wanted), self.width)
            if checksums(rows).tolist() == [row[0] for row in found]:
                return rows
        except (ValueError, TypeError):
            pass
        raise damaged(self.database.folder, f"some of its {self.table} are missing or altered")


class Store:
    """A folder that holds each image's feature vector, path and label.

    `extract` and `import_` make one. Every function that takes a store also takes its path.
    `len(store)` is the number of images.

    Parameters
    ----------
    path
        The store's folder.

    Examples
    --------
    >>> store = featx.Store("photos.featx")
    >>> store.features().shape == (len(store), 4096)
    True
    """

    @checked
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        self._database = Database(self.path)
        self.path = self.path.resolve()

    @classmethod
    def of(cls, store: "Store | PathLike") -> "Store":
        return store if isinstance(store, Store) else cls(store)

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Store, (self.path,)

    def __len__(self) -> int:
        return self._database.value("SELECT count(*) FROM files WHERE content IS NOT NULL")

    def features(self) -> Floats:
        """The raw activations.

        Returns
        -------
        numpy.ndarray
            float32, shaped (images, dimensions), in the order of `to_frame`. Above 1 GB the array
            lives in a scratch file.

        Examples
        --------
        >>> store.features().dtype
        dtype('float32')
        """
        with self.consistent():
            return gather(self.vectors(self.listing().vector_ids))

    def to_frame(self) -> "pd.DataFrame":
        """The images, in order of path.

        Returns
        -------
        pandas.DataFrame
            Columns `path`, `label` and `split`, with "" for none.

        Examples
        --------
        >>> list(store.to_frame().columns)
        ['path', 'label', 'split']
        """
        import pandas as pd

        images = self.listing()
        return pd.DataFrame({"path": images.paths, "label": images.labels, "split": images.splits})

    def consistent(self) -> AbstractContextManager[object]:
        """Within this block the store looks unchanged, whatever another process writes."""
        return self._database.transaction()

    @property
    def is_held_still(self) -> bool:
        """Whether this thread is within `consistent`."""
        return self._database.connection.in_transaction

    def expect_scattered_reads(self) -> None:
        """Map the file, which saves a system call a page. A single pass would gain nothing."""
        self._database.rows(f"PRAGMA mmap_size = {2**31}")

    @property
    def spec(self) -> FeatureSpec:
        return FeatureSpec.from_json(self._database.get("settings"))

    @property
    def dimensions(self) -> int:
        return math.prod(self.spec.shape)

    @property
    def generation(self) -> str:
        """Changes when all the vectors are replaced."""
        return self._database.get("generation")

    @property
    def revision(self) -> str:
        """Changes when any image or vector does."""
        return self._database.get("revision")

    @property
    def labels_revision(self) -> int | None:
        """Changes when labels do although no image has."""
        return self._database.value("SELECT max(id) FROM changes")

    @property
    def complete(self) -> bool:
        return not self._database.get("unfinished")

    @property
    def index_file(self) -> Path:
        return self.path / "index.safetensors"

    @property
    def layout(self) -> Layout:
        return Layout(**self._database.get("layout", {}))

    @property
    def format_version(self) -> int:
        return self._database.value("PRAGMA user_version")

    @property
    def precisions(self) -> list[str]:
        return self._database.get("precisions", [])

    @property
    def taught_on(self) -> set[str]:
        """As the weights' `TrainingRecord` had it, since their file may move or change."""
        return set(self._database.get("taught_on", []))

    @property
    def source(self) -> Location | None:
        """Where the images are, or were last. None for imported vectors."""
        return recalled(self._database.get("source", []), self.path)

    @property
    def exclude(self) -> list[str]:
        return self._database.get("exclude", [])

    @property
    def source_name(self) -> str:
        return self.source.name if self.source else ""

    def listing(self) -> Listing:
        rows = self._database.rows(
            "SELECT path, label, split, content, iif(split = '', columns, NULL) FROM images "
            "ORDER BY path"
        )
        paths, labels, splits, contents, columns = np.array(rows, object).reshape(-1, 5).T
        for at in np.flatnonzero(columns):
            splits[at] = _stated_split(columns[at])
        return Listing(paths, labels, splits, contents.astype(np.int64))

    def label_counts(self) -> dict[str, int]:
        return dict(self._database.rows("SELECT label, count(*) FROM images GROUP BY label"))

    def paths(self, label: str | None, offset: int, limit: int) -> list[str]:
        """A run of the paths that have `label`, or of all of them."""
        run = f"SELECT path FROM {_having(label)} ORDER BY path LIMIT ? OFFSET ?"
        return self._database.column(run, label, limit, offset)

    def count(self, label: str | None, before: str | None = None) -> int:
        """Of the same paths, or of those that come `before` one."""
        rows = f"{_having(label)} AND coalesce(path < ?, 1)"
        return self._database.value(f"SELECT count(*) FROM {rows}", label, before)

    def vector_ids_at(self, paths: Iterable[str]) -> dict[str, int]:
        """For each of these paths that is an image."""
        rows = self._database.rows(
            "SELECT path, content FROM files "
            "WHERE content NOTNULL AND path IN (SELECT value FROM json_each(?))",
            json.dumps(list(paths)),
        )
        return dict(rows)

    def label_columns(self) -> dict[str, dict[str, str]]:
        """For each image, the other cells of its rows in labels files."""
        rows = self._database.rows("SELECT path, columns FROM images WHERE columns IS NOT NULL")
        return {path: json.loads(columns) for path, columns in rows}

    def vector_ids(self, after: int = 0) -> Ints:
        """The ids of all vectors. They only ever grow, so `after` gives the newer ones."""
        ids = self._database.column("SELECT id FROM contents WHERE id > ? ORDER BY id", after)
        return np.array(ids, np.int64)

    def in_use(self, vector_ids: Ints) -> Ints:
        """Those of these ids that some image has, in order of path."""
        ids = self._database.column(
            "SELECT content FROM files WHERE content IN (SELECT value FROM json_each(?)) "
            "GROUP BY content ORDER BY min(path)",
            json.dumps(vector_ids.tolist()),
        )
        return np.array(ids, np.int64)

    def vectors(self, vector_ids: Sequence[int] | Ints) -> StoredRows:
        return StoredRows(self._database, "vectors", np.asarray(vector_ids), self.dimensions, "<f4")

    def thumbnails(self, vector_ids: Sequence[int] | Ints) -> StoredRows | None:
        """Flattened 32×32 RGB pixels, or None for imported vectors."""
        return self._thumbnails(vector_ids) if self._database.get("source") else None

    def _thumbnails(self, vector_ids: Sequence[int] | Ints) -> StoredRows:
        width = THUMBNAIL_SIZE**2 * 3
        return StoredRows(self._database, "thumbnails", np.asarray(vector_ids), width, "u1")

    def thumbnails_beside(self, path: str) -> Pixels:
        """Those of the files just before and after this one."""
        others = {
            vector_id
            for side in ("< ? ORDER BY path DESC", "> ? ORDER BY path")
            for vector_id in self._database.column(
                f"SELECT content FROM files WHERE content NOTNULL AND path {side} LIMIT 12", path
            )
        }
        return self._thumbnails(sorted(others))[:]

    def appearance(self, vector_id: int) -> Appearance:
        time = self._database.value("SELECT time FROM capture_times WHERE id = ?", vector_id)
        return Appearance(self._thumbnails([vector_id])[:][0], time)

    def vector_id_with(self, digest: bytes) -> int | None:
        return self.vector_ids_with([digest]).get(digest)

    def vector_ids_with(self, digests: Sequence[bytes]) -> dict[bytes, int]:
        """For a batch of digests. Those that the store lacks are left out."""
        wanted = ", ".join("?" * len(digests))
        sql = f"SELECT digest, id FROM contents WHERE digest IN ({wanted})"
        return dict(self._database.rows(sql, *digests))

    def vector_id_of(self, path: str) -> int | None:
        return self._database.value("SELECT content FROM files WHERE path = ?", path)

    def images_with(self, vector_ids: Iterable[int]) -> dict[int, list[tuple[str, str]]]:
        """The path and label of each image that has one of these vectors."""
        images = defaultdict(list)
        for content, path, label in self._database.rows(
            "SELECT content, path, label FROM images "
            "WHERE content IN (SELECT value FROM json_each(?)) ORDER BY path",
            json.dumps(list(vector_ids)),
        ):
            images[content].append((path, label))
        return images

    def file_of(self, path: str) -> Location | None:
        """The file behind one of the store's images. It may be gone by now."""
        return next((original.file for original in self.originals([path])), None)

    def originals(self, paths: Iterable[str]) -> list[Original]:
        """For each of these paths that is an image."""
        source = self.source
        rows = self._database.rows(
            "SELECT files.path, raw, digest, stamp, time FROM json_each(?) AS wanted "
            "CROSS JOIN files ON files.path = wanted.value "
            "CROSS JOIN contents ON contents.id = content "
            "LEFT JOIN capture_times ON capture_times.id = content",
            json.dumps(list(paths)),
        )
        return [
            Original(source and Found(path, raw, 0).file(source), *facts)
            for path, raw, *facts in rows
        ]

    def skipped(self) -> list[dict[str, str]]:
        rows = self._database.rows(
            "SELECT path, problem FROM files WHERE problem NOTNULL ORDER BY path"
        )
        return [{"path": path, "reason": reason} for path, reason in rows]

    def flush(self) -> None:
        """Move recent writes from SQLite's log into the database file."""
        self._database.flush()
