from sopo.core.detection import DetectedSpan, Detection, Judged, of_quotes, scored
from sopo.core.example import Span
from sopo.core.locate import locate
from sopo.detect.combine import intersect, vote

RESPONSE = "red blue"


def across(windows):
    """Both windows could support the response."""
    return intersect(RESPONSE, windows, [RESPONSE] * 2)


def answer(*quotes):
    return of_quotes(RESPONSE, locate(RESPONSE, quotes))


def judged(*scores):
    parts = [
        scored(RESPONSE, span, score) for span, score in zip([Span(0, 3), Span(4, 8)], scores, strict=True)
    ]
    return Judged.of([part for part in parts if part.score >= 0.5], parts)


def test_one_list_of_quotes_has_no_score():
    found = vote(RESPONSE, [answer("red")], 0.5)
    assert (found.score, found.spans[0].score, "score" in found.to_dict()) == (None, None, False)


def test_samples_score_by_their_votes_even_below_the_threshold():
    samples = [answer("red blue"), answer("red"), answer("red"), answer()]
    (span,) = vote(RESPONSE, samples, 0.25).spans
    assert (span.text, span.agreement, span.score) == (RESPONSE, 0.25, 0.75)
    found = vote(RESPONSE, samples, 1)
    assert (found.status, found.score) == ("clean", 0.75)


def test_windows_that_flag_different_text_leave_a_low_score():
    found = across([judged(0.9, 0.2), judged(0.1, 0.8)])
    assert (found.status, found.score) == ("clean", 0.2)
    found = across([judged(0.9, 0.2), judged(0.6, 0.8)])
    assert (found.score, [(span.text, span.score) for span in found.spans]) == (0.6, [("red", 0.6)])


def test_combined_scores_agree_with_the_verdict():
    lost = vote(RESPONSE, [answer("nowhere")] * 3, 0.5)
    assert across([lost, lost]).score == 1
    found = across([vote(RESPONSE, [answer(RESPONSE), answer(w)], 0.5) for w in ("red", "blue")])
    assert (found.score, found.spans[0].score) == (0.5, 0.5)
    touching = [
        Detection(status="hallucinated", spans=(DetectedSpan(*span, ""),)) for span in [(0, 4), (3, 8)]
    ]
    found = vote(RESPONSE, touching, 0.9)
    assert (found.status, found.score) == ("clean", 0.5)
