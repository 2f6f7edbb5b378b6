"""What a tagger reads, in LettuceDetect's form: a prompt with the context, and then the response."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sopo.core.chat import TooLong
from sopo.core.example import Example, Passages, Span
from sopo.core.prompts import Prompt
from sopo.engines.encoder import Weights
from sopo.engines.loading import encoder_window

_TRAINED_WINDOW = 4096  # LettuceDetect's
_SLACK = 16  # text that is cut out may take a few more tokens than it did in place
# A row's passes grow with its context times its response. They may always hold the first number of
# tokens, and beyond that the second number times the row's own.
_MOST_TOKENS, _MOST_READINGS = 2**18, 4
_NUMBER = re.compile(r"(?:^|\n)passage (\d+): ?")  # RAGTruth's passages come numbered


@dataclass(frozen=True)
class Pass:
    ids: list[int]
    places: dict[int, Span]  # of the response's tokens, by their index in `ids`
    context: str = ""  # the window that it holds, if the context was divided


class TagInput:
    def __init__(self, prompt: Prompt, weights: Weights) -> None:
        config = weights.config()
        self.prompt, self.tokenizer = prompt, weights.tokenizer()
        self.window = min(_TRAINED_WINDOW, encoder_window(config, self.tokenizer))

    def whole(self, example: Example) -> Pass:
        return self._encode(self._fill(example, passages_of(example.context)), example.response, 0)

    def parts(self, example: Example) -> Iterator[list[Pass]]:
        """For each part of the response, a pass with each window of the context."""
        whole = self.whole(example)
        if len(whole.ids) <= self.window:
            yield [whole]
            return
        room = self.window - len(self._encode(self._fill(example, [""]), "", 0).ids) - 2 * _SLACK
        if room < self.window // 4:
            raise TooLong(f"the question leaves too little of a window of {self.window:,} tokens")
        context, response = self._starts(example.context), self._starts(example.response)
        part_size = min(max(len(response), 1), max(room // 2, room - len(context)))
        size = room - part_size
        stretches = _cut(context, len(example.context), size, overlap=size // 8)
        parts = _cut(response, len(example.response), part_size, overlap=0)
        count = len(stretches) * len(parts)
        if count * self.window > max(_MOST_TOKENS, _MOST_READINGS * len(whole.ids)) and len(parts) > 1:
            raise TooLong(
                f"a response of {len(response):,} tokens with a context of {len(context):,} would take "
                f"{count:,} passes; check the response in shorter parts"
            )
        windows = [example.context[start:end] for start, end in stretches]
        prompts = [self._fill(example, [window]) for window in windows]
        for start, end in parts:
            encoded = (self._encode(prompt, example.response[start:end], start) for prompt in prompts)
            passes = [replace(each, context=window) for each, window in zip(encoded, windows, strict=True)]
            if (longest := max(len(each.ids) for each in passes)) > self.window:
                raise TooLong(f"{longest:,} tokens do not fit a window of {self.window:,}")
            yield passes

    def _fill(self, example: Example, passages: Sequence[str]) -> str:
        return self.prompt.fill(replace(example, context="\n\n".join(passages)), passages=passages)

    def _encode(self, prompt: str, response: str, offset: int) -> Pass:
        encoded = self.tokenizer(prompt, response, return_offsets_mapping=True, verbose=False)
        tokens = enumerate(zip(encoded.sequence_ids(), encoded["offset_mapping"], strict=True))
        places = {i: Span(offset + a, offset + b) for i, (side, (a, b)) in tokens if side == 1 and a < b}
        return Pass(encoded["input_ids"], places)

    def _starts(self, text: str) -> list[int]:
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        return [start for start, _ in encoded["offset_mapping"]]


def passages_of(context: str) -> Sequence[str]:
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
