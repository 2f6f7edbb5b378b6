"""The server's routes."""

import asyncio
import json
from dataclasses import dataclass
from importlib.metadata import version
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel, ConfigDict, WithJsonSchema

from sopo.core.detection import Detection
from sopo.core.errors import InputError, SopoError
from sopo.core.example import Example
from sopo.core.files import JsonObject, encode
from sopo.core.pages import render_page
from sopo.core.span_kinds import KIND_IN_WORDS
from sopo.detect.checker import Checker
from sopo.detect.detector import start_checking
from sopo.detect.inputs import Turn, is_message_list, open_row, read_turns, refuse_options, row_verdict
from sopo.detect.server.admission import Admission, ServerOptions, busy
from sopo.detect.server.flagged import FlaggedLog
from sopo.detect.server.metrics import Metrics

_REFUSALS = {
    400: "The body cannot be read",
    401: "The API key is missing or wrong",
    403: "The Host header is not local, and the server has no key",
    408: "The body took too long to arrive",
    413: "The body has too many bytes, or more rows and turns than the queue holds",
    422: "The body is not a row, a list of rows or a list of messages, or the request has an option",
    429: "The queue is full",
    502: "The model failed in a way that every row would meet",
}
_ADVICE = "Send a row, a list of rows or a list of messages, as application/json."


class Row(BaseModel):
    """A response with its context. Any other row that `sopo detect` reads from a file is taken too."""

    id: str | int | None = None
    context: str | list[Any] | dict[str, Any] | None
    response: str | None
    question: str | None = None


class Message(BaseModel):
    """One message of a conversation."""

    model_config = ConfigDict(extra="allow")
    role: str
    content: str | list[Any] | None = None


@dataclass(frozen=True, kw_only=True)
class TurnResult(Detection):
    """The verdict on one assistant turn."""

    response: str | None = None  # the text that the offsets count in


@dataclass(frozen=True, kw_only=True)
class RowResult(Detection):
    """The verdict on a row. That of a chat is its first flagged turn, else its first failed, else its last.

    Every turn is in `turns`.
    """

    turns: list[TurnResult] | None = None


class Refusal(BaseModel):
    detail: str


class Health(BaseModel):
    status: str
    queued: int


# FastAPI only describes the body and does not validate it, since rows are counted before any is looked at.
_BODY_SCHEMA = {
    "anyOf": [
        Row.model_json_schema(),
        {"type": "array", "items": Row.model_json_schema()},
        {"type": "array", "items": Message.model_json_schema()},
    ]
}
RequestBody = Annotated[Any, WithJsonSchema(_BODY_SCHEMA), Body()]


class _AsciiJson(JSONResponse):
    """Escapes all but ASCII, since a model can write half a surrogate pair, which UTF-8 cannot hold."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


class _Service:
    """Answers the requests to /detect, and holds at most `max_queue` rows or turns at once."""

    def __init__(self, checker: Checker, options: ServerOptions) -> None:
        self._checker = checker
        self._max_queue = options.max_queue
        self._log = FlaggedLog(options.flagged_log) if options.flagged_log else None
        self.queued = 0
        self.metrics = Metrics(lambda: self.queued, options.max_queue, [200, *_REFUSALS, 500])

    def is_full(self) -> bool:
        return self.queued >= self._max_queue

    async def answer(self, body: Any, request: Request) -> JsonObject | list[JsonObject]:
        if request.query_params:
            raise InputError("This route takes no query. Options are flags of `sopo serve`.")
        if is_message_list(body):
            (result,) = await self._check_rows([{"messages": body}], request)
            return list(result.get("turns", [result]))
        if isinstance(body, list):
            return await self._check_rows(body, request)
        (result,) = await self._check_rows([body], request)
        return result

    async def _check_rows(self, rows: list[Any], request: Request) -> list[JsonObject]:
        turns_by_row = self._read_rows(rows)
        detections = iter(await self._check_turns(list(chain.from_iterable(turns_by_row)), request))
        results = []
        for turns in turns_by_row:
            found = list(islice(detections, len(turns)))
            if self._log:
                self._log.add(turns, found)
            results.append(_row_result(turns, found))
        return results

    def _read_rows(self, rows: list[Any]) -> list[list[Turn]]:
        """Returns each row's turns, and refuses the request as soon as they cannot fit the queue."""
        limits = self._checker.options.limits
        self._check_room(len(rows))
        turns_by_row, count = [], 0
        for number, row in enumerate(rows, 1):
            if not isinstance(row, dict):
                raise InputError(_ADVICE)
            # Each turn's context repeats the earlier ones, so a long chat is refused before it is read.
            self._check_room(count + _count_replies(row))
            place = f"row {number}"
            open_row(row, place, limits)  # It refuses a row that has no field for the response.
            refuse_options(row, place)
            turns_by_row.append(read_turns(row, place, limits))
            count += len(turns_by_row[-1])
            self._check_room(count)
        return turns_by_row

    def _check_room(self, count: int) -> None:
        if count > self._max_queue:
            cause = f"The request has more rows or turns than the {self._max_queue:,} that the queue holds."
            raise HTTPException(413, cause)
        if self.queued + count > self._max_queue:
            raise busy()

    async def _check_turns(self, turns: list[Turn], request: Request) -> list[Detection]:
        """Waits for the verdicts, and drops the work if the client hangs up first."""
        work = asyncio.wrap_future(start_checking(self._checker, turns))
        hang_up: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
        self.queued += len(turns)
        try:
            await asyncio.wait((work, hang_up), return_when=asyncio.FIRST_COMPLETED)
            if not work.done():
                raise HTTPException(400, "The client has gone.")
            detections = work.result()
        except SopoError as error:
            raise HTTPException(502, str(error)) from None
        finally:
            work.cancel()
            hang_up.cancel()
            self.queued -= len(turns)
        for found in detections:
            self.metrics.count(found)
        return detections


