"""A token classifier as a detector."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import regex

from sopo.core.chat import TooLong
from sopo.core.closest import UNSPACED
from sopo.core.detection import DetectedSpan, Detection, Judged, failed, scored
from sopo.core.errors import InputError
from sopo.core.example import Example, Span
from sopo.core.files import parse_object, read_text
from sopo.core.prompts import Prompt
from sopo.core.witnesses import Witnesses
from sopo.engines.devices import has_gpu
from sopo.engines.encoder import Encoder, Weights
from sopo.engines.learning import lora
from sopo.models.batcher import Batcher
from sopo.models.card import find_file, read_card
from sopo.models.predictors.tag_input import TagInput
from sopo.models.spec import ModelSpec

_UNREAD = -1.0  # the score of a character that no token covers
_LETTERS = rf"[\w--{UNSPACED}]++"
# A word such as "don't", a number such as 1,200.50, or any other single character but a space.
WORD = regex.compile(rf"(?V1){_LETTERS}(?:(?:['’]|(?<=\d)[.,:](?=\d)){_LETTERS})*+|(?!\s)\X")


def find_weights(model: str) -> Weights:
    """Return where a tagger's weights are: in a whole model, or in an adapter and its base."""
    path = find_file(model, lora.SETTINGS, from_hub=True)
    if path is None:
        return Weights(model)
    if find_file(model, "config.json", from_hub=True):
        raise InputError(f"{model} holds both a whole model and an adapter; give each a folder of its own")
    if not find_file(model, lora.WEIGHTS, from_hub=True):
        raise InputError(f"{model} has no {lora.WEIGHTS}")
    adapter = parse_object(read_text(path), str(path))
    card = read_card(model, from_hub=True)
    layers = card.layers if card else 0
    return Weights(str(adapter.get("base_model_name_or_path")), layers, adapter.get("revision"), path.parent)


def open_tagger(prompt: Prompt, threshold: float, spec: ModelSpec) -> "Tagger":
    weights = find_weights(spec.model)
    return Tagger(TagInput(prompt, weights), Encoder(weights.load(spec.precision)), threshold)


class Tagger:
    """Flags the words of a response to which a token classifier gives a high probability."""

    def __init__(self, reader: TagInput, encoder: Encoder, threshold: float) -> None:
        self._input = reader
        self._threshold = threshold
        batch_tokens = 32_768 if has_gpu() else 1024  # a CPU gains nothing from more
        self._read = Batcher[list[int], list[float]](
            encoder.probabilities, length=len, most_rows=lambda length: batch_tokens // length
        )

    async def predict(self, example: Example, seed: int, group: str = "") -> Detection:
        try:
            scores, windows = await self._score_characters(example)
        except TooLong as error:
            return failed("input", error)  # a shorter context would not help
        words = list(_words(example.response, scores))
        if not words:
            return failed("input", "the tagger's vocabulary has none of the response's characters")
        return at_threshold(Judged.of((), words, windows=windows), self._threshold, example.response)

    async def _score_characters(self, example: Example) -> tuple[list[float], int]:
        """Return a score for each character of the response, and the number of windows that were read."""
        scores = [_UNREAD] * len(example.response)
        witnesses = None
        for passes in self._input.parts(example):
            witnesses = witnesses or Witnesses(example.response, [each.context for each in passes])
            outputs = await self._read([each.ids for each in passes])
            # Every pass holds the same tokens of the response, but after a prompt of another length.
            by_window = [
                [probabilities[index] for index in each.places]
                for each, probabilities in zip(passes, outputs, strict=True)
            ]
            for number, (start, end) in enumerate(passes[0].places.values()):
                score = witnesses.score_at(end - 1, [window[number] for window in by_window])
                for offset in range(start, end):  # one character may be several tokens
                    scores[offset] = max(scores[offset], score)
        return scores, len(passes)


def _words(response: str, scores: Sequence[float]) -> Iterator[DetectedSpan]:
    """Yield each word, number or mark, with the highest score of its characters."""
    for word in WORD.finditer(response):
        score = max(scores[word.start() : word.end()])
        if score != _UNREAD:
            yield scored(response, Span(*word.span()), score)


def at_threshold(found: Detection, threshold: float, response: str) -> Detection:
    """Return the verdict that flags each word whose probability is at least `threshold`."""
    if not isinstance(found, Judged):  # the model never read it
        return found
    spans = tuple(_flagged(response, found.parts or (), threshold))
    return replace(found, status="hallucinated" if spans else "clean", spans=spans)


def _flagged(response: str, words: Sequence[DetectedSpan], threshold: float) -> Iterator[DetectedSpan]:
    """Yield a span for each run of words that reach the threshold."""
    for is_flagged, group in groupby(words, lambda word: word.agreement >= threshold):
        if is_flagged:
            run = list(group)
            start, end = run[0].start, run[-1].end
            scores = [word.agreement for word in run]
            yield DetectedSpan(start, end, response[start:end], min(scores), max(scores))
