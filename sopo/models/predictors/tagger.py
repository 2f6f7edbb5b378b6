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

_UNREAD = -1.0
_LETTERS = rf"[\w--{UNSPACED}]++"
_WORD = regex.compile(rf"(?V1){_LETTERS}(?:(?:['’]|(?<=\d)[.,:](?=\d)){_LETTERS})*+|(?!\s)\X")


def find_weights(model: str) -> Weights:
    if not (path := find_file(model, lora.SETTINGS, from_hub=True)):
        return Weights(model)
    if find_file(model, "config.json", from_hub=True):
        raise InputError(f"{model} holds both a whole model and an adapter; give each a folder of its own")
    if not find_file(model, lora.WEIGHTS, from_hub=True):
        raise InputError(f"{model} has no {lora.WEIGHTS}")
    adapter, card = parse_object(read_text(path), str(path)), read_card(model, from_hub=True)
    layers = card.layers if card else 0
    return Weights(str(adapter.get("base_model_name_or_path")), layers, adapter.get("revision"), path.parent)


def open_tagger(prompt: Prompt, threshold: float, spec: ModelSpec) -> "Tagger":
    weights = find_weights(spec.model)
    return Tagger(TagInput(prompt, weights), Encoder(weights.load(spec.precision)), threshold)


class Tagger:
    def __init__(self, reader: TagInput, encoder: Encoder, threshold: float) -> None:
        self._input, self._threshold = reader, threshold
        batch_tokens = 32_768 if has_gpu() else 1024  # a CPU gains nothing from more
        self._read = Batcher[list[int], list[float]](encoder.probabilities, len, lambda n: batch_tokens // n)

    async def predict(self, example: Example, seed: int, group: str = "") -> Detection:
        response, witnesses = example.response, None
        scores = [_UNREAD] * len(response)  # of each character, which may be several tokens
        try:
            for passes in self._input.parts(example):
                witnesses = witnesses or Witnesses(response, [each.context for each in passes])
                windows = await self._read([each.ids for each in passes])
                by_window = ([row[i] for i in each.places] for each, row in zip(passes, windows, strict=True))
                for (start, end), *found in zip(passes[0].places.values(), *by_window, strict=True):
                    score = witnesses.score_at(end - 1, found)
                    scores[start:end] = (max(score, earlier) for earlier in scores[start:end])
        except TooLong as error:
            return failed("input", error)  # a shorter context would not help
        if not (words := list(_words(response, scores))):
            return failed("input", "the tagger's vocabulary has none of the response's characters")
        return at_threshold(Judged.of((), words, windows=len(passes)), self._threshold, response)


def _words(response: str, scores: Sequence[float]) -> Iterator[DetectedSpan]:
    """Each word, number or mark, with the highest score of its characters."""
    for word in _WORD.finditer(response):
        if (score := max(scores[word.start() : word.end()])) != _UNREAD:
            yield scored(response, Span(*word.span()), score)


def at_threshold(found: Detection, threshold: float, response: str) -> Detection:
    if not isinstance(found, Judged):  # the model never read it
        return found
    spans = tuple(_flagged(response, found.parts or (), threshold))
    return replace(found, status="hallucinated" if spans else "clean", spans=spans)


def _flagged(response: str, words: Sequence[DetectedSpan], threshold: float) -> Iterator[DetectedSpan]:
    for is_flagged, group in groupby(words, lambda word: word.agreement >= threshold):
        if is_flagged:
            run = list(group)
            start, end, scores = run[0].start, run[-1].end, [word.agreement for word in run]
            yield DetectedSpan(start, end, response[start:end], min(scores), max(scores))
