"""Texts around a call of a tool, dialogues that are documents, and a row's history and sources."""

import pytest

from sopo import Detector, load_examples
from sopo.data.userfiles.reader import UserFile
from sopo.data.userfiles.record import FileOptions
from sopo.detect.logs import Logs
from tests.data.test_conversations import call, said
from tests.support.examples import save

Q, PASSAGE = "What does route 66 cost?", "A day ticket costs 12 euros."
GUESS, ANSWER = "I think it costs 12 euros.", "The ticket costs 12 euros."
ASKED, FOUND, ANSWERED = said("user", Q), said("tool", PASSAGE), said("assistant", ANSWER)


@pytest.fixture
def items(tmp_path):
    def read(*rows, **mapping):
        return list(Logs([UserFile(save(tmp_path / "a.jsonl", rows), FileOptions(mapping))]))

    return read


def text_part(text):
    return {"type": "text", "text": text}


def searching(text):
    return call("search") | {"content": text}


VERCEL = {"type": "tool-search", "state": "output-available", "output": PASSAGE}
CALLS = {
    "openai": lambda text: [searching(text), FOUND],
    "anthropic": lambda text: [
        said("assistant", [text_part(text), {"type": "tool_use", "name": "f"}]),
        FOUND,
    ],
    "responses": lambda text: [said("assistant", text, type="message"), {"type": "function_call"}, FOUND],
    "tagged": lambda text: [said("assistant", text + '<tool_call>{"name": "f"}</tool_call>'), FOUND],
    "vercel": lambda text: [said("assistant", [text_part(text), VERCEL])],
    "a message of its own": lambda text: [said("assistant", text), call("search"), FOUND],
}


@pytest.mark.parametrize("form", CALLS)
def test_a_text_before_a_call_is_checked_without_its_result(items, form):
    early, final = items({"id": "c", "messages": [ASKED, *CALLS[form](GUESS), ANSWERED]})
    assert (early.id, early.example.response, early.example.passages) == ("c#turn-1-part-1", GUESS, [Q])
    assert (final.id, final.example.response, final.example.passages) == ("c#turn-1", ANSWER, [PASSAGE, Q])


@pytest.mark.parametrize("form", CALLS)
def test_a_lead_in_gets_no_result_in_any_form(items, form):
    (item,) = items({"id": "c", "messages": [ASKED, *CALLS[form]("Let me look that up."), ANSWERED]})
    assert (item.id, item.example.response) == ("c", ANSWER)


@pytest.mark.parametrize(
    ("text", "results"),
    [
        ("Sure! I'll check the fares, times and stops of route 66.", 1),
        ("I'd be happy to help with that. One moment, please.", 1),
        ("Great question! To answer that, I need to search the fares:", 1),
        ("I'm sorry to hear that, let me check.", 1),
        ("Searching the fares...", 1),
        ("<think>It may be 15.</think>", 1),
        ("Let me book the 15 euro ticket.", 2),
        ("Bicycles travel free. Let me check the fare.", 2),
        ("Let me check, but it is usually free.", 2),
        ("Sure, it is free.", 2),
        ("Sorry, the ferry is cancelled.", 2),
    ],
)
def test_a_lead_in_is_told_from_a_claim(items, text, results):
    assert len(items({"messages": [ASKED, searching(text), FOUND, ANSWERED]})) == results


def test_a_text_between_two_calls_has_only_the_first_result(items):
    messages = [ASKED, call("search"), FOUND, searching(GUESS), said("tool", "Bicycles are free."), ANSWERED]
    assert items({"messages": messages})[0].example.passages == [PASSAGE, Q]


@pytest.mark.parametrize(
    ("column", "kept"),
    [({"context": ["Rules.", PASSAGE]}, ["Rules."]), ({"retrieved_contexts": ["It is 12 euros."]}, [])],
)
def test_a_column_lends_no_result_to_the_text_before_its_call(items, column, kept):
    row = {"messages": [ASKED, searching(GUESS), FOUND], "response": ANSWER, **column}
    early, final = items(row)
    assert (early.example.passages, PASSAGE in final.example.passages) == ([*kept, Q], True)
    assert [item.example.response for item in items(row, response="response")] == [ANSWER]


def test_requests_that_repeat_a_text_before_a_call_check_it_once(items):
    messages = [ASKED, searching(GUESS), FOUND, ANSWERED, said("user", "Sure?"), said("assistant", "Yes.")]
    rows = [{"messages": messages[:end], "choices": [{"message": messages[end]}]} for end in (1, 3, 5)]
    assert [(item.turn, item.example.response) for item in items(*rows)] == [
        (1, GUESS),
        (1, ANSWER),
        (2, "Yes."),
    ]


@pytest.mark.parametrize(("text", "checked"), [(GUESS, [GUESS, ANSWER]), ("Let me see.", [ANSWER])])
def test_a_choice_that_ends_in_a_call_is_checked_if_it_states_something(items, text, checked):
    choices = [{"message": searching(text)}, {"message": ANSWERED}]
    found = items({"messages": [ASKED, call("search"), FOUND], "choices": choices})
    assert [item.example.response for item in found] == checked


def test_a_guess_flags_its_chat_and_a_lead_in_does_not():
    texts = ("It costs 15 euros.", "A day ticket costs 12 euros.", "Let me look that up.")
    rows = [{"messages": [ASKED, searching(text), FOUND, said("assistant", PASSAGE)]} for text in texts]
    assert [found.status for found in Detector().detect_batch(rows)] == [
        "hallucinated",
        "hallucinated",
        "clean",
    ]


