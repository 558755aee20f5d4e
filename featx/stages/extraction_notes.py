"""What `extract` tells the user."""

import os
from collections import Counter
from pathlib import Path

from featx.console import counted, note
from featx.errors import command, option, some
from featx.labelling.folders import how_to_label
from featx.labelling.published import likely_files
from featx.labelling.roles import SPLITS
from featx.store import Store
from featx.store.sync import Sync


def note_files(sync: Sync, counts: Counter[str], seconds: float) -> None:
    store = sync.store
    rate = f"{counts['new'] / (seconds or 1):,.1f}".removesuffix(".0")
    changes = [
        counts["new"] and f"{counts['new']:,} extracted at {rate} a second",
        counts["reused"] and f"{counts['reused']:,} reused",
        sync.gone_count and f"{sync.gone_count:,} removed",
    ]
    summary = ", ".join(change for change in changes if change) or "up to date"
    note(f"{store.path.name} has {counted(len(store), 'image')}: {summary}.")
    if sync.lost_folder_labels > 0:
        note(
            f"The folders of {counted(sync.lost_folder_labels, 'image')} no longer look like "
            f"classes. If they are, say which with {option('label_depth', 'N')}, or give labels."
        )
    if skipped := len(store.skipped()):
        note(
            f"Skipped {counted(skipped, 'file')}; {command('info')} lists all:\n  "
            f"{skipped_list(store)}"
        )


def skipped_list(store: Store) -> str:
    return some((f"{row['path']}: {row['reason']}" for row in store.skipped()), 10, "\n  ")


def note_data_set(store: Store) -> None:
    """The classes and splits as featx understood them, so that a misreading shows at once."""
    images, source = store.listing(), store.source
    classes, sizes = Counter(images.labels), Counter(images.splits)
    unlabelled = classes.pop("", 0)
    found = f"{len(classes):,} class{'es' * (len(classes) != 1)} ({some(sorted(classes))})"
    splits = ", ".join(f"{name} {sizes[name]:,}" for name in SPLITS if name in sizes)
    note(
        f"Found {found if classes else 'no classes'}; "
        f"{f'splits {splits}' if splits else 'no splits'}; {unlabelled:,} unlabelled."
    )
    if len(classes) > 1:
        return
    if isinstance(source, Path) and (files := likely_files(source, store.layout)):
        names = (os.path.relpath(file, source) for file in files[1:])
        others = f" There is also {some(names, 3)}." * (len(files) > 1)
        note(f"If {files[0].name} holds the labels, add {option('labels', str(files[0]))}.{others}")
    elif not classes:
        note(f"No image has a label. Search works without them. {how_to_label()}")
