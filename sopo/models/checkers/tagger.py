"""A token classifier in LettuceDetect's form: it reads a prompt and the response, and labels the latter."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from transformers import AutoTokenizer

from sopo.core.chat import TooLong
from sopo.core.detection import DetectedSpan, Detection, Judged, failed, scored
from sopo.core.example import Example, Passages, Span
from sopo.core.prompts import Prompt
from sopo.engines.devices import has_gpu
from sopo.engines.encoder import Encoder
from sopo.engines.loading import encoder_window, loading
from sopo.models.batcher import Batcher
from sopo.models.spec import ModelSpec

_TRAINED_WINDOW = 4096  # LettuceDetect's
_SLACK = 16  # text that is cut out may take a few more tokens than it did in place
_NUMBER = re.compile(r"(?:^|\n)passage (\d+): ?")  # RAGTruth's passages come numbered


@dataclass(frozen=True)
class _Pass:
    ids: list[int]
    places: dict[int, Span]  # of the response's tokens, by their index in `ids`


class Tagger:
    def __init__(self, prompt: Prompt, threshold: float, spec: ModelSpec) -> None:
        self._prompt, self._threshold = prompt, threshold
        with loading(spec.model):
            # A spelled-out separator must stay text.
            self._tokenizer = AutoTokenizer.from_pretrained(spec.model, split_special_tokens=True)
        encoder = Encoder(spec.model, spec.precision)
        self._window = min(_TRAINED_WINDOW, encoder_window(encoder.config, self._tokenizer))
        batch_tokens = 32_768 if has_gpu() else 1024  # a CPU gains nothing from more
        self._read = Batcher[list[int], list[float]](encoder.probabilities, len, lambda n: batch_tokens // n)

    async def predict(self, example: Example, seed: int, group: str = "") -> Detection:
        response, tokens = example.response, list[DetectedSpan]()
        try:
            for passes in self._parts(example):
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
        spans = list(_flagged(response, tokens, self._threshold))
        return Judged.of(spans, tokens, windows=len(passes))

    def _parts(self, example: Example) -> Iterator[list[_Pass]]:
        """For each part of the response, a pass with each window of the context."""
        whole = self._encode(self._fill(example, _passages(example.context)), example.response, 0)
        if len(whole.ids) <= self._window:
            yield [whole]
            return
        room = self._window - len(self._encode(self._fill(example, [""]), "", 0).ids) - 2 * _SLACK
        if room < self._window // 4:
            raise TooLong(f"the question leaves too little of a window of {self._window:,} tokens")
        context, response = self._starts(example.context), self._starts(example.response)
        part_size = min(max(len(response), 1), max(room // 2, room - len(context)))
        size = room - part_size
        prompts = [
            self._fill(example, [example.context[start:end]])
            for start, end in _cut(context, len(example.context), size, overlap=size // 8)
        ]
        for start, end in _cut(response, len(example.response), part_size, overlap=0):
            passes = [self._encode(prompt, example.response[start:end], start) for prompt in prompts]
            if (longest := max(len(each.ids) for each in passes)) > self._window:
                raise TooLong(f"{longest:,} tokens do not fit a window of {self._window:,}")
            yield passes

    def _fill(self, example: Example, passages: Sequence[str]) -> str:
        return self._prompt.fill(replace(example, context="\n\n".join(passages)), passages=passages)

    def _encode(self, prompt: str, response: str, offset: int) -> _Pass:
        encoded = self._tokenizer(prompt, response, return_offsets_mapping=True, verbose=False)
        tokens = enumerate(zip(encoded.sequence_ids(), encoded["offset_mapping"], strict=True))
        places = {i: Span(offset + a, offset + b) for i, (side, (a, b)) in tokens if side == 1 and a < b}
        return _Pass(encoded["input_ids"], places)

    def _starts(self, text: str) -> list[int]:
        encoded = self._tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        return [start for start, _ in encoded["offset_mapping"]]


def _passages(context: str) -> Sequence[str]:
    if isinstance(context, Passages):
        return context.each
    before, *rest = _NUMBER.split(context)
    is_numbered = not before and rest[::2] == [str(n) for n in range(1, len(rest) // 2 + 1)]
    return [part.strip() for part in rest[1::2]] if rest and is_numbered else [context]


def _cut(starts: list[int], length: int, size: int, overlap: int) -> list[Span]:
    """Stretches of `size` tokens that cover a text."""
    edges = [0, *starts[1:], length]
    firsts = range(0, max(len(starts) - overlap, 1), size - overlap)
    return [Span(edges[first], edges[min(first + size, len(edges) - 1)]) for first in firsts]


def _flagged(response: str, tokens: Sequence[DetectedSpan], threshold: float) -> Iterator[DetectedSpan]:
    for is_flagged, group in groupby(tokens, lambda token: token.agreement >= threshold):
        if is_flagged:
            run = list(group)
            start, end, scores = run[0].start, run[-1].end, [token.agreement for token in run]
            yield DetectedSpan(start, end, response[start:end], min(scores), max(scores))
