"""The routes."""

import asyncio
import json
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel, WithJsonSchema

from sopo.core.detection import Detection
from sopo.core.errors import InputError, SopoError
from sopo.core.files import encode
from sopo.core.pages import render_page
from sopo.data.fields import Limits
from sopo.detect.checker import Checker
from sopo.detect.detector import start_checking
from sopo.detect.inputs import open_row, read_turns, refuse_options
from sopo.detect.server.admission import Gate, ServerOptions, busy
from sopo.detect.server.metrics import Metrics

_REFUSALS = {
    400: "The body cannot be read",
    401: "The API key is missing or wrong",
    403: "The Host header is not local, and the server has no key",
    408: "The body took too long to arrive",
    413: "Too many bytes, or more rows than the queue holds",
    422: "The body is neither a row nor a list of rows, or the request has an option",
    429: "The queue is full",
    502: "The model failed in a way that every row would meet",
}


class JsonObject(BaseModel):
    """Or any row that `sopo detect` reads from a file."""

    id: str | int | None = None
    context: str | list[Any] | dict[str, Any] | None
    response: str | None
    question: str | None = None


class Refusal(BaseModel):
    detail: str


class Health(BaseModel):
    status: str
    queued: int


_ROW = JsonObject.model_json_schema()
# Only described, since rows are counted before any is looked at.
Rows = Annotated[Any, WithJsonSchema({"anyOf": [_ROW, {"type": "array", "items": _ROW}]}), Body()]
_ADVICE = "send a row or a list of rows as application/json"


class _Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()  # a model can write half a surrogate pair, which has no UTF-8


def make_app(checker: Checker, options: ServerOptions) -> FastAPI:
    # FastAPI's own documentation pages load scripts from elsewhere.
    app = FastAPI(title="SOPO", version=version("sopo"), docs_url=None, redoc_url=None)
    template = Path(__file__).with_name("page.html")
    page = encode(render_page(template, model=checker.options.model, has_key=bool(options.key)))
    queued = 0
    metrics = Metrics(lambda: queued, options.max_queue, [200, *_REFUSALS, 500])

    @app.post(
        "/detect",
        response_model=Detection | list[Detection],
        responses={code: {"model": Refusal, "description": text} for code, text in _REFUSALS.items()},
        dependencies=[Depends(HTTPBearer(auto_error=False))] if options.key else [],  # the gate checks it
    )
    async def detect(body: Rows, request: Request) -> JSONResponse:
        """Checks one row, or a list of rows. A row that cannot be checked has the status `error`."""
        nonlocal queued
        rows = body if isinstance(body, list) else [body]
        if len(rows) > options.max_queue:
            raise HTTPException(413, f"{len(rows):,} rows are more than the queue's {options.max_queue:,}")
        if queued + len(rows) > options.max_queue:
            raise busy()
        try:
            _check_request(rows, request, checker.options.limits)
            limits = checker.options.limits
            turns = (read_turns(row, f"row {number}", limits)[-1] for number, row in enumerate(rows, 1))
            work = asyncio.wrap_future(start_checking(checker, turns))
        except InputError as error:
            return _Json({"detail": str(error)}, 422)
        queued += len(rows)
        hang_up: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait((work, hang_up), return_when=asyncio.FIRST_COMPLETED)
            if not work.done():
                raise HTTPException(400, "the client has gone")
            results = [found.to_dict() for found in work.result()]
            metrics.count(work.result())
        except SopoError as error:
            raise HTTPException(502, str(error)) from None
        finally:
            work.cancel()
            hang_up.cancel()
            queued -= len(rows)
        return _Json(results if isinstance(body, list) else results[0])

    @app.get("/health")
    async def health() -> Health:
        """Says that this process answers, and how many rows it holds. It does not call the model."""
        return Health(status="ok", queued=queued)

    @app.get("/metrics", response_class=PlainTextResponse)
    async def scrape() -> PlainTextResponse:
        """Requests, verdicts, failures, latency and the queue, for Prometheus."""
        return PlainTextResponse(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/", include_in_schema=False)
    async def home() -> HTMLResponse:
        return HTMLResponse(page, headers={"X-Frame-Options": "DENY"})

    @app.exception_handler(RequestValidationError)
    async def explain(_: Request, error: RequestValidationError) -> JSONResponse:
        """FastAPI's own answer repeats the input, which may be large, or not JSON at all."""
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:3])
        return _Json({"detail": "; ".join([*faults, _ADVICE])}, 422)

    app.add_middleware(Gate, options=options, is_full=lambda: queued >= options.max_queue)
    app.add_middleware(metrics.middleware)
    return app


def _check_request(rows: list[Any], request: Request, limits: Limits) -> None:
    if request.query_params:
        raise InputError("this route takes no query; options are flags of `sopo serve`")
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise InputError(_ADVICE)
        open_row(row, f"row {number}", limits)
        refuse_options(row, f"row {number}")
