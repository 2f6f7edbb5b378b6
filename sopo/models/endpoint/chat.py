"""Chat over any OpenAI-compatible endpoint."""

import asyncio
import re
from contextlib import AsyncExitStack, suppress
from functools import partial
from urllib.parse import parse_qsl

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
    CROWDED,
    NO_CREDIT,
    OVER_THE_RATE_LIMIT,
    TOKEN_LIMITS,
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

_TAGS = (
    r"s|bos|eos|pad|unk|cls|sep|mask|sop|eop|eod|image|SYS|tools?|tool_\w+|seed:\w+|minimax:\w+"
    r"|(?:start|begin|end)_?of_?\w+|\w+_token|(?:extra_id_|unused|SPECIAL_|reserved_)\d+"
)
# Matches the first character of any model family's control token.
_CONTROL_TOKEN = re.compile(
    rf"<(?=[|\uff5c]|\w+\|>|/?(?:{_TAGS})>)"  # <|user|>, <turn|>, <bos>
    r"|\[(?=/?[gs]?[A-Z][A-Z_]{2,}])"  # [INST], [gMASK]
    r"|\[(?=e~\[)|](?=~!?b[][])"  # [e~[, ]~b]
    rf"|(?={ANY_MARK.pattern})."  # <think>
)
_MORE_ROOM = (2, 4)  # times the token limit, for a model whose thinking used it up
_OUTAGES = (429, 502, 503, 504, 529)  # a 500 or a time-out may be the fault of one request
_NO_KEY = "if it needs a key, name the key's environment variable with --api-key-env or `api_key_env`"


class _Refused(ChatFailure):
    """The endpoint rejects the request as invalid. Its `words` may name an option that it does not take."""

    def __init__(self, message: str, words: str) -> None:
        super().__init__(message)
        self.words = words


class _Crowded(TooLong):
    """The requests that a server is working on do not fit its window together."""


