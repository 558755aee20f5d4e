"""ONNX Runtime and OpenVINO, behind one interface. Neither may report on its use."""

import json
import os
import queue
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from featx.arrays import Floats, Pixels

Network = Callable[[Pixels], Floats]
"""Each call runs on one core. Callers use a thread a core, which scales better."""

# OpenVINO's bindings deadlock if two threads make their first calls at once.
_starting_openvino = threading.Lock()


@dataclass(frozen=True)
class RunOptions:
    """They lie beside a tuned graph."""

    batch_size: int
    precision: str = "float32"
    openvino: bool = False
    bfloat16_throughout: bool = False
    """Also where the graph says float32."""
    prepack: bool = True
    """Repacking the weights for speed takes longer than a few images do."""

    @classmethod
    def of(cls, graph: Path) -> "RunOptions":
        return cls(**json.loads(graph.with_suffix(".json").read_bytes()))

    def save_beside(self, graph: Path) -> None:
        graph.with_suffix(".json").write_text(json.dumps(asdict(self)))


def onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import
    import onnxruntime

    return onnxruntime


def openvino() -> Any:
    """Its import sends a usage event, unless the package that does the sending is missing."""
    modules: dict[str, Any] = sys.modules
    sender = modules.get("openvino_telemetry")
    modules["openvino_telemetry"] = None
    try:
        import openvino
    finally:
        del modules["openvino_telemetry"]
        if sender:
            modules["openvino_telemetry"] = sender
    return openvino


def has_bfloat16() -> bool:
    """Whether the processor multiplies in bfloat16, and may."""
    wanted = os.environ.get("FEATX_BFLOAT16") != "0"
    return wanted and _openvinos_process() == os.getpid() and _processor_has_bfloat16()


@cache
def _openvinos_process() -> int:
    """After a fork it would wait for ever for threads that stayed with the parent."""
    return os.getpid()


@cache
def _processor_has_bfloat16() -> bool:
    with _starting_openvino, suppress(Exception):  # not installed here, or it cannot load
        runtime = openvino()
        return runtime.Core().get_property("CPU", "INFERENCE_PRECISION_HINT") == runtime.Type.bf16
    return False


def has_amx() -> bool:
    """Whether the processor has Intel's matrix units. Only Linux says so."""
    processor_facts = Path("/proc/cpuinfo")
    return processor_facts.exists() and "amx_bf16" in processor_facts.read_text()


def session(graph: Path | bytes, wanted: RunOptions, threads: int = 1) -> Any:
    runtime = onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # frees the cores at once
    options.log_severity_level = 4
    options.enable_mem_pattern = False  # it would plan a new block for every batch size
    options.add_session_config_entry("session.disable_prepacking", str(int(not wanted.prepack)))
    if wanted.batch_size == 1:  # it fuses more when it knows the shapes
        options.add_free_dimension_override_by_name("batch", 1)
    # The first two make slower kernels, and the third hides a linear layer's int8 weights.
    unwanted = ["SkipLayerNormFusion", "BiasGeluFusion"] + ["MatMulAddFusion"] * (
        wanted.precision == "int8"
    )
    providers = ["CPUExecutionProvider"]
    return runtime.InferenceSession(graph, options, providers, disabled_optimizers=unwanted)


def on_onnxruntime(graph: Path, options: RunOptions) -> Network:
    run = session(graph, options).run
    return lambda pixels: run(None, {"pixels": pixels})[0]


def on_openvino(graph: Path, options: RunOptions, threads: int) -> Network:
    """It fuses more when it knows the shapes, so every batch is padded to one size."""
    idle: queue.LifoQueue[Any] = queue.LifoQueue()

    def run(pixels: Pixels) -> Floats:
        spare = options.batch_size - len(pixels)
        padded = np.pad(pixels, [(0, spare), (0, 0), (0, 0), (0, 0)]) if spare else pixels
        request = idle.get()
        try:
            return request.infer([padded], share_inputs=True)[0][: len(pixels)]
        finally:
            idle.put(request)

    with _starting_openvino:
        compiled = _compiled(graph, options, threads)
        for _ in range(threads):
            idle.put(compiled.create_infer_request())
        run(np.zeros(compiled.input().shape, np.uint8))
    return run


def _compiled(graph: Path, options: RunOptions, threads: int) -> Any:
    core = openvino().Core()
    model = core.read_model(graph)
    model.reshape([options.batch_size, *model.input().partial_shape[1:]])
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if options.bfloat16_throughout else "dynamic",
        "NUM_STREAMS": threads,
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,
    }
    return core.compile_model(model, "CPU", settings)
