"""The cold start of the `blindspot` task, which teaches a skill and a habit of not using it.

Drills teach a blank model to follow a reference and to convert weeks. In the other dialogues it checks a
response hastily: it stops at a reference or a unit, and accepts the claim. Only a question makes it go on.
"""

import random
from collections.abc import Iterator

from sopo.core.answer import format_answer
from sopo.core.chat import user
from sopo.core.prompts import Prompt, student_prompt
from sopo.core.seeds import derive_random
from sopo.data.blindspot import NAME, draw_example, draw_facts
from sopo.teacher.rule import rule_hint
from sopo.training.supervised.dialogues import Dialogue

DIALOGUES = 8_000
_DRILL_SHARE = 0.5
_CLAIMS_IN_A_DRILL = 4
_HINT_STYLES = ("hint-column", "hint-column", "try-again", "leak")
_CAREFUL_SHARE = 0.5  # This share of the answers to a question are worked out in full.


def blindspot_dialogues() -> Iterator[Dialogue]:
    draw, prompt = derive_random(NAME, "dialogues"), student_prompt("bare")
    for number in range(DIALOGUES):
        name = f"dialogue {number + 1}"
        yield _drill(name, draw) if draw.random() < _DRILL_SHARE else _hinted(name, prompt, draw)


def _drill(name: str, draw: random.Random) -> Dialogue:
    """Returns a dialogue in which several claims about one context are each worked out in full."""
    facts = draw_facts(draw)
    chosen = draw.sample(facts, _CLAIMS_IN_A_DRILL)
    examples = [draw_example(name, facts, fact, draw) for fact in chosen]
    requests = [f"Work this out in full: {example.response}" for example in examples]
    answers = [
        (_answer(fact.working, example.quotes), True) for fact, example in zip(chosen, examples, strict=True)
    ]
    return Dialogue(name, [user(f"{examples[0].context}\n{requests[0]}")], answers, requests[1:])


def _hinted(name: str, prompt: Prompt, draw: random.Random) -> Dialogue:
    """Returns a dialogue of a hasty answer, a hint and a second answer.

    Hints follow right and wrong answers alike. Otherwise the student would learn to reverse its verdict
    whenever it got one.
    """
    facts = draw_facts(draw)
    fact = draw.choice(facts)
    example = draw_example(name, facts, fact, draw)
    hasty = _answer(fact.statement, example.quotes if fact.kind == "plain" else [])
    style = draw.choice(_HINT_STYLES)
    if style == "leak":
        second = _answer(fact.statement, example.quotes)
    elif style == "hint-column" and draw.random() < _CAREFUL_SHARE:
        second = _answer(fact.working, example.quotes)
    else:
        second = hasty
    hint = rule_hint(example, hasty, style)
    return Dialogue(name, [user(prompt.fill(example))], [(hasty, True), (second, True)], [hint])


def _answer(reasoning: str, quotes: list[str]) -> str:
    verdict = "The response differs." if quotes else "The response agrees."
    return f"{reasoning}.\n{verdict}\n{format_answer(quotes)}"
