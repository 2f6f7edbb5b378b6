"""Every turn of a chat is checked once, against what the model had seen by then."""

import random

import pytest

from sopo import InputError
from sopo.data.fields import DEFAULT_LIMITS, NoContext, UncheckedReply
from sopo.data.userfiles.reader import UserFile
from sopo.data.userfiles.record import FileOptions
from sopo.detect.inputs import read_turns
from sopo.detect.logs import Logs
from tests.data.test_conversations import call, said
from tests.support.examples import save

SYSTEM = said("system", "Ferry desk.")


def turn(number, chat="a", searched=True):
    search = [call("search"), said("tool", f"Passage {chat}{number}.")] if searched else []
    return [said("user", f"Question {chat}{number}?"), *search, said("assistant", f"Answer {chat}{number}.")]


def transcript(turns, chat="a", searched=True):
    return [SYSTEM, *(message for n in range(1, turns + 1) for message in turn(n, chat, searched))]


def request(messages, **columns):
    return {"messages": messages[:-1], "choices": [{"message": messages[-1]}], **columns}


@pytest.fixture
def logs(tmp_path):
    def opened(rows, **mapping):
        return Logs([UserFile(save(tmp_path / "a.jsonl", rows), FileOptions(mapping))])

    return opened


def test_each_turn_has_what_came_before_it_and_no_earlier_answer(logs):
    first, second = logs([{"id": "c", "messages": [*transcript(2), said("user", "Thanks!")]}])
    assert [(item.id, item.turn, item.conversation, item.number) for item in (first, second)] == [
        ("c#turn-1", 1, "c", 1),
        ("c#turn-2", 2, "c", 1),
    ]
    assert first.example.passages == ["Ferry desk.", "Passage a1.", "Question a1?"]
    assert second.example.passages == [
        "Ferry desk.",
        "Passage a1.",
        "Passage a2.",
        "Question a1?",
        "Question a2?",
    ]
    assert (second.example.question, second.example.response) == ("Question a2?", "Answer a2.")


def test_a_plain_row_has_no_turn_and_only_a_conversation_that_it_names(logs):
    row = {"context": "c", "question": "q", "response": "r"}
    items = logs([row, row | {"Session ID": 7}])
    assert [(item.turn, item.conversation, item.example.context) for item in items] == [
        (None, None, "c"),
        (None, "7", "c"),
    ]
    assert [item.conversation for item in logs([row | {"ticket": "t"}], conversation="ticket")] == ["t"]


@pytest.mark.parametrize("form", [request, lambda messages: {"messages": messages}])
@pytest.mark.parametrize("seed", range(3))
def test_requests_that_repeat_the_history_give_each_turn_once_in_any_order(logs, form, seed):
    rows = [form(transcript(n, chat)) | {"id": f"{chat}{n}"} for chat in "ab" for n in range(1, 5)]
    random.Random(seed).shuffle(rows)
    found = sorted((item.id, item.turn, item.conversation, item.example.response) for item in logs(rows))
    assert found == [(f"{c}{n}", n, f"{c}1", f"Answer {c}{n}.") for c in "ab" for n in range(1, 5)]


def test_turns_whose_requests_are_missing_are_taken_from_the_next_one(logs):
    items = logs([request(transcript(n), id=n) for n in (2, 5)])
    assert [item.id for item in items] == ["2#turn-1", "2#turn-2", "5#turn-3", "5#turn-4", "5#turn-5"]


def test_a_chat_that_is_saved_again_under_its_id_keeps_its_ids_apart(logs):
    items = logs([{"id": "c", "messages": transcript(n)} for n in (1, 2, 3)])
    assert [item.id for item in items] == ["c", "c#turn-2", "c#turn-3"]


@pytest.mark.parametrize("kept", [1, 2])
def test_a_history_of_only_the_latest_turns_is_followed(logs, kept):
    chats = [[m for n in range(max(1, last - kept), last + 1) for m in turn(n)] for last in range(1, 6)]
    items = logs([request(messages) for messages in chats])
    assert [(item.turn, item.conversation) for item in items] == [(n, "1") for n in range(1, 6)]


