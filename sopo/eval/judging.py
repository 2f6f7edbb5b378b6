"""Verdicts in place as predictions, and the choice of the probability above which they flag."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from sopo.core.chat import TooLong, user
from sopo.core.example import Example, Span
from sopo.core.files import Row
from sopo.core.locate import Located
from sopo.core.prompts import Prompt
from sopo.core.seeds import derive_seed
from sopo.core.spans import count_characters
from sopo.core.verdicts import as_answer, draw_verdicts, judged_spans, probability
from sopo.eval.inference import Predictor, answered_row, failed_row
from sopo.rl.render import Renderer
from sopo.rl.sampling import Reading, Sampler

_GRID = np.arange(-120, 121) / 10  # in log-odds, since RL drives probabilities towards 0 and 1
_SMOOTHING = 5  # grid points on each side


@dataclass(frozen=True)
class Judging(Predictor):
    renderer: Renderer
    sampler: Sampler
    prompt: Prompt
    threshold: float
    temperature: float = 0.0  # above 0, verdicts are drawn as in training, and there is no threshold
    seed: int = 0
    concurrency: int = 256
    timed: bool = False

    async def predict(self, example: Example, group: str = "") -> Row:
        sentences = judged_spans(example.response)
        opening = self.renderer.prompt([user(self.prompt.fill(example))])
        fed, places = self.renderer.feed(example.response, sentences)
        size = len(opening) + len(fed)
        try:
            if size >= self.renderer.window:
                raise TooLong(f"too long: {size:,} tokens do not fit a window of {self.renderer.window:,}")
            reading = Reading(
                (*opening, *fed), tuple(len(opening) + n for n in places), self.renderer.choices, group
            )
            log_odds = (await self.sampler.read(reading)).log_odds if sentences else []
        except TooLong as error:
            return failed_row(example, "too_long", str(error))
        finally:
            self.sampler.release(group)
        judged = [
            {"start": start, "end": end, "probability": probability(odds)}
            for (start, end), odds in zip(sentences, log_odds, strict=True)
        ]
        row = {"sentences": judged, "prompt_tokens": size, "tokens": len(judged)}
        if self.temperature:
            drawn = draw_verdicts(log_odds, self.temperature, derive_seed(self.seed, example.id))
            return _flagging(example, row, drawn)
        return at_threshold(example, row, self.threshold)


def at_threshold(example: Example, row: Row, threshold: float) -> Row:
    if "sentences" not in row:  # the model never read it
        return row
    return _flagging(example, row, (each["probability"] >= threshold for each in row["sentences"]))


def _flagging(example: Example, row: Row, verdicts: Iterable[bool]) -> Row:
    flagged = [each for each, verdict in zip(row["sentences"], verdicts, strict=True) if verdict]
    spans = [Span(each["start"], each["end"]) for each in flagged]
    return answered_row(example, Located(tuple(spans))) | {
        **{key: row[key] for key in ("sentences", "prompt_tokens", "tokens")},
        "output": as_answer(example.response, spans),
    }


def best_threshold(examples: Sequence[Example], rows: Iterable[Row]) -> float:
    """The best for span F1, averaged over nearby thresholds so that a few sentences cannot decide it."""
    by_id = {example.id: example for example in examples}
    thresholds = 1 / (1 + np.exp(-_GRID))
    hit, predicted = np.zeros((2, len(_GRID)))
    for row in rows:
        for each in row.get("sentences", ()):
            counts = count_characters([(each["start"], each["end"])], by_id[row["id"]].spans)
            flagged = thresholds <= each["probability"]
            hit, predicted = hit + flagged * counts.hit, predicted + flagged * counts.predicted
    gold = sum(count_characters((), example.spans).gold for example in examples)
    scores = np.pad(2 * hit / np.maximum(predicted + gold, 1), _SMOOTHING, mode="edge")
    smoothed = np.convolve(scores, np.bartlett(2 * _SMOOTHING + 1), "valid")
    best = np.flatnonzero(smoothed >= smoothed.max() - 1e-9)
    return float(thresholds[best[len(best) // 2]])
