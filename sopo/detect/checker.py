"""Checks one example: in windows if it is too long, and by several samples if asked."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from sopo.core.chat import PROBE, Forbidden
from sopo.core.concurrency import gather
from sopo.core.detection import Detection, failed, untraced
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.core.reasoning import answer_start
from sopo.core.seeds import derive_seed
from sopo.core.verdicts import UNTUNED_THRESHOLD
from sopo.data.fields import DEFAULT_LIMITS, Limits
from sopo.detect.combine import intersect, vote
from sopo.detect.evidence import with_evidence
from sopo.detect.windows import SMALLEST, halves
from sopo.models.cache import ReplyCache
from sopo.models.identity import identities
from sopo.models.kinds import recognise
from sopo.models.predictor import LazyPredictor, Predictor
from sopo.models.spec import ModelSpec

_ANSWER_SHARE = 0.25  # of a local model's window, kept free for an answer that may be as long
_MOST_PARTS = 32  # a part of the context this small is not halved again
_PROBE = Example(id="", context="The door is red.", response="The door is red.")


def default_temperature(samples: int) -> float:
    """Several samples are drawn as in training."""
    return 0.0 if samples == 1 else 1.0


@dataclass(frozen=True, kw_only=True)
class CheckOptions(ModelSpec):
    samples: int = 1
    window_characters: int | None = None
    limits: Limits = DEFAULT_LIMITS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.samples < 1:
            raise InputError("samples must be 1 or more")
        if self.samples > 1 and not self.temperature:
            raise InputError("several samples need a temperature above 0, or they would all be the same")
        if self.window_characters is not None and self.window_characters < SMALLEST:
            raise InputError(f"a window needs at least {SMALLEST} characters")


class Checker:
    def __init__(
        self, options: CheckOptions, calls: Path | None = None, detector: LazyPredictor | None = None
    ) -> None:
        """With `calls`, the model's replies are kept in that file. `detector` is one that has no name."""
        self.options, self._calls, self._detector = options, calls, detector or recognise(options)
        if self._detector.fault:
            raise InputError(self._detector.fault)
        own = self._detector.settings.get("threshold", UNTUNED_THRESHOLD)
        self._threshold: float = own if options.threshold is None else options.threshold
        self._loaded: dict[int, Predictor] = {}

    @property
    def settings(self) -> list[JsonObject]:
        """What decides a verdict, for each of the model's identities. The token limit may be raised."""
        # Stored replies are keyed by these in this order.
        names = ("temperature", "seed", "precision", "samples", "threshold", "window_characters")
        known = {name: getattr(self.options, name) for name in names} | {"threshold": self._threshold}
        own = {name: value for name, value in self._detector.settings.items() if name != "max_tokens"}
        own |= {"extra_body": self.options.extra_body} if self.options.extra_body else {}
        models = identities(self.options.model, from_hub=bool(self._calls) and not self.options.base_url)
        return [known | {"model": weights or name} | own for name, weights in models]

    @property
    def writes(self) -> bool:
        """Whether it is a language model."""
        return "max_tokens" in self._detector.settings

    def load(self) -> Predictor:
        process = os.getpid() if self.options.base_url else 0  # a forked child needs its own connections
        if process not in self._loaded:
            cache = ReplyCache(self._calls, self.settings) if self._calls else None
            spec = replace(self.options, answer_share=_ANSWER_SHARE, cache=cache)
            self._loaded[process] = self._detector.open(spec)
        return self._loaded[process]

    async def check(self, example: Example) -> Detection:
        """Judges the answer, without the reasoning before it. Offsets count from the response's start."""
        start = answer_start(example.response)
        found = await self._check(replace(example, response=example.response[start:]))
        spans = (replace(span, start=span.start + start, end=span.end + start) for span in found.spans)
        return replace(found, spans=tuple(spans))

    async def _check(self, example: Example) -> Detection:
        # A window that is very small holds too little to judge the response by.
        least = max(SMALLEST, len(example.response), len(example.context) // _MOST_PARTS)
        try:
            contexts, windows = zip(*await self._read(example, least), strict=True)
        except Forbidden as error:
            await self.probe()
            return failed("request", error)
        return await with_evidence(example, untraced(intersect(example.response, windows, contexts)))

    async def probe(self) -> Detection:
        """A row that nothing should refuse."""
        return await self._ask(_PROBE, 0, PROBE)

    async def _read(self, example: Example, least: int) -> list[tuple[str, Detection]]:
        """Each window with its verdict. An endpoint tells no limit, so a context is halved until it fits."""
        size, options = len(example.context), self.options
        if size <= (options.window_characters or size):
            samples = await gather(self._ask(example, number) for number in range(options.samples))
            found = vote(example.response, samples, self._threshold)
            if found.failure != "too_long":
                return [(example.context, found)]
            if size <= least:
                limit = self._detector.settings.get("max_tokens")
                sizes = f"{size:,} characters of context" + (f", and max_tokens {limit:,}" if limit else "")
                return [(example.context, replace(found, error=f"{found.error} (with {sizes})"))]
        windows: list[tuple[str, Detection]] = []
        for half in halves(example.context):
            windows += await self._read(replace(example, context=half), least)
            if windows[-1][1].status == "error":
                break
        return windows

    async def _ask(self, example: Example, number: int, group: str = "") -> Detection:
        # The text names the seed, so a row gets the same verdict wherever it stands.
        seed = derive_seed(self.options.seed, f"{number} {derive_seed(example.response)}")
        return await self.load().predict(example, seed, group or str(derive_seed(example.context)))
