"""A chat model writes supervised dialogues: for the cold start, or for the distillation baseline."""

import asyncio
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from sopo.core.answer import LIST_OPENING, format_answer, parse_answer
from sopo.core.chat import Chat, ChatFailure, Message, Reply, TooLong, user
from sopo.core.concurrency import map_at_once
from sopo.core.console import progress
from sopo.core.errors import SopoError
from sopo.core.example import Example
from sopo.core.files import FORMAT_VERSION, JsonObject
from sopo.core.outage import Breaker
from sopo.core.prompts import Prompt
from sopo.core.reasoning import CLOSES, OPENS
from sopo.core.seeds import derive_random, derive_seed
from sopo.rl.reward import turn_score
from sopo.rl.rollout import Teacher

_EXAMPLES_IN_FLIGHT = 64
_MOST_SKEW = 4  # One kind of example may be kept at most this many times as often as the other.
_DISTILL = Prompt.find("distill", "teacher/writing", ("task", "gold"))


@dataclass(frozen=True)
class _Candidate:
    reply: Reply
    score: float

    @property
    def text(self) -> str:
        """The reply with its reasoning in one think block, however the server sent it."""
        text = CLOSES.sub("</think>", OPENS.sub("<think>", self.reply.text))
        reasoning = self.reply.reasoning.strip()
        if reasoning:
            return f"<think>\n{reasoning}\n</think>\n\n{text}"
        if "</think>" in text and not text.startswith("<think>"):
            return f"<think>\n{text}"
        return text


@dataclass
class Writer:
    chat: Chat
    teacher: Teacher
    prompt: Prompt
    model: str
    seed: int
    candidates: int
    min_f1: float
    revise_share: float
    breaker: Breaker
    distill: bool = False
    counts: Counter[str] = field(default_factory=Counter)  # Examples, by what became of them.

    async def write_all(self, examples: Sequence[Example]) -> list[JsonObject]:
        """Returns the dialogues in the order of `examples`. Those whose calls fail count as `failed`."""
        with progress("writing", len(examples)) as advance:
            written = await map_at_once(self._write, examples, _EXAMPLES_IN_FLIGHT, advance)
        return [row for rows in written for row in rows]

    async def _write(self, example: Example) -> list[JsonObject]:
        try:
            write = self._explain if self.distill else self._best_of_several
            rows = await write(example)
        except TooLong:
            self.counts["too long"] += 1
            return []
        except ChatFailure as failure:
            self.counts["failed"] += 1
            await self.breaker.note(failure)
            return []
        await self.breaker.note(None)
        self.counts["kept" if rows else "no usable answer"] += 1
        return rows

    async def _best_of_several(self, example: Example) -> list[JsonObject]:
        opening = [user(self.prompt.fill(example))]
        # No call is cancelled when another fails, since it would be paid for again.
        results = await asyncio.gather(
            *(self._answer(example, opening, number) for number in range(self.candidates)),
            return_exceptions=True,
        )
        for result in results:
            if isinstance(result, BaseException):
                raise result
        usable = [result for result in results if isinstance(result, _Candidate)]
        best = max(usable, key=lambda candidate: (candidate.score, -len(candidate.text)), default=None)
        rows = []
        if best and best.score >= self.min_f1:
            rows.append(self._row(example, "best", [*opening, _assistant(best.text)], best.score))
        wrong = next((candidate for candidate in usable if candidate.score < self.min_f1), None)
        if wrong and derive_random(self.seed, "revise", example.id).random() < self.revise_share:
            rows += await self._revise(example, opening, wrong)
        return rows

    async def _revise(self, example: Example, opening: list[Message], wrong: _Candidate) -> list[JsonObject]:
        hint = await self.teacher.feedback(example, wrong.text, derive_seed(self.seed, example.id, "hint"))
        if hint.text is None:
            self.counts["failed" if hint.error else "hint withheld"] += 1
            return []
        revised = await self._answer(
            example, [*opening, _assistant(wrong.reply.text), user(hint.text)], "revised"
        )
        if revised is None or revised.score < self.min_f1:
            return []
        turns = [{**_assistant(wrong.text), "weight": 0}, user(hint.text), _assistant(revised.text)]
        self.counts["revised"] += 1
        return [self._row(example, "revised", [*opening, *turns], revised.score)]

    async def _answer(self, example: Example, messages: list[Message], draw: object) -> _Candidate | None:
        reply = await self.chat.reply(messages, derive_seed(self.seed, example.id, draw), example.id)
        quotes = parse_answer(reply.text).quotes
        return None if reply.cut or quotes is None else _Candidate(reply, turn_score(example, quotes))

    async def _explain(self, example: Example) -> list[JsonObject]:
        task, gold = self.prompt.fill(example), json.dumps(example.quotes, ensure_ascii=False)
        request = _DISTILL.fill(example, task=task, gold=gold)
        reply = await self.chat.reply([user(request)], derive_seed(self.seed, example.id), example.id)
        # The writer's own thinking speaks of the given list, so only its answer is used.
        steps = LIST_OPENING.split(reply.conclusion)[0].strip()
        if reply.cut or not steps:
            return []
        answer = _assistant(f"{steps}\n\n{format_answer(example.quotes)}")
        return [self._row(example, "distilled", [user(task), answer], 1.0)]

    def _row(self, example: Example, kind: str, messages: Sequence[object], f1: float) -> JsonObject:
        record = {"id": example.id, "kind": kind, "f1": f1, "written_by": self.model}
        return {"format_version": FORMAT_VERSION, **record, "messages": list(messages)}


def check_balance(examples: Sequence[Example], rows: Sequence[JsonObject]) -> None:
    """Refuses dialogues that have lost most of the examples with an error, or most of the faithful ones."""
    written = {row["id"] for row in rows}
    with_errors = [example.id in written for example in examples if example.spans]
    faithful = [example.id in written for example in examples if not example.spans]
    if not (with_errors and faithful):
        return
    lower, higher = sorted([fmean(with_errors), fmean(faithful)])
    if lower * _MOST_SKEW < higher:
        raise SopoError(
            f"the writer answered {sum(with_errors):,} of {len(with_errors):,} examples with an error well "
            f"enough, and {sum(faithful):,} of {len(faithful):,} faithful ones. A student would learn that "
            "skew. Use a stronger writer, more --candidates or a lower --min-f1"
        )


def _assistant(content: str) -> Message:
    return {"role": "assistant", "content": content}
