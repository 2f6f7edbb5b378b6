"""A chat model that quotes the unsupported spans."""

from dataclasses import dataclass, replace

from sopo.core.answer import LIST_OPENING, parse_answer, without_placeholders
from sopo.core.chat import Chat, ChatFailure, TooLong, user
from sopo.core.detection import Detection, Traced, failed, of_quotes
from sopo.core.example import Example
from sopo.core.locate import locate
from sopo.core.prompts import Prompt
from sopo.core.reasoning import ANY_MARK


@dataclass(frozen=True)
class QuotePredictor:
    """Asks a chat model for its list of quotes, and finds each in the response."""

    chat: Chat
    prompt: Prompt

    async def predict(self, example: Example, seed: int, group: str = "") -> Detection:
        try:
            reply = await self.chat.reply([user(self.prompt.fill(example))], seed, group)
        except TooLong as error:
            return failed("too_long", error)
        except ChatFailure as error:
            return failed("request", error)

        answer = parse_answer(reply.text, shown=example.shown)
        if reply.cut:
            cause = answer.error if answer.quotes is None else "the list may be a draft"
            found = failed("unparsable", f"{cause} (stopped by the token limit)")
        elif answer.quotes is None:
            found = failed("unparsable", answer.error)
        else:
            quotes = without_placeholders(answer.quotes, example.response)
            found = of_quotes(example.response, locate(example.response, quotes))

        written = reply.text if found.failure else _before_the_list(reply.text)
        reasoning = "\n\n".join(filter(None, [reply.reasoning.strip(), written.strip()]))
        return Traced(**vars(replace(found, reasoning=reasoning)), reply=reply)


def _before_the_list(text: str) -> str:
    """Return what the model wrote before its last list, without marks such as <think>."""
    start = max((match.start() for match in LIST_OPENING.finditer(text)), default=len(text))
    return ANY_MARK.sub("", text[:start])
