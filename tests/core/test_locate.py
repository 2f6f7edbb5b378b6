import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sopo import locate

HOURS = "Open 9 am Monday and 9 am Sunday."


def test_a_repeated_quote_takes_the_next_occurrence():
    located = locate(HOURS, ["9 am", "9 am"])
    assert (located.spans, located.ambiguous) == (((5, 9), (21, 25)), ())


def test_a_single_quote_takes_the_first_occurrence_and_is_marked_ambiguous():
    located = locate(HOURS, ["9 am"])
    assert (located.spans, located.ambiguous) == (((5, 9),), ("9 am",))


@pytest.mark.parametrize(
    ("response", "quote", "span"),
    [
        ("The 2019 fee was 19 euros.", "19", (17, 19)),
        ("The 2019 fee.", "19", (6, 8)),
        ("It’s a  5-star hotel.", "It's a 5-star", (0, 14)),
        ("Up (about 40%) a year.", "(about 40%", (3, 13)),
        ("🙂 Café\r\nopened in 1987.", "1987", (18, 22)),
        ("Die Straße ist lang.", "STRASSE", (4, 10)),
        ("Paris, not paris.", "paris", (11, 16)),
        ("Yes. The museum opened its doors in spring.", "museum opend its doors in spring", (9, 42)),
    ],
)
def test_a_quote_is_found_at_code_point_offsets_of_the_original(response, quote, span):
    assert locate(response, [quote]).spans == (span,)


@pytest.mark.parametrize("quote", ["8 am", "closed on all public holidays", "", "  ", ".*"])
def test_a_quote_found_nowhere_is_returned(quote):
    located = locate(HOURS, [quote])
    assert (located.spans, located.unlocated) == ((), (quote,))


@given(st.text(), st.text(min_size=1).filter(str.strip), st.text())
def test_a_verbatim_quote_is_always_found_verbatim(before, quote, after):
    response = before + quote + after
    ((start, end),) = locate(response, [quote]).spans
    assert response[start:end] == quote


texts = st.text("abß ﬁ’'\u200b\u0301é\n", max_size=40)


@given(texts, st.lists(texts, max_size=5))
def test_spans_lie_in_the_response_whatever_the_order_of_quotes(response, quotes):
    located = locate(response, quotes)
    assert all(0 <= start < end <= len(response) for start, end in located.spans)
    assert located.spans == locate(response, quotes[::-1]).spans
    assert bool(located.spans or located.unlocated) == bool(quotes)


@pytest.mark.timeout(60)  # a guard against a hang
def test_a_megabyte_of_quotes_is_located():
    response = "a [b] " * 500
    assert len(locate(response, ["a"] * 250_000).spans) == 500
    assert locate(response, ["[" * 1_000_000]).spans == ()
    assert len(locate(response, [f"some claim number {n}" for n in range(40_000)]).unlocated) == 40_000


@pytest.mark.parametrize(
    ("response", "quote", "found"),
    [
        ("2018年に開館、料金は18円。", "18", (12, 14)),
        ("2018년에 열었고 요금은18원", "18", (14, 16)),
        ("二十八人和十八人", "十八", (5, 7)),
        ("It is 3.5% or 5%.", "5%", (14, 16)),
        ("From 1,500 to 500km.", "500", (14, 17)),
        ("At 7:15 or 7.", "7", (11, 12)),
        ("It is 3.5% or **5**%.", "5%", (16, 20)),
        ("A **90** pound fee", "90 pound", (4, 14)),
        ("See [Ida](http://a.b/c) at `noon`", "Ida at noon", (5, 32)),
        ("- a b\n- c d", "a b c d", (2, 11)),
        ("It is big", "**big**", (6, 9)),
    ],
)
def test_a_whole_number_goes_before_a_part_of_one_and_markup_may_be_left_out(response, quote, found):
    assert locate(response, [quote]).spans == (found,)


def test_a_repeated_quote_is_found_each_time_in_a_script_without_spaces():
    assert locate("東京、それから東京駅", ["東京", "東京"]).spans == ((0, 2), (7, 9))


_SCRIPTS = st.text("ab1８٣.,% 年東あ한ไяé🙂", max_size=12)  # noqa: RUF001


@given(
    _SCRIPTS,
    _SCRIPTS.filter(lambda text: any(map(str.isalnum, text))),
    _SCRIPTS,
    st.sampled_from(["", "**", "`"]),
)
def test_a_located_spans_text_is_its_quote_in_any_script(before, quote, after, mark):
    def bare(text):
        return re.sub(r"[\s*`]", "", text)

    response = before + mark + quote[:1] + mark + quote[1:] + after
    ((start, end),) = locate(response, [quote]).spans
    assert bare(response[start:end]) == bare(quote)
