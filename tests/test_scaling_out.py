"""Object storage on a real S3 server, and a real Ray cluster of two nodes, both on loopback."""

import os
import shutil
import signal
import subprocess
import time

import psutil
import pytest
import torch
from helpers import FEATX, assert_same_store, by_class, cli, cli_error, fill, labels_of, process
from PIL import Image

import featx
from featx.extraction import on_ray
from featx.extraction.on_ray import kept_to_this_machine

pytestmark = pytest.mark.xdist_group("ray")


@pytest.fixture(scope="module")
def s3():
    import s3fs
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "test")
        system = s3fs.S3FileSystem()
        system.mkdir("bucket")
        yield system
    server.stop()


@pytest.fixture(scope="module")
def cluster(s3):
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "object_store_memory": 2**29}
    with pytest.MonkeyPatch.context() as patch, kept_to_this_machine():
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        made = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        made.add_node(**node)
        made.wait_for_nodes()
        yield made
        made.shutdown()


def upload(s3, folder, prefix):
    for file in filter(lambda file: file.is_file(), folder.rglob("*")):
        s3.pipe_file(f"bucket/{prefix}/{file.relative_to(folder)}", file.read_bytes())
    return f"s3://bucket/{prefix}"


def test_a_bucket_is_read_like_a_folder(s3, tmp_path, photos, extract):
    fill(photos, ["ring/é #1 [a]%20?.png", "ring/._hidden.png"], 400)
    (photos / "ring/broken.jpg").write_text("no")
    url = upload(s3, photos, "first")
    s3.pipe_file("bucket/first-other/a.png", (photos / "ring/0.png").read_bytes())
    store = extract(f"{url}/", "remote").path
    assert_same_store(store, local := extract(photos))
    assert "up to date" in cli("extract", url, store).stderr

    for one, name in ((store, "remote.png"), (local, "local.png")):
        featx.query(one, "ring/0.png", sheet=tmp_path / name)
    assert Image.open(tmp_path / "remote.png") == Image.open(tmp_path / "local.png")
    assert len(featx.predict(featx.fit(store), url)) == 19

    fill(photos, ["ring/1.png"], 401)
    (photos / "ring/2.png").unlink()
    s3.rm_file("bucket/first/ring/2.png")
    s3.pipe_file("bucket/first/ring/1.png", (photos / "ring/1.png").read_bytes())
    assert "1 extracted" in cli("extract", url, store).stderr
    assert_same_store(store, extract(photos))
    assert "no images" in cli_error("extract", "s3://bucket/nothing", store)
    assert "Cannot read" in cli_error("extract", "nosuch://bucket", store)


def test_local_ray_reads_a_bucket(s3, tmp_path, monkeypatch, photos, tiny, store):
    # Ray's agents would inherit it, and they call functions that Python 3.14 deprecates.
    monkeypatch.delenv("PYTHONWARNINGS", raising=False)
    url = upload(s3, photos, "second")
    result = process("extract", url, tmp_path / "s", "--weights", tiny, "--ray", "local")
    assert result.returncode == 0, result.stderr
    assert_same_store(tmp_path / "s", store)


