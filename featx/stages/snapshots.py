"""From a public function's arguments to the snapshot that its analysis takes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from featx.analysis.snapshot import Snapshot
from featx.files import PathLike
from featx.labelling.tables import LabelTable
from featx.stages.inspection import open_store


@contextmanager
def open_snapshot(
    store: PathLike, table: LabelTable | None = None, classes: Sequence[str] | None = None
) -> Iterator[Snapshot]:
    """`table` replaces the store's labels. `classes` drops the images of all other classes."""
    opened = store.store if isinstance(store, Snapshot) else open_store(store)
    with opened.consistent():
        snapshot = store if isinstance(store, Snapshot) else Snapshot.of(opened)
        snapshot = snapshot if table is None else snapshot.with_table(table)
        yield snapshot if classes is None else snapshot.with_classes(classes)