def _count_replies(row: JsonObject) -> int:
    """Counts the assistant's texts in a row's plain list of messages, without reading the row."""
    messages = row.get("messages")
    if not isinstance(messages, list):
        return 0
    whole = [message for message in messages if isinstance(message, dict) and message.get("content")]
    return sum(message.get("role") == "assistant" for message in whole)


def _row_result(turns: list[Turn], detections: list[Detection]) -> JsonObject:
    """Returns a `RowResult` as JSON."""
    result = row_verdict(turns, detections).to_dict()
    if len(turns) > 1 or turns[0].turn:
        result["turns"] = []
        for turn, found in zip(turns, detections, strict=True):
            response = turn.example.response if isinstance(turn.example, Example) else None
            result["turns"].append(found.to_dict() | {"response": response})
    return result


def make_app(checker: Checker, options: ServerOptions) -> FastAPI:
    # FastAPI's own documentation pages are left out, because they load scripts from elsewhere.
    app = FastAPI(title="SOPO", version=version("sopo"), docs_url=None, redoc_url=None)
    service = _Service(checker, options)
    page = render_page(
        Path(__file__).with_name("page.html"),
        scripts=["dom.js", "page.js"],
        model=checker.options.model,
        threshold=checker.settings[0]["threshold"],
        kind_in_words=KIND_IN_WORDS,
        has_key=bool(options.key),
        is_logging=bool(options.flagged_log),
    )

    @app.post(
        "/detect",
        response_model=RowResult | list[RowResult] | list[TurnResult],
        responses={code: {"model": Refusal, "description": text} for code, text in _REFUSALS.items()},
        # This only puts the key in the schema. `Admission` checks it.
        dependencies=[Depends(HTTPBearer(auto_error=False))] if options.key else [],
    )
    async def detect(body: RequestBody, request: Request) -> JSONResponse:
        """Checks a row, a list of rows, or each assistant turn of a list of messages.

        What cannot be checked has the status `error`.
        """
        try:
            return _AsciiJson(await service.answer(body, request))
        except InputError as error:
            return _AsciiJson({"detail": str(error)}, 422)

    @app.get("/health")
    async def health() -> Health:
        """Says that this process answers, and how many rows it holds. It does not call the model."""
        return Health(status="ok", queued=service.queued)

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> PlainTextResponse:
        """Gives the requests, verdicts, scores, failures, latency and queue, for Prometheus."""
        text = generate_latest(service.metrics.registry)
        return PlainTextResponse(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/", include_in_schema=False)
    async def home() -> HTMLResponse:
        return HTMLResponse(encode(page), headers={"X-Frame-Options": "DENY"})

    @app.exception_handler(RequestValidationError)
    async def explain(_: Request, error: RequestValidationError) -> JSONResponse:
        """Replaces FastAPI's own answer, which repeats an input that may be large, or not JSON at all."""
        causes = []
        for fault in error.errors()[:3]:
            place = ".".join(map(str, fault["loc"]))
            causes.append(f"{place}: {fault['msg']}.")
        return _AsciiJson({"detail": " ".join([*causes, _ADVICE])}, 422)

    app.add_middleware(Admission, options=options, is_full=service.is_full)
    app.add_middleware(service.metrics.middleware)  # The last is outermost, so it counts refusals too.
    return app
