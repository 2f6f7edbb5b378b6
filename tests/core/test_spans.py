import pytest
from hypothesis import given
from hypothesis import strategies as st

from sopo import span_f1
from sopo.core.spans import Counts, count_characters


@pytest.mark.parametrize("gold", [[(0, 10), (5, 15)], [(5, 15), (0, 10)]])
def test_overlapping_gold_counts_once_and_ends_are_exclusive(gold):
    counts = count_characters([(10, 20)], gold)
    assert (counts.precision, counts.recall, counts.f1) == pytest.approx((0.5, 1 / 3, 0.4))


def test_empty_against_empty_is_right_and_against_anything_else_wrong():
    assert (span_f1([], []), span_f1([(0, 1)], []), span_f1([], [(0, 1)])) == (1, 0, 0)


spans = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)).map(sorted).map(tuple))


@given(spans, spans)
def test_counts_equal_those_of_character_sets(predicted, gold):
    ours, theirs = ({index for span in side for index in range(*span)} for side in (predicted, gold))
    assert count_characters(predicted, gold) == Counts(len(ours & theirs), len(ours), len(theirs))
