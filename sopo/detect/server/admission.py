"""Refuses a request before its body is parsed: for its host, its key or its size, or for a full queue."""

import asyncio
import hmac
from collections.abc import Callable
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_BODY_SECONDS = 60
_SILENT_SECONDS = 10
# Uploads are limited by their bytes and not their number, so that stalled ones take no one's place.
_FULL_BODIES_HELD = 32


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    host: str = "127.0.0.1"
    key: str = ""
    max_bytes: int = 8_000_000
    max_queue: int = 256  # rows, or turns of conversations
    flagged_log: Path | None = None


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def busy() -> HTTPException:
    return HTTPException(429, "The queue is full. Try again shortly.", {"Retry-After": "1"})


class Admission:
    """ASGI middleware that passes a request on only once it has arrived whole and may be served."""

    def __init__(self, app: ASGIApp, options: ServerOptions, is_full: Callable[[], bool]) -> None:
        self._app, self._options, self._is_full = app, options, is_full
        self._held_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            try:
                headers = Headers(scope=scope)
                self._check_host(headers)
                if scope["method"] == "POST":
                    self._check_key(headers)
                    self._check_size(int(headers.get("content-length", 0)))
                    if self._is_full():
                        raise busy()
                    receive = _replaying(await self._read_body(receive), receive)
            except HTTPException as error:
                refusal = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
                await refusal(scope, receive, send)
                return
        await self._app(scope, receive, send)

    def _check_host(self, headers: Headers) -> None:
        """Refuses other host names if there is no key, since any web page can point its own at 127.0.0.1."""
        if self._options.key or not is_loopback(self._options.host):
            return
        host = headers.get("host", "localhost")
        has_port = ":" in host and not host.endswith("]")
        name = host.rpartition(":")[0] if has_port else host
        if not is_loopback(name):
            raise HTTPException(403, "Without an API key, this server answers only to localhost.")

    def _check_key(self, headers: Headers) -> None:
        if not self._options.key:
            return
        scheme, _, given = headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.strip().encode(), self._options.key.encode())
        if scheme.lower() != "bearer" or not is_right:
            advice = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."
            raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})

    def _check_size(self, size: int) -> None:
        if size > self._options.max_bytes:
            raise HTTPException(413, f"The request is over the limit of {self._options.max_bytes:,} bytes.")

    async def _read_body(self, receive: Receive) -> bytes:
        body = bytearray()
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                while True:
                    message = await asyncio.wait_for(receive(), _SILENT_SECONDS)
                    if message["type"] == "http.disconnect":
                        raise HTTPException(400, "The request was cut off.")
                    part = message.get("body", b"")
                    body += part
                    self._held_bytes += len(part)
                    self._check_size(len(body))
                    if self._held_bytes > _FULL_BODIES_HELD * self._options.max_bytes:
                        raise busy()
                    if not message.get("more_body"):
                        return bytes(body)
        except TimeoutError:
            cause = f"The request stalled, or took over {_BODY_SECONDS} seconds to arrive."
            raise HTTPException(408, cause) from None
        finally:
            self._held_bytes -= len(body)


def _replaying(body: bytes, receive: Receive) -> Receive:
    """Returns a `receive` that gives the body which was already read, and then any later messages."""
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        if unread:
            return unread.pop()
        return await receive()

    return replay
