import pytest

from sopo import Example
from sopo.core.answer import format_answer
from sopo.core.example import Span
from sopo.core.margin_notes import margin_notes, subject_of
from sopo.core.verdicts import judged_spans
from sopo.teacher.rule import rule_hint

SENTENCES = ["The bridge opened in 1987.", "The bridge is painted green.", "A toll pays for the bridge."]


@pytest.mark.parametrize(
    ("feedback", "subject"),
    [
        ('Does the context mention "The bridge is pain..."?', 1),
        ("Does the context back up sentence 3 of the response?", 2),
        ("The context says “the bridge has no tolls, and the city pays”. Does the response agree?", 2),
        ("Does the context back up sentence 4 of the response?", None),
        ('The context says "Otters swim". Does this agree?', None),
        ("The answer is not right yet. Try again.", None),
    ],
)
def test_feedback_is_about_the_sentence_that_it_quotes_or_numbers(feedback, subject):
    assert subject_of(feedback, SENTENCES) == subject


def test_every_sentence_shows_its_earlier_verdict_and_one_the_feedback():
    response = " ".join(SENTENCES)
    sentences = judged_spans(response)
    assert margin_notes(response, sentences, sentences[:1], "And sentence 2?") == [
        " (before: no)",
        " (before: yes) Teacher: And sentence 2?",
        " (before: yes)",
    ]


@pytest.mark.parametrize("missed", range(3))
def test_a_pointer_counts_the_items_of_a_list_as_the_student_does(missed):
    response = "Steps:\n" + "\n".join(f"{n}. {text}" for n, text in enumerate(SENTENCES, 1))
    start = response.index(SENTENCES[missed])
    spans = (Span(start, start + len(SENTENCES[missed])),)
    hint = rule_hint(Example(id="1", context="Nothing.", response=response, spans=spans), format_answer([]))
    judged = [response[start:end] for start, end in judged_spans(response)]
    assert SENTENCES[missed] in judged[subject_of(hint, judged)]
