"""What a reader reads: as much of the context as bears on the response, the question, and the response."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial

from sopo.core.closest import LineIndex, lines_of
from sopo.core.example import Example, Span
from sopo.core.prompts import Prompt
from sopo.core.records import in_words
from sopo.core.verdicts import judged_spans
from sopo.engines.encoding import Vocabulary
from sopo.models.predictors.tag_input import Pass, passages_of

# The most tokens of each that one pass holds.
_CONTEXT_TOKENS = 1024
_QUESTION_TOKENS = 256
_RESPONSE_TOKENS = 448
_CHARACTERS_A_TOKEN = 8  # a text with more than this for each token of its limit is taken not to fit
_KEPT_CONTEXTS = 8  # several responses, or several citations, often have the same one


def readable_passages(example: Example) -> list[str]:
    return [in_words(passage) for passage in passages_of(example.context)]


class ReaderInput:
    """Turns an example into a reader's input, with one pass for each part of a long response."""

    window = _CONTEXT_TOKENS + _QUESTION_TOKENS + _RESPONSE_TOKENS

    def __init__(self, prompt: Prompt, vocabulary: Vocabulary) -> None:
        self.prompt = prompt
        self._encode = vocabulary.encode
        self._tokens = vocabulary.tokens
        self._context = lru_cache(_KEPT_CONTEXTS)(partial(_Context, vocabulary.count))

    def whole(self, example: Example) -> Pass:
        """Return the example as one pass, however long that is."""
        return self._join(example, readable_passages(example), self._tokens(example.response))

    def passes(self, example: Example, passages: Sequence[str]) -> Iterator[Pass]:
        """Yield a pass for each part of the response, which is read against these passages."""
        earlier, question = self._split_question(example.question or "")
        example = replace(example, question=question)
        context = self._context((*passages, *earlier))
        for part in _parts(example.response, self._tokens(example.response)):
            text = example.response[part[0][1].start : part[-1][1].end]
            sentences = [text[start:end] for start, end in judged_spans(text)]
            yield self._join(example, context.bearing_on([*sentences, question]), part)

    def _split_question(self, question: str) -> tuple[list[str], str]:
        """Return the start of an overlong question as a further passage, and the question's end."""
        tokens = self._tokens(question)
        if len(tokens) <= _QUESTION_TOKENS:
            return [], question
        cut = tokens[-_QUESTION_TOKENS][1].start
        return [question[:cut]], question[cut:]

    def _join(self, example: Example, passages: Sequence[str], part: Sequence[tuple[int, Span]]) -> Pass:
        prompt = self.prompt.fill(replace(example, context="\n\n".join(passages)), passages=passages)
        opening = self._encode(prompt).ids
        separator = opening[-1]
        places = {len(opening) + number: place for number, (_, place) in enumerate(part)}
        return Pass([*opening, *(token for token, _ in part), separator], places)


class _Context:
    """The passages of one row, from which each part of the response gets what it needs."""

    def __init__(self, count: Callable[[str], int], passages: tuple[str, ...]) -> None:
        self._count = count
        self._passages = passages
        text = "\n".join(passages)
        may_fit = len(text) <= _CONTEXT_TOKENS * _CHARACTERS_A_TOKEN
        self._fits = may_fit and self._count(text) <= _CONTEXT_TOKENS

    @cached_property
    def _index(self) -> LineIndex:
        lines = (line for passage in self._passages for line in lines_of(passage))
        return LineIndex(lines, keeps_repeats=True)

    @cached_property
    def _headers(self) -> dict[int, int]:
        """The number of the header's line for each row of a Markdown table."""
        headers: dict[int, int] = {}
        for number, line in enumerate(self._index.lines):
            if line.startswith("|"):
                headers[number] = headers.get(number - 1, number)
        return headers

    def bearing_on(self, sentences: Sequence[str]) -> Sequence[str]:
        """Return all the passages if they fit, and otherwise the lines that are closest to the sentences."""
        if self._fits:
            return self._passages
        chosen: set[int] = set()
        room = _CONTEXT_TOKENS
        for number in self._index.by_relevance(sentences):
            needed = {number, self._headers.get(number, number)} - chosen
            room -= sum(self._count(self._index.lines[each]) for each in needed)
            if room < 0:
                break
            chosen |= needed
        return ["\n".join(self._index.lines[number] for number in sorted(chosen))]


def _parts(response: str, tokens: list[tuple[int, Span]]) -> Iterator[list[tuple[int, Span]]]:
    """Divide a response's tokens into parts that fit a pass, between sentences wherever it can."""
    sentence_ends = {span.end for span in judged_spans(response)}
    first = 0
    while first < len(tokens):
        part = tokens[first : first + _RESPONSE_TOKENS]
        if first + len(part) < len(tokens):
            cuts = [number for number, (_, place) in enumerate(part, 1) if place.end in sentence_ends]
            part = part[: max(cuts, default=len(part))]
        yield part
        first += len(part)
