"""One verdict from several samples, and from several windows."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate
from operator import attrgetter

from sopo.core.detection import DetectedSpan, Detection, Judged, scored
from sopo.core.example import Span
from sopo.core.spans import merge


def vote(response: str, samples: Sequence[Detection], threshold: float) -> Detection:
    """A character is flagged if `threshold` of the answers flag it. More than half must be answers."""
    answers = [sample for sample in samples if sample.status != "error"]
    failed = [sample for sample in samples if sample.status == "error"]
    if unread := [sample for sample in failed if sample.failure != "unparsable"]:
        return unread[0]
    if len(failed) >= len(answers):
        count = f"{len(failed)} of {len(samples)} samples gave no answer: " if len(samples) > 1 else ""
        return replace(failed[0], error=f"{count}{failed[0].error}")
    if len(samples) == 1 and samples[0].score is not None:
        return samples[0]  # its probabilities say more than one vote

    changes: Counter[int] = Counter()
    for answer in answers:
        for start, end in merge((span.start, span.end) for span in answer.spans):
            changes.update({start: 1, end: -1})
    cuts = sorted(changes)
    totals = zip(cuts, cuts[1:], accumulate(map(changes.__getitem__, cuts)), strict=False)
    parts = [scored(response, Span(a, b), votes / len(answers)) for a, b, votes in totals if votes]
    spans = []
    for start, end in merge((part.start, part.end) for part in parts if part.agreement >= threshold):
        least = min(part.agreement for part in _within(parts, start, end))
        spans.append(DetectedSpan(start, end, response[start:end], least))
    if len(answers) > 1:
        spans = _without_crumbs(spans, answers)
    lost = sum(bool(answer.unlocated) for answer in answers) / len(answers)
    verdict = _verdict(spans, answers, keep_unlocated=lost >= threshold)
    if len(samples) > 1:
        verdict = _with_scores(verdict, _without_crumbs(parts, answers), lost)
    example = next((answer for answer in answers if answer.status == verdict.status), answers[0])
    return replace(verdict, reasoning=example.reasoning)


def intersect(response: str, windows: Sequence[Detection]) -> Detection:
    """Text that any window leaves unflagged is supported by that window."""
    if len(windows) == 1:
        return windows[0]
    if failed := next((window for window in windows if window.status == "error"), None):
        return replace(failed, windows=len(windows))

    def overlap(ours: Sequence[DetectedSpan], theirs: Sequence[DetectedSpan]) -> Sequence[DetectedSpan]:
        return [
            DetectedSpan(start, end, response[start:end], min(a.agreement, b.agreement))
            for a in ours
            for b in _within(theirs, a.start, a.end)
            if (start := max(a.start, b.start)) < (end := min(a.end, b.end))
        ]

    each: list[Sequence[DetectedSpan]] = [window.spans for window in windows]
    spans = _without_crumbs(reduce(overlap, each), windows)
    # Only a clean window can clear a quote that has no place in the response.
    verdict = _verdict(spans, windows, keep_unlocated=all(w.status == "hallucinated" for w in windows))
    judged: list[Sequence[DetectedSpan]] = [
        w.parts for w in windows if isinstance(w, Judged) and w.parts is not None
    ]
    if judged:
        lost = min(window.score or 0.0 for window in windows) if verdict.unlocated else 0.0
        verdict = _with_scores(verdict, _without_crumbs(reduce(overlap, judged), windows), lost)
    reasons = (f"Window {n}: {window.reasoning}" for n, window in enumerate(windows, 1) if window.reasoning)
    return replace(verdict, reasoning="\n\n".join(reasons), windows=len(windows))


def _within(spans: Sequence[DetectedSpan], start: int, end: int) -> Sequence[DetectedSpan]:
    """Of spans that are in order and apart, those that reach into a stretch."""
    first = bisect_right(spans, start, key=attrgetter("end"))
    return spans[first : bisect_left(spans, end, key=attrgetter("start"))]


def _with_scores(verdict: Detection, parts: Sequence[DetectedSpan], lost: float) -> Detection:
    """`lost` is the score of quotes that have no place in the response."""
    spans = []
    for span in verdict.spans:
        inside = (part.agreement for part in _within(parts, span.start, span.end))
        spans.append(replace(span, score=max([span.agreement, *inside])))
    score = max([lost, *(each.agreement for each in (*parts, *spans))])
    return Judged(**vars(replace(verdict, spans=tuple(spans), score=score)), parts=tuple(parts))


def _without_crumbs(spans: Iterable[DetectedSpan], parts: Sequence[Detection]) -> list[DetectedSpan]:
    """Quotes of neighbouring claims often share a full stop or a space, and nothing else."""
    quoted = {(span.start, span.end) for part in parts for span in part.spans}
    return [s for s in spans if (s.start, s.end) in quoted or any(map(str.isalnum, s.text))]


def _verdict(spans: Sequence[DetectedSpan], parts: Sequence[Detection], keep_unlocated: bool) -> Detection:
    unlocated = dict.fromkeys(quote for part in parts for quote in part.unlocated if keep_unlocated)
    ambiguous = dict.fromkeys(quote for part in parts for quote in part.ambiguous if spans)
    return Detection(
        status="hallucinated" if spans or unlocated else "clean",
        spans=tuple(spans),
        unlocated=tuple(unlocated),
        ambiguous=tuple(ambiguous),
    )
