"""Chat over any OpenAI-compatible endpoint."""

import asyncio
import os
import re
import threading
from functools import cache
from typing import Any

import openai

from sopo.config import TeacherConfig
from sopo.core.chat import ChatFailure, Message, Reply, TooLong
from sopo.core.errors import InputError, SopoError

# The server applies the chat template, so spelled-out control tokens are broken with a
# zero-width space. The quote locator ignores that character.
_MARKER = re.compile(
    r"<(?=[|\uff5c]|/?(?:think|tool_call|tool_response|s|start_of_turn|end_of_turn)>)|\[(?=/?INST])"
)
_OVERFLOW = re.compile(r"context (length|window|size)|maximum model length|too many tokens", re.IGNORECASE)


@cache
def _network_loop() -> asyncio.AbstractEventLoop:
    """Requests run on a thread of their own, because the caller's loop is busy with forward passes."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True, name="sopo-network").start()
    return loop


class RemoteChat:
    def __init__(self, config: TeacherConfig) -> None:
        self.config = config
        self._key = os.environ.get(config.api_key_env, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{config.api_key_env} holds characters that cannot be part of a key")
        # The client retries time-outs, 408, 409, 429 and 5xx with back-off, and honours Retry-After.
        self._client = openai.AsyncOpenAI(
            base_url=config.base_url,
            api_key=self._key or "none",
            timeout=config.timeout,
            max_retries=config.retries,
        )
        self._slots = asyncio.Semaphore(config.concurrency)

    async def reply(self, messages: list[Message], seed: int, group: str = "") -> Reply:
        return await asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(self._call(messages, seed), _network_loop())
        )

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
                    extra_body={"top_k": config.top_k} if config.top_k else None,
                )
        except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
            # The body is left out: servers quote part of the key in it.
            raise SopoError(
                f"{config.base_url} answered {error.status_code}; check {config.api_key_env}"
            ) from None
        except openai.NotFoundError as error:
            raise SopoError(f"{self._describe(error)}; check the address and the model's name") from None
        except (openai.OpenAIError, ValueError) as error:
            if isinstance(error, openai.BadRequestError) and _OVERFLOW.search(str(error)):
                raise TooLong(f"too long: {self._describe(error)}") from None
            raise ChatFailure(self._describe(error)) from None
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
        text = str(error).replace(self._key, "[key]") if self._key else str(error)
        return f"{self.config.base_url}: {text[:400]}"
