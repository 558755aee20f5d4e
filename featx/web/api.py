"""The application. docs/page.md describes the routes that are meant for other programs."""

import mimetypes
from pathlib import Path
from typing import Annotated

from fastapi import Depends, FastAPI, Header, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from featx import __version__
from featx.analysis.snapshot import TooFewLabels
from featx.errors import FeatxError
from featx.labelling.changes import StaleLabel
from featx.web import browsing, editing, searching, teaching
from featx.web.guard import Guard
from featx.web.rows import Bench
from featx.web.workbench import Workbench

# The Windows registry can map .js to text/plain, and browsers then refuse to run the modules.
_STATIC_MIME_TYPES = {".css": "text/css", ".html": "text/html", ".js": "text/javascript"}


def make_app(bench: Workbench, token: str | None) -> FastAPI:
    # FastAPI's own documentation pages would load scripts from the internet.
    app = FastAPI(title="featx", version=__version__, docs_url=None, redoc_url=None)
    app.state.bench = bench
    for routes in (browsing, searching, teaching, editing):
        app.include_router(routes.router, prefix="/api", dependencies=[Depends(_same_store)])
    for suffix, mime_type in _STATIC_MIME_TYPES.items():
        mimetypes.add_type(mime_type, suffix)
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    app.add_middleware(Guard, token=token)
    for kind in (FeatxError, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    return app


async def _same_store(bench: Bench, featx_store: Annotated[str | None, Header()] = None) -> None:
    """A tab outlives its server, and the next one on that port may serve another store."""
    if featx_store and featx_store != await run_in_threadpool(bench.identity):
        raise HTTPException(412, "The server now has another store, or other vectors in this one.")


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        return JSONResponse({"detail": f"{fault['loc'][-1]!a}: {fault['msg']}."}, 422)
    if isinstance(error, StaleLabel):
        return JSONResponse({"detail": str(error), "labels": error.found}, 409)
    if isinstance(error, TooFewLabels):
        return JSONResponse({"detail": "Label images of at least two classes first."}, 409)
    return JSONResponse({"detail": str(error)}, 400)
