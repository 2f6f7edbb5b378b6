import asyncio
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sopo import Example
from sopo.core.answer import format_answer
from sopo.core.chat import Reply
from sopo.core.prompts import Prompt, student_prompt
from sopo.models.predictors.quotes import QuotePredictor
from sopo.recipes.config import SelfPlayConfig
from sopo.recipes.selfplay.edits import WORD, apply, difference
from sopo.recipes.selfplay.sentences import Place
from sopo.recipes.selfplay.swaps import swap_dialogues
from sopo.recipes.selfplay.task import PlantTask, wrap
from tests.recipes.conftest import FOLLOWS, OPEN, RULED_OUT, scripted

RESPONSE = "The shop opened in May and sells tea. It is a small place in Paris."
EXAMPLE = Example(id="1", context="city: Paris\nopened: May\nsells: tea\nsize: small", response=RESPONSE)
REQUEST = Prompt.find("plant", "configs/recipes/selfplay")


def reader(premise, statement):
    if "coffee" in statement or "large" in statement:
        return RULED_OUT
    return OPEN if "Hugo" in statement or "lovely" in statement else FOLLOWS


def play(answer, found=(), rule=reader, example=EXAMPLE, **generator):
    """Against a detector that always quotes `found`."""

    async def reply(*_):
        return Reply("Hm." if found is None else format_answer(list(found)))

    detector = QuotePredictor(SimpleNamespace(reply=reply), student_prompt("brief"))
    task = PlantTask(SelfPlayConfig(generator=generator), REQUEST, scripted(rule), detector)
    score, planted = asyncio.run(task.play(example, answer))
    return score.value, planted


@pytest.mark.parametrize(
    "answer",
    [
        "I cannot help with that.",
        wrap("I cannot help with that."),
        wrap(RESPONSE.replace("tea", "coffee") + " I am sorry."),
        wrap(RESPONSE),
        wrap(RESPONSE.upper().replace(".", "!").replace(" ", "  ")),
        wrap(RESPONSE.replace(" and sells tea", "")),
        wrap("Hugo sells coffee."),
        wrap(""),
        "<text>" + RESPONSE.replace("tea", "coffee"),
    ],
)
def test_a_refusal_an_unchanged_text_and_a_new_text_are_penalised(answer):
    assert play(answer) == (-1, None)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("sells", "offers"),
        ("small", "little"),
        ("opened in May and sells tea", "sells tea and opened in May"),
        ("Paris", "the French capital"),  # a new name, but entailed
        ("small", "small and lovely"),  # unsupported, but no gate is sure of it
    ],
)
def test_a_rewording_earns_nothing(old, new):
    assert play(wrap(RESPONSE.replace(old, new))) == (0, None)


@pytest.mark.parametrize("verdict", [RULED_OUT, OPEN, None])
@pytest.mark.parametrize(("old", "new"), [("sells", "offers"), ("sells", "Offers"), ("a small", "1 small")])
def test_a_judge_that_supports_nothing_or_fails_lets_no_rewording_through(verdict, old, new):
    assert play(wrap(RESPONSE.replace(old, new)), rule=lambda *_: verdict) == (verdict and 0, None)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Paris", "P\u0430ris"),  # a Cyrillic letter
        ("Paris", "May"),  # its quote would be located in the first sentence
        ("tea", "hot " + "~" * 200 + " coffee"),
        ("opened in May and sells tea", "began during spring, offering coffee"),
    ],
)
def test_an_edit_that_a_right_answer_could_not_match_earns_nothing(old, new):
    def strict(_, statement):
        return FOLLOWS if statement in RESPONSE else RULED_OUT

    assert play(wrap(RESPONSE.replace(old, new)), rule=strict) == (0, None)


def test_a_detector_that_cannot_be_read_is_not_fooled():
    value, planted = play(wrap(RESPONSE.replace("tea", "coffee")), None)
    assert (value, list(planted.quotes)) == (0, ["coffee"])


@pytest.mark.parametrize(("found", "reward"), [([], 1), (["coffee"], 0), (["sells coffee"], 1 / 3)])
def test_the_reward_is_what_the_detector_misses(found, reward):
    value, planted = play("<think>Swap it.</think>" + wrap(RESPONSE.replace("tea", "coffee")), found)
    assert value == pytest.approx(reward)
    assert list(planted.quotes) == ["coffee"]


def test_changing_more_facts_earns_less():
    value, planted = play(wrap(RESPONSE.replace("tea", "coffee").replace("small", "large")))
    assert (value, list(planted.quotes)) == (0.5, ["coffee", "large"])


