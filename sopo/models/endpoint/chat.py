"""Chat over any OpenAI-compatible endpoint."""

import asyncio
import re
from contextlib import suppress
from functools import partial

import openai

from sopo.core.addresses import key_variable
from sopo.core.chat import ChatFailure, Forbidden, Message, Reply, TooLong
from sopo.core.concurrency import on_network_thread
from sopo.core.console import say
from sopo.core.errors import InputError, SopoError
from sopo.core.files import JsonObject
from sopo.core.keys import SECRET_NAME, read_headers, read_key, redact
from sopo.core.openai_client import openai_client
from sopo.core.outage import Patience, ServerDown
from sopo.core.reasoning import ANY_MARK, conclusion
from sopo.models.endpoint.bounded_http import BoundedClient
from sopo.models.endpoint.cut_prompts import is_a_windows_size, is_too_few, lengthened
from sopo.models.endpoint.dialects import (
    is_overflow,
    listed_model,
    own_words,
    parse_body,
    read_reply,
    with_limit,
    without_refused,
)
from sopo.models.served import Served
from sopo.models.spec import ModelSpec

# The server applies the chat template, so spelled-out control tokens are broken with a
# zero-width space. The quote locator ignores that character.
_TAGS = (
    r"s|bos|eos|pad|unk|cls|sep|mask|sop|eop|eod|image|SYS|tools?|tool_\w+|seed:\w+|minimax:\w+"
    r"|(?:start|begin|end)_?of_?\w+|\w+_token|(?:extra_id_|unused|SPECIAL_|reserved_)\d+"
)
_MARKER = re.compile(
    rf"<(?=[|\uff5c]|\w+\|>|/?(?:{_TAGS})>)|\[(?=/?[gs]?[A-Z][A-Z_]{{2,}}])|\[(?=e~\[)|](?=~!?b[][])"
    rf"|(?={ANY_MARK.pattern})."
)
_MORE_ROOM = (2, 4)  # times the token limit, for a model whose thinking used it up
_OUTAGES = (429, 502, 503, 504, 529)  # a 500 or a time-out may be the fault of one request
_NO_KEY = "if it needs a key, name the key's environment variable with --api-key-env or `api_key_env`"


class _Refused(ChatFailure):
    def __init__(self, message: str, words: str) -> None:
        super().__init__(message)
        self.words = words


