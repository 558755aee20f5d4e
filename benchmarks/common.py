"""Timing, and tables that go straight into the docs."""

import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

import featx
from featx.arrays import unit_length
from featx.files import cores
from featx.images.sources import source_folder

SHARED = Path(os.environ.get("FEATX_SHARED", "../shared"))
CONVOLUTIONS = SHARED / "weights/alexnet-conv.safetensors"
SUBSETS, WORK = Path("data/subsets"), Path("runs/benchmarks")
FEATX = [sys.executable, "-m", "featx"]
PEER = [sys.executable, "-m", "benchmarks.peers"]
SIGLIP_PEER = [sys.executable, "-m", "benchmarks.siglip_peers"]


class Run(NamedTuple):
    seconds: float
    megabytes: float
    """The peak of private memory, where it was watched."""
    output: str


def run(*command, watch_memory=False, **environment):
    WORK.mkdir(parents=True, exist_ok=True)
    environment = os.environ | {"FEATX_QUIET": "1"} | environment
    peak, started = 0, time.perf_counter()
    with (WORK / "output").open("w+") as output:
        with subprocess.Popen(list(map(str, command)), stdout=output, env=environment) as child:
            while watch_memory and child.poll() is None:
                with suppress(OSError, TypeError):
                    status = Path(f"/proc/{child.pid}/status").read_text()
                    peak = max(peak, int(re.search(r"RssAnon:\s*(\d+)", status)[1]) / 1000)
                time.sleep(0.02)
        seconds = time.perf_counter() - started
        if child.returncode:
            sys.exit(f"Failed: {command}")
        output.seek(0)
        return Run(seconds, peak, output.read())


def median_seconds(work, times):
    spent = []
    for _ in range(times):
        started = time.perf_counter()
        work()
        spent.append(time.perf_counter() - started)
    return statistics.median(spent)


def timed(work):
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def fresh(name):
    shutil.rmtree(WORK / name, ignore_errors=True)
    WORK.mkdir(parents=True, exist_ok=True)
    return WORK / name


def standin():
    file = Path("runs/standin.pth")
    if not file.exists():
        run(sys.executable, SHARED / "tools/alexnet_standin.py", file)
    return file


def caltech():
    return source_folder("caltech101")


def pool5(source, store, **options):
    return featx.extract(source, store, weights=CONVOLUTIONS, layer="pool5", **options)


def caltech_pool5():
    return pool5(caltech(), "runs/caltech101/alexnet.featx")


def vectors_of(store):
    return featx.Store.of(store).features()


def cosines(first, second):
    return (unit_length(first) * unit_length(second)).sum(1)


def require(agree, what):
    if not np.all(agree):
        sys.exit(f"The answers disagree: {what}")


def machine():
    facts = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", facts)
    known = {"avx2": "AVX2", "avx512f": "AVX-512", "avx512_bf16": "bfloat16", "amx_tile": "AMX"}
    sets = ", ".join(label for flag, label in known.items() if flag in facts.split())
    processor = re.sub(r"[(][RTM]+[)]", "", name[1]) if name else "a CPU"
    return f"{cores()} cores of {processor}" + f" ({sets})" * bool(sets)


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def publish(page, name, text):
    """Put `text` between the page's two `<!-- name -->` lines."""
    print(f"\n{name}\n{text}", flush=True)
    file, mark = Path("docs", page), f"<!-- {name} -->"
    before, _, after = file.read_text().split(mark)
    file.write_text(f"{before}{mark}\n{text}\n{mark}{after}")


def run_sections(page, sections, footer=""):
    for name in sys.argv[1:] or sections:
        publish(page, name, sections[name]() + footer)
