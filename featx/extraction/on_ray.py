"""Read files on a Ray cluster. Actors decode and embed; the caller alone writes the store."""

import logging
import os
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray

from featx.console import counted, note
from featx.errors import FeatxError, option
from featx.extraction import model_cache
from featx.extraction.cpu_engine import CpuEngine
from featx.extraction.embedder import BatchEmbedder
from featx.extraction.engines import BATCH_SIZE, Engine
from featx.extraction.files import iter_entries
from featx.files import cores
from featx.graphs.runtimes import RunOptions, has_bfloat16
from featx.images.find import Found
from featx.images.remote import Location, is_gone
from featx.images.view import View
from featx.models.devices import uses_cuda
from featx.models.spec import FeatureSpec
from featx.store.writing import Entry

_FILES_AT_ONCE = 2_000_000  # the driver holds this many names
_CORES_PER_GPU, _CORES_PER_ACTOR = 8, 4
_BATCHES_PER_CORE = 2
_KNOWN = "S16"  # half a digest is plenty to tell files apart


@dataclass(frozen=True)
class _Task:
    """What every actor gets from the driver."""

    source: Location
    thumbnail_view: View
    spec: FeatureSpec
    cpu_options: RunOptions | None
    """None on GPUs."""
    threads: int
    model_files: dict[str, NDArray[np.uint8]]
    known: NDArray[Any]


def nodes_with_cuda() -> list[str]:
    """Ray's "GPU" also counts Apple's, AMD's and Intel's devices, so each node is asked."""
    answers = _ask(
        [node for node, has in _nodes().items() if has.get("GPU")], uses_cuda, "auto", gpus=1
    )
    usable = [node for node, answer in answers.items() if answer]
    if len(usable) < len(answers):
        note(
            f"Leaving out the GPUs of {counted(len(answers) - len(usable), 'Ray node')}: CUDA does "
            "not run there."
        )
    return usable


def all_have_bfloat16() -> bool:
    """The driver too, as it tunes the graph."""
    return has_bfloat16() and all(_ask(_nodes(), has_bfloat16).values())


def _ask(
    nodes: Iterable[str], question: Callable[..., bool], *arguments: Any, gpus: int = 0
) -> dict[str, bool]:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    remote = ray.remote(num_cpus=0, num_gpus=gpus)(question)
    asked = {
        node: remote.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, False)
        ).remote(*arguments)
        for node in nodes
    }
    return {node: ray.get(answer) for node, answer in asked.items()}


def _nodes() -> dict[str, dict[str, float]]:
    """The resources of each node that can work."""
    import ray

    nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    return {node: resources for node, resources in nodes.items() if resources.get("CPU")}


