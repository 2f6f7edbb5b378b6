"""Detection by a tagger, in SOPO and in the lettucedetect package."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from sopo.bench.workload import peak_gb
from sopo.config import Precision
from sopo.core.example import Example, Span
from sopo.core.prompts import tagger_prompt
from sopo.core.seeds import derive_random
from sopo.core.spans import Counts, count_characters
from sopo.data.sources import load_examples
from sopo.detect.detector import Detector
from sopo.engines.encoder import Weights
from sopo.models.predictors.encoders import find_weights
from sopo.models.predictors.tag_input import TagInput, passages_of
from sopo.models.predictors.words import WORD

Detect = Callable[[Sequence[Example]], list[list[Span]]]

PACKAGE_BASE = "answerdotai/ModernBERT-base"  # The package's own base-sized taggers start from it.
_CALLS = 3  # A row of each length is timed this many times.


@dataclass(frozen=True)
class Rows:
    sample: list[Example]
    by_length: dict[int, Example]


@dataclass(frozen=True)
class Speed:
    rows_per_second: float
    seconds_by_length: dict[int, float]
    peak_gb: float
    spans: list[list[Span]]


def package_weights(model: str) -> Weights:
    """Returns the weights that the package runs: the model's own, unless it is a reader, which it cannot."""
    weights = find_weights(model)
    return Weights(PACKAGE_BASE) if weights.is_reader else weights


def choose_rows(source: str, weights: Weights, count: int, lengths: Sequence[int]) -> Rows:
    """Returns test rows as they are, and for each length one row that has so many of the package's tokens."""
    examples = load_examples(source)
    tag_input = TagInput(tagger_prompt("lettucedetect"), weights)
    shuffled = derive_random("bench").sample(examples, len(examples))
    short = replace(shuffled[0], context="", question=None, response=shuffled[0].response[:400])
    text = " ".join(example.context for example in shuffled)[: 20 * max(lengths)]
    ends = tag_input.tokenizer(text, return_offsets_mapping=True, verbose=False)["offset_mapping"]
    fixed = len(tag_input.whole(short).ids)
    return Rows(shuffled[:count], {n: replace(short, context=text[: ends[n - fixed][1]]) for n in lengths})


def save_whole(weights: Weights, folder: Path) -> str:
    """Saves a tagger with any adapter merged in, since the lettucedetect package reads no adapter.

    An encoder without a classifier gets an untrained one, which takes as long to run as a trained one.
    """
    weights.load("fp32", needs_head=False).save_pretrained(folder)
    weights.tokenizer().save_pretrained(folder)
    return str(folder)


def time_sopo(model: str, precision: Precision, rows: Rows) -> Speed:
    detector = Detector(model, precision=precision, threshold=0.5)  # This is the package's threshold.

    def detect(examples: Sequence[Example]) -> list[list[Span]]:
        given = ({"context": e.context, "question": e.question, "response": e.response} for e in examples)
        return [[Span(s.start, s.end) for s in found.spans] for found in detector.detect_batch(given)]

    return _time(detect, rows)


def time_package(model: str, rows: Rows) -> Speed:
    from lettucedetect.detectors.transformer import TransformerDetector

    detector = TransformerDetector(model)

    def detect(examples: Sequence[Example]) -> list[list[Span]]:
        calls = ((list(passages_of(e.context)), e.response, e.question, "spans") for e in examples)
        return [[Span(s["start"], s["end"]) for s in detector.predict(*call)] for call in calls]

    return _time(detect, rows)


def agreement(rows: Rows, ours: Speed, theirs: Speed) -> float:
    """Returns the F1 between the words that each side flags, since the package may flag a part of a word."""
    counts = Counts()
    for example, our_spans, their_spans in zip(rows.sample, ours.spans, theirs.spans, strict=True):
        counts += count_characters(_words_in(example, our_spans), _words_in(example, their_spans))
    return counts.f1


def _words_in(example: Example, spans: Sequence[Span]) -> list[Span]:
    """Returns the words of the response that any of the spans reaches into."""
    words = (Span(*word.span()) for word in WORD.finditer(example.response))
    return [word for word in words if any(span.start < word.end and word.start < span.end for span in spans)]


def _time(detect: Detect, rows: Rows) -> Speed:
    def timed(examples: Sequence[Example]) -> tuple[float, list[list[Span]]]:
        started = time.perf_counter()
        spans = detect(examples)
        return time.perf_counter() - started, spans

    detect(rows.sample[:1])
    seconds, spans = timed(rows.sample)
    latencies = {n: median(timed([row])[0] for _ in range(_CALLS)) for n, row in rows.by_length.items()}
    return Speed(len(rows.sample) / seconds, latencies, peak_gb(), spans)
