"""Work on the files behind stored images, and remember the results.

Results are kept in featx's cache by the files' hashes, so they serve any store and never go stale.
"""

import json
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from featx.console import progress
from featx.files import cache_folder, stamp
from featx.images.file_workers import FileWorkers, Work
from featx.images.identity import identify
from featx.images.remote import Unreachable, on_disk
from featx.images.threads import libraries_on_one_thread, map_batches
from featx.images.unreadable import UnreadableImage
from featx.store.reading import Original

_VERSION = 1  # raise it when any remembered work would give another result
_BATCH_SIZE = 32
_MIN_CASES_FOR_PROCESSES = 2000


def remembered(
    title: str, cases: Sequence[Sequence[Original]], work: Work, *, is_picklable: bool = False
) -> list[list[Any] | None]:
    """`work(number, *files)` for each case. None where a file is gone, changed or out of reach.

    `title` names the work, in the progress bar and in the cache. If `work` `is_picklable`, many
    cases are handled in worker processes.
    """
    keys = ["".join(one.digest[:12].hex() for one in case) for case in cases]
    intact = [all(map(is_intact, case)) for case in cases]
    results = _recall(title, keys) if keys else {}
    missing = [number for number, key in enumerate(keys) if intact[number] and key not in results]
    workers = FileWorkers(is_picklable and len(missing) >= _MIN_CASES_FOR_PROCESSES)

    def run(batch: list[int]) -> list[tuple[str, list[Any]]]:
        wanted = list({one for number in batch for one in cases[number]})
        with on_disk([one.file for one in wanted]) as places:
            files = {
                one: place
                for one, place in zip(wanted, places, strict=True)
                if place is one.file or _holds(place, one)
            }
            numbers = [number for number in batch if all(one in files for one in cases[number])]
            calls = [(number, *map(files.get, cases[number])) for number in numbers]
            values = zip(numbers, workers.map(work, calls), strict=True)
        return [(keys[number], value) for number, value in values if value is not None]

    new: dict[str, list[Any]] = {}
    try:
        with (
            closing(workers),
            libraries_on_one_thread(len(missing)),
            progress(title, len(missing), "checks") as bar,
            suppress(Unreachable),
            closing(map_batches(run, missing, len(missing), _BATCH_SIZE)) as batches,
        ):
            for done in batches:
                new.update(done)
                bar.update(len(done))
    finally:
        _remember(title, new)
    results |= new
    return [results.get(key) if holds else None for key, holds in zip(keys, intact, strict=True)]


def is_intact(original: Original) -> bool:
    """Whether the file still holds what was extracted. Object storage is not asked."""
    if not isinstance(file := original.file, Path):
        return file is not None
    try:
        return stamp(file.stat()) == original.stamp or _holds(file, original)
    except OSError:
        return False


def _holds(file: Path, original: Original) -> bool:
    try:
        return identify(file)[0] == original.digest
    except UnreadableImage:
        return False


def _recall(title: str, keys: list[str]) -> dict[str, list[Any]]:
    wanted = "SELECT value FROM json_each(?)"
    query = f"SELECT key, result FROM results WHERE title = ? AND key IN ({wanted})"
    with suppress(sqlite3.Error, OSError), closing(_connect()) as cache:
        rows = cache.execute(query, (title, json.dumps(keys)))
        return {key: json.loads(result) for key, result in rows}
    return {}


def _remember(title: str, results: dict[str, list[Any]]) -> None:
    """A cache that cannot be written costs only time."""
    if rows := [(title, key, json.dumps(result)) for key, result in sorted(results.items())]:
        with suppress(sqlite3.Error, OSError), closing(_connect()) as cache, cache:
            cache.executemany("REPLACE INTO results VALUES (?, ?, ?)", rows)


def _connect() -> sqlite3.Connection:
    cache_folder().mkdir(parents=True, exist_ok=True)
    cache = sqlite3.connect(cache_folder() / f"file-checks-{_VERSION}.sqlite")
    cache.execute(
        "CREATE TABLE IF NOT EXISTS results (title, key, result, PRIMARY KEY (title, key)) "
        "WITHOUT ROWID"
    )
    return cache