DIALOGUE = "User: Where is my parcel?\nAssistant: It comes on Friday.\nUser: Thanks."
SUMMARY = "The parcel comes on Friday."


def prompted(*messages):
    return {"messages": [*messages, said("assistant", SUMMARY)]}


@pytest.mark.parametrize(
    ("row", "mapping"),
    [
        ({"context": DIALOGUE, "question": "Summarise.", "response": SUMMARY}, {}),
        ({"chat_history": DIALOGUE, "response": SUMMARY}, {"context": "chat_history"}),
        (prompted(ASKED) | {"context": DIALOGUE}, {}),
        (prompted(ASKED) | {"retrieved_contexts": [DIALOGUE]}, {"system": "retrieved_contexts"}),
        (prompted(said("user", f"Summarise this:\n{DIALOGUE}")), {}),
        (prompted(said("user", f"{DIALOGUE}\n\nWhat was promised?")), {}),
        (prompted(said("user", f"Summarise this chat history:\n{DIALOGUE}")), {}),
        (prompted(said("user", f"Context:\n{DIALOGUE}\n\nQuestion: When?")), {}),
        (prompted(said("system", f"Transcript:\n{DIALOGUE}"), ASKED), {}),
    ],
)
def test_a_dialogue_that_is_the_document_is_read_whole(items, row, mapping):
    (item,) = items(row, **mapping)
    assert DIALOGUE in item.example.context


def test_messages_that_are_named_as_the_context_are_no_turns(items):
    row = {"messages": [ASKED, said("assistant", PASSAGE)], "response": ANSWER}
    (item,) = items(row, context="messages")
    assert (PASSAGE in item.example.context, item.example.response) == (True, ANSWER)


@pytest.mark.parametrize(
    "row", [{"context": DIALOGUE, "response": SUMMARY}, prompted(said("user", DIALOGUE))]
)
def test_a_labelled_dialogue_is_read_whole(tmp_path, row):
    (example,) = load_examples(str(save(tmp_path / "a.jsonl", [row | {"spans": []}])))
    assert example.context == DIALOGUE


@pytest.mark.parametrize(
    "prompt",
    [
        f"{PASSAGE}\n{DIALOGUE}\nAssistant:",
        f"{PASSAGE}\nChat history:\n{DIALOGUE}\n\n{Q}",
        f"{PASSAGE}\n{DIALOGUE}\n\nFollow-up question: {Q}",
        f"{PASSAGE}\n{DIALOGUE}\nUser: {Q}",
        f"Summarise the passages.\nContext:\n{PASSAGE}\n\n{DIALOGUE}",
    ],
)
def test_a_history_in_the_users_message_still_loses_its_replies(items, prompt):
    context = items(prompted(said("user", prompt)))[0].example.context
    assert (PASSAGE in context, "Friday" in context) == (True, False)


TOLD, EARLIER = "I am Dana of Acme.", "A week costs 99 euros."
PLAIN = {"question": Q, "context": PASSAGE, "answer": ANSWER}


@pytest.mark.parametrize(
    "history",
    [
        [said("user", TOLD), said("assistant", EARLIER)],
        [{"type": "human", "data": {"content": TOLD}}, {"type": "ai", "data": {"content": EARLIER}}],
        [[TOLD, EARLIER]],
        [["human", TOLD], ["ai", EARLIER]],
        [{"inputs": {"question": TOLD}, "outputs": {"answer": EARLIER}}],
        [[TOLD, EARLIER], [Q, ANSWER]],
        f"Human: {TOLD}\nAI: {EARLIER}",
        str([(TOLD, EARLIER)]),
        f"[HumanMessage(content={TOLD!r}), AIMessage(content={EARLIER!r}, id='1')]",
    ],
)
def test_a_rows_history_gives_the_users_words_and_not_the_assistants(items, history):
    (item,) = items(PLAIN | {"chat_history": history})
    assert (item.turn, item.example.passages, item.example.response) == (2, [PASSAGE, TOLD, Q], ANSWER)


def test_rows_with_a_history_form_one_conversation(items):
    first = {"question": TOLD, "context": "Weeks.", "answer": EARLIER, "chat_history": []}
    found = items(first, PLAIN | {"chat_history": [[TOLD, EARLIER]]})
    assert [(item.turn, item.conversation) for item in found] == [(1, "1"), (2, "1")]


@pytest.mark.parametrize("history", [None, 3, EARLIER, [EARLIER], {"summary": EARLIER}])
def test_a_history_without_speakers_is_no_evidence(items, history):
    assert items(PLAIN | {"chat_history": history})[0].example.passages == [PASSAGE, Q]


@pytest.mark.parametrize(
    "source",
    [PASSAGE, {"page_content": PASSAGE}, {"title": "Fares", "snippet": PASSAGE}, {"document": [PASSAGE]}],
)
def test_a_messages_sources_serve_it_and_no_earlier_turn(items, source):
    earlier = [said("user", TOLD), said("assistant", EARLIER)]
    first, second = items({"messages": [*earlier, ASKED, ANSWERED | {"sources": [source]}]})
    assert (PASSAGE in first.example.context, PASSAGE in second.example.context) == (False, True)


@pytest.mark.parametrize("sources", [[], ["https://a.example/b", "Fares 2024.pdf"], [{"title": "All fares"}]])
def test_sources_without_text_are_no_passages(items, sources):
    (item,) = items({"messages": [said("system", PASSAGE), ASKED, ANSWERED | {"sources": sources}]})
    assert item.example.passages == [PASSAGE, Q]
