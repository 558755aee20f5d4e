"""The tables, and the way from each released format to the next."""

import json
import sqlite3
import time

from featx.errors import without_secrets
from featx.labelling.names import clean_label

FORMAT_VERSION = 3
APPLICATION_ID = int.from_bytes(b"ftx1")

# A new store is made as format 1 and migrated, so that old and new stores cannot differ.
FORMAT_1 = f"""
PRAGMA page_size = 16384;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = 1;
BEGIN;
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
-- One row for each distinct file content. Its id is the vector id. Ids are never reused, so an old
-- index cannot mislead.
CREATE TABLE contents (id INTEGER PRIMARY KEY AUTOINCREMENT, digest BLOB NOT NULL UNIQUE);
CREATE TABLE vectors (
    id INTEGER PRIMARY KEY REFERENCES contents ON DELETE CASCADE,
    checksum INTEGER NOT NULL, data BLOB NOT NULL
);
CREATE TABLE thumbnails (
    id INTEGER PRIMARY KEY REFERENCES contents ON DELETE CASCADE,
    checksum INTEGER NOT NULL, data BLOB NOT NULL
);
CREATE TABLE files (
    path TEXT PRIMARY KEY, raw BLOB, stamp INTEGER, content INTEGER, problem TEXT,
    folder_label TEXT NOT NULL, split TEXT NOT NULL
) WITHOUT ROWID;
CREATE INDEX files_by_content ON files (content);
CREATE TABLE labels (path TEXT, origin TEXT, label TEXT, columns TEXT, digest BLOB);
COMMIT;
PRAGMA journal_mode = WAL;
"""

_FORMAT_2 = """
-- The file id stays the same when a file is renamed, and differs for a copy.
ALTER TABLE files ADD COLUMN file_id INTEGER;
CREATE TABLE {schema}.capture_times (
    id INTEGER PRIMARY KEY REFERENCES contents ON DELETE CASCADE, time TEXT NOT NULL
);
-- What was at each path that the running extraction has touched. It outlasts a kill.
CREATE TABLE {schema}.previous_files (
    path TEXT PRIMARY KEY, digest BLOB, file_id INTEGER
) WITHOUT ROWID;
-- What labels belong to. A picture is present while the file at its path has its digest. The last
-- three columns are filled while it is away, to know it again by.
CREATE TABLE {schema}.pictures (
    id INTEGER PRIMARY KEY, path TEXT NOT NULL, digest BLOB, change INTEGER NOT NULL,
    file_id INTEGER, capture_time TEXT, thumbnail BLOB
);
CREATE INDEX {schema}.pictures_by_path ON pictures (path);
-- The file that a label was on before it went to another, which may be a backup or a look-alike.
CREATE TABLE {schema}.earlier_places (
    picture INTEGER, path TEXT, file_id INTEGER, was_edited INTEGER,
    PRIMARY KEY (picture, path, was_edited)
) WITHOUT ROWID;
CREATE TABLE {schema}.changes (
    id INTEGER PRIMARY KEY, time REAL NOT NULL, origin TEXT NOT NULL, action TEXT NOT NULL,
    layout_before TEXT, layout_after TEXT, undoes INTEGER, undone INTEGER NOT NULL DEFAULT 0
);
-- Rows are only ever added. Change 0 stands for the labels that format 1 held.
CREATE TABLE {schema}.label_versions (
    picture INTEGER, change INTEGER, label TEXT, origin TEXT, page_label TEXT, file_label TEXT,
    file_path TEXT, columns TEXT, file_time REAL, path TEXT, before TEXT, after TEXT,
    PRIMARY KEY (picture, change)
) WITHOUT ROWID;
CREATE INDEX {schema}.label_versions_by_change ON label_versions (change);
DROP VIEW IF EXISTS {schema}.images;
-- The + keeps SQLite from looking up the digest of files that have no picture.
CREATE VIEW {schema}.images AS
SELECT files.path, content, split, folder_label, pictures.id AS picture, pictures.change, columns,
    coalesce(page_label, label, folder_label) AS label
FROM files
LEFT JOIN pictures ON pictures.path = files.path
    AND +pictures.digest = (SELECT digest FROM contents WHERE id = content)
LEFT JOIN label_versions AS latest ON latest.picture = pictures.id
    AND latest.change = pictures.change
WHERE content NOTNULL;
"""