def test_a_question_that_the_app_wrapped_in_passages_is_known_again_in_the_history(logs):
    first = [said("user", "Passage a1. Question a1?"), said("assistant", "Answer a1.")]
    second = [*turn(1, searched=False), said("user", "Passage a2. Question a2?"), said("assistant", "Two.")]
    assert [item.example.response for item in logs([request(first), request(second)])] == [
        "Answer a1.",
        "Two.",
    ]


def test_a_request_that_ends_in_a_call_is_part_of_the_turn_that_a_later_one_answers(logs):
    messages = transcript(2)
    rows = [request(messages[: end + 1]) for end, each in enumerate(messages) if each["role"] == "assistant"]
    assert [item.example.response for item in logs(rows)] == ["Answer a1.", "Answer a2."]
    assert [type(item.example) for item in logs(rows[:-1])][1:] == [InputError]


def test_an_answer_that_was_asked_again_repeats_no_history(logs):
    again = [*transcript(2)[:-1], said("assistant", "Another.")]
    items = logs([request(transcript(1)), request(transcript(2)), request(again)])
    assert [(item.turn, item.conversation) for item in items] == [(1, "1"), (2, "1"), (2, "1")]


def test_chats_that_open_alike_stay_apart(logs):
    rows = [{"messages": [*transcript(1), *turn(2, chat)]} for chat in "bc"]
    assert [item.conversation for item in logs(rows)] == ["1", "1", "2", "2"]
    named = [{"chat_id": n, "messages": transcript(n)} for n in (1, 2)]
    assert [item.conversation for item in logs(named)] == ["1", "2", "2"]


@pytest.mark.parametrize("column", ["context", "documents", "knowledge_base"])
def test_a_transcripts_knowledge_base_serves_every_turn(logs, column):
    items = logs([{"messages": transcript(2, searched=False), column: ["It leaves at seven."]}])
    assert [item.example.passages for item in items] == [
        ["Ferry desk.", "It leaves at seven.", "Question a1?"],
        ["Ferry desk.", "It leaves at seven.", "Question a1?", "Question a2?"],
    ]


@pytest.mark.parametrize("later", ["Seven.", '{"hour": 7}', '["It leaves at seven \\u00e0 Nice."]'])
def test_a_column_lends_no_later_result_to_an_earlier_turn(logs, later):
    messages = transcript(2)
    messages[-2]["content"] = later
    first, second = logs([{"messages": messages, "context": ["Rules.", later]}])
    assert first.example.passages == ["Ferry desk.", "Rules.", "Passage a1.", "Question a1?"]
    assert later in second.example.passages


def test_a_later_result_is_cut_out_of_a_column_that_joins_them_all(logs):
    messages = transcript(2)
    messages[-2]["content"] = "It leaves at seven."
    first, _ = logs([{"messages": messages, "context": "Rules. It leaves at seven."}])
    assert ("Rules." in first.example.context, "seven" in first.example.context) == (True, False)


def test_a_column_with_a_list_for_each_turn_gives_each_its_own(logs):
    first, second = logs([{"messages": transcript(2, searched=False), "contexts": [["One."], ["Two."]]}])
    assert (first.example.passages[1:-1], second.example.passages[1:-2]) == (["One."], ["One.", "Two."])


@pytest.mark.parametrize("closing", [[], [said("user", "Thanks!")], [said("system", "Closed.")]])
def test_a_column_of_one_retrieval_is_only_the_last_turns(logs, closing):
    row = {"messages": [*transcript(2, searched=False), *closing], "retrieved_contexts": ["Passage a2."]}
    earlier, last = logs([row])
    assert type(earlier.example) is UncheckedReply
    assert "--map system=retrieved_contexts" in str(earlier.example)
    assert last.example.passages == ["Ferry desk.", "Passage a2.", "Question a1?", "Question a2?"]
    assert ["Passage a2." in item.example.passages for item in logs([row], system="retrieved_contexts")] == [
        True,
        True,
    ]


def test_the_last_turn_can_be_named_alone(logs):
    items = logs([{"messages": transcript(2)}], response="messages[-1]")
    assert [(item.id, item.turn) for item in items] == [("1", 2)]


