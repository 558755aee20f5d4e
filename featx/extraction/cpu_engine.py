"""The CPU engine: a cached graph, on the runtime that it was tuned for."""

from pathlib import Path

import numpy as np

from featx.arrays import Floats, Pixels
from featx.console import note
from featx.extraction.model_cache import Tuning, TuningFailed, graph_file
from featx.graphs.runtimes import RunOptions, on_onnxruntime, on_openvino
from featx.images.threads import thread_count
from featx.models.catalogue import find_model
from featx.models.spec import FeatureSpec


class CpuEngine:
    def __init__(self, graph: Path, options: RunOptions | None = None, threads: int = 0) -> None:
        self.graph, self.options = graph, options or RunOptions.of(graph)
        self.precision = self.options.precision
        self._network = (
            on_openvino(graph, self.options, threads or thread_count())
            if self.options.openvino
            else on_onnxruntime(graph, self.options)
        )

    @classmethod
    def for_spec(cls, spec: FeatureSpec, tuning: Tuning | None) -> "CpuEngine":
        """Without `tuning` it runs the exported graph, which starts soonest."""
        exported = RunOptions(find_model(spec.model).batch_size, prepack=bool(tuning))
        if tuning:
            try:
                return cls._from_cache(spec, tuning, None)
            except TuningFailed as error:
                note(f"{spec.model} runs untuned, and so more slowly. {error}")
        return cls._from_cache(spec, None, exported)

    @classmethod
    def _from_cache(
        cls, spec: FeatureSpec, tuning: Tuning | None, options: RunOptions | None
    ) -> "CpuEngine":
        graph = graph_file(spec, tuning)
        try:
            return cls(graph, options)
        except Exception:  # the runtimes' errors share no base class; the copy may be damaged
            return cls(graph_file(spec, tuning, afresh=True), options)

    def embed(self, pixels: Pixels) -> Floats:
        step = self.options.batch_size
        outputs = [self._network(pixels[at : at + step]) for at in range(0, len(pixels), step)]
        return np.concatenate(outputs).reshape(len(pixels), -1)
