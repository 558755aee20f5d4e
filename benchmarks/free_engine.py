"""python benchmarks/free_engine.py SOURCE STORE WEIGHTS prints the CPU time of feeding a GPU.

It extracts as for a GPU, on an engine that only copies its batch and returns fixed vectors. It runs
on whichever featx PYTHONPATH names, so it imports nothing from `benchmarks`.
"""

import json
import resource
import sys
from importlib.util import find_spec
from unittest import mock

import numpy as np

import featx


class FreeEngine:
    precision = "float16"

    def __init__(self):
        self._device_memory = np.empty((256, 224, 224, 3), np.uint8)
        self._vectors = np.ones((256, 4096), np.float32)

    def embed(self, pixels):
        self._device_memory[: len(pixels)] = pixels
        return self._vectors[: len(pixels)]


def main(source_directory, store, weights):
    engine = FreeEngine()
    if find_spec("featx.extraction.embedder"):
        module, device_function, engine_function = "embedder", "select_device", "get_engine"
    else:
        module, device_function, engine_function = "pending", "may_use_cuda", "engine_for"
    mock.patch(f"featx.extraction.{module}.{device_function}", lambda *_: "cuda").start()
    mock.patch(f"featx.extraction.{module}.{engine_function}", lambda *_, **__: engine).start()
    extract, before = featx.extract, resource.getrusage(resource.RUSAGE_SELF)
    image_count = len(extract(source_directory, store, weights=weights, device="cpu"))
    parent, workers = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    seconds = sum(parent[:2]) - sum(before[:2]), sum(workers[:2])
    print(json.dumps([1e6 * value / image_count for value in seconds]))


if __name__ == "__main__":
    main(*sys.argv[1:])
