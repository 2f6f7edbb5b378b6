"""A model that gives a verdict at each sentence's end."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from sopo.core.answer import format_answer
from sopo.core.chat import Reply, TooLong, user
from sopo.core.detection import Detection, Traced, failed, scored
from sopo.core.example import Example
from sopo.core.prompts import Prompt
from sopo.core.verdicts import draw_verdicts, judged_spans, probability
from sopo.rl.render import Renderer
from sopo.rl.sampling import Reading, Sampler


@dataclass(frozen=True)
class VerdictPredictor:
    """Feeds the response to a language model, and reads a probability at the end of each sentence."""

    renderer: Renderer
    sampler: Sampler
    prompt: Prompt
    threshold: float
    temperature: float = 0.0  # above 0, verdicts are drawn as in training, and there is no threshold

    async def predict(self, example: Example, seed: int, group: str = "") -> Detection:
        sentences = judged_spans(example.response)
        opening = self.renderer.prompt([user(self.prompt.fill(example))])
        fed, places = self.renderer.feed(example.response, sentences)
        size = len(opening) + len(fed)
        try:
            if size >= self.renderer.window:
                raise TooLong(f"too long: {size:,} tokens do not fit a window of {self.renderer.window:,}")
            ends = tuple(len(opening) + place for place in places)
            reading = Reading((*opening, *fed), ends, self.renderer.choices, group)
            log_odds = (await self.sampler.read(reading)).log_odds if sentences else []
        except TooLong as error:
            return failed("too_long", error)
        finally:
            self.sampler.release(group)
        pairs = zip(sentences, log_odds, strict=True)
        judged = [scored(example.response, span, probability(odds)) for span, odds in pairs]
        read = Traced.of((), judged, reply=Reply("", prompt_tokens=size, tokens=len(judged)))
        if self.temperature:
            return _flagging(read, draw_verdicts(log_odds, self.temperature, seed))
        return at_threshold(read, self.threshold)


def at_threshold(found: Detection, threshold: float) -> Detection:
    """Return the verdict that flags each sentence whose probability is at least `threshold`."""
    if not isinstance(found, Traced):  # the model never read it
        return found
    return _flagging(found, (each.agreement >= threshold for each in found.parts or ()))


def _flagging(read: Traced, verdicts: Iterable[bool]) -> Traced:
    """Flag the sentences whose verdict is true, and write them as the list that a quoting model gives."""
    spans = tuple(each for each, flagged in zip(read.parts or (), verdicts, strict=True) if flagged)
    reply = replace(read.reply, text=format_answer(span.text for span in spans))
    return replace(read, status="hallucinated" if spans else "clean", spans=spans, reply=reply)
