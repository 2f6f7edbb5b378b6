"""Chat over any OpenAI-compatible endpoint."""

import asyncio
import re
from functools import partial
from typing import Any

import openai

from sopo.core.chat import ChatFailure, Forbidden, Message, Reply, TooLong
from sopo.core.concurrency import on_network_thread
from sopo.core.errors import SopoError
from sopo.core.keys import describe, read_key
from sopo.core.outage import Patience, ServerDown
from sopo.models.spec import ModelSpec

# The server applies the chat template, so spelled-out control tokens are broken with a
# zero-width space. The quote locator ignores that character.
_MARKER = re.compile(
    r"<(?=[|\uff5c]|/?(?:think|tool_call|tool_response|s|start_of_turn|end_of_turn)>)|\[(?=/?INST])"
)
_OVERFLOW = re.compile(
    r"context (length|window|size)|maximum model length|too many tokens|(prompt|input) is too long"
    r"|token count.{0,40}exceeds",
    re.IGNORECASE,
)
_OUTAGES = (429, 502, 503, 504)  # a 500 or a time-out may be the fault of one request


class RemoteChat:
    def __init__(self, spec: ModelSpec, max_tokens: int) -> None:
        self._spec, self._max_tokens, self._has_answered = spec, max_tokens, spec.has_answered
        self._key = read_key(spec.api_key_env)
        # OpenAI's own API refuses these, so they are sent only when needed.
        self._extra: dict[str, Any] = {"top_k": spec.top_k} if spec.top_k else {}
        if not spec.thinking:
            self._extra["chat_template_kwargs"] = {"enable_thinking": False}
        # The client retries time-outs, 408, 409, 429 and 5xx with back-off, and honours Retry-After.
        self._client = openai.AsyncOpenAI(
            base_url=spec.base_url,
            api_key=self._key or "none",
            timeout=spec.timeout,
            max_retries=spec.retries,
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
        spec = self._spec
        escaped: Any = [{**m, "content": _MARKER.sub("\\g<0>\u200b", m["content"])} for m in messages]
        try:
            async with self._slots:
                completion = await self._client.chat.completions.create(
                    model=spec.model,
                    messages=escaped,
                    temperature=spec.temperature,
                    max_tokens=self._max_tokens,
                    seed=seed % 2**31,
                    extra_body=self._extra,
                )
        except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
            # The body is left out: servers quote part of the key in it.
            raise (Forbidden if error.status_code == 403 else SopoError)(
                f"{spec.base_url} answered {error.status_code}; check {spec.api_key_env}"
            ) from None
        except openai.NotFoundError as error:
            raise SopoError(f"{self._describe(error)}; check the address and the model's name") from None
        except (openai.OpenAIError, ValueError) as error:
            status = getattr(error, "status_code", None)
            if status == 413 or (status in (400, 422) and _OVERFLOW.search(str(error))):
                raise TooLong(f"too long: {self._describe(error)}") from None
            is_down = status in _OUTAGES or type(error) is openai.APIConnectionError
            waits = is_down and spec.patience and (self._has_answered or status == 429)
            raise (ServerDown if waits else ChatFailure)(self._describe(error)) from None
        self._has_answered = True
        return self._read(completion)

    def _read(self, completion: Any) -> Reply:
        try:
            choice, usage = completion.choices[0], completion.usage
            text = choice.message.content or ""
            reasoning = getattr(choice.message, "reasoning", "") or getattr(
                choice.message, "reasoning_content", ""
            )
            counts = [int(getattr(usage, name, 0) or 0) for name in ("prompt_tokens", "completion_tokens")]
            cut = choice.finish_reason == "length"
            unsure = cut and not reasoning and "</think>" not in text
            return Reply(text.strip(), cut, counts[0], counts[1], str(reasoning or ""), unsure)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise ChatFailure(f"{self._spec.base_url}: the reply is not a chat completion") from None

    def _describe(self, error: Exception) -> str:
        return describe(str(self._spec.base_url), error, self._key)