class RemoteChat:
    """A Chat that learns, from an endpoint's replies and errors, which options and lengths it takes."""

    def __init__(self, spec: ModelSpec, max_tokens: int) -> None:
        self._spec = spec
        self._max_tokens = max_tokens
        self._served = spec.served or (spec.cache.served if spec.cache else Served())
        self._key_variable = key_variable(spec.api_key_env, spec.base_url or "")
        key, headers = read_key(self._key_variable), read_headers(spec.headers)
        self._secrets = [key]
        for name, value in headers.items():
            is_from_environment = value != spec.headers[name]
            if is_from_environment or SECRET_NAME.search(name):
                self._secrets.append(value)
        self._client = _client(spec, key, headers)
        self._slots = asyncio.Semaphore(spec.concurrency)
        self._alone = asyncio.Lock()
        self._patience = Patience(spec.model, spec.patience)

        # What is learnt of the endpoint as it answers.
        self._options = _first_options(spec, max_tokens)
        self._has_answered = spec.has_answered
        self._most_read = 0  # prompt tokens, so its window is at least this long
        self._may_take_effort = "reasoning_effort" not in spec.extra_body

    async def reply(self, messages: list[Message], seed: int, group: str = "") -> Reply:
        return await on_network_thread(self._call_patiently(messages, seed))

    async def listing(self) -> JsonObject:
        """Return this model's entry in the endpoint's list of models, or {} if there is no list."""
        try:
            text = await on_network_thread(self._client.get("/models", cast_to=str))
        except openai.OpenAIError:
            return {}
        return listed_model(parse_body(text), self._spec.model)

    async def _call_patiently(self, messages: list[Message], seed: int) -> Reply:
        try:
            return await self._patience.call(partial(self._call, messages, seed))
        except ServerDown as error:
            raise ChatFailure(str(error)) from None

    async def _call(self, messages: list[Message], seed: int) -> Reply:
        messages = [_escaped(message) for message in messages]
        with suppress(_Crowded):
            async with self._slots:
                return await self._exchange(messages, seed)
        # The prompt may fit once it has the server to itself, so this call takes every slot and tries again.
        async with self._alone, AsyncExitStack() as slots:
            for _ in range(self._spec.concurrency):
                await slots.enter_async_context(self._slots)
            return await self._exchange(messages, seed)

    async def _exchange(self, messages: list[Message], seed: int) -> Reply:
        """Get one reply, by as many requests as this endpoint needs."""
        reply, options = await self._ask_as_allowed(messages, seed)
        await self._refuse_a_cut_prompt(messages, seed, options, reply.prompt_tokens)
        if reply.reasoning and not self._spec.thinking:
            reply, options = await self._ask_without_thinking(messages, seed, options, reply)
        self._refuse_a_full_window(reply)
        if self._spec.raises_limit:
            reply = await self._ask_with_more_room(messages, seed, options, reply)
        return reply

    async def _ask_as_allowed(self, messages: list[Message], seed: int) -> tuple[Reply, JsonObject]:
        """Ask, and ask again without any option that is refused. Also return the options that were taken."""
        options, cause = self._options, ""
        while True:
            try:
                text = await self._post(messages, seed, options)
                break
            except _Refused as refusal:
                fewer = without_refused(options, refusal.words)
                if fewer == options:
                    raise
                options, cause = fewer, str(refusal)
        if cause:  # only now, since an error may name an option by chance
            self._keep_to(options, cause)
        return self._read(text, options), options

    def _keep_to(self, options: JsonObject, cause: str) -> None:
        """Use these options from now on, unless they lack one that the user chose."""
        dropped = [name for name in self._options if name not in options]
        if chosen := sorted(self._spec.chosen.intersection(dropped)):
            raise InputError(f"{cause}\nThe endpoint does not take the {' or '.join(chosen)} that you gave")
        if dropped:
            added = "".join(f", and with {name}" for name in options if name not in self._options)
            say(f"{cause}\nGoing on without {', '.join(dropped)}{added}; the server's defaults apply")
            self._options = options

    async def _refuse_a_cut_prompt(
        self, messages: list[Message], seed: int, options: JsonObject, tokens_read: int
    ) -> None:
        """Raise TooLong if the endpoint read only a part of the prompt without saying so."""
        is_cut = is_too_few(tokens_read, messages)
        if not is_cut and tokens_read >= self._most_read and is_a_windows_size(tokens_read, messages):
            with suppress(_Refused, TooLong):  # an endpoint that refuses a long prompt cuts none
                longer = await self._ask(lengthened(messages), seed, options)
                is_cut = longer.prompt_tokens == tokens_read
        if is_cut:
            size = sum(len(message["content"]) for message in messages)
            raise TooLong(
                f"too long: {self._spec.base_url} cut a prompt of {size:,} characters "
                f"to {tokens_read:,} tokens"
            )

    def _refuse_a_full_window(self, reply: Reply) -> None:
        """Raise TooLong if the answer was cut off because the prompt left it too little of the window.

        llama.cpp accepts any prompt that fits, and stops the answer short of its limit when the window is
        full. As for a local model, the prompt is at fault if it left less than `answer_share` of the window.
        """
        limits = (self._spec.extra_body.get(name) for name in TOKEN_LIMITS)
        limit = next((each for each in limits if isinstance(each, int)), self._max_tokens)
        window = reply.prompt_tokens + reply.tokens
        if reply.cut and 0 < reply.tokens < min(limit, self._spec.answer_share * window):
            raise TooLong(
                f"too long: {self._spec.base_url} stopped the answer after {reply.tokens:,} tokens, since "
                f"a prompt of {reply.prompt_tokens:,} nearly fills its window"
            )

    async def _ask_without_thinking(
        self, messages: list[Message], seed: int, options: JsonObject, reply: Reply
    ) -> tuple[Reply, JsonObject]:
        """Ask again with `reasoning_effort`, since the model thought although it was told not to.

        Ollama ignores `chat_template_kwargs`. If the endpoint refuses this option, the first reply stands.
        """
        if "reasoning_effort" in options or not self._may_take_effort:
            return reply, options
        no_effort = {"reasoning_effort": "none"}
        try:
            reply = await self._ask(messages, seed, options | no_effort)
        except _Refused:
            self._may_take_effort = False
            return reply, options
        self._options = self._options | no_effort
        return reply, options | no_effort

    async def _ask_with_more_room(
        self, messages: list[Message], seed: int, options: JsonObject, reply: Reply
    ) -> Reply:
        """Ask again with higher token limits for as long as thinking uses all the tokens."""
        for times in _MORE_ROOM:
            if not reply.cut or conclusion(reply.text):
                break
            try:
                reply = await self._ask(messages, seed, with_limit(options, times * self._max_tokens))
            except (_Refused, TooLong):  # the endpoint has no more room
                break
        return reply

    async def _ask(self, messages: list[Message], seed: int, options: JsonObject) -> Reply:
        return self._read(await self._post(messages, seed, options), options)

    async def _post(self, messages: list[Message], seed: int, options: JsonObject) -> str:
        """Send one request, and return the body of its reply."""
        body = {"model": self._spec.model, "messages": messages} | options
        if "seed" in options:
            body["seed"] = seed % 2**31
        body |= {name: value for name, value in self._spec.extra_body.items() if value is not None}
        try:
            return await self._client.post("/chat/completions", body=body, cast_to=str)
        except openai.APIStatusError as error:
            raise self._failure(error.status_code, own_words(error.response.text)) from None
        except (openai.OpenAIError, ValueError, RecursionError) as error:
            message = f"{self._spec.base_url}: {self._redacted(error)}"
            is_unreachable = type(error) is openai.APIConnectionError  # its subclass is a time-out
            if is_unreachable and self._spec.patience and self._has_answered:
                raise ServerDown(message) from None
            raise ChatFailure(message) from None

    def _failure(self, status: int, words: str) -> SopoError:
        """Return the error for a refused request. Only a ChatFailure lets the job go on with other rows."""
        message = f"{self._spec.base_url} answered {status}: {self._redacted(words)}"
        key_advice = f"check {self._key_variable}" if self._key_variable else _NO_KEY
        if status == 401:
            return SopoError(f"{message}; {key_advice}")
        if status == 403:
            return Forbidden(f"{message}; {key_advice}")
        if status == 404:
            return SopoError(f"{message}; check the address and the model's name")
        if status == 429 and NO_CREDIT in words:
            return SopoError(f"{message}; the account has no credit left, so waiting will not help")
        if status == 413 or (status == 429 and OVER_THE_RATE_LIMIT in words):
            return TooLong(f"too long: {message}")
        if status in _OUTAGES:
            is_right_address = self._has_answered or status == 429
            return ServerDown(message) if self._spec.patience and is_right_address else ChatFailure(message)
        if CROWDED in words:
            return _Crowded(f"too long: {message}")
        if is_overflow(words):
            return TooLong(f"too long: {message}")
        return _Refused(message, words) if status in (400, 422) else ChatFailure(message)

    def _read(self, text: str, options: JsonObject) -> Reply:
        """Parse a reply's body, and note what it tells of the endpoint."""
        body = parse_body(text)
        if not (isinstance(body, dict) and body.get("choices")):  # gateways send errors with a 200
            raise self._failure(200, f"not a chat completion: {own_words(text)}")
        self._has_answered = True
        if self._spec.bill:
            self._spec.bill.add(body.get("usage"))
        self._served.confirm(self._redacted(body["model"]) if body.get("model") else None, options)
        try:
            reply = read_reply(body)
        except ChatFailure as error:
            raise ChatFailure(f"{self._spec.base_url}: {self._redacted(error)}") from None
        self._most_read = max(self._most_read, reply.prompt_tokens)
        return reply

    def _redacted(self, words: object) -> str:
        return redact(str(words), self._secrets)


