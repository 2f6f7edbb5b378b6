"""Refuses a request before its body is parsed: for its host, its key or its size, or for a full queue."""

import asyncio
import hmac
from collections.abc import Callable
from dataclasses import dataclass
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_BODY_SECONDS = 60
_SILENT_SECONDS = 10
_BODIES_HELD = 32  # uploads are limited by their bytes, so that stalled ones take no one's place


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    host: str = "127.0.0.1"
    key: str = ""
    max_bytes: int = 8_000_000
    max_queue: int = 256  # rows


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def busy() -> HTTPException:
    return HTTPException(429, "the queue is full; try again shortly", {"Retry-After": "1"})


class Gate:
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
                    receive = await self._read_body(headers, receive)
            except HTTPException as error:
                refusal = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
                await refusal(scope, receive, send)
                return
        await self._app(scope, receive, send)

    def _check_host(self, headers: Headers) -> None:
        """Any web page can point a name of its own at 127.0.0.1."""
        host = headers.get("host", "localhost")
        name = host if host.endswith("]") else host.rpartition(":")[0] or host
        if is_loopback(self._options.host) and not self._options.key and not is_loopback(name):
            raise HTTPException(403, "without an API key, this server answers only to localhost")

    def _check_key(self, headers: Headers) -> None:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.strip().encode(), self._options.key.encode())
        if self._options.key and not (scheme.lower() == "bearer" and is_right):
            raise HTTPException(
                401, "send the API key as `Authorization: Bearer KEY`", {"WWW-Authenticate": "Bearer"}
            )

    async def _read_body(self, headers: Headers, receive: Receive) -> Receive:
        """Returns a `receive` that plays the body again."""
        most = self._options.max_bytes
        too_large = HTTPException(413, f"the request is over the limit of {most:,} bytes")
        if int(headers.get("content-length", 0)) > most:
            raise too_large
        if self._is_full():
            raise busy()
        body, more = bytearray(), True
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                while more:
                    message = await asyncio.wait_for(receive(), _SILENT_SECONDS)
                    if message["type"] == "http.disconnect":
                        raise HTTPException(400, "the request was cut off")
                    body += message.get("body", b"")
                    self._held_bytes += len(message.get("body", b""))
                    more = message.get("more_body", False)
                    if len(body) > most:
                        raise too_large
                    if self._held_bytes > _BODIES_HELD * most:
                        raise busy()
        except TimeoutError:
            raise HTTPException(
                408, f"the request stalled, or took over {_BODY_SECONDS} s to arrive"
            ) from None
        finally:
            self._held_bytes -= len(body)
        first: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def replay() -> Message:
            return first.pop() if first else await receive()

        return replay
