"""Ray beside the local path, and how fast one driver can write."""

import pickle

import numpy as np

from benchmarks.common import (
    FEATX,
    WORK,
    caltech,
    cosines,
    fresh,
    require,
    run,
    standin,
    table,
    timed,
    vectors_of,
)
from benchmarks.extraction import few
from featx.files import cores
from featx.images.find import Found
from featx.models.spec import FeatureSpec
from featx.store import writing

_VECTORS, _BATCH = 100_000, 512


def driver_ceiling():
    """Vectors a second, and bytes on disk for each."""
    store = writing.create_store(fresh("driver"), FeatureSpec("made", "made", (4096,)))
    random, seconds = np.random.default_rng(0), 0
    vectors = random.random((_BATCH, 4096), np.float32)
    for start in range(0, _VECTORS, _BATCH):
        entries = [
            writing.Entry(
                Found(f"class/{start + row}.jpg", None, 1),
                random.bytes(32),
                vector,
                np.zeros(3072, np.uint8),
            )
            for row, vector in enumerate(vectors)
        ]
        sent = pickle.dumps(entries)
        seconds += timed(lambda sent=sent: writing.add(store, pickle.loads(sent)))[0]
    return len(store) / seconds, sum(file.stat().st_size for file in store.path.iterdir()) / len(
        store
    )


def ray():
    rows, rates, vectors = [], [], []
    for name, flags in (("Local", []), ("`--ray local`", ["--ray", "local"])):
        start_up, whole = (
            run(*FEATX, "extract", folder, fresh("store"), "--weights", standin(), *flags).seconds
            for folder in (few(caltech()), caltech())
        )
        vectors.append(vectors_of(WORK / "store"))
        rates.append(len(vectors[-1]) / (whole - start_up))
        cells = (
            f"{start_up:.1f}",
            f"{whole:.1f}",
            f"{rates[-1]:.0f}",
            f"{rates[-1] / rates[0]:.2f}x",
        )
        rows.append([name, *cells])
    require(cosines(*vectors) > 0.99999, "Ray's vectors")
    ceiling, size = driver_ceiling()
    fresh("driver")
    sizing = [
        [
            f"{count:,}",
            f"{count * size / 1e12:.2f} TB",
            f"{count / rates[1] * cores() / 3600:,.0f}",
            f"{count / ceiling / 3600:.1f}",
        ]
        for count in (10**7, 10**8)
    ]
    return "\n\n".join(
        [
            table(
                ["", "Start-up, s", "Whole command, s", "Images a second after start-up", "Ratio"],
                rows,
            ),
            f"The driver unpacks and writes {ceiling:,.0f} vectors a second, which about "
            f"{cores() * ceiling / rates[1]:,.0f} such cores would supply. "
            "**Calculated** from these rates:",
            table(
                ["Images", "Store", "Core hours", "Least hours, at the driver's ceiling"], sizing
            ),
        ]
    )
