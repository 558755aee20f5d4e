"""Downloads from the Hugging Face hub, against a mock on loopback."""

import hashlib
import http.server
import os
import ssl
import subprocess
import threading
import time
import urllib.request
from types import SimpleNamespace

import pytest
import safetensors.torch
import timm
import torch
from helpers import photo, process
from huggingface_hub import close_session, constants

import featx

MODEL = "timm/test_resnet"


class HubHandler(http.server.BaseHTTPRequestHandler):
    """Responds with each of the server's `error_statuses` in turn, and then with its `weights`."""

    def do_HEAD(self):
        self.server.requests.append((self.path, self.headers["User-Agent"]))
        status = self.server.error_statuses.pop(0) if self.server.error_statuses else 200
        body = self.server.weights if status == 200 else b""
        self.send_response(status)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_GET = do_HEAD


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A mock hub with empty caches. `start` directs the hub's client to it."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), HubHandler)
    torch.manual_seed(0)
    server.weights = safetensors.torch.save(timm.create_model("test_resnet").state_dict())
    server.requests, server.error_statuses, server.retry_delays = [], [], []
    monkeypatch.setenv("FEATX_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "huggingface/hub"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
    clock = SimpleNamespace(**vars(time) | {"sleep": server.retry_delays.append})
    monkeypatch.setattr("huggingface_hub.utils._http.time", clock)

    def start(scheme="http"):
        server.url = f"{scheme}://127.0.0.1:{server.server_port}"
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    server.start = start
    with server:
        yield server
        server.shutdown()
    reset_http_clients()


def reset_http_clients():
    """Discard the global clients, which keep the root certificates that they first loaded."""
    close_session()
    urllib.request.install_opener(None)


def embed_photo():
    return featx.Extractor(MODEL, device="cpu").transform([photo()])


def get_download_error():
    with pytest.raises(featx.FeatxError, match="Could not download") as raised:
        embed_photo()
    return str(raised.value)


def test_a_download_is_retried_and_cached_weights_need_no_request(tmp_path, hub, photos):
    hub.error_statuses += [429, 503, 429, 503]
    hub.start()
    assert embed_photo().shape == (1, 96) and not hub.error_statuses
    for path, user_agent in hub.requests:
        assert path.endswith("/model.safetensors") and "torch/" not in user_agent

    hub.requests.clear()
    environment = os.environ | {
        "FEATX_HOME": str(tmp_path / "empty-home"),
        "HF_ENDPOINT": hub.url,
        "HF_HOME": str(tmp_path / "huggingface"),
        "HF_HUB_CACHE": constants.HF_HUB_CACHE,
    }
    result = process("extract", photos, tmp_path / "store", "--model", MODEL, env=environment)
    assert result.returncode == 0, result.stderr
    assert hub.requests == []


@pytest.mark.parametrize(
    ("status", "expected"),
    [(429, "Too Many Requests"), (503, "Service Unavailable"), (403, "Forbidden"), (404, "Found")],
)
def test_the_message_names_a_persistent_http_status(hub, status, expected):
    hub.error_statuses += [status] * 50
    hub.start()
    first_line = get_download_error().splitlines()[0]
    assert f"{status} " in first_line and expected in first_line
    assert bool(hub.retry_delays) == (status in (429, 503))


def test_a_connection_error_is_not_retried(hub):
    hub.start()
    hub.shutdown()
    hub.server_close()
    message = get_download_error()
    assert "refused" in message and "with a network" in message
    assert hub.retry_delays == []


@pytest.mark.parametrize("model", [MODEL, "alexnet"])
def test_a_missing_root_certificate_is_named(tmp_path, monkeypatch, hub, model):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=mock"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    hub.socket = context.wrap_socket(hub.socket, server_side=True)
    hub.start("https")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("FEATX_ALEXNET_URL", f"{hub.url}/alexnet-00000000.pth")
    with pytest.raises(featx.FeatxError, match=r"root certificate.*SSL_CERT_FILE"):
        featx.Extractor(model, device="cpu").transform([photo()])
    assert hub.requests == [] and hub.retry_delays == []

    # With the advice followed, the request reaches the server.
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    reset_http_clients()
    hub.error_statuses += [404] * 2
    with pytest.raises(featx.FeatxError, match="404"):
        featx.Extractor(model, device="cpu").transform([photo()])
