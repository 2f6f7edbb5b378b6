"""An HTTP client that gives up on a reply which trickles or never ends."""

import asyncio
import ssl
from functools import cache
from typing import Any

import httpx2
import openai

from sopo.core.addresses import is_local
from sopo.models.endpoint.dialects import CROWDED, NO_CREDIT, OVER_THE_RATE_LIMIT

MOST_BYTES = 16_000_000
_NOT_RETRIED = (NO_CREDIT, OVER_THE_RATE_LIMIT, CROWDED)


class BoundedClient(openai.DefaultAsyncHttpxClient):
    def __init__(self, seconds: float, url: str) -> None:
        """Limit each request to `seconds` in all. The library's own time-out starts again with every byte."""
        trust_env = not is_local(url)
        super().__init__(trust_env=trust_env, verify=_tls_context(trust_env))
        self._seconds = seconds

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        options["stream"] = True
        try:
            async with asyncio.timeout(self._seconds):
                response = await super().send(request, **options)
                body = await _read(response)
        except TimeoutError:
            raise httpx2.ReadTimeout("the reply did not end in time", request=request) from None
        response.headers.pop("content-encoding", None)  # it is unpacked by now
        if response.is_error and any(words.encode() in body for words in _NOT_RETRIED):
            response.headers["x-should-retry"] = "false"  # OpenAI's client obeys this header
        return httpx2.Response(response.status_code, headers=response.headers, content=body, request=request)


@cache
def _tls_context(trust_env: bool) -> ssl.SSLContext:
    """Load the trusted certificates once, since that is most of the time that a new client takes."""
    return httpx2.create_ssl_context(trust_env=trust_env)


async def _read(response: httpx2.Response) -> bytes:
    body = bytearray()
    try:
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > MOST_BYTES:
                raise openai.OpenAIError(f"the reply is over the limit of {MOST_BYTES:,} bytes")
    finally:
        await response.aclose()
    return bytes(body)
