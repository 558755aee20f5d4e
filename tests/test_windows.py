"""What Windows needs. `make test-windows` runs these under Wine, and `make test` on Linux."""

import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path, PureWindowsPath

import httpx
import numpy as np
import psutil
import pytest
from helpers import FEATX, imported, labels_of, process, serving

import featx
from featx.store.database import sqlite_uri


@pytest.mark.slow
def test_from_an_empty_cache_to_a_search_on_the_page(tmp_path, photos, tiny):
    environment = os.environ | {"FEATX_HOME": str(tmp_path / "empty cache")}
    command = "run", photos, "-o", tmp_path / "out", "--weights", tiny
    store = tmp_path / "out/store.featx"
    assert process(*command, env=environment, timeout=600).returncode == 0
    assert "Accuracy" in (tmp_path / "out/report.html").read_text("utf-8")

    featx.labels(store, add={"ring/0.png": "square"})
    (photos / "ring/0.png").rename(photos / "ring/é 猫.png")
    assert "1 reused" in process(*command, env=environment, errors="replace").stderr
    assert labels_of(store)["ring/é 猫.png"] == "square"

    with serving(store, env=environment) as (address, _):
        upload = (photos / "ring/1.png").read_bytes()
        found = httpx.post(f"{address}api/search", content=upload, timeout=120).json()
    assert found["images"][0]["path"] == "ring/1.png"


def open_within(folder):
    """Windows renames and removes nothing that is open. Wine and Linux would."""
    files = [Path(file.path) for file in psutil.Process().open_files()]
    return [file for file in files if file.is_relative_to(folder)]


@pytest.mark.skipif(os.name == "nt", reason="Wine does not list open files")
def test_nothing_that_is_open_is_renamed_or_removed(tmp_path, monkeypatch, photos, extract):
    touched = {}

    def watch(name):
        original = getattr(os, name)

        def watched(path, *given, **named):
            if Path(path).is_relative_to(tmp_path) and not str(path).endswith(".lock"):
                touched[Path(path)] = open_within(path)
            return original(path, *given, **named)

        monkeypatch.setattr(os, name, watched)

    for name in ("replace", "rename", "unlink", "rmdir"):
        watch(name)
    store = extract(photos, "made.featx")
    featx.index(store)
    kept = store.path / "notes.txt"
    kept.touch()
    assert len(imported(tmp_path, np.eye(3))) == len(store) == 3
    assert len(imported(tmp_path, np.eye(3), name="new")) == 3
    assert len(touched) >= 3 and not any(touched.values())
    assert kept.exists()


def test_sqlite_takes_a_unc_path(tmp_path):
    """Wine resolves a share to a drive, so a store would not test this. On POSIX, // is /."""
    share = os.environ.get("FEATX_TEST_SHARE") if os.name == "nt" else f"/{tmp_path}"
    if not share:
        pytest.skip("needs a share in FEATX_TEST_SHARE")
    file = PureWindowsPath(share, "é #1.sqlite")
    assert file.drive.startswith("\\\\")
    with closing(sqlite3.connect(f"{sqlite_uri(file)}?mode=rwc", uri=True)) as connection:
        connection.execute("CREATE TABLE made (here)")
    Path(file.as_posix()).unlink()


def test_the_child_process_leaves_standard_input_alone():
    """A thread that waits there hangs every library that Windows loads meanwhile."""
    script = "from featx import isolation; print(isolation.call('os:read', 0, 1))"
    assert subprocess.check_output([sys.executable, "-c", script], timeout=60).strip() == b"b''"


def test_the_child_process_ends_with_its_parent(tmp_path, drawings):
    command = [*FEATX, "train", drawings, tmp_path / "w", "--epochs", "9999", "--width", "0.25"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as parent:
        assert any(b"Epoch 1/" in line for line in parent.stderr)
        parent.kill()
        started = time.monotonic()
        parent.stderr.read()  # until the child, which shares the pipe, has gone too
    assert time.monotonic() - started < 60 and not (tmp_path / "w").exists()
