"""Signs that an endpoint has cut a prompt without saying so, from the tokens that it reports."""

import regex

from sopo.core.chat import Message

_SMALLEST_WINDOW = 500  # tokens; a lower count is a placeholder, and tells nothing
_SPARE = 8  # tokens by which a cut prompt may miss its window's size
_JOINED = 0.9  # a tokenizer may join a few pieces, as in "don't"
_PIECE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]{1,3}|[\p{L}\p{M}]{1,16}|\p{N}+")


def is_too_few(tokens: int, messages: list[Message]) -> bool:
    """Whether there are fewer tokens than words and numbers, each of which takes at least one."""
    if tokens < _SMALLEST_WINDOW:
        return False
    return tokens < _JOINED * sum(len(_PIECE.findall(message["content"])) for message in messages)


def is_a_windows_size(tokens: int, messages: list[Message]) -> bool:
    """Whether it is about a round number, as the count is for a prompt that lost only a little."""
    is_round = any((tokens + _SPARE) % step <= 2 * _SPARE for step in (500, 512))
    return is_round and _SMALLEST_WINDOW <= tokens <= sum(len(message["content"]) for message in messages)


def lengthened(messages: list[Message]) -> list[Message]:
    """With more tokens, which an endpoint that cuts nothing will count."""
    *earlier, last = messages
    return [*earlier, {"role": last["role"], "content": last["content"] + " and so on" * _SPARE}]
