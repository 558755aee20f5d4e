"""The JSON API, its guards, and the safety of labels."""

import io
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx
import pytest
from helpers import (
    FEATX,
    by_class,
    cli,
    cli_error,
    drawing,
    fill,
    given_labels,
    labels_of,
    serving,
    write_labels,
)
from PIL import Image

import featx

SECONDS = float(os.environ.get("FEATX_TEST_SECONDS", 8))


@pytest.fixture
def api(store):
    with serving(store) as (address, server), httpx.Client(base_url=f"{address}api/") as client:
        client.timeout, client.server = 60, server
        yield client


def png(seed, kind):
    file = io.BytesIO()
    drawing(seed, kind).save(file, "PNG")
    return file.getvalue()


def label(api, labels):
    return api.put("labels", json={"labels": labels}).raise_for_status().json()


def test_search_and_predict_agree_with_the_library(api, store):
    for image, answer in [
        ("ring/0.png", api.get("search", params={"path": "ring/0.png", "k": 4})),
        (drawing(70, "square"), api.post("search?k=4", content=png(70, "square"))),
    ]:
        found, expected = answer.json()["images"], featx.query(store, image, 4)
        assert [row["path"] for row in found] == expected["path"].tolist()
        assert [row["similarity"] for row in found] == pytest.approx(
            expected["similarity"].tolist()
        )
    assert api.post("predict", content=png(71, "stripes")).json()["label"] == "stripes"
    assert api.get("predict?path=ring/1.png").json()["label"] == "ring"
    assert Image.open(io.BytesIO(api.get(found[0]["thumbnail"][5:]).content)).size == (224, 224)
    for route in ("search", "predict"):
        assert "not an image" in api.post(route, content=b"<html>").json()["detail"]
    assert api.get("search?path=ring/0.png&k=0").status_code == 422


def test_strangers_are_refused(api, store, photos):
    assert api.get("store", headers={"Host": "evil.example"}).status_code == 403
    for headers in ({"Origin": "http://evil.example"}, {"Sec-Fetch-Site": "cross-site"}):
        refused = api.put("labels", json={"labels": {"ring/0.png": "x"}}, headers=headers)
        assert refused.status_code == 403
    assert labels_of(store)["ring/0.png"] == "ring"
    fill(photos.parent, ["secret.png"])
    for path in ("../secret.png", str(photos.parent / "secret.png")):
        for route in ("thumbnail", "search"):
            assert api.get(route, params={"path": path}).status_code == 404
    assert api.post("search", content=bytes(51 * 2**20)).status_code == 413
    assert api.post("search", content=(bytes(2**20) for _ in range(51))).status_code == 413


def test_another_address_needs_the_token(store):
    with serving(store, "--host", "0.0.0.0") as (address, _):
        printed = urlsplit(address)
        token = printed.query.removeprefix("token=")
        with httpx.Client(base_url=f"http://127.0.0.1:{printed.port}/", timeout=60) as client:
            for route in ("", "api/store", "?token=wrong"):
                assert client.get(route).status_code == 401
            assert client.get("api/store", headers={"Authorization": f"Bearer {token}"}).is_success
            assert client.get(f"?token={token}", follow_redirects=True).is_success
            assert client.get("api/store").is_success
        assert "--port" in cli_error("serve", store, "--port", printed.port)


def test_labels_survive_a_kill_a_rename_and_another_model(api, tmp_path, photos, store):
    label(api, {"ring/0.png": "mine", "ring/1.png": "", "ring/2.png": "mine"})
    assert api.put("labels", json={"labels": {"ring/3.png": "x", "none": "x"}}).status_code == 400
    api.server.kill()
    (photos / "ring/0.png").rename(photos / "square/moved.png")
    cli("extract", photos, store, "--layer", "fc6", "--replace")
    labels = labels_of(store)
    assert [labels[f"ring/{n}.png"] for n in (1, 2, 3)] == ["", "mine", "ring"]
    assert labels["square/moved.png"] == "mine"
    assert "mine" in featx.fit(store).classes
    assert "mine" in featx.evaluate(store, shots="all")["recall"][0]

    (tmp_path / "l.csv").write_text("path,label\nring/2.png,theirs\nring/3.png,theirs\n")
    assert "ring/2.png" in cli("extract", photos, store, "--labels", tmp_path / "l.csv").stderr
    assert [labels_of(store)[f"ring/{n}.png"] for n in (2, 3)] == ["mine", "theirs"]


