"""A chat model or a span detector as a judge. A failed call gives None, and is counted."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from sopo.core.chat import PROBE, ChatFailure, Forbidden, Reply, TooLong, user
from sopo.core.concurrency import map_at_once, run_async
from sopo.core.console import progress
from sopo.core.example import Example
from sopo.core.outage import Breaker
from sopo.core.prompts import Prompt
from sopo.core.seeds import derive_seed
from sopo.detect.checker import Checker, CheckOptions
from sopo.models.cache import ReplyCache
from sopo.models.identity import identities
from sopo.models.opening import open_chat
from sopo.models.spec import ModelSpec
from sopo.recipes.factuality.replies import read_choice, read_claims

T = TypeVar("T")

GRADES = ("right", "wrong", "not attempted")
_MAX_TOKENS = 4096
_DOWN = "it is down"


class Judge(ABC):
    def __init__(self, name: str, concurrency: int) -> None:
        self.name, self._concurrency = name, concurrency
        self.calls = 0
        self.failures: Counter[str] = Counter()
        self.first_error = ""
        self._breaker = Breaker(name, probe=self._probe)

    @abstractmethod
    def supported(self, claims: Iterable[Example]) -> dict[Example, bool | None]:
        """Each example's response is one claim."""

    def _each(
        self, label: str, examples: Iterable[Example], ask: Callable[[Example], Awaitable[T | None]]
    ) -> dict[Example, T | None]:
        """Equal examples are asked once, and those with one context together."""
        distinct = sorted(dict.fromkeys(examples), key=lambda e: (e.context, e.question or ""))
        self.calls += len(distinct)
        with progress(f"{self.name}: {label}", len(distinct)) as advance:
            results = run_async(map_at_once(ask, distinct, self._concurrency, advance))
        return dict(zip(distinct, results, strict=True))

    @abstractmethod
    async def _probe(self) -> str | None:
        """The fault, if it fails a call that nothing should refuse."""

    async def _note(self, failure: str | None, error: str | None = None) -> None:
        if failure:
            self.failures[failure] += 1
            self.first_error = self.first_error or f"{error:.300}"
        await self._breaker.note(error if failure == "request" else None)


class ChatJudge(Judge):
    def __init__(self, spec: ModelSpec, calls: Path) -> None:
        super().__init__(spec.model, spec.concurrency)
        cache = ReplyCache(calls, identities(spec.model), spec.extra_body)
        self._chat = open_chat(
            replace(spec, max_tokens=spec.max_tokens or _MAX_TOKENS, cache=cache).as_judge()
        )

    def claims(self, answers: Iterable[Example]) -> dict[Example, list[str] | None]:
        return self._ask_each("claims", answers, read_claims)

    def supported(self, claims: Iterable[Example]) -> dict[Example, bool | None]:
        return self._ask_each("support", claims, _read_yes)

    def relevant(self, claims: Iterable[Example]) -> dict[Example, bool | None]:
        return self._ask_each("relevance", claims, _read_yes)

    def grades(self, answers: Iterable[Example]) -> dict[Example, str | None]:
        return self._ask_each("grade", answers, partial(read_choice, choices=GRADES))

    async def _probe(self) -> str | None:
        try:
            await self._chat.reply([user("Say OK.")], 1, PROBE)
        except ChatFailure:
            return _DOWN
        return None

    def _ask_each(
        self, kind: str, examples: Iterable[Example], read: Callable[[Reply], T | None]
    ) -> dict[Example, T | None]:
        prompt = Prompt.find(kind, "configs/judge")

        async def ask(example: Example) -> T | None:
            group = str(derive_seed(example.context, example.question))
            try:
                reply = await self._chat.reply([user(prompt.fill(example))], 1, group)
            except (ChatFailure, Forbidden) as error:
                if isinstance(error, Forbidden):
                    await self._probe()  # raises if it is the key that is refused
                await self._note("too_long" if isinstance(error, TooLong) else "request", str(error))
                return None
            value = read(reply)
            await self._note(
                "unparsable" if value is None else None, f"the `{kind}` prompt got {reply.text!r}"
            )
            return value

        return self._each(kind, examples, ask)


class DetectorJudge(Judge):
    def __init__(self, options: CheckOptions, calls: Path) -> None:
        super().__init__(f"{options.model} (detector)", options.concurrency)
        self._checker = Checker(replace(options, max_tokens=None), calls)
        self._checker.load()

    def supported(self, claims: Iterable[Example]) -> dict[Example, bool | None]:
        async def ask(claim: Example) -> bool | None:
            found = await self._checker.check(claim)
            await self._note(found.failure, found.error)
            return None if found.failure else found.status == "clean"

        return self._each("support", claims, ask)

    async def _probe(self) -> str | None:
        return _DOWN if (await self._checker.probe()).failure == "request" else None


def _read_yes(reply: Reply) -> bool | None:
    choice = read_choice(reply, ("yes", "no"))
    return None if choice is None else choice == "yes"
