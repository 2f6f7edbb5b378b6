"""One verdict from several samples, and from several windows."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from operator import attrgetter

from sopo.core.detection import DetectedSpan, Detection, Judged, scored
from sopo.core.example import Span
from sopo.core.spans import merge
from sopo.core.witnesses import Witnesses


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
    spans = _joined(response, [part for part in parts if part.agreement >= threshold])
    if len(answers) > 1:
        spans = _without_crumbs(spans, answers)
    lost = sum(bool(answer.unlocated) for answer in answers) / len(answers)
    unlocated = [quote for answer in answers for quote in answer.unlocated if lost >= threshold]
    verdict = _verdict(spans, answers, unlocated)
    if len(samples) > 1:
        verdict = _with_scores(verdict, _without_crumbs(parts, answers), lost)
    example = next((answer for answer in answers if answer.status == verdict.status), answers[0])
    return replace(verdict, reasoning=example.reasoning)


def intersect(response: str, windows: Sequence[Detection], contexts: Sequence[str]) -> Detection:
    """One verdict from those on `contexts`. Only a window that could support text clears it."""
    if len(windows) == 1:
        return windows[0]
    if failed := next((window for window in windows if window.status == "error"), None):
        return replace(failed, windows=len(windows))
    witnesses = Witnesses(response, contexts)
    flagged = _decided(response, [window.spans for window in windows], witnesses)
    spans = _without_crumbs(_joined(response, flagged), windows)
    # Only a clean window can clear a quote that has no place in the response.
    doubts = [float(window.status == "hallucinated") for window in windows]
    quotes = (quote for window in windows for quote in window.unlocated)
    verdict = _verdict(spans, windows, [quote for quote in quotes if witnesses.score_of(quote, doubts)])
    judged = [window.parts for window in windows if isinstance(window, Judged) and window.parts is not None]
    if len(judged) == len(windows):
        scores = [window.score or 0.0 for window in windows]
        lost = max((witnesses.score_of(quote, scores) for quote in verdict.unlocated), default=0.0)
        parts = _without_crumbs(_decided(response, judged, witnesses), windows)
        verdict = _with_scores(verdict, parts, lost)
    reasons = (f"Window {n}: {window.reasoning}" for n, window in enumerate(windows, 1) if window.reasoning)
    return replace(verdict, reasoning="\n\n".join(reasons), windows=len(windows))


def _decided(
    response: str, by_window: Sequence[Sequence[DetectedSpan]], witnesses: Witnesses
) -> list[DetectedSpan]:
    """The stretches that keep a score. Text outside a window's spans has 0 from that window."""
    edges = {edge for spans in by_window for span in spans for edge in (span.start, span.end)}
    stretches = []
    for start, end in pairwise(sorted(edges.union(witnesses.starts))):
        inside = (_within(spans, start, end) for spans in by_window)
        scores = [max((span.agreement for span in spans), default=0.0) for spans in inside]
        if score := witnesses.score_at(start, scores):
            stretches.append(scored(response, Span(start, end), score))
    return stretches


def _joined(response: str, parts: Sequence[DetectedSpan]) -> list[DetectedSpan]:
    """Parts that touch become one span, with the least of their agreements."""
    spans = []
    for start, end in merge((part.start, part.end) for part in parts):
        least = min(part.agreement for part in _within(parts, start, end))
        spans.append(DetectedSpan(start, end, response[start:end], least))
    return spans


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


def _verdict(spans: Sequence[DetectedSpan], parts: Sequence[Detection], unlocated: list[str]) -> Detection:
    ambiguous = dict.fromkeys(quote for part in parts for quote in part.ambiguous if spans)
    return Detection(
        status="hallucinated" if spans or unlocated else "clean",
        spans=tuple(spans),
        unlocated=tuple(dict.fromkeys(unlocated)),
        ambiguous=tuple(ambiguous),
    )
