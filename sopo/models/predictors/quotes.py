"""A chat model that quotes the unsupported spans."""

from dataclasses import dataclass, replace

from sopo.core.answer import LIST_OPENING, Answer, parse_answer, without_placeholders
from sopo.core.chat import Chat, ChatFailure, TooLong, user
from sopo.core.detection import Detection, Traced, failed, of_quotes
from sopo.core.example import Example
from sopo.core.locate import locate
from sopo.core.prompts import Prompt
from sopo.core.reasoning import ANY_MARK


@dataclass(frozen=True)
class QuotePredictor:
    chat: Chat
    prompt: Prompt

    async def predict(self, example: Example, seed: int, group: str = "") -> Detection:
        try:
            reply = await self.chat.reply([user(self.prompt.fill(example))], seed, group)
        except ChatFailure as error:
            return failed("too_long" if isinstance(error, TooLong) else "request", error)
        answer = parse_answer(reply.text, shown=example.shown)
        if answer.quotes is not None and reply.cut:
            answer = Answer(None, "the list may be a draft")
        if answer.quotes is None:
            cause = f"{answer.error} (stopped by the token limit)" if reply.cut else answer.error
            found, shown = failed("unparsable", cause), reply.text
        else:
            quotes = without_placeholders(answer.quotes, example.response)
            found = of_quotes(example.response, locate(example.response, quotes))
            shown = _before_the_list(reply.text)
        reasoning = "\n\n".join(filter(None, [reply.reasoning.strip(), shown.strip()]))
        return Traced(**vars(replace(found, reasoning=reasoning)), reply=reply)


def _before_the_list(text: str) -> str:
    start = max((match.start() for match in LIST_OPENING.finditer(text)), default=len(text))
    return ANY_MARK.sub("", text[:start])
