"""Checks one example: in windows if it is too long, and by several samples if asked."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from sopo.core.answer import KEY
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import Row
from sopo.core.prompts import Prompt
from sopo.core.seeds import derive_seed
from sopo.core.stopping import gather
from sopo.data.fields import DEFAULT_LIMITS, Limits
from sopo.detect.combine import intersect, vote
from sopo.detect.result import DetectedSpan, Detection
from sopo.detect.windows import SMALLEST, halves
from sopo.engines.chats import ModelOptions, find_card, open_chat
from sopo.engines.saved_model import weights_stamp
from sopo.eval.inference import Inference

_ANSWER_SHARE = 0.25  # of a local model's window, kept free for an answer that may be as long
_LIST = re.compile(rf'(```\w*\s*)?\{{\s*"{KEY}"')
_PROBE = Example(id="", context="The door is red.", response="The door is red.")


def default_temperature(samples: int) -> float:
    """Several samples are drawn as in training."""
    return 0.0 if samples == 1 else 1.0


@dataclass(frozen=True, kw_only=True)
class CheckOptions(ModelOptions):
    samples: int = 1
    threshold: float = 0.5
    window_characters: int | None = None
    limits: Limits = DEFAULT_LIMITS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.samples < 1 or not 0 <= self.threshold <= 1:
            raise InputError("samples must be 1 or more, and threshold from 0 to 1")
        if self.samples > 1 and not self.temperature:
            raise InputError("several samples need a temperature above 0, or they would all be the same")
        if self.window_characters is not None and self.window_characters < SMALLEST:
            raise InputError(f"a window needs at least {SMALLEST} characters")


class Checker:
    def __init__(self, options: CheckOptions) -> None:
        self.options, self._card = options, find_card(options)
        is_named = options.prompt and "{{" not in options.prompt
        self._prompt = Prompt(self._card.prompt, options.prompt if is_named else "the prompt")

    @property
    def settings(self) -> Row:
        """All that decides a verdict, beside the row."""
        names = ("temperature", "seed", "precision", "samples", "threshold", "window_characters")
        model = self.options.model
        known = {name: getattr(self.options, name) for name in names}
        return known | {"model": weights_stamp(model) or model, **self._card.model_dump()}

    @cached_property
    def _inference(self) -> Inference:
        return Inference(open_chat(self.options, self._card, _ANSWER_SHARE), self._prompt, self.options.seed)

    def load(self) -> None:
        _ = self._inference

    async def check(self, example: Example) -> Detection:
        return intersect(example.response, await self._read(example))

    async def is_reachable(self) -> bool:
        return (await self._ask(_PROBE, 0)).failure != "request"

    async def _read(self, example: Example, is_whole: bool = True) -> list[Detection]:
        """An endpoint tells its limit only by refusing, so a context is halved until it fits."""
        size, options = len(example.context), self.options
        if size <= (options.window_characters or size):
            samples = await gather(self._ask(example, number) for number in range(options.samples))
            found = vote(example.response, samples, options.threshold)
            if found.failure != "too_long" or (is_whole and size <= SMALLEST):
                return [found]
            if size <= SMALLEST:
                return [replace(found, error=f"{found.error}; even with {size} characters of the context")]
        windows: list[Detection] = []
        for half in halves(example.context):
            windows += await self._read(replace(example, context=half), is_whole=False)
            if windows[-1].status == "error":
                break
        return windows

    async def _ask(self, example: Example, number: int) -> Detection:
        # The id names the seed, so a row gets the same verdict wherever it stands.
        named = replace(example, id=f"{number} {derive_seed(example.response)}")
        row = await self._inference.predict(named, group=str(derive_seed(example.context)))
        output = row.get("output", "")
        if row["status"] == "error":
            reasoning = _join(row.get("reasoning", ""), output)
            return Detection(status="error", reasoning=reasoning, failure=row["failure"], error=row["error"])
        list_start = max((match.start() for match in _LIST.finditer(output)), default=len(output))
        return Detection(
            status=row["status"],
            spans=tuple(DetectedSpan(**span) for span in row["spans"]),
            unlocated=tuple(row["unlocated"]),
            ambiguous=tuple(row["ambiguous"]),
            reasoning=_join(row.get("reasoning", ""), re.sub("</?think>", "", output[:list_start])),
        )


def _join(*texts: str) -> str:
    return "\n\n".join(filter(None, map(str.strip, texts)))
