"""One turn and no teacher: a detector's answers as rows of predictions.jsonl."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from sopo.core.answer import Answer, parse_answer
from sopo.core.chat import Chat, ChatFailure, TooLong, user
from sopo.core.concurrency import gather
from sopo.core.errors import SopoError
from sopo.core.example import Example
from sopo.core.files import FORMAT_VERSION, Row
from sopo.core.locate import Located, locate
from sopo.core.prompts import Prompt
from sopo.core.seeds import derive_seed
from sopo.eval.metrics import score
from sopo.eval.predictions import read_prediction

_MAX_FAILURES_IN_A_ROW = 32


class Predictor(ABC):
    concurrency: int
    timed: bool

    @abstractmethod
    async def predict(self, example: Example, group: str = "") -> Row: ...

    async def predict_all(self, examples: Sequence[Example], on_row: Callable[[Row], None]) -> list[Row]:
        """At most `concurrency` rows at once. A source's responses start together, to share their context."""
        sources: dict[str, list[Example]] = {}
        for example in sorted(examples, key=lambda example: example.source_id):
            sources.setdefault(example.source_id, []).append(example)
        size = self.concurrency
        batches = (rows[i : i + size] for rows in sources.values() for i in range(0, len(rows), size))
        slots, turn, done = asyncio.Semaphore(size), asyncio.Lock(), list[Row]()

        async def one(example: Example) -> None:
            # Responses with a context of their own still share the prompt's opening.
            group = f"source {example.source_id}" if len(sources[example.source_id]) > 1 else "singles"
            started = time.perf_counter()
            row = await self.predict(example, group)
            if self.timed:
                row |= {"seconds": time.perf_counter() - started, "concurrency": size}
            slots.release()
            done.append(row)
            on_row(row)
            recent = done[-_MAX_FAILURES_IN_A_ROW:]
            if sum(item.get("failure") == "request" for item in recent) == _MAX_FAILURES_IN_A_ROW:
                raise SopoError(f"{len(recent)} requests in a row failed, the last with: {row['error']}")

        async def work() -> None:
            for batch in batches:
                async with turn:
                    for _ in batch:
                        await slots.acquire()
                await gather(map(one, batch))

        await gather(work() for _ in range(size))
        return done


@dataclass(frozen=True)
class Inference(Predictor):
    """A model that writes quotes."""

    chat: Chat
    prompt: Prompt
    seed: int = 0
    concurrency: int = 256
    timed: bool = False

    async def predict(self, example: Example, group: str = "") -> Row:
        messages = [user(self.prompt.fill(example))]
        try:
            reply = await self.chat.reply(messages, derive_seed(self.seed, example.id), group)
        except ChatFailure as error:
            return failed_row(example, "too_long" if isinstance(error, TooLong) else "request", str(error))
        output: Row = {"output": reply.text, "prompt_tokens": reply.prompt_tokens, "tokens": reply.tokens}
        if reply.reasoning:
            output["reasoning"] = reply.reasoning
        if reply.cut:
            output["cut"] = True
        answer = parse_answer(reply.text)
        if answer.quotes is not None and reply.may_be_reasoning:
            answer = Answer(None, "the list may be a draft")
        if answer.quotes is None:
            cause = f"{answer.error} (stopped by the token limit)" if reply.cut else str(answer.error)
            return failed_row(example, "unparsable", cause) | output
        return answered_row(example, locate(example.response, answer.quotes)) | output


def answered_row(example: Example, located: Located) -> Row:
    return {
        "format_version": FORMAT_VERSION,
        "id": example.id,
        "status": "hallucinated" if located.spans or located.unlocated else "clean",
        "spans": [{"start": a, "end": b, "text": example.response[a:b]} for a, b in located.spans],
        "unlocated": list(located.unlocated),
        "ambiguous": list(located.ambiguous),
    }


def failed_row(example: Example, failure: str, error: str) -> Row:
    row: Row = {"format_version": FORMAT_VERSION, "id": example.id, "status": "error", "spans": []}
    return row | {"failure": failure, "error": error}


def cost(rows: Iterable[Row]) -> Row:
    """Latency counts only the rows that ran at the last concurrency used."""
    answered = [row for row in rows if "tokens" in row]
    result: Row = {
        key: fmean(row[key] for row in answered) if answered else None for key in ("prompt_tokens", "tokens")
    }
    if timed := [row for row in answered if "seconds" in row]:
        concurrency = timed[-1]["concurrency"]
        seconds = sorted(row["seconds"] for row in timed if row["concurrency"] == concurrency)
        spread = {"mean": fmean(seconds), "median": median(seconds), "p95": seconds[int(0.95 * len(seconds))]}
        result |= {"concurrency": concurrency, "latency_seconds": spread}
    return result


def score_rows(examples: Sequence[Example], rows: Iterable[Row], metric: str = "span_f1") -> Row:
    by_id, rows = {example.id: example for example in examples}, list(rows)
    predictions = {row["id"]: read_prediction(row, by_id[row["id"]], f"id {row['id']}") for row in rows}
    return score(examples, predictions, metric) | {"cut": sum(row.get("cut", False) for row in rows)}


def describe_cuts(scores: Row) -> str:
    return f"; {scores['cut']} of {scores['n']} cut by the token limit" if scores.get("cut") else ""
