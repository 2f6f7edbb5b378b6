"""Signs that an endpoint has cut a prompt without saying so, from the tokens that it reports."""

import regex

from sopo.core.chat import Message

_SMALLEST_WINDOW = 500  # tokens; a lower count is a placeholder, and tells nothing
_SPARE = 8  # tokens by which a cut prompt may miss its window's size
_JOINED = 0.9  # a tokenizer may join a few pieces, as in "don't"
_PIECE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]{1,3}|[\p{L}\p{M}]{1,16}|\p{N}+")


def is_too_few(tokens: int, messages: list[Message]) -> bool:
    """Tell whether there are fewer tokens than words and numbers, each of which takes at least one."""
    if tokens < _SMALLEST_WINDOW:
        return False
    pieces = sum(len(_PIECE.findall(message["content"])) for message in messages)
    return tokens < _JOINED * pieces


def is_a_windows_size(tokens: int, messages: list[Message]) -> bool:
    """Tell whether the count is near a multiple of 500 or 512, as it is for a prompt that was cut to fit."""
    is_round = any(min(tokens % step, -tokens % step) <= _SPARE for step in (500, 512))
    characters = sum(len(message["content"]) for message in messages)
    return is_round and _SMALLEST_WINDOW <= tokens <= characters


def lengthened(messages: list[Message]) -> list[Message]:
    """Return the messages with a few more words. Only an endpoint that cuts them reports the same count."""
    *earlier, last = messages
    return [*earlier, {"role": last["role"], "content": last["content"] + " and so on" * _SPARE}]
