"""Turn a directory's new and changed files into store entries."""

from collections.abc import Container, Generator, Iterable, Sequence
from contextlib import closing

from featx.extraction.embedder import BatchEmbedder
from featx.extraction.loader import BatchLoader, LoadedImage
from featx.images.find import Found
from featx.images.remote import Location
from featx.images.threads import thread_count
from featx.images.unreadable import UnreadableImage
from featx.images.view import View
from featx.store.writing import Entry


def iter_entries(
    source: Location,
    files: Iterable[Found],
    file_count: int,
    embedders: Sequence[BatchEmbedder],
    thumbnail_view: View,
    *,
    forced_files: Container[Found] = (),
    core_count: int | None = None,
) -> Generator[list[list[Entry]]]:
    """Yield, for each batch of `files` under `source`, a list of entries for each embedder."""
    loader = BatchLoader(
        embedders,
        lambda file: file.file(source),
        thumbnail_view,
        forced_files,
        core_count or thread_count(),
    )
    with closing(loader.iter_batches(files, file_count)) as batches:
        for batch in batches:
            yield [[_create_entry(loaded, embedder) for loaded in batch] for embedder in embedders]


def _create_entry(loaded: LoadedImage, embedder: BatchEmbedder) -> Entry:
    file, result = loaded.item, loaded.error or loaded.vectors.get(embedder)
    if isinstance(result, UnreadableImage):
        return Entry(
            file._replace(stamp=0) if result.transient else file,  # 0 makes the next run retry
            problem=str(result) if result.is_picture else None,
            keeps_vector=result.transient and not result.is_gone,
        )
    assert loaded.identity
    digest, file_id = loaded.identity
    return Entry(
        file, digest, result, loaded.thumbnail, file_id=file_id, capture_time=loaded.capture_time
    )
