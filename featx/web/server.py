"""`serve`."""

import re
import secrets
import socket
import threading
from contextlib import suppress

import numpy as np
import uvicorn

from featx.arguments import checked
from featx.console import silenced
from featx.errors import FeatxError, option
from featx.files import PathLike
from featx.models.devices import require_device
from featx.stages.inspection import note_if_moved, open_store
from featx.stages.searching import query
from featx.store import Store
from featx.web.api import make_app
from featx.web.guard import is_loopback
from featx.web.workbench import Workbench


@checked
def serve(
    store: Store | PathLike,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    device: str = "auto",
) -> None:
    """Serve the page to search and label a store, until interrupted. Prints its address.

    Parameters
    ----------
    store
        A store or its path.
    host
        The address to listen on. Any but loopback needs a token.
    port
        0 takes a free one.
    token
        The secret to ask for. Where one is needed and none is given, it is random.
    device
        Where to run the network on uploaded images, as for `query`.

    Examples
    --------
    >>> featx.serve(store)  # doctest: +SKIP
    """
    require_device(device)
    store = open_store(store)
    note_if_moved(store)
    if token is not None and not re.fullmatch(r"[A-Za-z0-9._~-]{8,}", token):
        raise FeatxError(f"{option('token')} takes at least 8 letters, digits, - or _.")
    if token is None and not is_loopback(host):
        token = secrets.token_urlsafe(24)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise FeatxError(
            f"Cannot listen on {host}: {error}. Choose another {option('port')}."
        ) from None
    # asyncio leaves this off for a socket that it did not make, which delays answers by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        make_app(Workbench(store, device), token),
        log_config=None,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=3,
    )
    name = {"0.0.0.0": socket.gethostname(), "::": socket.gethostname()}.get(host, host)
    address = f"http://{f'[{name}]' if ':' in name else name}:{listener.getsockname()[1]}/"
    print(f"Open {address}{f'?token={token}' if token else ''} (Ctrl-C stops)", flush=True)
    with listener, silenced(), suppress(KeyboardInterrupt):
        threading.Thread(target=_warm_up, args=[store, device], daemon=True).start()
        uvicorn.Server(config).run([listener])
    store.flush()


def _warm_up(store: Store, device: str) -> None:
    """Load the vectors and the network, so that the first search is as quick as the rest."""
    with suppress(FeatxError):  # a search will give the reason
        for _ in range(2):
            query(store, np.ones(store.dimensions, np.float32))
        query(store, np.zeros((8, 8, 3), np.uint8), device=device)
        if store.spec.takes_words:
            query(store, text="a photo")