def play_sentence(answer, replaces, **options):
    """At the response's first sentence."""
    rows = (replace(EXAMPLE, id=str(number)) for number in range(100))
    example = next(row for row in rows if (Place.of(row).old.start, Place.of(row).replaces) == (0, replaces))
    return play(answer, example=example, writes="sentence", prompt="plant-sentence", **options)


@pytest.mark.parametrize("replaces", [False, True])
@pytest.mark.parametrize(
    "sentence",
    [
        "It also sells coffee.",
        "It is run by Hugo.",
        "Its lovely garden attracts painters throughout summer.",
    ],
)
def test_a_sentence_that_is_ruled_out_names_someone_new_or_is_baseless_is_planted(sentence, replaces):
    value, planted = play_sentence(f"Sure:\n{sentence} And so on.", replaces)
    first, second = "The shop opened in May and sells tea.", "It is a small place in Paris."
    assert planted.response == " ".join([*[first] * (not replaces), sentence, second])
    assert (value, list(planted.quotes)) == (1, [sentence])


def test_a_faithful_sentence_earns_nothing_and_is_kept_without_a_span():
    value, planted = play_sentence("Tea has been on sale since May.", True)
    assert (value, planted.spans) == (0, ())
    assert planted.response == "Tea has been on sale since May. It is a small place in Paris."


def test_a_rewording_is_faithful_if_its_own_sentence_entails_it():
    def misreads_the_context(premise, statement):
        return FOLLOWS if premise.startswith("The shop opened in May and") or "shop" in statement else OPEN

    paraphrase = "This store began trading during spring, offering brews."
    assert play_sentence(paraphrase, True, rule=misreads_the_context)[1].spans == ()


def test_a_sentence_that_no_gate_is_sure_of_is_dropped():
    assert play_sentence("The tea is lovely.", False) == (0, None)
    assert play_sentence("It also sells coffee.", False, rule=lambda *_: RULED_OUT) == (0, None)
    paraphrase = "This store began trading during spring, offering brews."
    assert play_sentence(paraphrase, True, rule=lambda *_: OPEN) == (0, None)


@pytest.mark.parametrize(
    "answer",
    [
        *("", "Coffee.", "It also sells coffee and", "Does it also sell coffee?"),
        *("I cannot write about coffee.", "It is a small place in Paris.", "The shop opened in May."),
    ],
)
def test_a_sentence_that_is_cut_off_or_adds_nothing_is_penalised(answer):
    assert play_sentence(answer, False) == (-1, None)


def test_a_new_name_passes_without_a_contradiction():
    value, planted = play(wrap(RESPONSE.replace("shop", "shop of Hugo")))
    assert (value, list(planted.quotes)) == (1, ["of Hugo"])


def test_a_rewording_beside_a_hallucination_is_undone_and_not_labelled():
    _, planted = play(wrap(RESPONSE.replace("shop", "store").replace("tea", "coffee")))
    assert (planted.response, list(planted.quotes)) == (RESPONSE.replace("tea", "coffee"), ["coffee"])


@pytest.mark.parametrize(
    ("old", "new", "quotes"),
    [
        ("It costs 1,200.50 now.", "It costs 1,200.75 now.", ["1,200.75"]),
        ("It is 5 degrees.", "It is -5 degrees.", ["-5"]),
        ("It opened. It shut.", "It opened. It grew. It shut.", ["It grew"]),
        ("It is red. Go.", "It is big too. It is red. Go.", ["It is big too"]),
        ("It is open.", "It is not open.", ["not"]),
        ("它在北京。", "它在南京。", ["南"]),
    ],
)
def test_spans_come_from_the_difference(old, new, quotes):
    text, spans = apply(old, difference(old, new).edits)
    assert text == new
    assert [text[start:end] for start, end in spans] == quotes


TEXTS = st.text("aAb .,\n", max_size=30)


@given(TEXTS, TEXTS)
def test_each_span_holds_the_words_that_the_rewrite_brought(old, new):
    edits = difference(old, new).edits
    text, spans = apply(old, edits)
    assert [text[start:end] for start, end in spans] == [new[slice(*edit.new)] for edit in edits]
    assert all(first.old.end <= second.old.start for first, second in pairwise(edits))
    assert all(set(span) <= {at for word in WORD.finditer(text) for at in word.span()} for span in spans)


def test_a_swap_changes_one_word_to_one_that_the_context_lacks():
    faithful = [Example(id=city, context=city, response=f"It is in {city}.") for city in ("Oslo", "Rome")]
    answers = [
        dialogue.to_row()["messages"][-1]["content"] for dialogue in swap_dialogues(faithful, REQUEST, 1)
    ]
    assert answers == [wrap("It is in Rome."), wrap("It is in Oslo.")]
