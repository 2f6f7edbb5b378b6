"""A teacher that asks a chat model for each hint.

A style is a prompt file. To add one, write a file like those in the top-level folder `teacher/`,
and set `teacher.style` to its path.
"""

import json
from collections.abc import Sequence
from pathlib import Path

from sopo.core.chat import Chat, ChatFailure, Reply, user
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.outage import Breaker
from sopo.core.prompts import Prompt
from sopo.rl.trajectory import Feedback, Turn

# What a teacher's prompt may use besides the example's own fields.
TEACHER_FIELDS = ("gold", "attempt", "earlier", "columns")


def teacher_prompt(style: str) -> Prompt:
    """Returns the prompt of a style, which is the name of a shipped prompt or the path of a file."""
    return Prompt.find(style, "teacher", TEACHER_FIELDS)


def styles_in(folder: Path) -> dict[str, str]:
    """Checks each prompt file in a folder, and returns their paths by name."""
    styles = {path.stem: str(path) for path in sorted(folder.glob("*.txt"))}
    if not styles:
        raise InputError(f"{folder} is not a folder with .txt prompt files")
    for style in styles.values():
        teacher_prompt(style)
    return styles


class ChatTeacher:
    """Shows a chat model the gold spans and the student's attempt, and returns its reply as the hint."""

    def __init__(self, chat: Chat, prompt: Prompt, max_failures: int) -> None:
        self.chat = chat
        self.prompt = prompt
        self._breaker = Breaker("the teacher", max_failures)

    async def feedback(
        self, example: Example, attempt: str, seed: int, earlier: Sequence[Turn] = ()
    ) -> Feedback:
        """Asks for a hint. A failed call gives none, and `max_failures` of them in a row stop the run."""
        request = self.prompt.fill(
            example,
            gold=json.dumps(example.quotes, ensure_ascii=False),
            attempt=attempt,
            earlier=[_shown_turn(turn) for turn in earlier],
            columns=example.columns,
        )
        reply = Reply("")  # a call that fails outright has used no tokens
        try:
            reply = await self.chat.reply([user(request)], seed, example.id)
            hint = _hint(reply)
        except ChatFailure as failure:
            await self._breaker.note(failure)
            return Feedback(None, error=str(failure), prompt_tokens=reply.prompt_tokens, tokens=reply.tokens)
        await self._breaker.note(None)
        return Feedback(hint, prompt_tokens=reply.prompt_tokens, tokens=reply.tokens)


def _shown_turn(turn: Turn) -> dict[str, str | None]:
    """Returns an earlier turn in the form in which a prompt's `earlier` holds it."""
    return {"attempt": turn.text, "hint": turn.feedback.text if turn.feedback else None}


def _hint(reply: Reply) -> str:
    """Returns the reply without its reasoning, which is written with the gold spans in view."""
    if reply.cut:  # without an opening tag, cut-off reasoning looks like a hint
        raise ChatFailure("the reply was cut off at teacher.max_tokens")
    if not reply.conclusion:
        raise ChatFailure("the reply has no text outside its reasoning")
    return reply.conclusion
