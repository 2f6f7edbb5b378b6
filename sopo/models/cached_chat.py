"""A chat whose replies are kept in a file, so that no call is paid for twice."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

from sopo.core.chat import Chat, Message, Reply
from sopo.core.files import FORMAT_VERSION, append_jsonl, reopen_log


class CachedChat:
    def __init__(self, chat: Chat, path: Path, settings: object, max_tokens: int) -> None:
        """`settings` is whatever else decides a reply, such as the model and its temperature."""
        self._chat, self._path, self._settings, self._max_tokens = chat, path, settings, max_tokens
        rows = reopen_log(path)
        # Only a reply that was cut off is worth asking for again under a higher limit.
        usable = (row for row in rows if not row["reply"]["cut"] or row["max_tokens"] >= max_tokens)
        self._replies = {row["key"]: Reply(**row["reply"]) for row in usable}
        self.new_calls = 0

    async def reply(self, messages: list[Message], seed: int, group: str = "") -> Reply:
        key = hashlib.sha256(json.dumps([self._settings, messages, seed]).encode()).hexdigest()
        if key not in self._replies:
            self._replies[key] = reply = await self._chat.reply(messages, seed, group)
            record = {"key": key, "max_tokens": self._max_tokens, "reply": asdict(reply)}
            append_jsonl(self._path, {"format_version": FORMAT_VERSION, **record})
            self.new_calls += 1
        return self._replies[key]
