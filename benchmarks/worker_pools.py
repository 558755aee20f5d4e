"""featx's worker processes beside loky's, in the copy that scikit-learn's joblib installs."""

import json
import subprocess
import sys
import time

import psutil

from benchmarks.common import table

_SCRIPT = """
import json, os, time
start = time.perf_counter()
{start_worker}
worker_id = call()
started = time.perf_counter()
for _ in range(1000):
    call()
print(json.dumps([worker_id, started - start, (time.perf_counter() - started) / 1000]), flush=True)
time.sleep(60)
"""
_POOLS = {
    "featx": "from featx.isolation import WorkerProcess\n"
    "worker = WorkerProcess()\n"
    "call = lambda: worker.call('os:getpid')",
    "loky": "from joblib.externals.loky import ProcessPoolExecutor\n"
    "pool = ProcessPoolExecutor(1)\n"
    "call = lambda: pool.submit(os.getpid).result()",
}
_GRACE_SECONDS = 10


def _is_running(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def compare_worker_pools():
    rows = []
    for name, start_worker in _POOLS.items():
        command = [sys.executable, "-c", _SCRIPT.format(start_worker=start_worker)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
            worker_id, start_seconds, call_seconds = json.loads(parent.stdout.readline())
            worker = psutil.Process(worker_id)
            parent.kill()
        time.sleep(_GRACE_SECONDS)
        if is_orphaned := _is_running(worker):
            worker.kill()
        state = "still running" if is_orphaned else "exited"
        rows.append([name, f"{1e3 * start_seconds:.0f}", f"{1e6 * call_seconds:.0f}", state])
    header = (
        "Pool",
        "Import and start, ms",
        "A call, µs",
        f"{_GRACE_SECONDS} s after a parent is killed",
    )
    return table(header, rows)
