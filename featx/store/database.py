"""The SQLite database inside a store: its connections, its version and its errors."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote
from weakref import WeakSet

from featx.errors import FeatxError, check_version, command
from featx.files import stamp
from featx.store.schema import APPLICATION_ID, FORMAT_1, FORMAT_VERSION, migrate

FILE_NAME = "store.sqlite"
# SQLite raises these on a file system that lacks the locks or the shared memory of WAL mode.
# SQLITE_IOERR_SHMSIZE is absent because a full disk causes it.
_WAL_ERROR_NAMES = {
    "SQLITE_IOERR_CHECKRESERVEDLOCK",
    "SQLITE_IOERR_LOCK",
    "SQLITE_IOERR_RDLOCK",
    "SQLITE_IOERR_SHMLOCK",
    "SQLITE_IOERR_SHMMAP",
    "SQLITE_IOERR_SHMOPEN",
    "SQLITE_IOERR_UNLOCK",
    "SQLITE_PROTOCOL",
}
_NETWORK_DISK_ADVICE = (
    "SQLite's write-ahead log (WAL) needs file locks and shared memory, which a network disk (NFS, "
    "SMB) may lack. If the store is on one, move it to a local disk; the images can stay."
)


class CannotUse(FeatxError):
    """The disk is full or read-only, or the store is busy."""


def is_store(folder: object) -> bool:
    return isinstance(folder, str | os.PathLike) and Path(folder, FILE_NAME).expanduser().is_file()


def create(folder: Path) -> None:
    folder.mkdir()
    with explained(folder), closing(sqlite3.connect(folder / FILE_NAME)) as connection:
        connection.executescript(FORMAT_1)


def damaged(folder: Path, cause: object) -> FeatxError:
    return FeatxError(
        f"The store {folder} is damaged ({cause}). Restore it from a backup, or extract the "
        "images again into a new store."
    )


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        error_name = getattr(error, "sqlite_errorname", "_")
        kind = "".join(error_name.split("_")[1:2])
        if kind in ("CORRUPT", "NOTADB"):
            raise damaged(folder, error) from None
        if error_name in _WAL_ERROR_NAMES:
            raise CannotUse(
                f"Cannot use the store {folder}: {error} ({error_name}). {_NETWORK_DISK_ADVICE}"
            ) from None
        if kind == "BUSY":  # also SQLite's code for ENOLCK, which NFS gives without a lock service
            raise CannotUse(
                f"Cannot use the store {folder}: {error}. If another process is writing to it, "
                f"run the command again when that ends. {_NETWORK_DISK_ADVICE}"
            ) from None
        if kind in ("FULL", "IOERR", "READONLY", "CANTOPEN"):
            raise CannotUse(
                f"Cannot use the store {folder}: {error}. Check that its disk has free space and "
                "that you may write there, then run the command again. Finished work is kept."
            ) from None
        raise


def sqlite_uri(file: PurePath) -> str:
    """`as_uri` makes a UNC path's server the URI's authority, which SQLite refuses."""
    return f"file:///{quote(os.fsencode(file.as_posix().removeprefix('/')), safe='/:')}"


class _Connection(sqlite3.Connection):
    frozen = False
    stamps: list[int | None] | None = None
    """The files as they were, where SQLite itself would not notice that they have changed."""

    def __del__(self) -> None:
        self.close()


class Database:
    """Each thread gets a connection of its own."""

    def __init__(self, folder: Path) -> None:
        if not is_store(folder):
            state = "is not a featx store" if folder.exists() else "does not exist"
            raise FeatxError(
                f"{folder} {state}. Make a store with {command('extract', 'SOURCE', 'STORE')}."
            )
        self.folder = folder
        self._file = (folder / FILE_NAME).resolve()
        self._local = threading.local()
        self._open: WeakSet[_Connection] = WeakSet()
        self._unflushed = False
        self._unwritable: FeatxError | None = None
        if self.value("PRAGMA application_id") != APPLICATION_ID:
            raise damaged(folder, f"{FILE_NAME} is not featx's database")
        version = self.value("PRAGMA user_version")
        check_version(folder, "store", version, FORMAT_VERSION)
        if version < FORMAT_VERSION:
            self._migrate()

    def _migrate(self) -> None:
        try:
            with self.transaction(write=True, durable=True) as connection:
                migrate(connection, in_memory=False)
        except CannotUse as error:
            self.close()
            self._unwritable = error

    @property
    def connection(self) -> _Connection:
        connection = getattr(self._local, "connection", None)
        if connection is None or (not connection.in_transaction and self._is_stale(connection)):
            connection = self._local.connection = self._connect()
        return connection

    def _connect(self) -> _Connection:
        # Where nobody can make the write-ahead log's files, SQLite must not look for them.
        is_read_only = not os.access(self._file.parent, os.W_OK)
        stamps = self._stamps()
        frozen = is_read_only and stamps[1] is None
        connection = sqlite3.connect(
            f"{sqlite_uri(self._file)}?{'immutable=1' if frozen else 'mode=rw'}",
            uri=True,
            timeout=60,
            isolation_level=None,
            check_same_thread=False,
            factory=_Connection,
        )
        connection.frozen, connection.stamps = (
            frozen,
            stamps if frozen or self._unwritable else None,
        )
        connection.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = NORMAL")
        if self._unwritable:
            connection.executescript("PRAGMA temp_store = MEMORY; BEGIN")
            migrate(connection, in_memory=True)
            connection.commit()
        self._open.add(connection)
        return connection

    def _stamps(self) -> list[int | None]:
        """Of the database and of its log."""
        stamps: list[int | None] = [None, None]
        for at, file in enumerate([self._file, Path(f"{self._file}-wal")]):
            with suppress(FileNotFoundError):
                stamps[at] = stamp(file.stat())
        return stamps

    def _is_stale(self, connection: _Connection) -> bool:
        return connection.stamps is not None and connection.stamps != self._stamps()

    def _require_unchanged(self, connection: _Connection) -> None:
        """A frozen connection takes no lock, so it may have read parts of two states."""
        if connection.frozen and connection.stamps and connection.stamps[0] != self._stamps()[0]:
            raise CannotUse(
                f"The store {self.folder} was updated while it was being read. Try again."
            ) from None

    def close(self) -> None:
        """Only when no other thread is using the store."""
        for connection in list(self._open):
            connection.close()
        self._local = threading.local()

    def flush(self) -> None:
        """Copy the log into the database file, as far as readers allow, so that it stands alone."""
        self._unflushed = False
        with suppress(CannotUse):
            busy, logged, copied = self.rows("PRAGMA wal_checkpoint(PASSIVE)")[0]
            if busy or copied < logged:
                self._unflushed = True  # whoever ends a transaction next tries again

    def rows(self, sql: str, *values: object) -> list[Any]:
        with explained(self.folder):
            return self.connection.execute(sql, values).fetchall()

    def column(self, sql: str, *values: object) -> list[Any]:
        with explained(self.folder):
            return [row[0] for row in self.connection.execute(sql, values)]

    def value(self, sql: str, *values: object) -> Any:
        return next(iter(self.column(sql, *values)), None)

    def insert(self, into: str, rows: Sequence[Sequence[object]]) -> None:
        """A batch of rows in one statement: `executemany` would wait for the GIL after each."""
        if rows:
            row = f"({', '.join('?' * len(rows[0]))})"
            self.rows(f"{into} VALUES {', '.join([row] * len(rows))}", *chain.from_iterable(rows))

    def get(self, key: str, default: Any = None) -> Any:
        text = self.value("SELECT value FROM meta WHERE key = ?", key)
        return default if text is None else json.loads(text)

    def set(self, **values: object) -> None:
        for key, value in values.items():
            if self.get(key) != value:
                self.rows("REPLACE INTO meta VALUES (?, ?)", key, json.dumps(value))

    @contextmanager
    def transaction(
        self, *, write: bool = False, durable: bool = False
    ) -> Iterator[sqlite3.Connection]:
        """Reads inside see one state of the store. Writes inside happen together or not at all.

        `durable` ones also outlast a power cut: a vector can be made again, and a label cannot.
        """
        if write and self._unwritable:
            raise self._unwritable
        with explained(self.folder):
            connection = self.connection
            if connection.in_transaction:
                yield connection
                return
            if write:
                connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            try:
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield connection
                connection.commit()
            finally:
                connection.rollback()
                self._require_unchanged(connection)
            if durable or self._unflushed:
                self.flush()
