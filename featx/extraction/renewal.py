"""Renew the vectors of files that the decoder now reads differently than when they were stored."""

from pathlib import Path

import numpy as np

from featx.console import counted, note, progress
from featx.extraction.embedder import BatchEmbedder
from featx.extraction.engines import BATCH_SIZE
from featx.extraction.files import iter_entries
from featx.images.decode import decode, open_image
from featx.images.find import Found
from featx.images.remote import Location, Remote, on_disk
from featx.images.threads import map_batches
from featx.images.unreadable import UnreadableImage
from featx.store import Store
from featx.store.sync import Sync
from featx.store.writing import get_thumbnail_view


def renew_vectors(
    sync: Sync, files: list[tuple[int, Found]], folder: Location, device: str
) -> None:
    """Call once the store is in line with the folder. A file out of reach waits for next time."""
    store, outdated = sync.store, dict[Found, int]()

    def check_batch(batch: list[tuple[int, Found]]) -> list[tuple[int, Found, bool | None]]:
        return [(key, file, _is_outdated(store, key, file.file(folder))) for key, file in batch]

    with progress("Checking older vectors", len(files)) as bar:
        for results in map_batches(check_batch, files, len(files), BATCH_SIZE):
            sync.renew({key: None for key, _, is_outdated in results if is_outdated is False}, "")
            outdated |= {file: key for key, file, is_outdated in results if is_outdated}
            bar.update(len(results))
    int8, renewed = sync.fast and bool(sync.int8_is_faithful), 0
    embedder = BatchEmbedder.from_spec(store.spec, device, len(outdated), int8=int8)
    batches = iter_entries(folder, outdated, len(outdated), [embedder], get_thumbnail_view(store))
    with progress("Renewing vectors", len(outdated)) as bar:
        for [entries] in batches:
            unchanged = {
                outdated[entry.file]: entry
                for entry in entries
                if entry.digest and store.vector_id_with(entry.digest) == outdated[entry.file]
            }
            sync.renew(unchanged, embedder.precision)
            renewed += len(unchanged)
            bar.update(len(entries))
    if renewed:
        note(
            f"Renewed {counted(renewed, 'vector')} of files that featx now decodes better. "
            "Their labels stay. Fit classifiers again."
        )


def _is_outdated(store: Store, vector_id: int, file: Location) -> bool | None:
    """None if the file cannot be read just now."""
    if isinstance(file, Remote) and Path(file.name).suffix.lower() in (".jpg", ".jpeg"):
        return False  # to make sure that it is a JPEG, it would have to be downloaded
    try:
        with on_disk([file]) as (place,):
            with open_image(place) as opened:
                if opened.format == "JPEG" or (
                    opened.mode in ("RGB", "L", "P") and not opened.has_transparency_data
                ):
                    return False
            thumbnail = decode(place, [get_thumbnail_view(store)])[0]
    except UnreadableImage as error:
        return None if error.transient else False
    return not np.array_equal(thumbnail.ravel(), store.appearance(vector_id).thumbnail)
