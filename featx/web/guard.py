"""Who may talk to the server, and how much they may send."""

import ipaddress
import secrets
from pathlib import Path
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_UPLOAD_BYTES = 50 * 2**20
_TOO_LARGE = f"The upload is larger than the limit of {MOST_UPLOAD_BYTES // 2**20} MB."
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Guard:
    """Without a token only a loopback `Host` passes, which stops a site that rebinds its name."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def limited_receive() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MOST_UPLOAD_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        answer = self._own_answer(Request(scope)) or self._app
        await answer(scope, limited_receive, send_with_headers)

    def _own_answer(self, request: Request) -> Response | None:
        headers, is_page = request.headers, request.scope["path"] == "/"
        host = headers.get("host", "").lower()
        if self._token is None and not is_loopback(_host_name(host)):
            return _refusal(403, "This server answers only as localhost or 127.0.0.1.")
        # Another site may link to the page, and do nothing else.
        foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site") or (
            "origin" in headers and headers["origin"].lower().partition("://")[2] != host
        )
        if foreign and not (is_page and request.method == "GET"):
            return _refusal(403, "Requests from other sites are refused.")
        if self._token is not None and request.scope["path"] != "/style.css":  # for token.html
            cookie = f"featx-{request.scope['server'][1]}"  # cookies ignore ports
            if is_page and self._is_token(request.query_params.get("token", "")):
                response = RedirectResponse("./", 303)
                response.set_cookie(cookie, self._token, httponly=True, samesite="lax")
                return response
            bearer = headers.get("authorization", "").removeprefix("Bearer ")
            if not self._is_token(bearer or request.cookies.get(cookie, "")):
                if is_page:
                    return FileResponse(Path(__file__).with_name("static") / "token.html", 401)
                return _refusal(401, "Open the link that `featx serve` printed, with its token.")
        if int(headers.get("content-length", 0)) > MOST_UPLOAD_BYTES:
            return _refusal(413, _TOO_LARGE)
        return None

    def _is_token(self, given: str) -> bool:
        return secrets.compare_digest(given.encode(), (self._token or "").encode())


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _refusal(status: int, reason: str) -> Response:
    return JSONResponse({"detail": reason}, status)