def test_passages_in_a_requests_system_prompt_do_not_serve_its_history(logs):
    items = logs([request([said("system", "Context: Passage a2."), *transcript(2, searched=False)[1:]])])
    assert ([item.turn for item in items], items.left_out) == ([2], 1)


def test_history_without_its_passages_is_counted_and_gets_no_result(logs):
    rows = [request(transcript(n, searched=False), context=f"Passage a{n}.") for n in (1, 2, 3)]
    whole, cut = logs(rows), logs(rows[2:])
    assert [item.example.passages[1] for item in whole] == ["Passage a1.", "Passage a2.", "Passage a3."]
    assert (whole.left_out, cut.left_out, [item.turn for item in cut]) == (0, 2, [3])


def test_passages_on_each_message_serve_their_own_turn_and_later_ones(logs):
    messages = transcript(2, searched=False)
    messages[2] |= {"context": "One."}
    messages[4] |= {"retrieval_context": ["Two."]}
    first, second = (item.example.context for item in logs([{"conversation": {"messages": messages}}]))
    assert ("One." in first, "Two." in first, "One." in second, "Two." in second) == (True, False, True, True)


@pytest.mark.parametrize("columns", [{}, {"context": "Passage a1."}])
def test_a_greeting_needs_no_passages(logs, columns):
    opening = said("assistant", "Welcome aboard! Ask me anything.")
    greeting = [said("user", "Hi, I am Dana of Acme."), said("assistant", "Hello Dana! How can I help?")]
    items = logs([{"messages": [opening, *greeting, *turn(1)], **columns}])
    assert [(item.turn, "Acme" in item.example.context) for item in items] == [(2, True), (3, True)]


def test_an_opening_that_states_a_figure_has_no_context(logs):
    first, _ = logs([{"messages": [said("assistant", "Tickets cost 5 today."), *turn(1)]}])
    assert isinstance(first.example, NoContext)
    assert first.example.response == "Tickets cost 5 today."


def test_passages_in_a_column_of_unknown_name_are_asked_for(logs):
    row = {"messages": [said("user", "Tell me the times."), said("assistant", "At 9.")]}
    (item,) = logs([row | {"kb_hits": [{"body": "It leaves at 7."}]}])
    assert "--map 'context=kb_hits[].body'" in str(item.example)


def test_each_choice_is_checked_alone(logs):
    choices = [{"message": said("assistant", text)} for text in ("One.", "Two.")]
    chat = {"id": "c", "messages": transcript(1)[:-1], "choices": choices}
    assert [(item.id, item.choice, item.example.response) for item in logs([chat])] == [
        ("c#turn-1-choice-1", 1, "One."),
        ("c#turn-1-choice-2", 2, "Two."),
    ]
    plain = {"context": "c", "response": {"object": "chat.completion", "choices": choices}}
    assert [(item.id, item.turn) for item in logs([plain])] == [("1#choice-1", None), ("1#choice-2", None)]


def test_limits_samples_and_positions_count_turns(logs):
    rows = [{"messages": transcript(3, chat)} for chat in "ab"]
    every, first, sample = logs([rows[0], {"messages": None}, rows[1]]), logs(rows), logs(rows)
    first.keep_first(4)
    sample.keep_sample(3, seed=0)
    assert (every.total, [item.position for item in every]) == (7, [1, 2, 3, 4, 5, 6, 7])
    assert [item.id for item in first] == ["1#turn-1", "1#turn-2", "1#turn-3", "2#turn-1"]
    assert [item.position for item in sample] == [1, 2, 3]
    assert {item.id for item in sample} < {item.id for item in logs(rows)}


def test_turns_about_one_passage_share_a_source(logs):
    rows = [{"messages": [said("user", question), *turn(1)[1:]]} for question in ("When?", "Where?")]
    first, second = (item.example for item in logs(rows))
    assert first.source_id == second.source_id != ""


def test_a_caller_may_give_a_list_of_messages():
    turns = read_turns(transcript(2), "row 1", DEFAULT_LIMITS)
    assert [(each.id, each.turn, each.example.response) for each in turns] == [
        (None, 1, "Answer a1."),
        (None, 2, "Answer a2."),
    ]
    (faulty,) = read_turns([said("user", "When?")], "row 1", DEFAULT_LIMITS)
    assert isinstance(faulty.example, InputError)
