"""A token classifier as a detector."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from sopo.core.chat import TooLong
from sopo.core.detection import DetectedSpan, Detection, Judged, failed, scored
from sopo.core.errors import InputError
from sopo.core.example import Example, Span
from sopo.core.files import parse_object, read_text
from sopo.core.prompts import Prompt
from sopo.engines.devices import has_gpu
from sopo.engines.encoder import Encoder, Weights
from sopo.engines.learning import lora
from sopo.models.batcher import Batcher
from sopo.models.card import find_file, read_card
from sopo.models.checkers.tag_input import TagInput
from sopo.models.spec import ModelSpec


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
        response, tokens = example.response, list[DetectedSpan]()
        try:
            for passes in self._input.parts(example):
                windows = await self._read([each.ids for each in passes])
                by_window = ([row[i] for i in each.places] for each, row in zip(passes, windows, strict=True))
                for span, *scores in zip(passes[0].places.values(), *by_window, strict=True):
                    token = scored(response, span, min(scores))  # what any window supports is supported
                    if tokens and span.start < tokens[-1].end:  # a character of several tokens
                        before = tokens.pop()
                        whole = Span(before.start, max(before.end, span.end))
                        token = scored(response, whole, max(before.agreement, token.agreement))
                    tokens.append(token)
        except TooLong as error:
            return failed("input", error)  # a shorter context would not help
        if not tokens:
            return failed("input", "the tagger's vocabulary has none of the response's characters")
        return at_threshold(Judged.of((), tokens, windows=len(passes)), self._threshold, response)


def at_threshold(found: Detection, threshold: float, response: str) -> Detection:
    if not isinstance(found, Judged):  # the model never read it
        return found
    spans = tuple(_flagged(response, found.parts or (), threshold))
    return replace(found, status="hallucinated" if spans else "clean", spans=spans)


def _flagged(response: str, tokens: Sequence[DetectedSpan], threshold: float) -> Iterator[DetectedSpan]:
    for is_flagged, group in groupby(tokens, lambda token: token.agreement >= threshold):
        if is_flagged:
            run = list(group)
            start, end, scores = run[0].start, run[-1].end, [token.agreement for token in run]
            yield DetectedSpan(start, end, response[start:end], min(scores), max(scores))
