"""Published weights: from the usual caches if they are there, else from their publisher."""

import os
import re
import socket
import ssl
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit

import torch

from featx.console import note
from featx.errors import DownloadFailed, FeatxError, command, option, without_secrets
from featx.files import atomic
from featx.models.catalogue import FOLDER_FILES, MODELS, WEIGHTS_FILE, Model

_SILENT_SECONDS = 10
_CERTIFICATE_ADVICE = (
    "A root certificate is probably missing. Behind a proxy that inspects TLS, set SSL_CERT_FILE "
    "to a PEM file that includes the proxy's root certificate. With Python from python.org on "
    'macOS, run its "Install Certificates.command". Or go on in one of these ways:'
)


def published_weights(model: Model, hub_id: str | None, timm_url: str | None) -> Path:
    if not (model.url or hub_id or timm_url):
        raise FeatxError(
            f"{model.name} has no published weights. Give some with {option('weights', 'FILE')}, "
            f"or make them with {command('train', 'SOURCE', 'OUT', option('model', model.name))}."
        )
    try:
        if model.url:
            return _from_url(os.environ.get("FEATX_ALEXNET_URL", model.url), check_hash=True)
        if hub_id:
            return _from_hub(hub_id, FOLDER_FILES if model.takes_words else [WEIGHTS_FILE])
        # Some of timm's file names hold no hash, and timm checks none.
        return _from_url(timm_url or "", check_hash=False)
    except Exception as error:  # each HTTP library has its own kinds
        other = next(
            name for name, one in MODELS.items() if one.timm_name and name != model.base_name
        )
        # The hub's messages span several lines, and some begin with a blank one.
        cause = " ".join(str(error).split()) or type(error).__name__
        advice = (
            _CERTIFICATE_ADVICE
            if _is_certificate_error(error)
            else "Try again with a network, or go on in one of these ways:"
        )
        own = (
            f"{option('weights', 'DIR')}: use a copy of {hub_id}"
            if model.takes_words
            else f"{option('weights', 'FILE')}: use a .pth or .safetensors file"
        )
        raise DownloadFailed(
            f"Could not download the {model.name} weights: {cause}\n"
            f"{advice}\n"
            f"  {own} that you have\n"
            f"  {option('model', other)}: use another model; {command('list_models')} lists them\n"
            f"  {command('train')}: train a network on your own images"
        ) from None


def _is_certificate_error(error: BaseException | None) -> bool:
    """Search the exception chain of `error`, because each HTTP library wraps `ssl`'s exception."""
    chain: list[BaseException] = []
    while error and error not in chain:  # a chain can be cyclic
        chain.append(error)
        error = error.__cause__ or error.__context__
    return any(isinstance(link, ssl.SSLCertVerificationError) for link in chain)


def _from_url(url: str, *, check_hash: bool) -> Path:
    file = Path(torch.hub.get_dir(), "checkpoints", urlsplit(url).path.rpartition("/")[2])
    if not file.exists():
        expected = re.search(r"-([0-9a-f]{8,})\.", file.name) if check_hash else None
        if check_hash and not expected:
            raise ValueError(f"the name {file.name} does not end in a hash to check it by")
        note(f"Downloading {without_secrets(url)}")
        previous = socket.getdefaulttimeout()
        socket.setdefaulttimeout(_SILENT_SECONDS)
        try:
            with atomic(file) as partial:
                torch.hub.download_url_to_file(url, str(partial), expected[1] if expected else None)
        except HTTPError as error:
            error.close()  # it holds the open response
            raise
        finally:
            socket.setdefaulttimeout(previous)
    return file


def _from_hub(hub_id: str, names: Sequence[str]) -> Path:
    """The first of these files. The others lie beside it."""
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    # Telemetry makes a request even with local_files_only=True. Setting the environment variable
    # would be too late, because the hub reads it at import.
    constants.HF_HUB_DISABLE_TELEMETRY = True

    def first(**options: Any) -> Path:
        files = [hf_hub_download(hub_id, name, **options) for name in names]
        return Path(files[0])

    with suppress(LocalEntryNotFoundError):
        return first(local_files_only=True)
    note(f"Downloading {hub_id} from huggingface.co")
    # One quick look first: without a network, the download itself retries for half a minute.
    # An HTTP error status proves connectivity, and hf_hub_download retries 429 and 5xx.
    with suppress(HfHubHTTPError):
        get_hf_file_metadata(hf_hub_url(hub_id, names[0]), timeout=_SILENT_SECONDS)
    try:
        return first()
    except LocalEntryNotFoundError as error:  # its message omits the HTTP status
        raise ConnectionError(str(error.__cause__ or error)) from error
