"""The label history. Every label is written through `LabelHistory.commit`."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import NamedTuple

from featx.errors import FeatxError, some
from featx.labelling.folders import Layout
from featx.labelling.records import Change, LabelState, Ledger, Picture
from featx.store.reading import Store

IS_AWAY = """NOT EXISTS (
    SELECT 1 FROM files JOIN contents ON contents.id = content
    WHERE files.path = pictures.path AND contents.digest = pictures.digest
)"""
_STATE = ", ".join(f"version.{name}" for name in LabelState._fields)
_PRESENT = f"""
SELECT images.picture, images.path, 0, folder_label, {_STATE}
FROM images LEFT JOIN label_versions AS version USING (picture, change)
"""
_AWAY = f"""
SELECT id, pictures.path, 1, '', {_STATE}
FROM pictures JOIN label_versions AS version ON picture = id AND version.change = pictures.change
WHERE {IS_AWAY}
"""
_NOTHING_SAID = LabelState()


class HistoryRow(NamedTuple):
    change: int
    time: float
    origin: str
    action: str
    path: str
    before: str
    after: str
    undone: bool


class LabelHistory:
    def __init__(self, store: Store) -> None:
        self._store, self._database = store, store._database

    @contextmanager
    def editing(self) -> Iterator[None]:
        """Nobody else writes between what is read and what is committed in this block."""
        with self._database.transaction(write=True, durable=True):
            yield

    def ledger(self) -> Ledger:
        with self._store.consistent():
            pictures = self._pictures(f"{_PRESENT} ORDER BY images.path") + self.away()
            return Ledger(pictures, self._store.layout)

    def at(self, paths: Iterable[str]) -> dict[str, Picture]:
        """Those of these paths that are images."""
        chosen = f"{_PRESENT} WHERE images.path IN (SELECT value FROM json_each(?))"
        return {one.path: one for one in self._pictures(chosen, json.dumps(list(paths)))}

    def from_page(self) -> dict[str, str]:
        pictures = self._pictures(f"{_PRESENT} WHERE page_label NOTNULL ORDER BY images.path")
        return {picture.path: picture.label for picture in pictures}

    def away(self) -> list[Picture]:
        return self._pictures(f"{_AWAY} ORDER BY pictures.change, id")

    def earlier_paths(self) -> set[str]:
        """Every path under which a table may know a picture."""
        rows = self._database.rows(
            "SELECT pictures.path, file_path FROM pictures JOIN label_versions AS version "
            "ON picture = id AND version.change = pictures.change"
        )
        return {path for row in rows for path in row if path}

    def has_labels(self) -> bool:
        """Other than folder names."""
        return bool(self._database.value("SELECT 1 FROM pictures LIMIT 1"))

    def commit(self, change: Change) -> int | None:
        """Call within `editing`. Gives the change's number, or None if it changes nothing."""
        before = self._store.layout
        after = replace(change.layout or before, roles=before.roles)
        if not change.edits and after == before and not change.undoes:
            return None
        layouts = [None if after == before else _rules(one) for one in (before, after)]
        self._database.rows(
            "INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?, 0)",
            *(time.time(), change.origin, change.action, *layouts, change.undoes),
        )
        number = self._database.value("SELECT last_insert_rowid()")
        self._add_versions(number, change, after)
        set_layout(self._store, after)
        self._mark_undone(change.undoes)
        return number

    def undoing(self, number: int | None, origin: str) -> Change:
        """What takes back that change, or else the latest one that still holds."""
        database = self._database
        if number is None:
            number = database.value(
                "SELECT max(id) FROM changes WHERE NOT undone AND undoes ISNULL"
            )
            if number is None:
                raise FeatxError("There is no change of labels to undo.")
        undone, *layouts = database.rows(
            "SELECT undone, layout_before, layout_after FROM changes WHERE id = ?",
            self._known(number),
        )[0]
        if undone:
            raise FeatxError(f"Change {number} has been undone already.")
        change = Change(origin, f"undo {number}", undoes=number)
        pictures = {picture.id: picture for picture in self.ledger().pictures}
        earlier = dict(self._states("version.change < ? ORDER BY version.change", number))
        later = []
        for picture_id, state in self._states("version.change = ?", number):
            picture = pictures[picture_id]
            if picture.state != state:
                later.append(picture.path)
            change.set(picture, earlier.get(picture_id, _NOTHING_SAID))
        if layouts[0]:
            change.layout, expected = (Layout(**json.loads(text)) for text in layouts)
            if self._store.layout != expected:
                later.append("the folder names")
        if later:
            raise FeatxError(
                f"Change {number} cannot be undone, as later ones touch the same labels: "
                f"{some(later)}. Undo those first."
            )
        return change

    def rows(self, number: int | None = None) -> list[HistoryRow]:
        """One row for each label that a change touched, and one if it touched the folder names."""
        rows = self._database.rows(
            "SELECT id, time, changes.origin, action, path, before, after, undone FROM changes "
            "JOIN label_versions ON change = id WHERE coalesce(?1, id) = id "
            "UNION ALL SELECT id, time, origin, action, '', layout_before, layout_after, undone "
            "FROM changes WHERE layout_before NOTNULL AND coalesce(?1, id) = id ORDER BY 1, 5",
            None if number is None else self._known(number),
        )
        return [_readable(HistoryRow._make(row)) for row in rows]

    def _known(self, number: int) -> int:
        if not 1 <= number <= self._database.value("SELECT count(*) FROM changes"):
            raise FeatxError(f"Change {number} is not in the history.")
        return int(number)

    def _add_versions(self, number: int, change: Change, layout: Layout) -> None:
        connection = self._database.connection
        last = self._database.value("SELECT coalesce(max(id), 0) FROM pictures")
        new, versions = list[tuple[int, str, int]](), []
        for picture, state in change.edits:
            folder_label = "" if picture.missing else layout.label(picture.path)
            label = picture._replace(state=state, folder_label=folder_label).label
            if picture.id is None:
                new.append((last + len(new) + 1, picture.path, number))
            picture_id = picture.id or new[-1][0]
            versions.append((picture_id, number, *state, picture.path, picture.label, label))
        connection.executemany(
            "INSERT INTO pictures (id, path, change, digest) VALUES (?1, ?2, ?3, "
            "(SELECT digest FROM files JOIN contents ON contents.id = content WHERE path = ?2))",
            new,
        )
        marks = ", ".join("?" * (len(LabelState._fields) + 5))
        connection.executemany(f"INSERT INTO label_versions VALUES ({marks})", versions)
        connection.execute(
            "UPDATE pictures SET change = ?1 WHERE change != ?1 "
            "AND id IN (SELECT picture FROM label_versions WHERE change = ?1)",
            [number],
        )

    def _mark_undone(self, number: int | None) -> None:
        undone = True
        while number:  # undoing an undo brings the first change back
            self._database.rows("UPDATE changes SET undone = ? WHERE id = ?", undone, number)
            undone = not undone
            number = self._database.value("SELECT undoes FROM changes WHERE id = ?", number)

    def _states(self, condition: str, number: int) -> Iterator[tuple[int, LabelState]]:
        """Versions of the pictures that this change touched."""
        for picture, *state in self._database.rows(
            f"SELECT picture, {_STATE} FROM label_versions AS version WHERE picture IN "
            f"(SELECT picture FROM label_versions WHERE change = ?) AND {condition}",
            *(number, number),
        ):
            yield picture, LabelState(*state)

    def _pictures(self, sql: str, *values: object) -> list[Picture]:
        return [
            Picture(row[0], row[1], bool(row[2]), row[3], LabelState._make(row[4:]))
            if row[0]
            else Picture(None, row[1], False, row[3], _NOTHING_SAID)
            for row in self._database.rows(sql, *values)
        ]


def _rules(layout: Layout) -> str:
    return json.dumps(asdict(replace(layout, roles={})))


def _readable(row: HistoryRow) -> HistoryRow:
    if not row.path:
        before, after = (str(Layout(**json.loads(text))) for text in (row.before, row.after))
        row = row._replace(before=before, after=after)
    return row._replace(undone=bool(row.undone))


def set_layout(store: Store, layout: Layout) -> None:
    """Call within a write transaction."""
    if asdict(layout) != asdict(store.layout):
        connection = store._database.connection
        connection.create_function("label_of", 1, layout.label)
        connection.create_function("split_of", 1, layout.split)
        connection.execute("UPDATE files SET folder_label = label_of(path), split = split_of(path)")
        store._database.set(layout=asdict(layout))
