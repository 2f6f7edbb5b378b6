import asyncio
import json

import pytest

from sopo import InputError
from tests.support.examples import load, save

CHAT = [
    {"role": "system", "content": "The shop opens at 9."},
    {"role": "user", "content": "What does order 77 cost?"},
    {"role": "assistant", "content": "Order 77 costs 40 euros."},
    {"role": "user", "content": "When do you open, and what was the price?"},
    {"role": "assistant", "content": "At 9. It costs 40 euros."},
    {"role": "user", "content": "Please look up the shipping."},
    {"role": "tool", "content": "Shipping takes 3 days."},
    {"role": "assistant", "content": "It takes 3 days."},
]
FLAGS = [(1, ["40"]), (2, ["40"]), (3, [])]  # the assistant's own earlier words support nothing


def flags(detections):
    return [(found.turn, [span.text for span in found.spans]) for found in detections]


def test_every_assistant_turn_gets_a_detection(remote):
    detector = remote()
    assert flags(detector.detect_conversation(CHAT)) == FLAGS
    assert flags(asyncio.run(detector.adetect_conversation(CHAT))) == FLAGS
    from_row = detector.detect_conversation({"id": "a", "messages": CHAT})
    assert (flags(from_row), from_row[1].to_dict()["turn"], from_row[1].id) == (FLAGS, 2, "a#turn-2")


def test_a_row_of_a_batch_is_clean_only_if_all_its_turns_are(remote):
    unchecked = [{"role": "assistant", "content": "It is 5 today."}, *CHAT[5:]]
    chats = {"flagged": CHAT, "failed": unchecked, "both": [*unchecked, *CHAT[1:3]], "clean": CHAT[5:] * 2}
    rows = [{"id": name, "messages": messages} for name, messages in chats.items()]
    *found, plain = remote().detect_batch([*rows, {"context": "It is 1.", "response": "It is 2."}])
    assert [(each.id, each.status, each.turn) for each in found] == [
        ("flagged", "hallucinated", 1),
        ("failed", "error", 1),
        ("both", "hallucinated", 3),
        ("clean", "clean", 2),
    ]
    assert (flags([found[0], plain]), "turn" in plain.to_dict()) == ([FLAGS[0], (None, ["2"])], False)


@pytest.mark.parametrize("messages", [[], CHAT[:2], [{"role": "assistant"}], ["Hello."]])
def test_a_conversation_with_nothing_to_check_is_never_clean(remote, messages):
    assert [found.status for found in remote().detect_conversation(messages)] == ["error"]


def test_messages_in_the_wrong_place_are_refused(remote):
    with pytest.raises(InputError, match="detect_conversation"):
        remote().detect_batch(CHAT)
    with pytest.raises(InputError, match="list of messages"):
        remote().detect_conversation("Hello.")
    with pytest.raises(InputError, match="`threshold`"):
        remote().detect_conversation({"messages": CHAT, "threshold": 0.9})


def test_each_line_names_its_turn_and_a_longer_chat_pays_only_for_its_new_turn(detect, endpoint, tmp_path):
    source, out = tmp_path / "chats.jsonl", tmp_path / "out.jsonl"
    for length in (5, 8):
        assert detect(save(source, [{"id": "a", "messages": CHAT[:length]}]), "--out", out)[0] == 0
    lines = load(out)
    assert [(line["turn"], [span["text"] for span in line["spans"]]) for line in lines] == FLAGS
    assert {(line["conversation"], line["row"], line["total"]) for line in lines} == {("a", 1, 3)}
    assert len(endpoint.requests) == 3


def test_a_stored_answer_does_not_lend_its_turn_to_another_row(detect, endpoint, tmp_path):
    source, out = save(tmp_path / "chats.jsonl", [{"messages": CHAT[:3]}]), tmp_path / "out.jsonl"
    detect(source, "--out", out)
    save(out, [load(out)[0] | {"turn": 9}])
    detect(source, "--out", out)
    assert (load(out)[0]["turn"], len(endpoint.requests)) == (1, 1)


def test_an_earlier_releases_result_for_a_chat_is_kept_and_can_be_compared(sopo, tmp_path):
    messages = [
        {"role": "user", "content": "What does Pro cost?"},
        {"role": "tool", "content": "Pro costs 12 euros."},
        {"role": "assistant", "content": "Pro costs 15 euros."},
        {"role": "user", "content": "And Team?"},
        {"role": "tool", "content": "Team costs 30 euros."},
        {"role": "assistant", "content": "Team costs 30 euros."},
    ]
    # Release 5d89016 wrote this line for the chat above.
    line = {"format_version": 1, "row": 1, "id": "a", "source_id": "98d40130d16719e7", "status": "clean"}
    line |= {"spans": [], "unlocated": [], "ambiguous": [], "reasoning": "", "windows": 1}
    line |= {"failure": None, "error": None, "fingerprint": "455b4896-87b27e3a6c93f850b5393ab1"}
    old, new = save(tmp_path / "old.jsonl", [line]), tmp_path / "new.jsonl"
    stored = old.read_bytes()
    source = save(tmp_path / "chats.jsonl", [{"id": "a", "messages": messages}])
    command = ["detect", source, "--model", "word-overlap", "--out"]

    code, _, errors = sopo(*command, old)
    assert (code != 0, "new --out" in errors, old.read_bytes()) == (True, True, stored)
    assert sopo(*command, new)[0] == 0
    code, output, _ = sopo("compare", old, new, "--json")
    compared = json.loads(output)
    assert (code, compared["old"]["checked"], compared["new"]["checked"]) == (0, 1, 2)