def test_a_write_can_state_what_it_replaces(api, store):
    change = label(api, {"ring/0.png": "mine"})["change"]
    body = {"labels": {"ring/0.png": "stale", "ring/1.png": "x"}, "expect": {"ring/0.png": "ring"}}
    refused = api.put("labels", json=body)
    assert (refused.status_code, refused.json()["labels"]) == (409, {"ring/0.png": "mine"})
    assert given_labels(store) == {"ring/0.png": "mine"}
    api.put("labels", json=body | {"expect": {"ring/0.png": "mine"}}).raise_for_status()
    assert featx.labels(store, history=True, change=change + 1)["after"].tolist() == ["stale", "x"]
    featx.labels(store, undo=True)
    assert given_labels(store) == {"ring/0.png": "mine"}


def test_reset_goes_back_to_the_files_label_and_replacing_spares_the_pages(api, photos, store):
    featx.labels(store, add={"ring/0.png": "hoop"})
    undo = label(api, {"ring/0.png": "mine", "ring/1.png": "mine"})["undo"]
    assert label(api, {"ring/0.png": undo["ring/0.png"]})["images"][0]["label"] == "hoop"
    featx.extract(photos, store, labels={"ring/2.png": "only"}, replace_labels=True)
    assert given_labels(store) == {"ring/1.png": "mine", "ring/2.png": "only"}
    featx.labels(store, add={"ring/1.png": "asked for"})
    assert labels_of(store)["ring/1.png"] == "asked for"


def test_names_follow_one_rule_on_the_page_in_files_and_in_folders(api, tmp_path, photos, store):
    label(api, {"ring/0.png": "red\xa0rose ", "ring/1.png": "\u200b"})
    file = write_labels(tmp_path / "l.csv", {"ring/2.png": "red\u202frose", "ring/3.png": "\u2060"})
    fill(photos, ["red\xa0rose/1.png"], 90)
    featx.extract(photos, store, labels=file)
    table = featx.labels(store, add={"ring/4.png": "\ufeffred\trose"})
    assert table["label"].value_counts().to_dict() == {
        "square": 6,
        "stripes": 6,
        "red rose": 4,
        "ring": 3,
    }


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_the_database_file_is_whole_once_the_server_has_stopped(api, tmp_path, store, stop):
    label(api, {"ring/0.png": "mine"})
    api.get("predicted").raise_for_status()
    api.server.send_signal(stop)
    api.server.wait()
    (tmp_path / "copy").mkdir()
    shutil.copy(store / "store.sqlite", tmp_path / "copy")
    assert given_labels(tmp_path / "copy") == {"ring/0.png": "mine"}


def test_twenty_clients_during_an_extraction_lose_no_label(tmp_path, extract):
    folder = fill(tmp_path / "photos", by_class(40))
    store = extract(folder).path
    paths = sorted(labels_of(store))
    with serving(store) as (address, _):
        httpx.get(f"{address}api/predicted", timeout=120).raise_for_status()
        end = time.monotonic() + SECONDS

        def client(number):
            given, turn = {}, 0
            with httpx.Client(base_url=f"{address}api/", timeout=120) as api:
                while time.monotonic() < end:
                    path, turn = paths[number::20][turn % 6], turn + 1
                    given[path] = f"class {turn % 5}"
                    label(api, {path: given[path]})
                    for route in ("images", "search", "thumbnail", "predicted", "store"):
                        api.get(route, params={"path": path}).raise_for_status()
                    api.post("search", content=png(turn, "ring")).raise_for_status()
            return given

        with ThreadPoolExecutor(20) as pool:
            clients, rounds = pool.map(client, range(20)), 0
            while time.monotonic() < end:
                rounds += 1
                fill(folder, by_class(100, f"{rounds}/"), 1000 * rounds)
                subprocess.run([*FEATX, "extract", folder, store], check=True)
            given = {path: name for labels in clients for path, name in labels.items()}
    assert len(given) >= 20 and given.items() <= labels_of(store).items()
    assert featx.info(store)["images"] == 120 + 300 * rounds