@pytest.mark.slow
def test_two_nodes_give_the_local_store_whoever_is_killed(cluster, tmp_path, tiny, extract):
    folder = fill(tmp_path / "photos", by_class(1500))
    (folder / "ring/broken.jpg").write_text("no")
    store = tmp_path / "on-ray"
    command = [*FEATX, "extract", folder, store, "--weights", tiny, "--ray", cluster.address]

    def stored():
        return featx.info(store)["images"] if store.exists() else 0

    def wait_for_progress(driver):
        before = stored()
        while stored() == before:
            assert driver.poll() is None
            time.sleep(0.02)

    with subprocess.Popen(command) as driver:
        wait_for_progress(driver)
        driver.kill()
    assert stored() < 4500
    with subprocess.Popen(command) as driver:
        wait_for_progress(driver)
        raylet = next(iter(cluster.worker_nodes)).all_processes["raylet"][0].process
        workers = psutil.Process(raylet.pid).children(recursive=True)
        actors = [one for one in workers if "MapWorker" in " ".join(one.cmdline())]
        os.kill(actors[0].pid, signal.SIGKILL)
        assert stored() < 4500
    assert driver.returncode == 0
    assert_same_store(store, extract(folder))

    shutil.copy(folder / "ring/0.png", folder / "ring/copy.png")
    assert "1 reused" in subprocess.run(command, capture_output=True, text=True).stderr


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
@pytest.mark.slow
def test_a_gpu_that_is_not_nvidias_is_left_out(cluster, monkeypatch, tmp_path, photos, tiny, store):
    """Ray counts Apple's, AMD's and Intel's devices under the same name."""
    with kept_to_this_machine():
        node = cluster.add_node(num_cpus=1, num_gpus=1, object_store_memory=2**27)
    command = "extract", photos, tmp_path / "s", "--weights", tiny, "--ray", cluster.address
    try:
        refused, result = process(*command, "--device", "cuda"), process(*command)
        # Were it taken for NVIDIA's, an actor would start there and ask for CUDA.
        monkeypatch.setattr(on_ray, "nodes_with_cuda", lambda: [node.node_id])
        assert "CUDA is not available" in cli_error(*command[:2], tmp_path / "t", *command[3:])
    finally:
        cluster.remove_node(node)
    assert "no NVIDIA GPU" in refused.stderr and "Traceback" not in refused.stderr
    assert "CUDA does not run there" in result.stderr
    assert_same_store(tmp_path / "s", store)


def test_an_unknown_ray_is_not_started(monkeypatch, tmp_path, photos, store):
    monkeypatch.delattr("ray._private.node.Node.start_api_server")
    fill(photos, ["new.png"], 99)
    assert "this version of Ray" in cli_error("extract", photos, store, "--ray", "local")


def test_an_archived_or_forbidden_object_is_skipped(s3, monkeypatch, photos, extract):
    url = upload(s3, photos, "cold")
    s3.pipe_file("bucket/cold/ring/old.png", b"frozen", StorageClass="GLACIER")
    skipped = featx.info(store := extract(url))["skipped"]
    assert len(store) == 18 and [row["path"] for row in skipped] == ["ring/old.png"]
    assert "archived" in skipped[0]["reason"]

    call = type(s3)._call_s3

    async def forbidding(self, method, *given, **named):
        if named.get("Key", "").endswith("ring/0.png"):
            raise PermissionError("Access Denied")
        return await call(self, method, *given, **named)

    s3.pipe_file("bucket/cold/ring/0.png", (photos / "ring/1.png").read_bytes())
    s3.pipe_file("bucket/cold/ring/old.png", (photos / "ring/2.png").read_bytes())
    monkeypatch.setattr(type(s3), "_call_s3", forbidding)
    assert "ring/0.png: forbidden" in cli("extract", url, store.path).stderr
    assert len(store) == 19


@pytest.mark.parametrize("prefix", ["slashes", "a//b"])
def test_keys_with_two_slashes_are_read(s3, photos, extract, prefix):
    keys = ["/top.png", "ring//1.png", "ring//deep//2.png", "ring/3.png", "square///4.png"]
    for key, file in zip(keys, sorted(photos.glob("ring/*")), strict=False):
        s3.pipe_file(f"bucket/{prefix}/{key}", file.read_bytes())
    labels = labels_of(extract(f"s3://bucket/{prefix}"))
    assert labels == dict(zip(keys, ["", "ring", "", "ring", "square"], strict=True))


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:hunter2@bucket/photos",
        "s3://key:hun/ter2/hunter2@bucket/photos",
        "s3://hunter2@bucket/photos",
        "s3://bucket/photos?sv=1&sig=hunter2",
        "simplecache::s3://key:hunter2@bucket/photos",
    ],
)
def test_a_secret_in_a_url_is_neither_stored_nor_printed(s3, tmp_path, photos, store, url):
    for command in (
        ["extract", url, tmp_path / "new"],
        ["run", url, "-o", tmp_path / "new"],
        ["train", url, tmp_path / "new"],
        ["query", store, url],
        ["extract", photos, store, "--labels", url],
        ["extract", photos, store, "--weights", url],
    ):
        assert "hunter2" not in cli_error(*command)
    assert not (tmp_path / "new").exists()
