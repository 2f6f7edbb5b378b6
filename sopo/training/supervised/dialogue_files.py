"""Reads a file of dialogues, in the layouts that other trainers take too."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sopo.core.chat import Message
from sopo.core.errors import InputError
from sopo.core.files import JsonObject, read_jsonl
from sopo.core.reasoning import ANY_MARK
from sopo.data.fields import read_string
from sopo.training.supervised.dialogues import Dialogue

_LAYOUTS = ("messages", "conversations", "completion")
_SHAREGPT_KEYS = {"from": "role", "value": "content"}
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
_MESSAGE_KEYS = {"role", "content", "weight", "name", *_REASONING_KEYS}


@dataclass(frozen=True)
class _Said:
    role: str
    text: str
    is_trained: bool


def read_dialogues(path: Path) -> list[Dialogue]:
    """Reads rows of `messages`, of ShareGPT's `conversations`, or of a `prompt` and a `completion`."""
    return [_dialogue(_messages(row, place), place) for place, row in read_jsonl(path)]


def _messages(row: JsonObject, place: str) -> list[_Said]:
    layouts = [key for key in _LAYOUTS if row.get(key) is not None]
    if len(layouts) != 1:
        raise InputError(
            f"{place}: a dialogue needs exactly one of `messages`, `conversations`, or `prompt` with "
            f"`completion`, and this row has {', '.join(map(str, row)) or 'no fields'}"
        )
    if layouts == ["completion"]:
        # As in TRL, only the completion is trained on.
        prompt = [_Said(said.role, said.text, False) for said in _part(row, "prompt", "user", place)]
        messages = prompt + _part(row, "completion", "assistant", place)
    else:
        messages = _listed(row, layouts[0], place)
    if row.get("system"):
        return _part(row, "system", "system", place) + messages
    return messages


def _part(row: JsonObject, key: str, role: str, place: str) -> list[_Said]:
    """Reads a field that is either one message's text or a list of messages."""
    if isinstance(row.get(key), list):
        return _listed(row, key, place)
    return [_Said(role, read_string(row.get(key), key, place), True)]


def _listed(row: JsonObject, key: str, place: str) -> list[_Said]:
    messages = row[key]
    if not (isinstance(messages, list) and all(isinstance(message, dict) for message in messages)):
        raise InputError(f"{place}: `{key}` must be a list of objects with `role` and `content`")
    return [_said(message, place) for message in messages]


def _said(message: JsonObject, place: str) -> _Said:
    message = {_SHAREGPT_KEYS.get(key, key): value for key, value in message.items()}
    if unknown := [key for key, value in message.items() if value and key not in _MESSAGE_KEYS]:
        raise InputError(f"{place}: a message has `{unknown[0]}`, which cannot be trained on; remove it")
    role, text = str(message.get("role")), _text(message.get("content"), place)
    role = _SHAREGPT_ROLES.get(role, role)
    thoughts = {read_string(message[key], key, place).strip() for key in _REASONING_KEYS if message.get(key)}
    if thoughts:
        if role != "assistant" or len(thoughts) > 1 or ANY_MARK.search(text):
            raise InputError(
                f"{place}: only an assistant's message can have reasoning, and in one place only"
            )
        text = f"<think>\n{thoughts.pop()}\n</think>\n\n{text}"
    return _Said(role, text, message.get("weight") != 0)


def _text(content: Any, place: str) -> str:
    """Reads a message's content, which is a string or a list of text parts."""
    if not isinstance(content, list):
        return read_string(content, "content", place)
    if not all(isinstance(part, dict) and part.get("type") == "text" for part in content):
        raise InputError(f"{place}: every part of `content` must have the type `text`")
    return "".join(read_string(part.get("text"), "text", place) for part in content)


def _dialogue(messages: list[_Said], place: str) -> Dialogue:
    roles = " ".join(said.role for said in messages)
    if not re.fullmatch(r"(system )?user assistant( user assistant)*", roles):
        raise InputError(
            f"{place}: roles must alternate user and assistant, after an optional system message"
        )
    first_answer = 2 if roles.startswith("system") else 1
    opening: list[Message] = [{"role": said.role, "content": said.text} for said in messages[:first_answer]]
    answers = [(said.text, said.is_trained) for said in messages[first_answer::2]]
    if not any(is_trained for _, is_trained in answers):
        raise InputError(f"{place}: every assistant message has weight 0")
    return Dialogue(place, opening, answers, [said.text for said in messages[first_answer + 1 :: 2]])
