import pytest
from hypothesis import given
from hypothesis import strategies as st

from sopo import Example, SopoError, Span
from sopo.core.verdicts import gold_verdicts, judged_spans, probability
from sopo.rl.sampling import Odds


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Dr. Lee paid $3.50. It was cheap! Why?", ["Dr. Lee paid $3.50.", "It was cheap!", "Why?"]),
        ('He said "go." She left. (Twice.) Fine.', ['He said "go."', "She left.", "(Twice.)", "Fine."]),
        ('"Go!" he said.', ['"Go!" he said.']),
        ("It is red.[1][2] It is old.", ["It is red.[1][2]", "It is old."]),
        ("Steps:\n1. Mix it.\n2) Bake\n  - slowly\n+ Eat", ["Steps:", "Mix it.", "Bake", "slowly", "Eat"]),
        ("## Title\n> Quoted.\n---\n**Bold.** Plain.", ["Title", "Quoted.", "**Bold.**", "Plain."]),
        ("| a | b |\n|---|---|\n| 1 | 2 |", ["| a | b |", "| 1 | 2 |"]),
        ("```python\nx = 1\n```\n- [x] Done\r\n", ["x = 1", "Done"]),
        ("它是红色的。真的吗\uff1f是的\uff013个。", ["它是红色的。", "真的吗\uff1f", "是的\uff01", "3个。"]),
        ("「赤い。」彼は言った。", ["「赤い。", "彼は言った。"]),
        ("値は\uff13\uff0e\uff15です。", ["値は\uff13\uff0e\uff15です。"]),
        ("यह लाल है। वह नीला है।", ["यह लाल है।", "वह नीला है।"]),
        ("هل هو أحمر؟ نعم. حسنا", ["هل هو أحمر؟", "نعم.", "حسنا"]),
        ("Это дом. Он стоит.", ["Это дом.", "Он стоит."]),
        ("ቀይ ነው። ትልቅ ነው።", ["ቀይ ነው።", "ትልቅ ነው።"]),
        ("สะพานแห่งนี้เปิดเมื่อปีที่แล้ว มันเป็นสีแดง", ["สะพานแห่งนี้เปิดเมื่อปีที่แล้ว", "มันเป็นสีแดง"]),
        ("🔥🔥", ["🔥🔥"]),
        (" \n", []),
    ],
)
def test_sentences_are_found_in_any_script_and_in_markdown(text, expected):
    assert [text[start:end] for start, end in judged_spans(text)] == expected


@given(st.text('aB .!?"*>#\n。」।', max_size=40))
def test_every_letter_is_in_exactly_one_sentence(text):
    covered = [index for start, end in judged_spans(text) for index in range(start, end)]
    assert covered == sorted(set(covered))
    assert {index for index, character in enumerate(text) if character.isalpha()} <= set(covered)


def test_a_sentence_is_unsupported_if_a_gold_span_holds_any_of_its_words():
    example = Example(
        id="", context="", response="It is 7. It is red. It is old.", spans=(Span(6, 7), Span(18, 22))
    )
    assert gold_verdicts(example, judged_spans(example.response)) == [True, False, True]


def test_extreme_odds_do_not_overflow():
    assert [probability(odds) for odds in (-1e4, 0, 1e4)] == [0, 0.5, 1]


def test_odds_that_are_not_numbers_are_no_verdict():
    with pytest.raises(SopoError, match="not finite"):
        Odds([0.0, float("nan")])
