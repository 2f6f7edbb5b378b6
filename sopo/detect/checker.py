"""Checks one response: in windows if its context is too long, and by several samples if asked."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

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
from sopo.models.cache import ReplyCache
from sopo.models.identity import identities
from sopo.models.kinds import recognise
from sopo.models.predictor import Predictor, Recognised
from sopo.models.saved import with_saved_options
from sopo.models.spec import ModelSpec

SMALLEST_WINDOW = 100  # characters; if so little does not fit, the context is not what is too long
_MOST_WINDOWS = 32
_MOST_OVERLAP = 1000  # characters that neighbouring windows have on each side of their middle
_BREAKS = ("\n\n", "\n", ". ", "\u3002", " ")  # where a window may end, the best first
_ANSWER_SHARE = 0.25  # of a local model's window, which is kept free for its answer
_TRIVIAL_ROW = Example(id="", context="The door is red.", response="The door is red.")


def default_temperature(samples: int) -> float:
    """Return 0 for one answer. Several samples are drawn at 1, as in training."""
    return 0.0 if samples == 1 else 1.0


@dataclass(frozen=True, kw_only=True)
class CheckOptions(ModelSpec):
    """A model, and how responses are checked with it."""

    samples: int = 1
    window_characters: int | None = None
    limits: Limits = DEFAULT_LIMITS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.samples < 1:
            raise InputError("samples must be 1 or more")
        if self.samples > 1 and not self.temperature:
            raise InputError("several samples need a temperature above 0, or they would all be the same")
        if self.window_characters is not None and self.window_characters < SMALLEST_WINDOW:
            raise InputError(f"a window needs at least {SMALLEST_WINDOW} characters")


class _Window(NamedTuple):
    context: str
    verdict: Detection


class Checker:
    """Gives one verdict on a response, from as many answers of a Predictor as that takes."""

    def __init__(
        self, options: CheckOptions, calls: Path | None = None, model: Recognised | None = None
    ) -> None:
        """Recognise the model that the options name, unless `model` is given. It is loaded on first use.

        With `calls`, the model's replies are kept in that file.
        """
        self.options = with_saved_options(options)
        self._calls = calls
        self._model = model or recognise(self.options)
        if self._model.fault:
            raise InputError(self._model.fault)
        self._threshold: float = self._model.settings.get("threshold", UNTUNED_THRESHOLD)
        if self.options.threshold is not None:
            self._threshold = self.options.threshold
        self._loaded: dict[int, Predictor] = {}

    async def check(self, example: Example) -> Detection:
        """Return the verdict on a response. Any reasoning before its answer is left unchecked."""
        start = answer_start(example.response)
        answer = replace(example, response=example.response[start:])
        # A very small window holds too little to judge the response by.
        smallest = max(SMALLEST_WINDOW, len(answer.response), len(answer.context) // _MOST_WINDOWS)
        try:
            windows = await self._read_in_windows(answer, smallest)
        except Forbidden as error:
            await self.probe()  # raises if the key is refused, and not only this row
            return failed("request", error)
        verdicts = [window.verdict for window in windows]
        contexts = [window.context for window in windows]
        found = await with_evidence(answer, untraced(intersect(answer.response, verdicts, contexts)))
        spans = tuple(replace(span, start=span.start + start, end=span.end + start) for span in found.spans)
        return replace(found, spans=spans)

    async def _read_in_windows(self, example: Example, smallest: int) -> list[_Window]:
        """Halve the context until each part fits the model, and return the parts with their verdicts.

        An endpoint does not tell its limit, so the only way to find it is to try.
        """
        size, limit = len(example.context), self.options.window_characters
        if limit is None or size <= limit:
            samples = await gather(self._ask(example, number) for number in range(self.options.samples))
            found = vote(example.response, samples, self._threshold)
            if found.failure != "too_long":
                return [_Window(example.context, found)]
            if size <= smallest:
                return [_Window(example.context, self._with_sizes(found, size))]
        if example.citable is None:  # a citation counts the passages of the whole context
            example = replace(example, citable=tuple(example.passages))
        windows: list[_Window] = []
        for half in halves(example.context):
            windows += await self._read_in_windows(replace(example, context=half), smallest)
            if windows[-1].verdict.status == "error":
                break
        return windows

    async def _ask(self, example: Example, sample: int, group: str = "") -> Detection:
        # The seed depends on the response's text, so a row gets the same verdict wherever it stands.
        seed = derive_seed(self.options.seed, f"{sample} {derive_seed(example.response)}")
        return await self.load().predict(example, seed, group or str(derive_seed(example.context)))

    def _with_sizes(self, too_long: Detection, characters: int) -> Detection:
        sizes = f"{characters:,} characters of context"
        if max_tokens := self._model.settings.get("max_tokens"):
            sizes += f", and max_tokens {max_tokens:,}"
        return replace(too_long, error=f"{too_long.error} (with {sizes})")

    async def probe(self) -> Detection:
        """Ask about a trivial row, to tell a fault of the model from a fault of the rows."""
        return await self._ask(_TRIVIAL_ROW, 0, PROBE)

    def load(self) -> Predictor:
        """Return the model's Predictor, which is loaded once."""
        process = os.getpid() if self.options.base_url else 0  # a forked child needs its own connections
        if process not in self._loaded:
            cache = ReplyCache(self._calls, self.settings) if self._calls else None
            spec = replace(self.options, answer_share=_ANSWER_SHARE, cache=cache)
            self._loaded[process] = self._model.open(spec)
        return self._loaded[process]

    @property
    def writes(self) -> bool:
        """Whether the model is a language model."""
        return "max_tokens" in self._model.settings

    @property
    def settings(self) -> list[JsonObject]:
        """All that decides a verdict, once for each identity of the model, with the current one first.

        The token limit is left out, so that it can be raised for answers that were cut off.
        """
        options = self.options
        # Stored replies are keyed by these settings in this order, so the order must not change.
        checking = {
            "temperature": options.temperature,
            "seed": options.seed,
            "precision": options.precision,
            "samples": options.samples,
            "threshold": self._threshold,
            "window_characters": options.window_characters,
        }
        own = {name: value for name, value in self._model.settings.items() if name != "max_tokens"}
        if options.extra_body:
            own["extra_body"] = options.extra_body
        known_as = identities(options.model, from_hub=bool(self._calls) and not options.base_url)
        return [checking | {"model": each.weights or each.name} | own for each in known_as]


def halves(context: str) -> tuple[str, str]:
    """Divide a context in two. The halves overlap, so that a sentence in the middle is whole in one."""
    middle = len(context) // 2
    overlap = min(len(context) // 10, _MOST_OVERLAP)
    end_of_first = _break_between(context, middle + overlap // 2, middle + overlap)
    start_of_second = _break_between(context, middle - overlap, middle - overlap // 2)
    return context[:end_of_first], context[start_of_second:]


def _break_between(text: str, low: int, high: int) -> int:
    """Return the best offset between two others at which to cut a text."""
    for mark in _BREAKS:
        offset = text.find(mark, low, high)
        if offset >= 0:
            return offset + len(mark)
    return (low + high) // 2
