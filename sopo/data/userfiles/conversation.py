"""The part that each message of a row plays: question, answer or evidence."""

from collections.abc import Sequence
from dataclasses import dataclass

from sopo.core.errors import InputError
from sopo.core.reasoning import answer_start
from sopo.data.userfiles.messages import Turn


@dataclass(frozen=True)
class Conversation:
    turns: Sequence[Turn]

    @classmethod
    def of(cls, asked: Sequence[Turn], answered: Sequence[Turn], place: str) -> "Conversation":
        """From the turns of a row's request and of its response, which may repeat the request's."""
        turns = [*asked, *answered]
        if unknown := [turn.text for turn in turns if turn.role == "unknown"]:
            raise InputError(f"{place}: a message has the role `{unknown[0]:.40}`, whose meaning is unknown")
        spoken = [turn.role for turn in answered if turn.role != "reasoning"]
        if spoken[-1:] != ["assistant"]:
            raise InputError(f"{place}: the response is JSON that does not end with an assistant's text")
        return cls(turns)

    def said_by(self, role: str) -> list[str]:
        """The distinct texts, in order."""
        return list(dict.fromkeys(turn.text for turn in self.turns if turn.role == role))

    @property
    def question(self) -> str | None:
        return next((turn.text for turn in reversed(self.turns) if turn.role == "user"), None)

    @property
    def answers(self) -> list[str]:
        """Every choice and every message of the assistant since the user's last."""
        start = max((place for place, turn in enumerate(self.turns) if turn.role == "user"), default=0)
        return Conversation(self.turns[start:]).said_by("assistant")


def as_response(answers: Sequence[str]) -> str:
    """Several answers are checked as one text, with a blank line between them and without their reasoning."""
    if len(answers) == 1:
        return answers[0]
    return "\n\n".join(filter(None, (answer[answer_start(answer) :] for answer in answers)))
