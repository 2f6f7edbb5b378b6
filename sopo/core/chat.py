"""Message-level model calls: the teacher, and the detector under evaluation."""

import re
from dataclasses import dataclass
from typing import Protocol, TypedDict

from sopo.core.errors import SopoError
from sopo.core.reasoning import conclusion

# Of a reply's `finish_reason`, which some servers leave out.
NORMAL_END = re.compile(r"|stop(_sequence)?|end(_turn)?|eos(_token)?|completed?|normal|success|done|finished")
PROBE = "\0probe"  # the group of a call that tests whether the model is up, which no cache may answer


class Message(TypedDict):
    role: str
    content: str


def user(content: str) -> Message:
    return {"role": "user", "content": content}


@dataclass(frozen=True)
class Reply:
    text: str
    cut: bool = False  # stopped by the token limit
    prompt_tokens: int = 0
    tokens: int = 0
    reasoning: str = ""  # where the server returns it apart from the text
    may_be_reasoning: bool = False  # an endpoint cut it off, so any part of it may be a draft

    @property
    def conclusion(self) -> str:
        return "" if self.may_be_reasoning else conclusion(self.text)


@dataclass
class Bill:
    """What an endpoint says that its replies used, whether or not they were of use."""

    replies: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    replies_without_usage: int = 0

    def add(self, usage: object) -> None:
        given = usage if isinstance(usage, dict) else {}
        read, written = given.get("prompt_tokens"), given.get("completion_tokens")
        self.replies += 1
        if isinstance(read, int) and isinstance(written, int):
            self.prompt_tokens += read
            self.completion_tokens += written
        else:
            self.replies_without_usage += 1


class ChatFailure(SopoError):
    """This call failed; the next may succeed."""


class TooLong(ChatFailure):
    """The input does not fit the model's window."""


class Forbidden(SopoError):
    """The endpoint refuses the key, or perhaps only this text."""


class Chat(Protocol):
    async def reply(self, messages: list[Message], seed: int, group: str = "") -> Reply:
        """Calls with the same `group` probably begin with the same text."""
