import json

import pytest

from sopo import parse_answer
from sopo.core.answer import format_answer
from sopo.training.supervised.dialogue_files import read_dialogues
from tests.support.endpoint import completion
from tests.support.examples import load
from tests.support.runs import COLOURS, flags


def missing_colour(request):
    context = request["messages"][0]["content"].partition("Response:")[0]
    return next(colour for colour in COLOURS if colour not in context.split())


@pytest.fixture
def coldstart(sopo, guesser, endpoint, tmp_path):
    teacher = {
        "backend": "openai",
        "model": "writer",
        "base_url": endpoint.url,
        "retries": 0,
        "patience": 0,
        "concurrency": 1,
    }
    settings = flags({f"teacher.{key}": value for key, value in teacher.items()})
    return lambda *words: sopo("coldstart", guesser, "--out", tmp_path, *settings, *words)


def test_the_best_candidate_is_kept_and_no_call_is_paid_for_twice(coldstart, endpoint, train, tmp_path):
    def answer(request):
        colour, turn = missing_colour(request), len(endpoint.requests) % 4
        if turn == 3:
            return completion(format_answer([colour]), reasoning="Checked.")
        return [format_answer([f"is {colour}"]), format_answer([]), "No list."][turn]

    endpoint.answer, endpoint.script = answer, [503]
    code, output, _ = coldstart()
    assert (code, "1 failed" in output, (tmp_path / "dialogues.jsonl").exists()) == (1, True, False)
    assert coldstart()[0] == coldstart()[0] == 0
    rows = load(tmp_path / "dialogues.jsonl")
    assert (len(rows), len(endpoint.requests)) == (3, 3 * 4 + 1)
    assert all((row["f1"], row["written_by"]) == (1, "writer") for row in rows)
    assert all(row["messages"][1]["content"].startswith("<think>\nChecked.\n</think>") for row in rows)
    assert train(sft__dialogues=tmp_path / "dialogues.jsonl", sft__steps=1, train__steps=0)[0] == 0
    moved = (tmp_path / "dialogues.jsonl").rename(tmp_path / "moved.jsonl")
    assert train(sft__dialogues=moved, sft__steps=1, train__steps=0)[0] == 0
    assert "added or removed" in train(sft__steps=1, train__steps=0)[1]


def test_a_wrong_attempt_is_hinted_revised_and_not_trained(coldstart, endpoint, tmp_path):
    def answer(request):
        if "You coach" in request["messages"][0]["content"]:
            return "Which colours does the context list?"
        return format_answer([missing_colour(request)] * (len(request["messages"]) == 3))

    endpoint.answer = answer
    code, _, errors = coldstart("--candidates=1")
    assert (code, "no answer was good enough" in errors) == (1, True)
    endpoint.script = [503]  # the first hint
    assert coldstart("--candidates=1", "--revise-share=1")[0] == 1
    endpoint.script = [400]
    assert coldstart("--candidates=1", "--revise-share=1", "--skip-failed")[0] == 0
    assert len(load(tmp_path / "dialogues.jsonl")) == 2
    for dialogue in read_dialogues(tmp_path / "dialogues.jsonl"):
        assert [trained for _, trained in dialogue.answers] == [False, True]
        assert dialogue.feedback == ["Which colours does the context list?"]


def test_distillation_ends_the_writers_steps_with_the_gold_list(coldstart, endpoint, tmp_path):
    endpoint.answer = lambda _: (
        f"I was told.</think>## Step 1\nCompare.\n```json\n{format_answer(['junk'])}\n```"
    )
    assert coldstart("--distill")[0] == 0
    rows = load(tmp_path / "distill.jsonl")
    assert len(rows) == 7
    for row in rows:
        question, answer = (message["content"] for message in row["messages"])
        gold = [missing_colour(row)]
        assert answer == f"## Step 1\nCompare.\n\n{format_answer(gold)}" and "correct list" not in question
        assert any(question in prompt and json.dumps(gold) in prompt for prompt in endpoint.prompts)
        assert list(parse_answer(answer).quotes) == gold


def test_a_higher_token_limit_repeats_only_the_replies_that_were_cut(coldstart, endpoint):
    endpoint.answer = lambda request: format_answer([missing_colour(request)])
    endpoint.script = [completion("## Step", "length")]
    for limit, calls in [(10, 3), (10, 3), (20, 4), (30, 4)]:
        coldstart("--candidates=1", f"--teacher.max_tokens={limit}")
        assert len(endpoint.requests) == calls


def test_a_writer_that_never_flags_is_refused(coldstart, endpoint, tmp_path):
    endpoint.answer = lambda _: format_answer([])
    code, _, errors = coldstart("--candidates=1", "--data.source=balanced", "--limit=40")
    assert (code, (tmp_path / "dialogues.jsonl").exists()) == (1, False)
    assert "answered 0 of" in errors and "learn that skew" in errors
