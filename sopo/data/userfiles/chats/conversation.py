"""Divides a row's messages into turns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sopo.core.reasoning import answer_start
from sopo.data.userfiles.chats.messages import Message, said_by


class Part(NamedTuple):
    """What the assistant wrote in a turn between one call of a tool and the next."""

    said: Sequence[Message]  # each with the role `assistant`
    end: int | None  # the place among the turn's messages of the call that follows, if one does


@dataclass(frozen=True)
class Exchange:
    """One turn: what the user said, what tools gave, and what the assistant answered."""

    messages: Sequence[Message]
    answers: Sequence[Message]  # none if the turn ends before an answer
    asides: Sequence[Message] = ()  # the words that share a message with a call

    @property
    def question(self) -> str | None:
        return next((each.text for each in reversed(self.messages) if each.role == "user"), None)

    @property
    def texts(self) -> list[str]:
        """The distinct answers, in order."""
        return said_by(self.answers, "assistant")

    @property
    def choices(self) -> list[str]:
        """The response of each choice. A turn without choices has one, and an unanswered turn none."""
        return responses_in(self.answers)

    @property
    def written(self) -> list[str]:
        """The distinct answers, and the words that came with calls."""
        return [*self.texts, *said_by(self.asides, "call")]

    @property
    def parts(self) -> list[Part]:
        """The assistant's texts, divided at the calls of tools. The last part holds the final answer."""
        own = {(each.role, each.text) for each in (*self.answers, *self.asides)}
        parts: list[Part] = []
        said: list[Message] = []
        for place, message in enumerate(self.messages):
            if (message.role, message.text) in own:
                said.append(message._replace(role="assistant"))
            elif said and message.call is not None and not message.choice:
                parts.append(Part(said, place))
                said = []
        return [*parts, Part(said, None)]

    @property
    def has_calls(self) -> bool:
        return any(each.role in ("call", "tool") for each in self.messages)


def responses_in(answers: Sequence[Message]) -> list[str]:
    """Returns the response of each choice among some answers, or their one response if there is no choice."""
    numbers = list(dict.fromkeys(each.choice for each in answers if each.choice))
    if len(numbers) < 2:
        return [as_response(said_by(answers, "assistant"))] if answers else []
    return [
        as_response(said_by((each for each in answers if each.choice in (None, number)), "assistant"))
        for number in numbers
    ]


def as_response(answers: Sequence[str]) -> str:
    """Joins several messages into one text, with a blank line between them and without their reasoning."""
    if len(answers) == 1:
        return answers[0]
    parts = [answer[answer_start(answer) :] for answer in answers]
    return "\n\n".join(part for part in parts if part)


def split_turns(asked: Sequence[Message], answered: Sequence[Message], is_last_alone: bool) -> list[Exchange]:
    """Returns the turns of a row, from the messages of its request and of its response.

    With `is_last_alone`, no message of the request counts as an answer of the last turn.
    """
    while len(answered) > 1 and answered[-1].role == "system":  # such as a note that the chat was closed
        answered = answered[:-1]
    turns: list[list[Message]] = [[]]
    last_answer = None  # its place in the current turn
    for message in _merge(asked, answered):
        if message.role == "user" and last_answer is not None:
            # What came after the last answer was not seen by it, so it opens the next turn.
            later = turns[-1][last_answer + 1 :]
            del turns[-1][last_answer + 1 :]
            turns.append(later)
            last_answer = None
        if message.role == "assistant":
            last_answer = len(turns[-1])
        turns[-1].append(message)

    exchanges = [_exchange(turn, turn) for turn in turns]
    if not ends_with_answer(answered):
        exchanges[-1] = Exchange(turns[-1], [])
    elif is_last_alone:
        exchanges[-1] = _exchange(turns[-1], [each for each in turns[-1] if each in answered])
    return exchanges


def _exchange(messages: Sequence[Message], checked: Sequence[Message]) -> Exchange:
    """Makes a turn whose answers are the assistant's words among the `checked` messages."""
    answers = [each for each in checked if each.role == "assistant"]
    asides = [each for each in checked if each.role == "call" and each.text]
    return Exchange(messages, answers, asides)


def ends_with_answer(messages: Sequence[Message]) -> bool:
    """Tells whether the assistant's text comes last, or is one of several choices."""
    spoken = [message for message in messages if message.role != "reasoning"]
    has_choice = any(message.choice and message.role == "assistant" for message in spoken)
    return has_choice or (bool(spoken) and spoken[-1].role == "assistant")


def _merge(asked: Sequence[Message], answered: Sequence[Message]) -> list[Message]:
    """Puts the response after the request. If the response repeats the chat, no message comes twice."""
    if not any(message.role == "user" for message in answered):
        return [*asked, *answered]
    repeated = {(message.role, message.text) for message in answered}
    return [*(message for message in asked if (message.role, message.text) not in repeated), *answered]
