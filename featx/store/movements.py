"""Tell `labelling.tracking` what an extraction has changed, and save where the labels went."""

import json

import numpy as np

from featx.arrays import Pixels, Rows
from featx.labelling.records import Appearance
from featx.labelling.tracking import Arrival, Departure, Movements, follow, is_same_file
from featx.store.labels import IS_AWAY
from featx.store.reading import Store

_NOTE_PREVIOUS = """
INSERT OR IGNORE INTO previous_files
SELECT path, digest, file_id FROM {} LEFT JOIN contents ON contents.id = content WHERE {}
"""
_REMEMBER = """
UPDATE pictures SET
    (thumbnail, capture_time) = (
        SELECT data, time FROM contents JOIN thumbnails USING (id)
        LEFT JOIN capture_times USING (id) WHERE contents.digest = pictures.digest
    ),
    file_id = (
        SELECT file_id FROM previous_files AS previous
        WHERE previous.path = pictures.path AND previous.digest = pictures.digest
    )
WHERE thumbnail ISNULL AND digest IN (SELECT digest FROM contents)
"""
_ARRIVALS = """
SELECT path, now.digest, files.file_id, now.id, old.id, stamp
FROM previous_files AS previous CROSS JOIN files USING (path)
JOIN contents AS now ON now.id = content
LEFT JOIN contents AS old ON old.digest = previous.digest
WHERE NOT EXISTS (SELECT 1 FROM pictures WHERE path = files.path AND digest = now.digest)
ORDER BY path
"""
_DEPARTURES = """
SELECT id, path, digest, file_id, EXISTS (
    SELECT 1 FROM previous_files WHERE path = pictures.path AND digest = pictures.digest
) FROM pictures
"""
_LEFT_WITHOUT_LABEL = """
SELECT NULL, path, digest, file_id, 1 FROM previous_files AS previous
WHERE digest NOTNULL
AND NOT EXISTS (SELECT 1 FROM pictures WHERE path = previous.path AND digest = previous.digest)
AND NOT EXISTS (
    SELECT 1 FROM files JOIN contents ON contents.id = content
    WHERE path = previous.path AND contents.digest = previous.digest
)
"""
_AT_AN_EARLIER_PATH = """
SELECT picture, path FROM earlier_places JOIN previous_files USING (path) WHERE NOT was_edited
"""
_IN_AN_EARLIER_FILE = """
SELECT picture, files.path FROM previous_files CROSS JOIN files USING (path)
JOIN earlier_places ON earlier_places.file_id = files.file_id WHERE was_edited = ?
"""


def note_previous(store: Store, paths: list[str]) -> None:
    """Call before the files at these paths change."""
    wanted = "(SELECT value AS path FROM json_each(?)) LEFT JOIN files USING (path)"
    store._database.rows(_NOTE_PREVIOUS.format(wanted, "1"), json.dumps(paths))


def drop_files(store: Store, condition: str) -> None:
    store._database.rows(_NOTE_PREVIOUS.format("files", condition))
    store._database.rows(f"DELETE FROM files WHERE {condition}")


def remember_pictures(store: Store) -> None:
    """Call once the files are dropped, before every thumbnail is."""
    store._database.rows(_REMEMBER)


def follow_pictures(store: Store) -> int:
    """Call once `files` is current, before unused vectors go. Says how many labels moved."""
    database = store._database
    database.rows(f"{_REMEMBER} AND {IS_AWAY}")
    away = list(map(Departure._make, database.rows(f"{_DEPARTURES} WHERE {IS_AWAY}")))
    moves = {}
    if away or database.value("SELECT 1 FROM earlier_places LIMIT 1"):
        movements = _movements(store, away)
        moves = follow(movements, _Album(store))
        _save(store, moves, returned={*movements.homecomings, *movements.originals})
    database.rows(
        "UPDATE pictures SET thumbnail = NULL, capture_time = NULL, file_id = NULL "
        f"WHERE thumbnail NOTNULL AND NOT {IS_AWAY}"
    )
    database.rows("DELETE FROM previous_files")
    return len(moves)


def _movements(store: Store, away: list[Departure]) -> Movements:
    rows = store._database.rows
    arrivals = {row[0]: Arrival._make(row) for row in rows(_ARRIVALS)}

    def pairs(found: list[tuple[int, str]]) -> list[tuple[Departure, Arrival]]:
        return [
            (Departure._make(*rows(f"{_DEPARTURES} WHERE id = ?", picture)), arrivals[path])
            for picture, path in found
            if path in arrivals and arrivals[path].replaces != arrivals[path].vector_id
        ]

    return Movements(
        departures=away + list(map(Departure._make, rows(_LEFT_WITHOUT_LABEL))),
        arrivals=list(arrivals.values()),
        homecomings=pairs(rows(_IN_AN_EARLIER_FILE, False) + rows(_AT_AN_EARLIER_PATH)),
        originals=pairs(rows(_IN_AN_EARLIER_FILE, True)),
    )


def _save(
    store: Store, moves: dict[Departure, Arrival], returned: set[tuple[Departure, Arrival]]
) -> None:
    connection = store._database.connection
    connection.executemany(
        "UPDATE pictures SET path = ?, digest = ? WHERE id = ?",
        [(new.path, new.digest, old.picture) for old, new in moves.items()],
    )
    connection.executemany(
        "DELETE FROM earlier_places "
        "WHERE picture = ? AND ((path = ? AND NOT was_edited) OR file_id = ?)",
        [(old.picture, new.path, new.file_id) for old, new in moves.items()],
    )
    connection.executemany(
        "INSERT OR IGNORE INTO earlier_places VALUES (?, ?, ?, ?)",
        [
            (old.picture, old.path, old.file_id, old.path == new.path)
            for old, new in moves.items()
            if not is_same_file(old, new) and (old, new) not in returned
        ],
    )


class _Album:
    def __init__(self, store: Store) -> None:
        self._store, self._database = store, store._database

    def of_picture(self, picture: int) -> Appearance | None:
        thumbnail, capture_time, vector_id = self._database.rows(
            "SELECT thumbnail, capture_time, contents.id FROM pictures "
            "LEFT JOIN contents USING (digest) WHERE pictures.id = ?",
            picture,
        )[0]
        if thumbnail:
            return Appearance(np.frombuffer(thumbnail, np.uint8), capture_time)
        return self.of_vector(vector_id) if vector_id else None

    def of_vector(self, vector_id: int) -> Appearance:
        return self._store.appearance(vector_id)

    def thumbnails(self, vector_ids: list[int]) -> Rows:
        return self._store._thumbnails(vector_ids)

    def beside(self, path: str) -> Pixels:
        return self._store.thumbnails_beside(path)
