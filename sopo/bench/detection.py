"""Detection by a tagger, in SOPO and in the lettucedetect package."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from sopo.bench.processes import as_row
from sopo.config import Precision
from sopo.core.example import Example, Span
from sopo.core.prompts import tagger_prompt
from sopo.core.seeds import derive_random
from sopo.core.spans import Counts, count_characters
from sopo.data.sources import load_examples
from sopo.detect.detector import Detector
from sopo.engines.encoder import Weights
from sopo.models.predictors.tag_input import TagInput, passages_of
from sopo.models.predictors.words import WORD
from sopo.models.weights import find_weights

Detect = Callable[[Sequence[Example]], list[list[Span]]]

PACKAGE_BASE = "answerdotai/ModernBERT-base"  # The package's own base-sized taggers start from it.
_PACKAGE_WINDOW = 8192  # With its default of 4,096, it would cut a longer passage short.
_CALLS = 3  # So many rows of each length are timed.


@dataclass(frozen=True)
class Rows:
    sample: list[Example]
    by_length: dict[int, list[Example]]


@dataclass(frozen=True)
class Speed:
    rows_per_second: float
    seconds_by_length: dict[int, float]
    spans: list[list[Span]]


def package_weights(model: str) -> Weights:
    """Returns the weights that the package runs: the model's own, unless it is a reader, which it cannot."""
    weights = find_weights(model)
    return Weights(PACKAGE_BASE) if weights.is_reader else weights


def choose_rows(source: str, weights: Weights, count: int, lengths: Sequence[int]) -> Rows:
    """Returns test rows as they are, and for each length a few rows with so many of the package's tokens.

    Those few have different contexts, since SOPO remembers the last one that it read.
    """
    examples = load_examples(source)
    vocabulary = weights.vocabulary()
    tag_input = TagInput(tagger_prompt("lettucedetect"), vocabulary)
    shuffled = derive_random("bench").sample(examples, len(examples))
    by_length: dict[int, list[Example]] = {length: [] for length in lengths}
    for first in range(1, _CALLS + 1):
        own = shuffled[-first]
        short = replace(own, context="", question=None, response=own.response[:400])
        contexts = dict.fromkeys(example.context for example in [own, *shuffled])
        text = " ".join(contexts)[: 20 * max(lengths)]
        ends = [place.end for _, place in vocabulary.tokens(text)]
        fixed = len(tag_input.whole(short).ids)
        for length, rows in by_length.items():
            rows.append(replace(short, context=text[: ends[length - fixed]]))
    return Rows(shuffled[:count], by_length)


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
        detections = detector.detect_batch(map(as_row, examples))
        return [[Span(span.start, span.end) for span in found.spans] for found in detections]

    return _time(detect, rows)


def time_package(model: str, rows: Rows) -> Speed:
    from lettucedetect.detectors.transformer import TransformerDetector

    detector = TransformerDetector(model, max_length=_PACKAGE_WINDOW)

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

    detect(rows.sample[-1:])  # a warm-up, with a row whose context is forgotten before it comes again
    seconds, spans = timed(rows.sample)
    latencies = {}
    for length, examples in rows.by_length.items():
        latencies[length] = median(timed([example])[0] for example in examples)
    return Speed(len(rows.sample) / seconds, latencies, spans)
