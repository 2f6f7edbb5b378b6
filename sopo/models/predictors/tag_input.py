"""What a tagger reads, in LettuceDetect's form: a prompt with the context, and then the response."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sopo.core.chat import TooLong
from sopo.core.example import Example, Passages, Span
from sopo.core.prompts import Prompt
from sopo.engines.encoding import Vocabulary

_TRAINED_WINDOW = 4096  # the tokens that LettuceDetect's models were trained to read
_SLACK = 16  # text that is cut out may take a few more tokens than it did in place
# The passes of a row grow with its context times its response. A row is refused if they would hold more
# than _MOST_TOKENS, and also more than _MOST_READINGS times its own tokens.
_MOST_TOKENS = 2**18
_MOST_READINGS = 4
_NUMBER = re.compile(r"(?:^|\n)passage (\d+): ?")  # RAGTruth's passages come numbered


@dataclass(frozen=True)
class Pass:
    """The input of one forward pass."""

    ids: list[int]
    places: dict[int, Span]  # where each of the response's tokens stands in it, by its index in `ids`
    context: str = ""  # the window that it holds, if the context was divided


class TagInput:
    """Turns an example into a tagger's input, in several passes if it does not fit one."""

    def __init__(self, prompt: Prompt, vocabulary: Vocabulary) -> None:
        self.prompt = prompt
        self._vocabulary = vocabulary
        self.window = min(_TRAINED_WINDOW, vocabulary.window)

    def whole(self, example: Example) -> Pass:
        """Return the example as one pass, however long that is."""
        return self._encode(self._fill(example, passages_of(example.context)), example.response, 0)

    def parts(self, example: Example) -> Iterator[list[Pass]]:
        """Yield, for each part of the response, a pass with each window of the context."""
        whole = self.whole(example)
        if len(whole.ids) <= self.window:
            yield [whole]
            return
        windows, parts = self._divide(example, len(whole.ids))
        prompts = [self._fill(example, [window]) for window in windows]
        for start, end in parts:
            passes = [
                replace(self._encode(prompt, example.response[start:end], start), context=window)
                for prompt, window in zip(prompts, windows, strict=True)
            ]
            longest = max(len(each.ids) for each in passes)
            if longest > self.window:
                raise TooLong(f"{longest:,} tokens do not fit a window of {self.window:,}")
            yield passes

    def _divide(self, example: Example, tokens: int) -> tuple[list[str], list[Span]]:
        """Return windows of the context and parts of the response, such that any two fit one pass."""
        without_texts = self._encode(self._fill(example, [""]), "", 0)
        room = self.window - len(without_texts.ids) - 2 * _SLACK
        if room < self.window // 4:
            raise TooLong(f"the question leaves too little of a window of {self.window:,} tokens")
        context = self._token_starts(example.context)
        response = self._token_starts(example.response)
        # The response may take half of the room, or more if the context leaves more.
        room_for_response = max(room // 2, room - len(context))
        part_size = min(max(len(response), 1), room_for_response)
        window_size = room - part_size
        stretches = _cut(context, len(example.context), window_size, overlap=window_size // 8)
        parts = _cut(response, len(example.response), part_size, overlap=0)
        passes = len(stretches) * len(parts)
        if len(parts) > 1 and passes * self.window > max(_MOST_TOKENS, _MOST_READINGS * tokens):
            raise TooLong(
                f"a response of {len(response):,} tokens with a context of {len(context):,} would take "
                f"{passes:,} passes; check the response in shorter parts"
            )
        return [example.context[start:end] for start, end in stretches], parts

    def _fill(self, example: Example, passages: Sequence[str]) -> str:
        return self.prompt.fill(replace(example, context="\n\n".join(passages)), passages=passages)

    def _encode(self, prompt: str, part: str, offset: int) -> Pass:
        """Encode a prompt with the part of the response that begins at `offset`."""
        encoded = self._vocabulary.encode((prompt, part))
        sequences = encoded.sequence_ids  # 0 for the prompt's tokens, and 1 for the response's
        places = {}
        for index, (start, end) in enumerate(encoded.offsets):
            if sequences[index] == 1 and start < end:
                places[index] = Span(offset + start, offset + end)
        return Pass(encoded.ids, places)

    def _token_starts(self, text: str) -> list[int]:
        return [place.start for _, place in self._vocabulary.tokens(text)]


def passages_of(context: str) -> Sequence[str]:
    """Return a context's passages. Plain text is one passage, unless it is numbered as in RAGTruth."""
    if isinstance(context, Passages):
        return context.each
    before, *pieces = _NUMBER.split(context)
    numbers, texts = pieces[::2], pieces[1::2]
    counts_from_one = numbers == [str(number) for number in range(1, len(texts) + 1)]
    if texts and counts_from_one and not before:
        return [text.strip() for text in texts]
    return [context]


def _cut(starts: list[int], length: int, size: int, overlap: int) -> list[Span]:
    """Cover a text of `length` characters with stretches of `size` tokens, given where its tokens start."""
    edges = [0, *starts[1:], length]
    firsts = range(0, max(len(starts) - overlap, 1), size - overlap)
    return [Span(edges[first], edges[min(first + size, len(edges) - 1)]) for first in firsts]
