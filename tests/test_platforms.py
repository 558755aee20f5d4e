"""Behaviour on other operating systems, file systems and SQLite versions."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys

import httpx
import numpy as np
from helpers import ROOT, blobs, cli_error, imported, serving, unit

import featx

# The syntax and built-in functions that SQLite added after 3.34.
NEWER_SQL = re.compile(
    r"\b(RETURNING|MATERIALIZED|STRICT|DROP COLUMN|(RIGHT|FULL)( OUTER)? JOIN|DISTINCT FROM)\b|->>"
    r"|\b(concat|concat_ws|format|if|json_error_position|json_pretty|jsonb\w*|octet_length|sign"
    r"|string_agg|timediff|unhex|unistr|unixepoch|ceil|floor|exp|ln|log|mod|pow|sqrt|trunc)\("
    r"|PRAGMA table_list"
)


def test_the_store_uses_no_sql_newer_than_sqlite_3_34():
    strings = [
        node.value
        for file in (ROOT / "featx/store").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    assert any("INSERT INTO changes" in string for string in strings)
    assert list(filter(NEWER_SQL.search, strings)) == []


def test_a_wal_error_names_network_disks(tmp_path):
    store = imported(tmp_path, blobs(2, 3)[0])
    store.flush()
    (store_copy := tmp_path / "copy").mkdir()
    shutil.copy(store.path / "store.sqlite", store_copy)
    os.mkfifo(store_copy / "store.sqlite-shm")  # cannot be memory-mapped
    message = cli_error("info", store_copy)
    assert "SQLITE_IOERR_SHM" in message and "network disk" in message
    assert "free space" not in message


SERVE_WITH_WRONG_MIME_TYPES = """
import mimetypes
from featx.cli import main
mimetypes.init()
for suffix in list(mimetypes.types_map):
    mimetypes.add_type("text/plain", suffix)
main()
"""


def test_static_files_ignore_the_systems_mime_types(tmp_path):
    expected = {".css": "text/css", ".html": "text/html", ".js": "text/javascript"}
    store = imported(tmp_path, blobs(2, 3)[0])
    command = [sys.executable, "-c", SERVE_WITH_WRONG_MIME_TYPES]
    with (
        serving(store.path, command=command) as (address, _),
        httpx.Client(base_url=address, timeout=60) as client,
    ):
        for file in (ROOT / "featx/web/static").iterdir():
            mime_type = client.get(file.name).headers["content-type"].partition(";")[0]
            assert mime_type == expected[file.suffix], file.name


# An empty module stands for torch, because featx checks only whether it is imported.
MACOS_NOTEBOOK = """
import json, sys, types
import featx, featx.search.openmp
featx.search.openmp._IS_MACOS = True
sys.modules["torch"] = types.ModuleType("torch")
sys.modules["torch"].Tensor = type("Tensor", (), {{}})
store = sys.argv[1]
result = {expression}
print(json.dumps([result, "faiss" in sys.modules]))
"""


def evaluate_in_macos_notebook(expression, store):
    """Return the value of `expression`, after asserting that it did not import FAISS."""
    script = MACOS_NOTEBOOK.format(expression=expression)
    output = subprocess.check_output([sys.executable, "-c", script, store])
    result, has_faiss = json.loads(output)
    assert not has_faiss
    return result


def test_index_and_query_keep_faiss_apart_from_torch_on_macos(tmp_path):
    features = blobs(200, 51, dimensions=32)[0]
    store = imported(tmp_path, features)
    kind, *results = evaluate_in_macos_notebook(
        "[featx.index(store)['kind'], *(list(featx.query(store, '000007').path) for _ in 'ab')]",
        store.path,
    )
    expected = [f"{row:06}" for row in np.argsort(-unit(features) @ features[7])[:10]]
    assert kind == "compressed" and results == [expected, expected]
    assert featx.query(store, "000007", k=1)["path"].tolist() == expected[:1]


def test_an_exact_query_does_not_import_faiss(tmp_path):
    store = imported(tmp_path, blobs(2, 20)[0])
    script = "import sys, featx; [featx.query(sys.argv[1], '000001') for _ in 'ab']"
    script += "; print('faiss' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script, store.path], text=True)
    assert output.strip() == "False"


def test_a_transductive_fit_keeps_faiss_apart_from_torch_on_macos(tmp_path):
    store = imported(tmp_path, blobs(4, 30, noise=2)[0]).path
    expression = (
        "featx.FewShotClassifier().fit((rows := featx.Store(store).features())[::30], range(4), "
        "unlabelled=rows).predict(rows).tolist()"
    )
    expected = eval(expression, {"featx": featx, "store": store})
    assert evaluate_in_macos_notebook(expression, store) == expected
