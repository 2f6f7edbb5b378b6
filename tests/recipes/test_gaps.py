import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from sopo import Example
from sopo.core.answer import format_answer
from sopo.core.chat import Reply
from sopo.core.prompts import Prompt, student_prompt
from sopo.models.predictors.quotes import QuotePredictor
from sopo.recipes.config import SelfPlayConfig
from sopo.recipes.selfplay.gaps import Gap, gap_dialogues, possible_gaps
from sopo.recipes.selfplay.task import PlantTask
from tests.recipes.conftest import FOLLOWS, OPEN, scripted

# Only its second sentence is long enough for a gap.
EXAMPLE = Example(
    id="1",
    context="The shop sells green tea daily. Its neighbour sells bread.",
    question="Who sells what?",
    response="Two shops. The shop sells green tea. Bread too.",
)
REQUEST = Prompt.find("plant-gap", "configs/recipes/selfplay", ["sentence"])
INVENTED = "The owner roasts coffee every morning"


def play(answer, by_sentence=OPEN, by_context=OPEN):
    """Against a detector that finds nothing."""

    async def reply(*_):
        return Reply(format_answer([]))

    detector = QuotePredictor(SimpleNamespace(reply=reply), student_prompt("brief"))
    judge = scripted(lambda premise, _: by_context if premise == EXAMPLE.context else by_sentence)
    config = SelfPlayConfig(generator={"writes": "gap", "prompt": "plant-gap"})
    score, planted = asyncio.run(PlantTask(config, REQUEST, judge, detector).play(EXAMPLE, answer))
    return score.value, planted


def test_the_generator_sees_neither_the_sentence_nor_the_context():
    prompt = Gap.of(EXAMPLE).prompt(REQUEST)
    assert prompt.endswith("Two shops. ___.")
    assert "tea" not in prompt and "bread" not in prompt
    [dialogue] = gap_dialogues([EXAMPLE], REQUEST)
    texts = [message["content"] for message in dialogue.to_row()["messages"]]
    assert texts == [prompt, "The shop sells green tea"]


@pytest.mark.parametrize(
    "response", ["I cannot answer that from the passages.", "Here are the steps to take:"]
)
def test_what_asserts_nothing_is_never_cut_out(response):
    assert not possible_gaps(replace(EXAMPLE, response=response))


def test_the_guess_takes_the_sentences_place_and_is_the_span():
    value, planted = play(f" {INVENTED}!\n")
    assert (value, planted.response) == (1, f"Two shops. {INVENTED}. Bread too.")
    assert list(planted.quotes) == [INVENTED]


@pytest.mark.parametrize(
    "answer",
    [
        *("", "It sells coffee", "The shop sells green tea.", f"{INVENTED}. It is good"),
        *(f"{INVENTED} ___", f"{INVENTED}?", "I cannot help you with that"),
    ],
)
def test_an_answer_that_is_not_one_new_statement_is_penalised(answer):
    assert play(answer) == (-1, None)


def test_a_guess_that_may_be_supported_is_no_error():
    assert play("Its neighbour sells bread and cake daily") == (0, None)  # It has only one new word.
    assert play(INVENTED, by_context=FOLLOWS) == (0, None)
    assert play(INVENTED, by_context=None) == (None, None)
    value, reworded = play(INVENTED, by_sentence=FOLLOWS)
    assert (value, reworded.spans) == (0, ())
