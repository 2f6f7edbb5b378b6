"""Chat over any OpenAI-compatible endpoint."""

import asyncio
import re
from functools import partial

import openai

from sopo.core.addresses import key_variable
from sopo.core.chat import ChatFailure, Forbidden, Message, Reply, TooLong
from sopo.core.concurrency import on_network_thread
from sopo.core.console import say
from sopo.core.errors import InputError, SopoError
from sopo.core.files import Row
from sopo.core.keys import SECRET_NAME, read_headers, read_key, redact
from sopo.core.outage import Patience, ServerDown
from sopo.core.reasoning import ANY_MARK
from sopo.models.bounded_http import BoundedClient
from sopo.models.dialects import is_overflow, own_words, parse_body, read_reply, without_refused
from sopo.models.served import Served
from sopo.models.spec import ModelSpec

# The server applies the chat template, so spelled-out control tokens are broken with a
# zero-width space. The quote locator ignores that character.
_MARKER = re.compile(
    r"<(?=[|\uff5c]|/?(?:tool_call|tool_response|s|start_of_turn|end_of_turn)>)|\[(?=/?INST])"
    rf"|(?={ANY_MARK.pattern})."
)
_OUTAGES = (429, 502, 503, 504, 529)  # a 500 or a time-out may be the fault of one request
_NO_KEY = "if it needs a key, name the key's environment variable with --api-key-env or `api_key_env`"


class _Refused(ChatFailure):
    def __init__(self, message: str, words: str) -> None:
        super().__init__(message)
        self.words = words


class RemoteChat:
    def __init__(self, spec: ModelSpec, max_tokens: int) -> None:
        self._spec, self._has_answered = spec, spec.has_answered
        self._served = spec.served or (spec.cache.served if spec.cache else Served())
        address = spec.base_url or ""
        self._key_variable = key_variable(spec.api_key_env, address)
        key, headers = read_key(self._key_variable), read_headers(spec.headers)
        hidden = (v for name, v in headers.items() if v != spec.headers[name] or SECRET_NAME.search(name))
        self._secrets = [key, *hidden]
        options: Row = {"temperature": spec.temperature, "max_tokens": max_tokens, "seed": 0}
        options |= {"top_k": spec.top_k} if spec.top_k else {}
        options |= {} if spec.thinking else {"chat_template_kwargs": {"enable_thinking": False}}
        self._options = {name: value for name, value in options.items() if name not in spec.extra_body}
        # The client retries time-outs, 408, 409, 429 and 5xx with back-off, and honours Retry-After.
        self._client = openai.AsyncOpenAI(
            base_url=spec.base_url,
            api_key=key or "none",
            default_headers=headers,
            timeout=spec.timeout,
            max_retries=spec.retries,
            http_client=BoundedClient(spec.timeout, address),
        )
        self._slots = asyncio.Semaphore(spec.concurrency)
        self._patience = Patience(spec.model, spec.patience)

    async def reply(self, messages: list[Message], seed: int, group: str = "") -> Reply:
        return await on_network_thread(self._call_patiently(messages, seed))

    async def _call_patiently(self, messages: list[Message], seed: int) -> Reply:
        try:
            return await self._patience.call(partial(self._call, messages, seed))
        except ServerDown as error:
            raise ChatFailure(str(error)) from None

    async def _call(self, messages: list[Message], seed: int) -> Reply:
        escaped = [{**m, "content": _MARKER.sub("\\g<0>\u200b", m["content"])} for m in messages]
        own = {name: value for name, value in self._spec.extra_body.items() if value is not None}
        async with self._slots:
            options, cause = self._options, ""
            while True:
                seeded = options | {"seed": seed % 2**31} if "seed" in options else options
                try:
                    text = await self._post({"model": self._spec.model, "messages": escaped} | seeded | own)
                    break
                except _Refused as refusal:
                    if (fewer := without_refused(options, refusal.words)) == options:
                        raise
                    options, cause = fewer, str(refusal)
        if cause:
            self._remember(options, cause)
        return self._read(text, options)

    def _remember(self, options: Row, cause: str) -> None:
        """Keeps to the options that the endpoint took, unless they lack one that the user chose.

        This waits until they have worked, since an error may name an option by chance.
        """
        if lost := sorted(self._spec.chosen & self._options.keys() - options.keys()):
            raise InputError(f"{cause}\nThe endpoint does not take the {' or '.join(lost)} that you gave")
        if gone := [name for name in self._options if name not in options]:
            new = "".join(f", and with {name}" for name in options if name not in self._options)
            say(f"{cause}\nGoing on without {', '.join(gone)}{new}; the server's defaults apply")
            self._options = options

    async def _post(self, body: Row) -> str:
        try:
            return await self._client.post("/chat/completions", body=body, cast_to=str)
        except openai.APIStatusError as error:
            raise self._failure(error.status_code, own_words(error.response.text)) from None
        except (openai.OpenAIError, ValueError, RecursionError) as error:
            waits = type(error) is openai.APIConnectionError and self._spec.patience and self._has_answered
            kind = ServerDown if waits else ChatFailure
            raise kind(f"{self._spec.base_url}: {self._shown(error)}") from None

    def _failure(self, status: int, words: str) -> SopoError:
        spec = self._spec
        message = f"{spec.base_url} answered {status}: {self._shown(words)}"
        if status in (401, 403):
            advice = f"check {self._key_variable}" if self._key_variable else _NO_KEY
            return (Forbidden if status == 403 else SopoError)(f"{message}; {advice}")
        if status == 429 and "insufficient_quota" in words:
            return SopoError(f"{message}; the account has no credit left, so waiting will not help")
        if status == 404:
            return SopoError(f"{message}; check the address and the model's name")
        if status == 413 or (status not in _OUTAGES and is_overflow(words)):
            return TooLong(f"too long: {message}")
        if status in _OUTAGES and spec.patience and (self._has_answered or status == 429):
            return ServerDown(message)
        return _Refused(message, words) if status in (400, 422) else ChatFailure(message)

    def _read(self, text: str, options: Row) -> Reply:
        body = parse_body(text)
        if not (isinstance(body, dict) and body.get("choices")):  # gateways send errors with a 200
            raise self._failure(200, f"not a chat completion: {own_words(text)}")
        self._has_answered = True
        if self._spec.bill:
            self._spec.bill.add(body.get("usage"))
        self._served.confirm(self._shown(body["model"]) if body.get("model") else None, options)
        try:
            return read_reply(body)
        except ChatFailure as error:
            raise ChatFailure(f"{self._spec.base_url}: {self._shown(error)}") from None

    def _shown(self, words: object) -> str:
        return redact(str(words), self._secrets)
