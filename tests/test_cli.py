"""What holds for every command."""

import os
import subprocess
import sys

import pytest
from helpers import FEATX, cli, cli_error, process

import featx


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("extract none new", "does not exist"),
        ("run none", "does not exist"),
        ("run empty", "no images"),
        ("train empty out.safetensors", "no images"),
        ("extract photos new --model alexnt", "Did you mean 'alexnet'"),
        ("extract photos photos", "not a featx store"),
        ("extract s3://key:secret@bucket/photos new", "password"),
        ("info photos", "not a featx store"),
        ("serve none", "does not exist"),
        ("query store.featx ring/0.png -k 0", "at least 1"),
        ("query store.featx mine.png", "not an image"),
        ("export store.featx out.xlsx", ".parquet"),
        ("evaluate store.featx --shots 1,x", "whole numbers"),
        ("evaluate store.featx --group-by site", "folder"),
        ("fit store.featx out --labels none.csv", "does not exist"),
        ("predict mine.png photos", "not a classifier"),
        ("import mine.png new", "not a .npz"),
    ],
)
def test_a_mistake_gets_its_cause(tmp_path, monkeypatch, store, command, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "mine.png").write_text("mine, and not a picture")
    assert cause in cli_error(*command.split())


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("export store.featx a.csv", "a.csv"),
        ("fit store.featx model", "model"),
        ("cluster store.featx --sheet a.png", "a.png"),
        ("evaluate store.featx -o .", "accuracy.csv"),
    ],
)
def test_only_featxs_own_files_are_overwritten(tmp_path, monkeypatch, store, command, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text("mine")
    assert "--overwrite" in cli_error(*command.split())
    assert (tmp_path / name).read_text() == "mine"
    cli(*command.split(), "--overwrite")
    cli(*command.split())
    assert (tmp_path / name).read_bytes() != b"mine"


def test_version_and_completion():
    assert featx.__version__ in cli("--version").stdout
    asked = {"_FEATX_COMPLETE": "bash_complete", "COMP_WORDS": "featx ex", "COMP_CWORD": "1"}
    assert process(env=os.environ | asked).stdout.split() == ["plain,extract", "plain,export"]


def test_no_command_connects_anywhere(tmp_path, photos, tiny):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "sys.addaudithook(lambda event, _: event in ('socket.connect', 'socket.getaddrinfo', "
        "'socket.sendto', 'socket.gethostbyname') and os._exit(97))"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "FEATX_HOME": str(tmp_path / "home")}
    commands = [
        f"run photos -o out --weights {tiny} --fast",
        "query out/store.featx photos/ring/0.png",
        "predict out/classifier.safetensors photos",
        "suggest out/store.featx",
        "export out/store.featx a.parquet",
        "train photos w.safetensors --epochs 1 --width 0.25",
    ]
    script = (
        "import sys; from featx.cli import main\n"
        "for line in sys.argv[1:]: main(line.split(), standalone_mode=False)"
    )
    options = {"env": environment, "cwd": tmp_path, "capture_output": True}
    result = subprocess.run([sys.executable, "-c", script, *commands], **options)
    assert result.returncode == 0, result.stderr
    lookup = "import socket; socket.getaddrinfo('127.0.0.1', 1)"
    assert subprocess.run([sys.executable, "-c", lookup], **options).returncode == 97


def test_a_query_never_imports_torch(photos, store):
    command = [FEATX[0], "-X", "importtime", *FEATX[1:], "query", store, photos / "ring/0.png"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "onnxruntime" in imports and "torch" not in imports