# Format 1 showed a label by its path alone, and moved it at the end of each extraction.
_LABELS_FROM_1 = """
CREATE TEMP TABLE old AS
SELECT labels.path, coalesce(labels.digest, contents.digest) AS digest,
    max(iif(origin = 'page', clean_label(label), NULL)) AS page_label,
    max(iif(origin = 'file' AND :from_file, nullif(clean_label(label), ''), NULL)) AS label,
    max(columns) AS columns
FROM labels LEFT JOIN files USING (path) LEFT JOIN contents ON contents.id = content
GROUP BY 1, 2;
INSERT INTO pictures (id, path, digest, change) SELECT rowid, path, digest, 0 FROM old;
INSERT INTO label_versions
SELECT rowid, 0, label, iif(label NOTNULL, 'file', NULL), page_label, label,
    iif(label NOTNULL, path, NULL), columns, iif(label NOTNULL, :now, NULL), NULL, NULL, NULL
FROM old;
DROP TABLE old;
DROP TABLE {schema}.labels;
UPDATE files SET folder_label = iif(:from_file, '', clean_label(folder_label)), file_id = stamp;
INSERT INTO previous_files SELECT path, NULL, NULL FROM files WHERE :unfinished;
DELETE FROM meta WHERE key = 'labels_from';
REPLACE INTO meta VALUES ('layout', :layout);
"""

_FORMAT_3 = """
-- Vectors from before a change to the decoder. The next extraction checks each against its file.
CREATE TABLE {schema}.unchecked_vectors (id INTEGER PRIMARY KEY);
INSERT INTO unchecked_vectors SELECT id FROM thumbnails;
UPDATE files SET stamp = 0 WHERE content ISNULL;
-- Only top folders were splits.
UPDATE meta SET value = json_set(json_remove(value, '$.has_splits'), '$.roles', json((
    SELECT json_group_object('0/' || top, split)
    FROM (SELECT DISTINCT substr(path, 1, instr(path, '/') - 1) AS top, split FROM files)
    WHERE split != ''
))) WHERE key = 'layout';
UPDATE changes SET layout_before = json_remove(layout_before, '$.has_splits'),
    layout_after = json_remove(layout_after, '$.has_splits');
PRAGMA secure_delete = ON;
UPDATE meta SET value = json_array(without_secrets(json_extract(value, '$[0]')))
WHERE key = 'source' AND json_extract(value, '$[0]') LIKE '%://%';
"""

# A store that cannot be written is migrated in copies of these tables, which hide its own.
_COPIES = """
CREATE TEMP TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO temp.meta SELECT * FROM main.meta;
CREATE TEMP TABLE {changed} AS SELECT * FROM main.{changed};
CREATE TEMP TABLE files AS SELECT * FROM main.files;
CREATE UNIQUE INDEX temp.files_by_path ON files (path);
CREATE INDEX temp.files_by_content ON files (content);
"""


def migrate(connection: sqlite3.Connection, *, in_memory: bool) -> None:
    """Call within a transaction, so that a kill leaves one format or the other."""
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    if version == FORMAT_VERSION:
        return  # another process came first
    meta = {key: json.loads(text) for key, text in connection.execute("SELECT * FROM meta")}
    from_file = meta.get("labels_from") == "file"
    values = {
        "from_file": from_file,
        "unfinished": bool(meta.get("unfinished")),
        "layout": json.dumps(meta.get("layout", {}) | {"names_classes": not from_file}),
        "now": time.time(),
    }
    for function in (clean_label, without_secrets):
        connection.create_function(function.__name__, 1, function, deterministic=True)
    steps = [_FORMAT_2 + _LABELS_FROM_1, _FORMAT_3][version - 1 :]
    script = (_COPIES * in_memory + "".join(steps)).format(
        schema="temp" if in_memory else "main", changed="labels" if version == 1 else "changes"
    )
    for statement in script.split(";\n"):
        connection.execute(statement, values).fetchall()
    if not in_memory:
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
