"""What a stage's inputs are known by, to tell whether it is up to date."""

from pathlib import Path

from featx.analysis.snapshot import Snapshot
from featx.files import digest_of, file_digest
from featx.images.find import find_images
from featx.images.sources import source_folder
from featx.models.candidates import split_candidate
from featx.pipeline.plan import Options


def state_of(snapshot: Snapshot) -> str:
    store, images = snapshot.store, [column.tolist() for column in vars(snapshot.images).values()]
    return digest_of(store.generation, images, snapshot.layout, snapshot.columns, store.skipped())


def image_states(options: Options) -> list[tuple[str, int]]:
    return sorted((file.path, file.stamp) for file in find_images(source_folder(options["source"])))


def model_state(model: str) -> str:
    file = Path(split_candidate(model)[0])
    return file_digest(file) if file.is_file() else model


def with_file_contents(options: Options) -> Options:
    """A file counts by what it holds, not by how its path is spelled."""
    return {
        key: (value.is_file() and file_digest(value)) if isinstance(value, Path) else value
        for key, value in options.items()
    }
