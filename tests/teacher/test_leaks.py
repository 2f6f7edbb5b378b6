import asyncio
from dataclasses import replace

import pytest

from sopo import Example, Span, load_examples, locate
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
        async def feedback(self, example, attempt, seed, earlier):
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


def test_the_question_quotes_the_context_in_the_same_words_whatever_the_verdict():
    for example in generate(300):
        last_word = example.response.split()[-1].strip(".")
        hint = rule_hint(example, NOTHING if example.spans else format_answer([last_word]), "question")
        before, passage, after = hint.split('"')
        assert (before, after) == ("The context says ", ". Does the response agree?")
        assert passage in example.context.splitlines() and not is_leak(hint, example, NOTHING)


@pytest.mark.parametrize(("spans", "quotes"), [((Span(19, 21),), []), ((), ["40"])])
def test_the_question_points_at_the_passage_in_dispute(spans, quotes):
    context = f"walls: red\ncity: Rome\nrooms: {52 if spans else 40}\nview: sea"
    example = Example(id="", context=context, response="It's in Rome. It's 40 rooms.", spans=spans)
    assert '"rooms: ' in rule_hint(example, format_answer(quotes), "question")


@pytest.mark.parametrize("style", ["question", "pointer"])
@pytest.mark.parametrize(("gold", "flagged"), [(["1999", "ten"], 1), (["1999"], 2)])
def test_a_rightly_flagged_sentence_is_not_disputed_while_another_is_wrong(style, gold, flagged):
    sentences = ["The bridge opened in 1999.", "The museum charges ten dollars."]
    response, context = " ".join(sentences), "The bridge opened in 1978. The museum is cheap."
    example = Example(id="", context=context, response=response, spans=locate(response, gold).spans)
    assert "museum" in rule_hint(example, format_answer(sentences[:flagged]), style)


def test_only_the_leak_style_gives_the_answer():
    styles = ("try-again", "question", "pointer", "leak")
    assert [is_leak(rule_hint(BRIDGE, NOTHING, s), BRIDGE, NOTHING) for s in styles] == [False] * 3 + [True]
