"""Kills, full disks, damage, other versions and other processes."""

import json
import os
import random
import resource
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest
import safetensors.numpy
from filelock import FileLock
from helpers import FEATX, assert_same_store, by_class, cli, cli_error, cli_json, fill, process

import featx

KILLS = int(os.environ.get("FEATX_TEST_KILLS", 6))


def test_a_killed_run_resumes_to_the_same_store(tmp_path, tiny, extract):
    folder = fill(tmp_path / "photos", by_class(400))
    expected = extract(folder, "whole")
    store = tmp_path / "killed"
    commands = {"extract": ["extract", folder, store, "--weights", tiny], "index": ["index", store]}
    seconds = {}
    for name, arguments in commands.items():
        started = time.perf_counter()
        process(*arguments, check=True)
        seconds[name] = time.perf_counter() - started
    moments, landed = random.Random(0), 0
    # A background job inherits a Ctrl-C that is ignored.
    options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    for _ in range(4 * KILLS + 10):
        name = "index" if landed % 3 == 2 else "extract"
        if name == "extract":
            shutil.rmtree(store)
        (store / "index.safetensors").unlink(missing_ok=True)
        with subprocess.Popen([*FEATX, *commands[name]], **options) as child:
            time.sleep(moments.uniform(0.2, 1) * seconds[name])
            child.send_signal(signal.SIGINT if landed % 5 == 4 else signal.SIGKILL)
        landed += child.returncode != 0
        seconds[name] *= 1 if child.returncode else 0.8
        if store.exists():
            assert featx.info(store)["images"] <= 1200
        featx.index(extract(folder, "killed"))
        assert_same_store(store, expected)
        hits = [featx.query(one, "ring/7.png")["path"].tolist() for one in (store, expected)]
        assert hits[0] == hits[1]
        if landed == KILLS:
            break
    assert landed == KILLS


def with_room_for(size):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}


def test_a_full_disk_loses_nothing(tmp_path, photos, store, extract):
    fill(photos, by_class(60, "more/"), 100)
    result = process("extract", photos, store, **with_room_for(1_500_000))
    assert result.returncode == 1
    assert "free space" in result.stderr and "Traceback" not in result.stderr
    assert 18 <= featx.info(store)["images"] < 198
    assert_same_store(extract(photos), extract(photos, "fresh"))


@pytest.mark.parametrize("command", ["export", "fit"])
def test_a_failed_write_leaves_the_earlier_file(tmp_path, store, command):
    out = tmp_path / "out" / "file.npz"
    cli(command, store, out)
    before = out.read_bytes()
    result = process(command, store, out, **with_room_for(40_000))
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert [file.read_bytes() for file in out.parent.iterdir()] == [before]


def test_a_second_writer_is_told_and_readers_go_on(photos, store):
    with (
        FileLock(store / "writer.lock"),
        closing(sqlite3.connect(store / "store.sqlite")) as writer,
    ):
        writer.execute("DELETE FROM files")
        assert "Another featx process" in cli_error("extract", photos, store)
        assert len(cli_json("query", store, "ring/0.png")) == 10


def test_a_newer_store_is_refused(store):
    with closing(sqlite3.connect(store / "store.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 99")
    assert "newer featx" in cli_error("info", store)


@pytest.mark.parametrize("damage", ["header", "cut", "vector"])
def test_a_damaged_store_is_refused(tmp_path, store, damage):
    file = store / "store.sqlite"
    with closing(sqlite3.connect(file)) as connection:
        if damage == "vector":
            connection.execute("UPDATE vectors SET data = zeroblob(length(data)) WHERE id = 3")
            connection.commit()
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    whole = file.read_bytes()
    broken = {"header": b"junk" * 25 + whole[100:], "cut": whole[:90_000], "vector": whole}
    copy = tmp_path / "copy"
    copy.mkdir()
    (copy / file.name).write_bytes(broken[damage])
    assert "damaged" in cli_error("export", copy, tmp_path / "out.npz")


@pytest.mark.parametrize("kind", ["classifier", "weights"])
def test_newer_or_damaged_files_are_refused(tmp_path, photos, store, tiny, kind):
    file = tmp_path / "file.safetensors"
    if kind == "classifier":
        cli("fit", store, file)
        command = "predict", file, store
    else:
        shutil.copy(tiny, file)
        command = "extract", photos, tmp_path / "new", "--weights", file
    whole = file.read_bytes()
    with safetensors.safe_open(file, "numpy") as opened:
        header = json.loads(opened.metadata()["featx"]) | {"version": 99}
    newer = safetensors.numpy.save(safetensors.numpy.load(whole), {"featx": json.dumps(header)})
    flipped = whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]
    for content, word in [(newer, "newer"), (whole[:-100], "damaged"), (flipped, "damaged")]:
        file.write_bytes(content)
        assert word in cli_error(*command)


def test_a_damaged_index_is_rebuilt(store):
    cli("index", store)
    expected = cli_json("query", store, "ring/0.png")
    (store / "index.safetensors").write_bytes(b"junk")
    assert cli_json("query", store, "ring/0.png") == expected
    assert cli_json("info", store)["index"]["up_to_date"]


def test_a_damaged_model_cache_is_made_again(tmp_path, photos, store, home):
    for folder in ("graphs", "models"):
        (tmp_path / "home" / folder).mkdir(parents=True)
    for graph in (home / "graphs").glob("*-float32"):
        (tmp_path / "home/graphs" / graph.name).mkdir()
        (tmp_path / "home/graphs" / graph.name / "graph.onnx").write_bytes(b"half")
    environment = os.environ | {"FEATX_HOME": str(tmp_path / "home")}
    result = process("query", store, photos / "ring/0.png", "-k", 1, env=environment)
    assert "1.0000" in result.stdout, result.stderr
