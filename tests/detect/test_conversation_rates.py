import json

import pytest

from sopo.detect.rates.conversations import pool_turns
from sopo.detect.rates.verdicts import Verdict
from tests.support.examples import save


def chats(count, wrong_turns, name="c", turns=3):
    """`wrong_turns` takes a chat's number, and gives those of its turns that invent a number."""
    rows = []
    for chat in range(count):
        messages = [{"role": "system", "content": f"The price of plan {name} is {chat} euros."}]
        for turn in range(turns):
            price = 999 if turn in wrong_turns(chat) else chat
            messages.append({"role": "user", "content": "What does it cost?" + " Really?" * turn})
            messages.append({"role": "assistant", "content": f"It costs {price} euros."})
        rows.append({"id": f"{name}{chat}", "messages": messages, "app": "ab"[chat % 2]})
    return rows


@pytest.fixture
def check(detect, tmp_path):
    def check(name, rows, *flags):
        source = save(tmp_path / f"logs-{name}", rows)
        return detect(source, "--out", tmp_path / name, *flags)[1]

    return check


def test_turns_that_agree_say_no_more_than_their_conversations(check):
    rows = chats(8, lambda chat: range(3) if chat % 4 == 0 else [])
    summary = json.loads(check("out.jsonl", rows, "--by", "app", "--json"))
    two_of_eight = pytest.approx([0.0715, 0.5907], abs=1e-4)  # Wilson's interval
    assert (summary["rows"], summary["rate"], summary["interval"]) == (24, 0.25, two_of_eight)
    conversations = {"count": 8, "checked": 8, "flagged": 2, "rate": 0.25, "interval": two_of_eight}
    assert summary["conversations"] == conversations
    assert summary["by"]["app"]["values"]["a"]["interval"] == pytest.approx([0.15, 0.85], abs=1e-3)


def test_the_gate_takes_a_rise_in_one_chat_for_chance_and_one_in_all_for_a_rise(check, sopo, tmp_path):
    check("old.jsonl", chats(7, lambda chat: []))
    check("one.jsonl", chats(1, lambda chat: range(9), turns=9) + chats(7, lambda chat: [])[1:])
    printed = check("all.jsonl", chats(7, lambda chat: [0]))
    assert "with a flagged turn" in printed
    for name, exit_code, flagged in [("one.jsonl", 0, 1), ("all.jsonl", 3, 7)]:
        code, output, _ = sopo("compare", tmp_path / "old.jsonl", tmp_path / name, "--fail-on-rise", "--json")
        result = json.loads(output)
        assert (code, result["paired_contexts"]) == (exit_code, 7)
        assert result["new"]["conversations"]["flagged"] == flagged


def test_chats_about_the_same_passages_count_together(check):
    def chat(number):
        price = 999 if number % 4 == 0 else number % 8
        messages = [
            {"role": "user", "content": "What does it cost" + "?" * number},
            {"role": "assistant", "content": f"It costs {price} euros."},
        ]
        return {"context": f"The price is {number % 8} euros.", "messages": messages}

    summary = json.loads(check("out.jsonl", [chat(number) for number in range(24)], "--json"))
    assert summary["interval"] == pytest.approx([0.0715, 0.5907], abs=1e-4)  # as for 2 of 8


def test_a_conversation_has_the_source_of_its_last_checked_turn_and_a_failed_one_is_not_clean():
    turns = [("a", "hallucinated"), ("b", "error"), ("a", "clean"), ("a", "error"), (None, "clean")]
    verdicts = [
        Verdict(str(n), outcome, f"s{n}", conversation=chat) for n, (chat, outcome) in enumerate(turns)
    ]
    pooled, rate = pool_turns(verdicts)
    assert [verdict.source for verdict in pooled] == ["s2", "s1", "s2", "s2", "s4"]
    assert (rate.count, rate.checked, rate.flagged) == (2, 1, 1)


def test_a_dry_run_names_the_column_that_holds_a_chat(detect, tmp_path):
    texts = {"system": "Tea costs 3 pounds.", "user": "How much?", "assistant": "It costs 3 pounds."}
    chat = {"id": "c1", "messages": [{"role": role, "content": text} for role, text in texts.items()]}
    plan = json.loads(detect(save(tmp_path / "chats.jsonl", [chat]), "--dry-run", "--json")[1])
    columns = plan["files"][0]["columns"]
    assert (columns["id"], columns["question"], columns["response"]) == ("id", "messages", "messages")