def _client(spec: ModelSpec, key: str, headers: dict[str, str]) -> openai.AsyncOpenAI:
    """Return a client that retries time-outs, 408, 409, 429 and 5xx with back-off, and obeys Retry-After."""
    address, _, query = (spec.base_url or "").partition("?")
    if query:
        # Only Azure's addresses have one. Its portal shows them with the route, and it has its own header.
        address = address.removesuffix("/chat/completions")
        if key and "api-key" not in map(str.lower, headers):
            headers = headers | {"api-key": key}
    return openai_client(
        address,
        key,
        headers,
        default_query=dict(parse_qsl(query)),
        timeout=spec.timeout,
        max_retries=spec.retries,
        http_client=BoundedClient(spec.timeout, address),
    )


def _first_options(spec: ModelSpec, max_tokens: int) -> JsonObject:
    """Return the options to send until one is refused. Each request replaces the seed with its own."""
    options: JsonObject = {"temperature": spec.temperature, "max_tokens": max_tokens, "seed": 0}
    if spec.top_k:
        options["top_k"] = spec.top_k
        options["top_p"] = 1.0  # vLLM would otherwise take the checkpoint's, and sample from fewer tokens
    if not spec.thinking:
        options["chat_template_kwargs"] = {"enable_thinking": False}
    return {name: value for name, value in options.items() if name not in spec.extra_body}


def _escaped(message: Message) -> Message:
    """Break each spelled-out control token with a zero-width space, which the quote locator ignores.

    The server applies the chat template, and would otherwise read the user's text as such tokens.
    """
    return {"role": message["role"], "content": _CONTROL_TOKEN.sub("\\g<0>\u200b", message["content"])}