@contextmanager
def connected(address: str) -> Iterator[None]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError:
        raise FeatxError(
            f"{option('ray')} needs Ray. Install it from featx's folder with: pip install '.[ray]'"
        ) from None
    if ray.is_initialized():  # the caller's own session
        yield
        return
    try:
        with ExitStack() as stack:
            # Ray Data's own actors make Ray log an error that means nothing.
            level = {"RAY_BACKEND_LOG_LEVEL": os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal")}
            stack.enter_context(mock.patch.dict(os.environ, level))
            options = {}
            if address == "local":
                stack.enter_context(kept_to_this_machine())
                options = {"include_dashboard": False, "num_cpus": cores()}
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)  # type: ignore[arg-type]
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise FeatxError(f"Cannot reach Ray at {address}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def kept_to_this_machine() -> Iterator[None]:
    """A Ray node that starts in this block listens on loopback and calls no other host.

    Its API server asks cloud metadata services where it runs, whatever the settings say, and
    nothing here needs that server.
    """
    with ExitStack() as stack:
        try:
            from ray._private import node, ray_constants

            for patch in (
                mock.patch.dict(os.environ, {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}),
                mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
                mock.patch.object(node.Node, "start_api_server"),
            ):
                stack.enter_context(patch)  # type: ignore[arg-type]
        except (ImportError, AttributeError):
            raise FeatxError(
                "featx cannot keep this version of Ray from calling other hosts. Install one that "
                "it knows, from featx's folder, with: pip install '.[ray]'"
            ) from None
        yield


def read_on_cluster(
    source: Location,
    thumbnail_view: View,
    spec: FeatureSpec,
    cpu_engine: CpuEngine | None,
    gpu_nodes: list[str],
    files: Iterable[Found],
    known_digests: Iterable[bytes],
) -> Iterator[tuple[list[Entry], str]]:
    """Yield entries, in any order, with their precision. Call within `connected`.

    CPUs run copies of `cpu_engine`.
    """
    import pyarrow as pa
    import ray

    on_gpus = bool(gpu_nodes)
    actors, threads = _actors(gpu_nodes)
    # By exclusion, so that a node that replaces a lost one can take its work.
    others = ",".join(_nodes().keys() - gpu_nodes) if on_gpus else ""
    placement: dict[str, Any] = (
        {"label_selector": {"ray.io/node-id": f"!in({others})"}} if others else {}
    )
    paths = cpu_engine.graph.parent.iterdir() if cpu_engine else model_cache.loaded_from(spec)
    model_files = {path.name: np.fromfile(path, np.uint8) for path in paths}
    known = np.sort(np.fromiter(known_digests, _KNOWN))
    options = cpu_engine.options if cpu_engine else None
    task = ray.put(_Task(source, thumbnail_view, spec, options, threads, model_files, known))
    del model_files, known

    remaining = iter(files)
    while part := list(islice(remaining, _FILES_AT_ONCE)):
        step = min(threads * BATCH_SIZE * _BATCHES_PER_CORE, -(-len(part) // actors))
        blocks = [
            pa.table({"files": [pickle.dumps(part[start : start + step])]})
            for start in range(0, len(part), step)
        ]
        with _quietly():
            dataset = ray.data.from_arrow(blocks).map_batches(
                _Actor,  # type: ignore[arg-type]
                fn_constructor_args=[[task]],
                batch_size=1,  # a row holds many files. With GPUs, Ray refuses None.
                batch_format="pyarrow",
                compute=ray.data.ActorPoolStrategy(size=min(actors, len(blocks))),
                num_cpus=threads,
                num_gpus=int(on_gpus),
                **placement,
            )
            for batch in dataset.iter_batches(batch_size=None, batch_format="pyarrow"):
                for cell in batch["entries"]:  # type: ignore[index]
                    if isinstance(result := pickle.loads(cell.as_buffer()), Exception):
                        raise result
                    yield result


def _actors(gpu_nodes: list[str]) -> tuple[int, int]:
    """How many actors fit the cluster, and how many cores each takes."""
    nodes = [node for name, node in _nodes().items() if name in gpu_nodes or not gpu_nodes]
    if not nodes:
        raise FeatxError("The Ray cluster has no node with cores to work on. Start a worker.")
    if gpu_nodes:
        threads = min(_CORES_PER_GPU, *(max(1, node["CPU"] // node["GPU"]) for node in nodes))
        return int(sum(min(node["GPU"], node["CPU"]) for node in nodes)), int(threads)
    # A size that divides every node leaves no core idle.
    threads = max(
        size
        for size in range(1, _CORES_PER_ACTOR + 1)
        if not any(int(node["CPU"]) % size for node in nodes)
    )
    return int(sum(node["CPU"] // threads for node in nodes)), threads


@contextmanager
def _quietly() -> Iterator[None]:
    """featx shows its own progress."""
    import ray.data

    context, logger = ray.data.DataContext.get_current(), logging.getLogger("ray.data")
    with (
        mock.patch.object(context, "enable_progress_bars", False),
        mock.patch.object(context, "print_on_execution_start", False),
        mock.patch.object(logger, "propagate", False),
        mock.patch.object(logger, "handlers", [logging.NullHandler()]),
    ):
        yield


class _Actor:
    def __init__(self, references: list[Any]) -> None:
        import ray

        self._task: _Task = ray.get(references[0])
        view = self._task.spec.input_view
        self._embedder = BatchEmbedder(view, self._start_engine, find_known=self._known_among)

    def __call__(self, batch: Any) -> Any:
        import pyarrow as pa

        files = [file for cell in batch["files"] for file in pickle.loads(cell.as_py())]
        result: tuple[list[Entry], str] | FeatxError
        try:
            if is_gone(self._task.source):
                raise FeatxError(
                    f"A Ray worker cannot see {self._task.source}. Mount it at that path on every "
                    "node, or give the URL of object storage."
                )
            task = self._task
            work = task.source, files, len(files), [self._embedder], task.thumbnail_view
            batches = iter_entries(*work, core_count=task.threads)
            result = [entry for [entries] in batches for entry in entries], self._embedder.precision
        except FeatxError as error:  # sent as a result, or Ray would wrap it in a traceback
            result = error
        return pa.table({"entries": pa.array([pickle.dumps(result)], pa.large_binary())})

    def _known_among(self, digests: list[bytes]) -> set[bytes]:
        return set(filter(self._is_known, digests))

    def _is_known(self, digest: bytes) -> bool:
        known, wanted = self._task.known, np.array([digest], _KNOWN)
        position = known.searchsorted(wanted)[0]
        return bool(position < len(known) and known[position] == wanted[0])

    def _start_engine(self) -> Engine:
        task = self._task
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            for name, content in task.model_files.items():
                content.tofile(Path(folder, name))
            if task.cpu_options:
                graph = Path(folder, model_cache.GRAPH_NAME)
                return CpuEngine(graph, task.cpu_options, task.threads)
            from featx.extraction.device_check import start_engine

            if engine := start_engine(task.spec, "cuda", Path(folder, name)):
                return engine
        raise FeatxError(
            f"A Ray worker's GPU gives wrong vectors for {task.spec.model}, also in float32. Take "
            f"that node out of the cluster, or use {option('device', 'cpu')}."
        )
