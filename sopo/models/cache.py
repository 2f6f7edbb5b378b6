"""Replies kept in a file, so that no call is paid for twice."""

import hashlib
import json
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TypeVar

from sopo.core.chat import PROBE, Chat, Message, Reply
from sopo.core.files import JsonObject
from sopo.core.store import Store
from sopo.models.served import Served

T = TypeVar("T")

# The stored replies that the present call has used, however deep in a predictor it found them.
_used: ContextVar[list[tuple[Store, str]]] = ContextVar("used")


async def past_unreadable(ask: Callable[[], Awaitable[T]], is_unreadable: Callable[[T], bool]) -> T:
    """Return `ask()`. If stored replies gave a result that cannot be read, drop them and ask the model."""
    used: list[tuple[Store, str]] = []
    token = _used.set(used)
    try:
        result = await ask()
    finally:
        _used.reset(token)
    if not (used and is_unreadable(result)):
        return result
    for store, key in used:
        store.forget(key)
    return await ask()


class ReplyCache:
    """One model's replies, by their messages and seed."""

    def __init__(self, path: Path, settings: Iterable[object], extra_body: JsonObject | None = None) -> None:
        """`settings` is whatever else decides a reply, once for each identity of the model.

        New replies are stored under the first, and those under any of them are reused.
        """
        self._store = Store(path)
        self._settings = [[each, extra_body] if extra_body else each for each in settings]
        self.new_calls = 0
        # The record of what the endpoint served is stored as if it were a call with no messages.
        record = self._first_record(self._keys([], 0))
        self._stored = Served(**record["served"]) if record else Served()
        self.served = replace(self._stored)  # an endpoint must go on being what gave the stored replies

    def find(self, messages: list[Message], seed: int, max_tokens: int) -> Reply | None:
        """Return the stored reply, unless it was cut off at a lower limit than `max_tokens`."""
        keys = self._keys(messages, seed)
        record = self._first_record(keys)
        if record is None or (record["reply"]["cut"] and record["max_tokens"] < max_tokens):
            return None
        if record["key"] != keys[0]:  # it was stored under an earlier identity
            self._store.add(record | {"key": keys[0]})
        _used.get([]).extend((self._store, key) for key in keys)
        return Reply(**record["reply"])

    def add(self, messages: list[Message], seed: int, max_tokens: int, reply: Reply) -> None:
        if self.served != self._stored:
            self._store.add({"key": self._keys([], 0)[0], "served": asdict(self.served)})
            self._stored = replace(self.served)
        key = self._keys(messages, seed)[0]
        self._store.add({"key": key, "max_tokens": max_tokens, "reply": asdict(reply)})
        self.new_calls += 1

    def _first_record(self, keys: list[str]) -> JsonObject | None:
        for key in keys:
            if record := self._store.get(key):
                return record
        return None

    def _keys(self, messages: list[Message], seed: int) -> list[str]:
        requests = (json.dumps([settings, messages, seed]) for settings in self._settings)
        return [hashlib.sha256(request.encode()).hexdigest() for request in requests]


@dataclass(frozen=True)
class CachedChat:
    """A Chat that asks its model only for the replies that its cache lacks."""

    chat: Chat
    cache: ReplyCache
    max_tokens: int

    async def reply(self, messages: list[Message], seed: int, group: str = "") -> Reply:
        if group == PROBE:
            return await self.chat.reply(messages, seed, group)
        reply = self.cache.find(messages, seed, self.max_tokens)
        if reply is None:
            reply = await self.chat.reply(messages, seed, group)
            self.cache.add(messages, seed, self.max_tokens, reply)
        return reply
