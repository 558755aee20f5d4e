"""Fill several stores from a sample of a folder: one decoding, and one pass of each network."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from featx.console import progress
from featx.errors import FeatxError
from featx.extraction.embedder import BatchEmbedder
from featx.extraction.engines import BATCH_SIZE
from featx.extraction.files import iter_entries
from featx.extraction.other_folder import is_another_folder
from featx.images.find import Found
from featx.images.remote import Location
from featx.images.threads import thread_count
from featx.models.spec import FeatureSpec, joined
from featx.store import LabelHistory, Store, writing
from featx.store.bulk_writer import BulkWriter
from featx.store.locking import locked
from featx.store.sync import Sync


def fill_stores(
    specs: Mapping[Path, FeatureSpec],
    folder: Location,
    files: Sequence[Found],
    device: str,
    *,
    timed: Sequence[Found] = (),
) -> dict[Store, float]:
    """Gives each store, with the images a second of its network's pass, decoding included.

    The `timed` files are read even if the stores have them, so that there is always a rate.
    """
    with ExitStack() as stack:
        syncs = [_begin(stack, place, spec, folder, files) for place, spec in specs.items()]
        networks = defaultdict(list)
        for sync, spec in zip(syncs, specs.values(), strict=True):
            networks[spec.model, spec.weights, spec.view].append(sync)
        rates = _read(list(networks.values()), folder, device, timed)
        for sync in syncs:
            with LabelHistory(sync.store).editing():
                sync.finish()
    return {sync.store: rates[sync] for sync in syncs}


def _begin(
    stack: ExitStack, place: Path, spec: FeatureSpec, folder: Location, files: Sequence[Found]
) -> Sync:
    store = writing.existing_store(place)
    store = writing.create_store(place, spec) if store is None else store
    stack.enter_context(locked(store))
    sync = Sync(store, files)
    if len(store) and not sync.was_list:
        raise FeatxError(
            f"{place} holds a whole folder, and a sample would take its place. Move that store, "
            "or choose another output folder."
        )
    another = is_another_folder(sync, folder, is_list=True, allowed=True)
    if store.spec.fingerprint != spec.fingerprint:
        writing.reset(store, spec)
        sync.compare()
    sync.begin(folder, spec, fast=None, exclude=[], is_list=True, is_another_folder=another)
    return sync


def _read(
    networks: list[list[Sync]], folder: Location, device: str, timed: Sequence[Found]
) -> dict[Sync, float]:
    pending = {sync: set(sync.pending()) for layers in networks for sync in layers}
    files = sorted(set(timed).union(*pending.values()), key=lambda file: file.path)
    specs = [joined([sync.store.spec for sync in layers]) for layers in networks]
    # Even a small sample is timed on the engine for a large directory.
    embedders = [
        BatchEmbedder.from_spec(spec, device, max(len(files), BATCH_SIZE)) for spec in specs
    ]
    for embedder, layers in zip(embedders, networks, strict=True):
        embedder.find_known = partial(_in_all, layers)
        if timed:  # neither tuning nor the slow first call may count in a network's rate
            embedder.get_engine().embed(embedder.view.blank())
    thumbnail_view = writing.get_thumbnail_view(networks[0][0].store)
    with ExitStack() as stack:
        writers = {sync: stack.enter_context(closing(BulkWriter(sync))) for sync in pending}
        bar = stack.enter_context(progress("Extracting", len(files)))
        batches = iter_entries(
            folder, files, len(files), embedders, thumbnail_view, forced_files=set(timed)
        )
        for batch in stack.enter_context(closing(batches)):
            for layers, spec, embedder, entries in zip(
                networks, specs, embedders, batch, strict=True
            ):
                by_layer = zip(*(_split(entry, spec) for entry in entries), strict=True)
                for sync, layer_entries in zip(layers, by_layer, strict=True):
                    if new := [entry for entry in layer_entries if entry.file in pending[sync]]:
                        writers[sync].add(new, embedder.precision)
            bar.update(len(batch[0]))
    threads = min(thread_count(), len(files))
    return {
        sync: embedder.image_count * threads / (embedder.thread_seconds or 1)
        for layers, embedder in zip(networks, embedders, strict=True)
        for sync in layers
    }


def _in_all(layers: list[Sync], digests: list[bytes]) -> set[bytes]:
    stored = (sync.store.vector_ids_with(digests) for sync in layers)
    return set(digests).intersection(*stored)


def _split(entry: writing.Entry, spec: FeatureSpec) -> list[writing.Entry]:
    if entry.vector is None:
        return [entry] * len(spec.parts)
    return [entry._replace(vector=values) for values in spec.split(entry.vector)]
