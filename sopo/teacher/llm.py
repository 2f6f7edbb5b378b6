"""A chat model as the teacher."""

import json
from collections.abc import Sequence
from pathlib import Path

from sopo.core.chat import Chat, ChatFailure, Reply, user
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.outage import Breaker
from sopo.core.prompts import Prompt
from sopo.rl.trajectory import Feedback, Turn

TEACHER_FIELDS = ("gold", "attempt", "earlier", "columns")


def teacher_prompt(style: str) -> Prompt:
    return Prompt.find(style, "teacher", TEACHER_FIELDS)


def styles_in(folder: Path) -> dict[str, str]:
    """The paths of a folder's prompt files, checked, by name."""
    styles = {path.stem: str(path) for path in sorted(folder.glob("*.txt"))}
    if not styles:
        raise InputError(f"{folder} is not a folder with .txt prompt files")
    for style in styles.values():
        teacher_prompt(style)
    return styles


class ChatTeacher:
    def __init__(self, chat: Chat, prompt: Prompt, max_failures: int) -> None:
        self.chat, self.prompt, self._breaker = chat, prompt, Breaker("the teacher", max_failures)

    async def feedback(
        self, example: Example, attempt: str, seed: int, earlier: Sequence[Turn] = ()
    ) -> Feedback:
        gold = json.dumps(example.quotes, ensure_ascii=False)
        turns = [{"attempt": turn.text, "hint": turn.feedback and turn.feedback.text} for turn in earlier]
        request = self.prompt.fill(
            example, gold=gold, attempt=attempt, earlier=turns, columns=example.columns
        )
        reply = Reply("")
        try:
            reply = await self.chat.reply([user(request)], seed, example.id)
            hint = _hint(reply)
        except ChatFailure as failure:
            await self._breaker.note(failure)
            return Feedback(None, error=str(failure), prompt_tokens=reply.prompt_tokens, tokens=reply.tokens)
        await self._breaker.note(None)
        return Feedback(hint, prompt_tokens=reply.prompt_tokens, tokens=reply.tokens)


def _hint(reply: Reply) -> str:
    """The teacher reasons with the labels in view, so none of its reasoning may reach the student."""
    if reply.cut:  # without an opening tag, cut-off reasoning looks like a hint
        raise ChatFailure("the reply was cut off at teacher.max_tokens")
    if not reply.conclusion:
        raise ChatFailure("the reply has no text outside its reasoning")
    return reply.conclusion
