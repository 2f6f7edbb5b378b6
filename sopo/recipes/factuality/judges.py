"""A chat model or a span detector as a judge. A failed call gives None, and is counted."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

from sopo.core.chat import PROBE, ChatFailure, Forbidden, Reply, user
from sopo.core.concurrency import map_at_once, run_async
from sopo.core.console import progress
from sopo.core.example import Example, Span
from sopo.core.files import JsonObject
from sopo.core.prompts import Prompt
from sopo.core.seeds import derive_seed, digest
from sopo.core.store import Store
from sopo.detect.checker import Checker, CheckOptions
from sopo.models.cache import ReplyCache, past_unreadable
from sopo.models.identity import identities
from sopo.models.opening import open_chat
from sopo.models.spec import ModelSpec
from sopo.recipes.base_judge import BaseJudge
from sopo.recipes.factuality.replies import read_choice, read_claims

T = TypeVar("T")
Flags = list[Span]

GRADES = ("right", "wrong", "not attempted")
_MAX_TOKENS = 4096
_MOST_FAILURES = 32
_DOWN = "it is down"
_PLAIN_CLAIM = Example(id="", context="The door is red.", response="The door is red.")


class Judge(BaseJudge):
    """A judge of whether claims are supported."""

    def __init__(self, name: str, concurrency: int, most_failures: int) -> None:
        super().__init__(name, most_failures, self._probe)
        self.calls = 0
        self._concurrency = concurrency

    @abstractmethod
    async def supports(self, claim: Example) -> bool | None:
        """Tells whether the context supports the example's response, which is one claim."""

    def supported(self, claims: Iterable[Example]) -> dict[Example, bool | None]:
        return self._each("support", claims, self.supports)

    def _each(
        self, label: str, examples: Iterable[Example], ask: Callable[[Example], Awaitable[T | None]]
    ) -> dict[Example, T | None]:
        """Asks once about each distinct example, with those of one context next to each other."""
        distinct = sorted(dict.fromkeys(examples), key=lambda e: (e.context, e.question or ""))
        self.calls += len(distinct)
        with progress(f"{self.name}: {label}", len(distinct)) as advance:
            results = run_async(map_at_once(ask, distinct, self._concurrency, advance))
        return dict(zip(distinct, results, strict=True))

    @abstractmethod
    async def _probe(self) -> str | None:
        """Makes a call that no working model would refuse, and returns the fault if it fails."""


class ChatJudge(Judge):
    def __init__(self, spec: ModelSpec, calls: Path, most_failures: int = _MOST_FAILURES) -> None:
        super().__init__(spec.model, spec.concurrency, most_failures)
        replies = ReplyCache(calls, identities(spec.model, from_hub=not spec.base_url), spec.extra_body)
        limited = replace(spec, max_tokens=spec.max_tokens or _MAX_TOKENS, raises_limit=not spec.max_tokens)
        self._chat = open_chat(replace(limited, cache=replies).as_judge())

    def claims(self, answers: Iterable[Example]) -> dict[Example, list[str] | None]:
        return self._each("claims", answers, self.claims_of)

    def relevant(self, claims: Iterable[Example]) -> dict[Example, bool | None]:
        return self._each("relevance", claims, self.is_relevant)

    def grades(self, answers: Iterable[Example]) -> dict[Example, str | None]:
        return self._each("grade", answers, partial(self._ask, "grade", partial(read_choice, choices=GRADES)))

    async def claims_of(self, answer: Example) -> list[str] | None:
        return await self._ask("claims", read_claims, answer)

    async def supports(self, claim: Example) -> bool | None:
        return await self._ask("support", _read_yes, claim)

    async def is_relevant(self, claim: Example) -> bool | None:
        return await self._ask("relevance", _read_yes, claim)

    async def fault(self) -> str | None:
        try:
            reply = await self._chat.reply([user(_prompt("support").fill(_PLAIN_CLAIM))], 1, PROBE)
        except ChatFailure as error:
            return str(error)
        return f"expected Yes or No, not {reply.text!r:.200}" if _read_yes(reply) is None else None

    async def _probe(self) -> str | None:
        try:
            await self._chat.reply([user("Say OK.")], 1, PROBE)
        except ChatFailure:
            return _DOWN
        return None

    async def _ask(self, kind: str, read: Callable[[Reply], T | None], example: Example) -> T | None:
        group = str(derive_seed(example.context, example.question))
        ask = partial(self._chat.reply, [user(_prompt(kind).fill(example))], 1, group)
        try:
            reply = await past_unreadable(ask, lambda reply: read(reply) is None)
        except (ChatFailure, Forbidden) as error:
            if isinstance(error, Forbidden):
                await self._probe()  # This raises if it is the key that is refused, and not this row.
            await self._note_error(error)
            return None
        value = read(reply)
        await self._note("unparsable" if value is None else None, f"the `{kind}` prompt got {reply.text!r}")
        return value


class DetectorJudge(Judge):
    def __init__(
        self,
        options: CheckOptions,
        calls: Path,
        most_failures: int = _MOST_FAILURES,
        verdicts: Path | None = None,
    ) -> None:
        """A detector that writes text keeps its replies in `calls`. Any other keeps its `verdicts`."""
        super().__init__(f"{options.model} (detector)", options.concurrency, most_failures)
        self._checker = Checker(options, calls)
        self._checker.load()
        self._settings = digest(self._checker.settings[0])
        if not self._checker.writes:
            self._verdicts = Store(verdicts)

    @property
    def reads_in_place(self) -> bool:
        """Whether it can judge a whole answer at once. A written quote might be found in no sentence."""
        return not self._checker.writes

    def flagged(self, answers: Iterable[Example]) -> dict[Example, Flags | None]:
        return self._each("answers", answers, self.flags)

    async def supports(self, claim: Example) -> bool | None:
        flags = await self.flags(claim)
        return None if flags is None else not flags

    async def flags(self, answer: Example) -> Flags | None:
        key = digest([self._settings, answer.passages, answer.question, answer.response, "flags"])
        record = await self._remembered(key, partial(self._ask, answer))
        return [Span(*span) for span in record["flags"]] if record else None

    async def _ask(self, answer: Example) -> JsonObject | None:
        check = partial(self._checker.check, answer)
        found = await past_unreadable(check, lambda detection: detection.failure == "unparsable")
        await self._note(found.failure, found.error)
        if found.failure:
            return None
        flags = [Span(span.start, span.end) for span in found.spans]
        if found.unlocated:  # Something in the answer is unsupported, and it is not known what.
            flags.append(Span(0, len(answer.response)))
        return {"flags": flags}

    async def fault(self) -> str | None:
        return (await self._checker.probe()).error

    async def _probe(self) -> str | None:
        return _DOWN if (await self._checker.probe()).failure == "request" else None


@cache
def _prompt(kind: str) -> Prompt:
    return Prompt.find(kind, "configs/judge")


def _read_yes(reply: Reply) -> bool | None:
    choice = read_choice(reply, ("yes", "no"))
    return None if choice is None else choice == "yes"
