"""Which passages a citation such as [2] counts, by the time that a row reaches the predictor."""

import pytest

from sopo import Detector, load_examples
from sopo.core.citations import passages_by_number
from sopo.core.example import Passages
from tests.support.examples import save
from tests.support.kinds import use_kinds_by_rule

BRIDGE, RIVER = "The bridge opened in 1978.", "The river is wide."
RESPONSE = "The river is very wide [2]."
SYSTEM = {"role": "system", "content": "You guide visitors in Ely."}
ASKED = {"role": "user", "content": "Is the river wide?"}
ANSWER = {"role": "assistant", "content": RESPONSE}


@pytest.fixture
def predictor(monkeypatch):
    return use_kinds_by_rule(monkeypatch)


def numbered(example):
    passages = example.passages if example.citable is None else example.citable
    return {number: text.strip() for number, text in passages_by_number(passages).items()}


def search(result):
    call = {"id": result, "type": "function", "function": {"name": "search", "arguments": "{}"}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": result, "content": result},
    ]


@pytest.mark.parametrize(
    "row",
    [
        {"context": [BRIDGE, RIVER], "response": RESPONSE},
        {"context": Passages.of([BRIDGE, RIVER]), "response": RESPONSE},
        {"context": [BRIDGE, RIVER], "messages": [SYSTEM, ASKED, ANSWER]},
        {"messages": [SYSTEM, ASKED, ANSWER | {"sources": [{"text": BRIDGE}, {"text": RIVER}]}]},
        {"messages": [SYSTEM, ASKED, ANSWER], "documents": [{"text": BRIDGE}, {"text": RIVER}]},
        {"messages": [SYSTEM, ASKED, *search(f"[1] {BRIDGE}"), *search(f"[2] {RIVER}"), ANSWER]},
    ],
)
def test_neither_the_system_prompt_nor_the_users_words_take_a_number(predictor, row):
    Detector("rule").detect_batch([row])
    assert [numbered(example) for example in predictor.examples] == [{1: BRIDGE, 2: RIVER}]


@pytest.mark.parametrize("second", [None, "", BRIDGE])
@pytest.mark.parametrize("rest", [{"response": RESPONSE}, {"messages": [SYSTEM, ASKED, ANSWER]}])
def test_an_empty_or_repeated_passage_keeps_its_place(predictor, second, rest):
    Detector("rule").detect_batch([{"context": [BRIDGE, second, RIVER], **rest}])
    assert numbered(predictor.examples[0])[3] == RIVER


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [SYSTEM, ASKED, *search(BRIDGE), *search(RIVER), ANSWER]},
        {"messages": [SYSTEM, ASKED, ANSWER, ASKED, ANSWER], "context": [[BRIDGE], ["It is old.", RIVER]]},
    ],
)
def test_passages_whose_numbers_are_unknown_get_none(predictor, row):
    Detector("rule").detect_batch([row])
    assert RIVER in predictor.examples[-1].context
    assert len(numbered(predictor.examples[-1])) == 1  # too few to cite


def test_pages_of_a_corpus_get_no_numbers(sopo, predictor, tmp_path):
    corpus = save(tmp_path / "pages.jsonl", [{"text": BRIDGE}, {"text": RIVER}])
    sopo("detect", "--model=rule", "--corpus", corpus, "--response", f"The bridge is old. {RESPONSE}")
    (example,) = predictor.examples
    assert (len(example.passages), numbered(example)) == (2, {})


def test_every_window_has_the_numbers_of_the_whole_context(predictor):
    passages = [f"[{n}] Ferry {n} leaves at noon." for n in range(1, 21)]
    Detector("rule", window_characters=200).detect(passages, RESPONSE)
    assert len(predictor.examples) > 1
    assert all(list(numbered(example)) == list(range(1, 21)) for example in predictor.examples)


def test_a_labelled_chat_is_numbered_as_a_checked_one(tmp_path):
    row = {"id": "a", "context": [BRIDGE, RIVER], "messages": [SYSTEM, ASKED, ANSWER], "spans": []}
    (example,) = load_examples(str(save(tmp_path / "rows.jsonl", [row])))
    assert numbered(example) == {1: BRIDGE, 2: RIVER}
