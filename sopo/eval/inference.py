"""One turn and no teacher: a detector's answers as rows of predictions.jsonl."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from sopo.core.answer import Answer, parse_answer
from sopo.core.chat import Chat, ChatFailure, TooLong, user
from sopo.core.errors import SopoError
from sopo.core.example import Example
from sopo.core.files import FORMAT_VERSION, Row
from sopo.core.locate import locate
from sopo.core.prompts import Prompt
from sopo.core.seeds import derive_seed
from sopo.core.stopping import gather
from sopo.eval.metrics import score
from sopo.eval.predictions import read_prediction

_IN_FLIGHT = 256  # enough that a source's responses wait together, and so share their context
_MAX_FAILURES_IN_A_ROW = 32


@dataclass(frozen=True)
class Inference:
    chat: Chat
    prompt: Prompt
    seed: int = 0

    async def predict(self, example: Example, group: str = "") -> Row:
        row: Row = {"format_version": FORMAT_VERSION, "id": example.id, "status": "error", "spans": []}
        messages = [user(self.prompt.fill(example))]
        try:
            reply = await self.chat.reply(messages, derive_seed(self.seed, example.id), group)
        except ChatFailure as error:
            return {
                **row,
                "failure": "too_long" if isinstance(error, TooLong) else "request",
                "error": str(error),
            }
        output: Row = {"output": reply.text, "prompt_tokens": reply.prompt_tokens, "tokens": reply.tokens}
        if reply.reasoning:
            output["reasoning"] = reply.reasoning
        answer = parse_answer(reply.text)
        if answer.quotes is not None and reply.may_be_reasoning:
            answer = Answer(None, "the list may be a draft")
        if answer.quotes is None:
            cause = f"{answer.error} (stopped by the token limit)" if reply.cut else answer.error
            return {**row, "failure": "unparsable", "error": cause, **output}
        located = locate(example.response, answer.quotes)
        return {
            **row,
            "status": "hallucinated" if answer.quotes else "clean",
            "spans": [{"start": a, "end": b, "text": example.response[a:b]} for a, b in located.spans],
            "unlocated": list(located.unlocated),
            "ambiguous": list(located.ambiguous),
            **output,
        }

    async def predict_all(self, examples: Sequence[Example], on_row: Callable[[Row], None]) -> list[Row]:
        queue = iter(sorted(examples, key=lambda example: example.source_id))
        responses = Counter(example.source_id for example in examples)
        rows: list[Row] = []

        async def work() -> None:
            for example in queue:
                # Responses with a context of their own still share the prompt's opening.
                group = f"source {example.source_id}" if responses[example.source_id] > 1 else "singles"
                rows.append(row := await self.predict(example, group))
                on_row(row)
                recent = rows[-_MAX_FAILURES_IN_A_ROW:]
                if sum(item.get("failure") == "request" for item in recent) == _MAX_FAILURES_IN_A_ROW:
                    raise SopoError(f"{len(recent)} requests in a row failed, the last with: {row['error']}")
                await asyncio.sleep(0)

        await gather(work() for _ in range(_IN_FLIGHT))
        return rows


def score_rows(examples: Sequence[Example], rows: Iterable[Row]) -> Row:
    by_id = {example.id: example for example in examples}
    return score(
        examples, {row["id"]: read_prediction(row, by_id[row["id"]], f"id {row['id']}") for row in rows}
    )
