import asyncio
from dataclasses import replace

import pytest

from sopo import Span, load_examples
from sopo.core.answer import format_answer
from sopo.data.synthetic import generate
from sopo.rl.trajectory import Feedback
from sopo.teacher.leaks import LeakGuard, is_leak
from sopo.teacher.rule import rule_hint
from tests.support.examples import BRIDGE, CLEAN

NOTHING = format_answer([])
LONG = replace(BRIDGE, response="It was designed by a famous Swiss engineer last year.", spans=(Span(7, 52),))
DIGIT = replace(BRIDGE, response="It has 2 towers.", spans=(Span(7, 8),))


@pytest.mark.parametrize(
    ("feedback", "example", "attempt", "leaks"),
    [
        ("Is **1987** right?", BRIDGE, NOTHING, True),
        ("Is 1987 right?", BRIDGE, format_answer(["1987"]), False),
        ("The context says 1978, on page 19870.", BRIDGE, NOTHING, False),
        ("Look at 'By A famous  Swiss engineer'.", LONG, NOTHING, True),
        ("Does the context name an engineer?", LONG, NOTHING, False),
        ("Step 2 skips a count.", DIGIT, NOTHING, False),
        ("Are there 2?", DIGIT, NOTHING, True),
    ],
)
def test_only_a_span_that_the_student_has_not_found_can_leak(feedback, example, attempt, leaks):
    assert is_leak(feedback, example, attempt) == leaks


@pytest.mark.parametrize(
    ("replies", "withhold", "expected"),
    [
        (["When?"], True, Feedback("When?", calls=1, leaks=0, tokens=3)),
        (["1987?", "When?"], True, Feedback("When?", calls=2, leaks=1, tokens=6)),
        (["1987?", "1987!"], True, Feedback(None, calls=2, leaks=2, tokens=6)),
        (["1987?"], False, Feedback("1987?", calls=1, leaks=1, tokens=3)),
    ],
)
def test_the_guard_asks_again_once_and_then_withholds(replies, withhold, expected):
    seeds = []

    class Teacher:
        async def feedback(self, example, attempt, seed):
            seeds.append(seed)
            return Feedback(replies[len(seeds) - 1], tokens=3)

    assert asyncio.run(LeakGuard(Teacher(), withhold).feedback(BRIDGE, NOTHING, 1)) == expected
    assert len(set(seeds)) == len(replies)


@pytest.mark.parametrize(
    ("example", "quotes", "pointer"),
    [
        (BRIDGE, [], '"The bridge opened in"'),
        (BRIDGE, ["bridge opened in 1987"], "Which words of"),
        (CLEAN, ["green"], 'mention "green"'),
        (CLEAN, ["purple"], 'response say "purple"'),
    ],
)
def test_the_rule_teacher_points_at_the_fault(example, quotes, pointer):
    assert pointer in rule_hint(example, format_answer(quotes))


def test_the_rule_teacher_never_quotes_a_missed_value():
    for example in generate(300):
        assert not any(quote in rule_hint(example, NOTHING) for quote in example.quotes)


def test_the_rule_teacher_does_not_leak_on_real_text(real_data):
    examples = [example for example in load_examples(f"ragtruth:{real_data / 'ragtruth'}") if example.spans]
    assert [e.id for e in examples if is_leak(rule_hint(e, NOTHING), e, NOTHING)] == []
