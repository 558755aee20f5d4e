"""Read a store's new and changed files, on this machine or on Ray."""

from collections import Counter
from collections.abc import Generator
from contextlib import closing

from featx.console import progress
from featx.errors import FeatxError, option
from featx.extraction.cpu_engine import CpuEngine
from featx.extraction.device_choice import select_device
from featx.extraction.embedder import BatchEmbedder
from featx.extraction.files import iter_entries
from featx.extraction.int8_check import is_int8_faithful
from featx.extraction.model_cache import Tuning
from featx.images.remote import Location
from featx.store.bulk_writer import BulkWriter
from featx.store.sync import Sync
from featx.store.writing import Entry, get_thumbnail_view

_INT8_CHECK_IMAGES = 16
_Batch = tuple[list[Entry], str]  # with the precision that made it


def read_pending(sync: Sync, folder: Location, device: str, ray: str | None) -> Counter[str]:
    counts: Counter[str] = Counter()
    batches = _on_ray(sync, folder, device, ray) if ray else _here(sync, folder, device)
    with (
        closing(BulkWriter(sync)) as writer,
        closing(batches),
        progress("Extracting", sync.pending_count) as bar,
    ):
        for entries, precision in batches:
            writer.add(entries, precision)
            counts.update("reused" if e.vector is None else "new" for e in entries if e.digest)
            bar.update(len(entries))
    return counts


def _here(sync: Sync, folder: Location, device: str) -> Generator[_Batch]:
    store, count = sync.store, sync.pending_count
    int8 = select_device(store.spec, device, count) == "cpu" and _use_int8(sync, folder)
    embedder = BatchEmbedder.from_spec(store.spec, device, count, int8=int8)
    embedder.find_known = store.vector_ids_with
    batches = iter_entries(folder, sync.pending(), count, [embedder], get_thumbnail_view(store))
    with closing(batches):
        for [entries] in batches:
            yield entries, embedder.precision


def _on_ray(sync: Sync, folder: Location, device: str, address: str) -> Generator[_Batch]:
    from featx.extraction import on_ray

    with on_ray.connected(address):
        if gpu_nodes := [] if device == "cpu" else on_ray.nodes_with_cuda():
            engine = None
        elif device == "cuda":
            raise FeatxError(
                "The Ray cluster has no NVIDIA GPU that torch can use. Use "
                f"{option('device', 'cpu')} or {option('device', 'auto')}."
            )
        else:
            tuning = Tuning(_use_int8(sync, folder), on_ray.all_have_bfloat16())
            engine = CpuEngine.for_spec(sync.store.spec, tuning)
        work = sync.store.spec, engine, gpu_nodes, sync.pending(), sync.known_digests()
        yield from on_ray.read_on_cluster(folder, get_thumbnail_view(sync.store), *work)


def _use_int8(sync: Sync, folder: Location) -> bool:
    """Each store remembers whether `fast` was asked for, and whether its images allow it."""
    if sync.fast and sync.int8_is_faithful is None:
        spread = sync.pending(step=-(-sync.pending_count // _INT8_CHECK_IMAGES))
        files = [file.file(folder) for file in spread]
        sync.int8_is_faithful = is_int8_faithful(sync.store.spec, files)
    return sync.fast and bool(sync.int8_is_faithful)
