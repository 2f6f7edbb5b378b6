"""Chat over any OpenAI-compatible endpoint."""

import asyncio
import os
import re
from functools import partial
from typing import Any

import openai

from sopo.config import TeacherConfig
from sopo.core.chat import ChatFailure, Forbidden, Message, Reply, TooLong
from sopo.core.concurrency import on_network_thread
from sopo.core.errors import InputError, SopoError
from sopo.core.outage import Patience, ServerDown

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


def read_key(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds characters that cannot be part of a key")
    return key


def describe(url: str, error: object, key: str) -> str:
    text = str(error).replace(key, "[key]") if key else str(error)
    return f"{url}: {text[:400]}"


class RemoteChat:
    def __init__(self, config: TeacherConfig, thinking: bool = True, has_answered: bool = False) -> None:
        """Only a server that has answered is waited for. Any other may be a wrong address."""
        self.config, self._key, self._has_answered = config, read_key(config.api_key_env), has_answered
        # OpenAI's own API refuses these, so they are sent only when needed.
        self._extra: dict[str, Any] = {"top_k": config.top_k} if config.top_k else {}
        if not thinking:
            self._extra["chat_template_kwargs"] = {"enable_thinking": False}
        # The client retries time-outs, 408, 409, 429 and 5xx with back-off, and honours Retry-After.
        self._client = openai.AsyncOpenAI(
            base_url=config.base_url,
            api_key=self._key or "none",
            timeout=config.timeout,
            max_retries=config.retries,
        )
        self._slots = asyncio.Semaphore(config.concurrency)
        self._patience = Patience(config.model, config.patience)

    async def reply(self, messages: list[Message], seed: int, group: str = "") -> Reply:
        return await on_network_thread(self._call_patiently(messages, seed))

    async def _call_patiently(self, messages: list[Message], seed: int) -> Reply:
        try:
            return await self._patience.call(partial(self._call, messages, seed))
        except ServerDown as error:
            raise ChatFailure(str(error)) from None

    async def _call(self, messages: list[Message], seed: int) -> Reply:
        config = self.config
        escaped: Any = [{**m, "content": _MARKER.sub("\\g<0>\u200b", m["content"])} for m in messages]
        try:
            async with self._slots:
                completion = await self._client.chat.completions.create(
                    model=config.model,
                    messages=escaped,
                    temperature=config.temperature,
                    max_tokens=config.max_tokens,
                    seed=seed % 2**31,
                    extra_body=self._extra,
                )
        except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
            # The body is left out: servers quote part of the key in it.
            raise (Forbidden if error.status_code == 403 else SopoError)(
                f"{config.base_url} answered {error.status_code}; check {config.api_key_env}"
            ) from None
        except openai.NotFoundError as error:
            raise SopoError(f"{self._describe(error)}; check the address and the model's name") from None
        except (openai.OpenAIError, ValueError) as error:
            status = getattr(error, "status_code", None)
            if status == 413 or (status in (400, 422) and _OVERFLOW.search(str(error))):
                raise TooLong(f"too long: {self._describe(error)}") from None
            is_down = status in _OUTAGES or type(error) is openai.APIConnectionError
            waits = is_down and config.patience and (self._has_answered or status == 429)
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
            raise ChatFailure(f"{self.config.base_url}: the reply is not a chat completion") from None

    def _describe(self, error: Exception) -> str:
        return describe(self.config.base_url, error, self._key)
