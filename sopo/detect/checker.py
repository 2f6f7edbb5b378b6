"""Checks one example: in windows if it is too long, and by several samples if asked."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from sopo.core.answer import LIST_OPENING
from sopo.core.chat import Chat, Forbidden
from sopo.core.concurrency import gather
from sopo.core.detection import DetectedSpan, Detection
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import Row
from sopo.core.prompts import MUST_SHOW, Prompt
from sopo.core.seeds import derive_seed
from sopo.data.fields import DEFAULT_LIMITS, Limits
from sopo.detect.combine import intersect, vote
from sopo.detect.windows import SMALLEST, halves
from sopo.eval.inference import Predictor
from sopo.eval.opening import open_predictor
from sopo.models.cached_chat import CachedChat
from sopo.models.card import weights_stamp
from sopo.models.opening import ModelOptions, find_card

_ANSWER_SHARE = 0.25  # of a local model's window, kept free for an answer that may be as long
_MOST_PARTS = 32  # a part of the context this small is not halved again
_PROBE = Example(id="", context="The door is red.", response="The door is red.")


def default_temperature(samples: int) -> float:
    """Several samples are drawn as in training."""
    return 0.0 if samples == 1 else 1.0


@dataclass(frozen=True, kw_only=True)
class CheckOptions(ModelOptions):
    samples: int = 1
    threshold: float | None = None  # None is the model's own
    window_characters: int | None = None
    limits: Limits = DEFAULT_LIMITS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.samples < 1 or not 0 <= (self.threshold or 0) <= 1:
            raise InputError("samples must be 1 or more, and threshold from 0 to 1")
        if self.samples > 1 and not self.temperature:
            raise InputError("several samples need a temperature above 0, or they would all be the same")
        if self.window_characters is not None and self.window_characters < SMALLEST:
            raise InputError(f"a window needs at least {SMALLEST} characters")


class Checker:
    def __init__(self, options: CheckOptions, calls: Path | None = None) -> None:
        """With `calls`, the model's replies are kept in that file."""
        self._calls = calls
        self.options, self._card = options, find_card(options)
        if options.threshold is not None:
            self._card = self._card.model_copy(update={"threshold": options.threshold})
        is_named = options.prompt and "{{" not in options.prompt
        self._prompt = Prompt(
            self._card.prompt,
            options.prompt if is_named else "the prompt",
            shows=MUST_SHOW[self._card.answer],
        )
        if "context" not in self._prompt.variables:
            raise InputError(f"{self._prompt.origin}: the prompt never shows {{{{ context }}}}")
        self._loaded: dict[int, Predictor] = {}

    @property
    def settings(self) -> Row:
        """What decides a verdict. The token limit only decides whether there is one, so it may be raised."""
        # Stored replies are keyed by these in this order.
        names = ("temperature", "seed", "precision", "samples", "threshold", "window_characters")
        model = self.options.model
        known = {name: getattr(self.options, name) for name in names}
        return known | {
            "model": weights_stamp(model) or model,
            "threshold": self._card.threshold,
            **{name: value for name, value in self._card.settings.items() if name != "max_tokens"},
        }

    def load(self) -> Predictor:
        process = os.getpid() if self.options.base_url else 0  # a forked child needs its own connections
        if process not in self._loaded:
            self._loaded[process] = open_predictor(
                self.options, self._card, self._prompt, answer_share=_ANSWER_SHARE, wrap=self._cached
            )
        return self._loaded[process]

    def _cached(self, chat: Chat) -> Chat:
        return CachedChat(chat, self._calls, self.settings, self._card.max_tokens) if self._calls else chat

    async def check(self, example: Example) -> Detection:
        # Any window's miss clears a span, so very many or very small ones would clear everything.
        least = max(SMALLEST, len(example.response), len(example.context) // _MOST_PARTS)
        try:
            return intersect(example.response, await self._read(example, least))
        except Forbidden:
            await self.probe()
            return Detection(status="error", failure="request", error="the endpoint answered 403 to this row")

    async def probe(self) -> Detection:
        """A row that nothing should refuse."""
        return await self._ask(_PROBE, 0)

    async def _read(self, example: Example, least: int) -> list[Detection]:
        """An endpoint tells its limit only by refusing, so a context is halved until it fits."""
        size, options = len(example.context), self.options
        if size <= (options.window_characters or size):
            samples = await gather(self._ask(example, number) for number in range(options.samples))
            found = vote(example.response, samples, self._card.threshold)
            if found.failure != "too_long":
                return [found]
            if size <= least:
                sizes = f"{size:,} characters of context, and max_tokens {self._card.max_tokens:,}"
                return [replace(found, error=f"{found.error} (with {sizes})")]
        windows: list[Detection] = []
        for half in halves(example.context):
            windows += await self._read(replace(example, context=half), least)
            if windows[-1].status == "error":
                break
        return windows

    async def _ask(self, example: Example, number: int) -> Detection:
        # The id names the seed, so a row gets the same verdict wherever it stands.
        named = replace(example, id=f"{number} {derive_seed(example.response)}")
        row = await self.load().predict(named, group=str(derive_seed(example.context)))
        output = row.get("output", "")
        if row["status"] == "error":
            reasoning = _join(row.get("reasoning", ""), output)
            return Detection(status="error", reasoning=reasoning, failure=row["failure"], error=row["error"])
        chances = {each["start"]: each["probability"] for each in row.get("sentences", ())}
        list_start = max((match.start() for match in LIST_OPENING.finditer(output)), default=len(output))
        return Detection(
            status=row["status"],
            spans=tuple(
                DetectedSpan(**span, agreement=chances.get(span["start"], 1.0)) for span in row["spans"]
            ),
            unlocated=tuple(row["unlocated"]),
            ambiguous=tuple(row["ambiguous"]),
            reasoning=_join(row.get("reasoning", ""), re.sub("</?think>", "", output[:list_start])),
        )


def _join(*texts: str) -> str:
    return "\n\n".join(filter(None, map(str.strip, texts)))
