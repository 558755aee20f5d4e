"""Bring a store in line with a folder. The listing lives in SQLite, so memory stays flat."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from featx.images.find import Found
from featx.images.remote import Location, spellings
from featx.labelling.roles import infer_roles
from featx.models.spec import FeatureSpec
from featx.store import writing
from featx.store.labels import set_layout
from featx.store.movements import drop_files, follow_pictures
from featx.store.reading import Store


class Sync:
    """Use under `locked`: compare, `begin`, `add` the pending files, then `finish`."""

    def __init__(self, store: Store, found: Iterable[Found]) -> None:
        self.store, self._database = store, store._database
        with self._database.transaction() as connection:
            connection.execute("DROP TABLE IF EXISTS temp.found")
            connection.execute("CREATE TEMP TABLE found (path TEXT, raw BLOB, stamp INTEGER)")
            connection.executemany("INSERT INTO found VALUES (?, ?, ?)", found)
        self.lost_folder_labels = 0
        self._is_migrated = bool(self._database.value("SELECT 1 FROM unchecked_vectors LIMIT 1"))
        self.compare()
        if self._keep_what_is_out_of_reach():
            self.compare()

    def _keep_what_is_out_of_reach(self) -> bool:
        """The files in a folder that cannot be listed count as found, and as unchanged."""
        with self._database.transaction() as connection:
            # "0" is the character after "/".
            insert = connection.execute(
                "INSERT INTO found SELECT files.path, files.raw, files.stamp "
                "FROM pending CROSS JOIN files WHERE pending.stamp = 0 "
                "AND files.path > pending.path || '/' AND files.path < pending.path || '0'"
            )
            return insert.rowcount > 0

    def compare(self) -> None:
        with self._database.transaction() as connection:
            connection.execute("DROP TABLE IF EXISTS temp.pending")
            connection.execute(
                "CREATE TEMP TABLE pending AS "
                "SELECT found.*, files.path ISNULL AS new FROM found LEFT JOIN files USING (path) "
                "WHERE files.stamp IS NOT found.stamp OR found.stamp = 0 ORDER BY found.path"
            )
            self.pending_count, new = self._database.rows(
                "SELECT count(*), total(new) FROM pending"
            )[0]
            self.stored_count = self._database.value("SELECT count(*) FROM files")
            kept = self._database.value("SELECT count(*) FROM found") - int(new)
            self.gone_count = self.stored_count - kept
            self.changed_count = self.pending_count - int(new)

    @property
    def has_work(self) -> bool:
        changes = self.pending_count or self.gone_count
        return bool(changes or self._is_migrated or not self.store.complete)

    def found_paths(self) -> list[str]:
        return self._database.column("SELECT path FROM found")

    def changed(self, most: int) -> list[Found]:
        """An even sample of the stored images whose files have changed."""
        rows = self._database.rows(
            "SELECT path, pending.raw, pending.stamp FROM pending CROSS JOIN files USING (path) "
            "WHERE content NOTNULL"
        )
        return list(map(Found._make, rows[:: -(-len(rows) // most) or 1]))

    @property
    def fast(self) -> bool:
        return bool(self._database.get("fast"))

    @property
    def int8_is_faithful(self) -> bool | None:
        """None until it has been tried on this store's images."""
        return self._database.get("int8_verdict")

    @int8_is_faithful.setter
    def int8_is_faithful(self, value: bool | None) -> None:
        self._database.set(int8_verdict=value)

    @property
    def own_labels(self) -> list[int] | None:
        """The stamps of the data set's own labels files, while the store follows those."""
        return self._database.get("own_labels")

    @own_labels.setter
    def own_labels(self, stamps: list[int] | None) -> None:
        self._database.set(own_labels=stamps)

    @property
    def was_list(self) -> bool:
        """The last source was a list of files, and not a whole folder."""
        return bool(self._database.get("from_list"))

    @property
    def is_another_folder(self) -> bool:
        """As `begin` was told, in this run or in one that was killed."""
        return bool(self._database.get("another_folder"))

    def known_digests(self) -> Iterator[bytes]:
        with self._database.transaction() as connection:
            yield from (row[0] for row in connection.execute("SELECT digest FROM contents"))

    def pending(self, step: int = 1) -> Iterator[Found]:
        """The new and changed files, or every `step`th of them."""
        page = 1000 * step
        for start in range(0, self.pending_count, page):
            yield from map(
                Found._make,
                self._database.rows(
                    "SELECT path, raw, stamp FROM pending "
                    "WHERE rowid > ? AND rowid <= ? AND (rowid - 1) % ? = 0",
                    *(start, start + page, step),
                ),
            )

    def begin(
        self,
        source: Location,
        spec: FeatureSpec,
        *,
        fast: bool | None,
        exclude: list[str],
        is_list: bool,
        is_another_folder: bool,
    ) -> None:
        with self._database.transaction(write=True):
            if self.has_work:  # so that a store has its splits even if this run is killed
                self._infer_roles("found WHERE path GLOB '*.*' AND stamp != 0")
            self._database.set(
                source=spellings(source, self.store.path),
                settings=spec.to_json(),
                fast=self.fast if fast is None else bool(fast),
                another_folder=is_another_folder or self.is_another_folder,
                exclude=exclude,
                from_list=is_list,
                unfinished=self.has_work,
            )

    def _infer_roles(self, files: str) -> None:
        folders = f"SELECT rtrim(path, replace(path, '/', '')), count(*) FROM {files} GROUP BY 1"
        roles, layout = infer_roles(dict(self._database.rows(folders))), self.store.layout
        if roles != layout.roles:
            labelled = "SELECT count(*) FROM files WHERE content NOTNULL AND folder_label != ''"
            before = self._database.value(labelled)
            set_layout(self.store, replace(layout, roles=roles))
            self.lost_folder_labels += before - self._database.value(labelled)

    def add(self, entries: Sequence[writing.Entry], precision: str) -> None:
        with self._database.transaction(write=True):
            writing.add(self.store, entries)
            if any(entry.vector is not None for entry in entries):
                self._note_precision(precision)

    def _note_precision(self, precision: str) -> None:
        self._database.set(precisions=sorted({precision, *self.store.precisions}))

    def unchecked(self) -> list[tuple[int, Found]]:
        """The vectors from before a change to the decoder, each with one of its files."""
        rows = self._database.rows(
            "SELECT id, min(path), raw, stamp FROM unchecked_vectors "
            "JOIN files ON content = id GROUP BY id"
        )
        return [(row[0], Found._make(row[1:])) for row in rows]

    def renew(self, checked: Mapping[int, writing.Entry | None], precision: str) -> None:
        """Strike these vectors off, and replace those that come with an entry."""
        with self._database.transaction(write=True) as connection:
            for vector_id, entry in checked.items():
                if entry:
                    writing.replace_vector(self.store, vector_id, entry)
                    self._note_precision(precision)
                connection.execute("DELETE FROM unchecked_vectors WHERE id = ?", [vector_id])

    def any_readable(self) -> bool:
        return bool(
            self._database.value(
                "SELECT 1 FROM found CROSS JOIN files USING (path) WHERE content NOTNULL LIMIT 1"
            )
        )

    def finish(self) -> int:
        """Drop what is gone, and say how many labels followed their pictures.

        This comes last, so that a renamed file finds its vector.
        """
        followed = 0
        with self._database.transaction(write=True) as connection:
            if self.has_work:
                drop_files(self.store, "path NOT IN (SELECT path FROM found)")
                self._infer_roles("files WHERE content NOTNULL")
                followed = follow_pictures(self.store)
                connection.execute(
                    "DELETE FROM contents "
                    "WHERE NOT EXISTS (SELECT 1 FROM files WHERE content = contents.id)"
                )
                connection.execute(
                    "DELETE FROM unchecked_vectors WHERE id NOT IN (SELECT id FROM contents)"
                )
                writing.mark_changed(self.store)
            self._database.set(unfinished=False, another_folder=False)
        return followed
