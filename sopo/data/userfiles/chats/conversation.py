"""Divides a row's messages into turns."""

from collections.abc import Sequence
from dataclasses import dataclass

from sopo.core.reasoning import answer_start
from sopo.data.userfiles.chats.messages import Message, said_by


@dataclass(frozen=True)
class Exchange:
    """One turn: what the user said, what tools gave, and what the assistant answered."""

    messages: Sequence[Message]
    answers: Sequence[Message]  # none if the turn ends before an answer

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
        numbers = list(dict.fromkeys(each.choice for each in self.answers if each.choice))
        if len(numbers) < 2:
            return [as_response(self.texts)] if self.answers else []
        return [
            as_response(
                said_by((each for each in self.answers if each.choice in (None, number)), "assistant")
            )
            for number in numbers
        ]

    @property
    def has_calls(self) -> bool:
        return any(each.role in ("call", "tool") for each in self.messages)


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

    exchanges = [Exchange(turn, [each for each in turn if each.role == "assistant"]) for turn in turns]
    if not ends_with_answer(answered):
        exchanges[-1] = Exchange(turns[-1], [])
    elif is_last_alone:
        exchanges[-1] = Exchange(turns[-1], [each for each in exchanges[-1].answers if each in answered])
    return exchanges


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
