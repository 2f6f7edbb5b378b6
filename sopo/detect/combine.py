"""Makes one verdict of several samples (`vote`), and of several windows (`intersect`)."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from operator import attrgetter

from sopo.core.detection import DetectedSpan, Detection, Judged, scored
from sopo.core.example import Span
from sopo.core.span_kinds import SpanKind
from sopo.core.spans import merge
from sopo.core.witnesses import Witnesses

# Where windows differ, the earlier kind wins: a context contradicts whatever any part of it does.
_KINDS_BY_RANK: tuple[SpanKind, ...] = ("citation", "contradicted", "unmentioned")


def vote(response: str, samples: Sequence[Detection], threshold: float) -> Detection:
    """Flag each character that at least the share `threshold` of the samples flag.

    A sample whose answer cannot be read has no vote, and more than half must have one.
    """
    if failure := _failure_of(samples):
        return failure
    if len(samples) == 1 and samples[0].score is not None:
        return samples[0]  # its probabilities say more than one vote would

    answers = [sample for sample in samples if sample.status != "error"]
    parts = _shares_of_votes(response, answers)
    spans = _joined(response, [part for part in parts if part.agreement >= threshold])
    if len(answers) > 1:
        spans = _without_crumbs(spans, answers)

    # Quotes that are not in the response cannot be matched with each other, so they are voted on as one.
    unlocated_share = sum(bool(answer.unlocated) for answer in answers) / len(answers)
    unlocated = []
    if unlocated_share >= threshold:
        unlocated = [quote for answer in answers for quote in answer.unlocated]

    verdict = _verdict(spans, answers, unlocated)
    if len(samples) > 1:
        verdict = _with_scores(verdict, _without_crumbs(parts, answers), unlocated_share)
    agreeing = next((answer for answer in answers if answer.status == verdict.status), answers[0])
    return replace(verdict, reasoning=agreeing.reasoning)


def _failure_of(samples: Sequence[Detection]) -> Detection | None:
    """Return the row's failure if a sample never reached the model, or if too few gave an answer."""
    failed = [sample for sample in samples if sample.status == "error"]
    for sample in failed:
        if sample.failure != "unparsable":
            return sample
    if 2 * len(failed) < len(samples):
        return None
    if len(samples) == 1:
        return failed[0]
    error = f"{len(failed)} of {len(samples)} samples gave no answer: {failed[0].error}"
    return replace(failed[0], error=error)


def _shares_of_votes(response: str, answers: Sequence[Detection]) -> list[DetectedSpan]:
    """Return each stretch that some answer flags, scored by the share of the answers that do."""
    change_at: Counter[int] = Counter()  # how the number of votes changes at an offset
    for answer in answers:
        for start, end in merge((span.start, span.end) for span in answer.spans):
            change_at[start] += 1
            change_at[end] -= 1
    edges = {edge for answer in answers for span in answer.spans for edge in (span.start, span.end)}
    parts = []
    votes = 0
    for start, end in pairwise(sorted(edges)):
        votes += change_at[start]
        if votes:
            part = scored(response, Span(start, end), votes / len(answers))
            kinds = _kinds_within([answer.spans for answer in answers], start, end)
            parts.append(replace(part, kind=max(kinds, key=kinds.count, default=None)))
    return parts


def intersect(response: str, windows: Sequence[Detection], contexts: Sequence[str]) -> Detection:
    """Join the verdicts on the parts of a long context, which are `contexts`.

    Most windows know nothing of a given sentence, so the windows that could support it decide on it.
    """
    if len(windows) == 1:
        return windows[0]
    for window in windows:
        if window.status == "error":
            return replace(window, windows=len(windows))

    witnesses = Witnesses(response, contexts)
    flagged = _decided(response, [window.spans for window in windows], witnesses)
    spans = _without_crumbs(_joined(response, flagged), windows)
    # A quote that is not in the response can only be cleared by a window that flags nothing at all.
    flags = [float(window.status == "hallucinated") for window in windows]
    quotes = [quote for window in windows for quote in window.unlocated]
    verdict = _verdict(spans, windows, [quote for quote in quotes if witnesses.score_of(quote, flags)])

    judged = [window.parts for window in windows if isinstance(window, Judged) and window.parts is not None]
    if len(judged) == len(windows):
        scores = [window.score or 0.0 for window in windows]
        unlocated_score = max((witnesses.score_of(quote, scores) for quote in verdict.unlocated), default=0.0)
        parts = _without_crumbs(_decided(response, judged, witnesses), windows)
        verdict = _with_scores(verdict, parts, unlocated_score)

    reasons = [f"Window {n}: {window.reasoning}" for n, window in enumerate(windows, 1) if window.reasoning]
    return replace(verdict, reasoning="\n\n".join(reasons), windows=len(windows))


