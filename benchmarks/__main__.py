"""python -m benchmarks [SECTION...] measures, and rewrites those tables in docs/speed.md."""

from functools import partial

from benchmarks import (
    audits,
    choosing,
    extraction,
    feeding,
    labels,
    learning,
    on_ray,
    page,
    searching,
    subsets,
    waits,
    words,
    worker_pools,
)
from benchmarks.common import machine, run_sections
from featx.graphs.runtimes import has_bfloat16

subsets.make()
kind = "-bfloat16" if has_bfloat16() else ""  # extraction has a table for each kind of processor
run_sections(
    "speed.md",
    {
        f"caltech{kind}": extraction.on_caltech,
        f"camera{kind}": extraction.on_camera_photos,
        f"resnet50{kind}": partial(extraction.timm_model, "resnet50"),
        f"dinov2{kind}": partial(extraction.timm_model, "dinov2"),
        "siglip": extraction.siglip,
        "arithmetic": extraction.arithmetic,
        "sizes": choosing.compare_sizes,
        "first-use": feeding.measure_first_use,
        "free-engine": feeding.measure_free_engine,
        "worker-pools": worker_pools.compare_worker_pools,
        "large-folders": searching.large_folders,
        "run-ratio": waits.measure_run_ratio,
        "waits": waits.waits,
        "start-up": searching.start_up,
        "cold-query": feeding.measure_cold_query,
        "words": words.speed,
        "index": searching.index,
        "scale": searching.scale,
        "learning": learning.learning,
        "compare": choosing.compare,
        "teaching": choosing.teaching,
        "student": choosing.student,
        "svd": learning.randomised_svd,
        "cliffs": learning.cliffs,
        "large-stores": searching.large_stores,
        "audit": audits.speed,
        "audit-scale": audits.scale,
        "labels": labels.speed,
        "page": page.page,
        "map": page.the_map,
        "page-words": words.on_the_page,
        "ray": on_ray.ray,
    },
    footer=f"\n\nOn {machine()}.",
)