class RemoteChat:
    def __init__(self, spec: ModelSpec, max_tokens: int) -> None:
        self._spec, self._max_tokens, self._has_answered = spec, max_tokens, spec.has_answered
        self._served = spec.served or (spec.cache.served if spec.cache else Served())
        address = spec.base_url or ""
        self._key_variable = key_variable(spec.api_key_env, address)
        key, headers = read_key(self._key_variable), read_headers(spec.headers)
        hidden = (v for name, v in headers.items() if v != spec.headers[name] or SECRET_NAME.search(name))
        self._secrets = [key, *hidden]
        options: JsonObject = {"temperature": spec.temperature, "max_tokens": max_tokens, "seed": 0}
        options |= {"top_k": spec.top_k} if spec.top_k else {}
        options |= {} if spec.thinking else {"chat_template_kwargs": {"enable_thinking": False}}
        self._options = {name: value for name, value in options.items() if name not in spec.extra_body}
        # The client retries time-outs, 408, 409, 429 and 5xx with back-off, and honours Retry-After.
        self._client = openai_client(
            address,
            key,
            headers,
            timeout=spec.timeout,
            max_retries=spec.retries,
            http_client=BoundedClient(spec.timeout, address),
        )
        self._most_read = 0  # prompt tokens; the endpoint's window is at least this
        self._slots = asyncio.Semaphore(spec.concurrency)
        self._patience = Patience(spec.model, spec.patience)

    async def reply(self, messages: list[Message], seed: int, group: str = "") -> Reply:
        return await on_network_thread(self._call_patiently(messages, seed))

    async def _call_patiently(self, messages: list[Message], seed: int) -> Reply:
        try:
            return await self._patience.call(partial(self._call, messages, seed))
        except ServerDown as error:
            raise ChatFailure(str(error)) from None

    async def listing(self) -> JsonObject:
        """The endpoint's entry for this model in its list, which is empty if it gives none."""
        try:
            text = await on_network_thread(self._client.get("/models", cast_to=str))
        except openai.OpenAIError:
            return {}
        return listed_model(parse_body(text), self._spec.model)

    async def _call(self, messages: list[Message], seed: int) -> Reply:
        escaped = [
            Message(role=m["role"], content=_MARKER.sub("\\g<0>\u200b", m["content"])) for m in messages
        ]
        async with self._slots:
            reply, options = await self._ask_as_allowed(escaped, seed)
            await self._refuse_a_cut_prompt(escaped, seed, options, reply.prompt_tokens)
            for times in _MORE_ROOM if self._spec.raises_limit else ():
                if not reply.cut or conclusion(reply.text):
                    break
                try:
                    reply = await self._ask(escaped, seed, with_limit(options, times * self._max_tokens))
                except (_Refused, TooLong):  # the endpoint has no more room
                    break
        return reply

    async def _ask_as_allowed(self, messages: list[Message], seed: int) -> tuple[Reply, JsonObject]:
        """Asks again without the options that the endpoint refuses. Also returns those that it took."""
        options, cause = self._options, ""
        while True:
            try:
                text = await self._post(messages, seed, options)
                break
            except _Refused as refusal:
                if (fewer := without_refused(options, refusal.words)) == options:
                    raise
                options, cause = fewer, str(refusal)
        if cause:
            self._remember(options, cause)
        return self._read(text, options), options

    async def _ask(self, messages: list[Message], seed: int, options: JsonObject) -> Reply:
        return self._read(await self._post(messages, seed, options), options)

    async def _refuse_a_cut_prompt(
        self, messages: list[Message], seed: int, options: JsonObject, read: int
    ) -> None:
        is_cut = is_too_few(read, messages)
        if not is_cut and read >= self._most_read and is_a_windows_size(read, messages):
            with suppress(_Refused, TooLong):  # an endpoint that refuses a long prompt cuts none
                is_cut = (await self._ask(lengthened(messages), seed, options)).prompt_tokens == read
        if is_cut:
            size = sum(len(message["content"]) for message in messages)
            raise TooLong(
                f"too long: {self._spec.base_url} cut a prompt of {size:,} characters to {read:,} tokens"
            )

    def _remember(self, options: JsonObject, cause: str) -> None:
        """Keeps to the options that the endpoint took, unless they lack one that the user chose.

        This waits until they have worked, since an error may name an option by chance.
        """
        if lost := sorted(self._spec.chosen & self._options.keys() - options.keys()):
            raise InputError(f"{cause}\nThe endpoint does not take the {' or '.join(lost)} that you gave")
        if gone := [name for name in self._options if name not in options]:
            new = "".join(f", and with {name}" for name in options if name not in self._options)
            say(f"{cause}\nGoing on without {', '.join(gone)}{new}; the server's defaults apply")
            self._options = options

    async def _post(self, messages: list[Message], seed: int, options: JsonObject) -> str:
        seeded = options | {"seed": seed % 2**31} if "seed" in options else options
        own = {name: value for name, value in self._spec.extra_body.items() if value is not None}
        body = {"model": self._spec.model, "messages": messages} | seeded | own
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

    def _read(self, text: str, options: JsonObject) -> Reply:
        body = parse_body(text)
        if not (isinstance(body, dict) and body.get("choices")):  # gateways send errors with a 200
            raise self._failure(200, f"not a chat completion: {own_words(text)}")
        self._has_answered = True
        if self._spec.bill:
            self._spec.bill.add(body.get("usage"))
        self._served.confirm(self._shown(body["model"]) if body.get("model") else None, options)
        try:
            reply = read_reply(body)
        except ChatFailure as error:
            raise ChatFailure(f"{self._spec.base_url}: {self._shown(error)}") from None
        self._most_read = max(self._most_read, reply.prompt_tokens)
        return reply

    def _shown(self, words: object) -> str:
        return redact(str(words), self._secrets)