def _decided(
    response: str, by_window: Sequence[Sequence[DetectedSpan]], witnesses: Witnesses
) -> list[DetectedSpan]:
    """Return the stretches to which their deciding windows give a score above 0.

    A window gives 0 to all text outside its spans.
    """
    edges = set(witnesses.starts)
    for spans in by_window:
        for span in spans:
            edges |= {span.start, span.end}
    stretches = []
    for start, end in pairwise(sorted(edges)):
        scores = [_highest(_within(spans, start, end)) for spans in by_window]
        if score := witnesses.score_at(start, scores):
            deciding = [by_window[number] for number in witnesses.at(start)] or by_window
            kind = min(_kinds_within(deciding, start, end), key=_KINDS_BY_RANK.index, default=None)
            stretches.append(replace(scored(response, Span(start, end), score), kind=kind))
    return stretches


def _kinds_within(by_verdict: Iterable[Sequence[DetectedSpan]], start: int, end: int) -> list[SpanKind]:
    """Return the kinds that the spans of several verdicts give to a stretch."""
    return [span.kind for spans in by_verdict for span in _within(spans, start, end) if span.kind]


def _joined(response: str, parts: Sequence[DetectedSpan]) -> list[DetectedSpan]:
    """Join the parts that touch into one span. A citation is never joined to the words beside it.

    The span has the lowest of their agreements, and the kind of the part with the highest.
    """
    spans = []
    for _, neighbours in groupby(parts, lambda part: part.kind == "citation"):
        for start, end in merge((part.start, part.end) for part in neighbours):
            inside = _within(parts, start, end)
            least = min(part.agreement for part in inside)
            kind = max(inside, key=attrgetter("agreement")).kind
            spans.append(DetectedSpan(start, end, response[start:end], least, kind=kind))
    return spans


def _within(spans: Sequence[DetectedSpan], start: int, end: int) -> Sequence[DetectedSpan]:
    """Return the spans that reach into a stretch. They must be in order, and must not overlap."""
    first = bisect_right(spans, start, key=attrgetter("end"))
    stop = bisect_left(spans, end, key=attrgetter("start"))
    return spans[first:stop]


def _highest(spans: Iterable[DetectedSpan]) -> float:
    return max((span.agreement for span in spans), default=0.0)


def _with_scores(verdict: Detection, parts: Sequence[DetectedSpan], unlocated_score: float) -> Detection:
    """Give each span the highest score of the parts within it, and the row the highest score of all."""
    spans = []
    for span in verdict.spans:
        inside = _within(parts, span.start, span.end)
        spans.append(replace(span, score=_highest([span, *inside])))
    score = max(unlocated_score, _highest(parts), _highest(spans))
    with_scores = replace(verdict, spans=tuple(spans), score=score)
    return Judged(**vars(with_scores), parts=tuple(parts))


def _without_crumbs(spans: Iterable[DetectedSpan], answers: Sequence[Detection]) -> list[DetectedSpan]:
    """Drop the spans that have no letter or digit, unless an answer flagged exactly that span.

    They arise where the quotes of neighbouring claims share only a full stop or a space.
    """
    quoted = {(span.start, span.end) for answer in answers for span in answer.spans}
    return [span for span in spans if (span.start, span.end) in quoted or any(map(str.isalnum, span.text))]


def _verdict(spans: Sequence[DetectedSpan], answers: Sequence[Detection], unlocated: list[str]) -> Detection:
    ambiguous = [quote for answer in answers for quote in answer.ambiguous] if spans else []
    return Detection(
        status="hallucinated" if spans or unlocated else "clean",
        spans=tuple(spans),
        unlocated=tuple(dict.fromkeys(unlocated)),
        ambiguous=tuple(dict.fromkeys(ambiguous)),
    )
