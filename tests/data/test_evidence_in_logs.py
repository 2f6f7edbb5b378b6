"""Each maker's messages give their passages, and nothing that the model wrote or could not have seen."""

import pytest

from sopo import InputError
from sopo.data.fields import NoContext
from sopo.data.userfiles.reader import UserFile
from sopo.data.userfiles.record import FileOptions
from sopo.detect.logs import Logs
from tests.data.test_conversations import said
from tests.support.examples import save

Q, PASSAGE, ANSWER = "What does Pro cost?", "Pro costs 12 a month.", "Pro costs 15 a month."
EARLIER = "Team costs 99 a month."
ASKED, ANSWERED, SYSTEM = said("user", Q), said("assistant", ANSWER), said("system", "We close at 6.")
HISTORY = [said("user", "And Team?"), said("assistant", EARLIER)]


@pytest.fixture
def items(tmp_path):
    def read(*rows, **mapping):
        return list(Logs([UserFile(save(tmp_path / "a.jsonl", rows), FileOptions(mapping))]))

    return read


def gemini(role, *parts):
    return {"role": role, "parts": list(parts)}


def gemini_chat(call, result, **nulls):
    return [
        gemini("user", nulls | {"text": Q}),
        gemini("model", nulls | {"text": "One moment."}, nulls | {call: {"name": "search", "args": {}}}),
        gemini("user", nulls | {result: {"name": "search", "response": {"text": PASSAGE}}}),
        gemini("model", nulls | {"text": ANSWER}),
    ]


def sharegpt(*pairs):
    return {"conversations": [{"from": speaker, "value": text} for speaker, text in pairs]}


def asking(*parts):
    return {"messages": [SYSTEM, said("user", [*parts, {"text": Q}]), ANSWERED]}


CODE = [{"executableCode": {"code": "print(15)"}}, {"codeExecutionResult": {"output": PASSAGE}}]
GROUNDING = {
    "groundingChunks": [{"retrievedContext": {"text": PASSAGE}}],
    "groundingSupports": [{"segment": {"text": ANSWER}}],
}
VERCEL = {"type": "tool-search", "toolCallId": "1", "state": "output-available", "output": PASSAGE}
CITED = {"generatedResponsePart": {"text": ANSWER}, "retrievedReferences": [{"content": {"text": PASSAGE}}]}
ROWS = {
    "gemini": {"contents": gemini_chat("functionCall", "functionResponse")},
    "gemini in python": {
        "contents": gemini_chat("function_call", "function_response", text=None, inline_data=None)
    },
    "gemini's code": {"contents": [ASKED, gemini("model", *CODE, {"text": ANSWER})]},
    "gemini's file search": {
        "contents": [ASKED],
        "candidates": [{"content": gemini("model", {"text": ANSWER}), "groundingMetadata": GROUNDING}],
    },
    "bedrock's guard": asking({"guardContent": {"text": {"text": PASSAGE}}}),
    "bedrock's document": asking({"document": {"name": "a", "source": {"text": PASSAGE}}}),
    "bedrock's knowledge base": {"output": {"text": ANSWER}, "citations": [CITED], "sessionId": "s"},
    "vercel": {"messages": [ASKED, gemini("assistant", VERCEL, {"type": "text", "text": ANSWER})]},
    "calls in text": sharegpt(
        ("human", Q),
        ("gpt", '<tool_call>{"name": "search"}</tool_call>'),
        ("tool", PASSAGE),
        ("bard", ANSWER),
    ),
    "ragas": {
        "user_input": [
            {"type": "human", "content": Q},
            {"type": "tool", "content": PASSAGE},
            {"type": "ai", "content": ANSWER},
        ]
    },
    "deepeval": {"turns": [ASKED, ANSWERED | {"retrieval_context": [PASSAGE]}], "context": ["Ideally 15."]},
    "promptfoo": {
        "vars": {"query": Q, "context": PASSAGE},
        "response": {"output": ANSWER, "metadata": {"context": {"user": 15}}},
    },
    "langchain.js": {"context": [{"pageContent": PASSAGE, "metadata": {"page": 15}}], "answer": ANSWER},
}


@pytest.mark.parametrize("kind", ROWS)
def test_the_passage_is_found_and_the_answer_stands_alone(items, kind):
    (item,) = items(ROWS[kind])
    assert item.example.response == ANSWER
    assert (PASSAGE in item.example.context, "15" in item.example.context) == (True, False)


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        (asking({"fileData": {"fileUri": "gs://prices.pdf"}}), InputError),
        (asking({"document": {"format": "pdf", "source": {"bytes": "QUJD"}}}), InputError),
        (sharegpt(("system", PASSAGE), ("human", Q), ("claude", EARLIER), ("gpt", ANSWER)), InputError),
        ({"messages": [SYSTEM, ASKED, {"type": "web_search_call", "id": "w"}, ANSWERED]}, NoContext),
        ({"messages": [ASKED, ANSWERED | {"context": {"intent": '["Pro at 15"]'}}]}, NoContext),
        ({"request": Q, "response": ANSWER, "retrieved_context": [{"doc_uri": "s3://a.pdf"}]}, NoContext),
        ({"vars": {"query": Q, "context": "file://a.txt"}, "response": {"output": ANSWER}}, NoContext),
    ],
)
def test_a_reply_fails_if_the_log_lacks_a_text_that_the_model_saw(items, row, fault):
    assert [type(item.example) for item in items(row)] == [fault]


def observation(kind, name, given, output, second, trace="t", minute=0):
    times = [f"2025-01-01T09:{minute:02}:{each:02}Z" for each in (second, second + 1)]
    return {
        "id": f"{trace}-{name}",
        "traceId": trace,
        "sessionId": "s",
        "parentObservationId": None if name == "chat" else f"{trace}-chat",
        "type": kind,
        "name": name,
        "input": given,
        "output": output,
        "startTime": times[0],
        "endTime": times[1],
    }


def trace(*others, prompt=(), **when):
    return [
        observation("SPAN", "chat", Q, ANSWER, 0, **when),
        observation("RETRIEVER", "search", Q, [PASSAGE], 1, **when),
        observation("GENERATION", "write", [*prompt, ASKED], ANSWERED, 5, **when),
        *others,
    ]


PASTED = said(
    "system", f"Human: And Team?\nAI: {EARLIER}\n\nThat is 99.\nHuman: Sure?\nAI: Yes, 99.\n\n{PASSAGE}"
)
QUOTED = said("user", f"> {EARLIER}\n{Q}")
NO_EVIDENCE = {
    "a history in a prompt": [{"messages": [PASTED, ASKED, ANSWERED]}],
    "a history in a traced prompt": trace(prompt=[PASTED]),
    "a quoted reply": [{"messages": [said("system", PASSAGE), *HISTORY, QUOTED, ANSWERED]}],
    "a step that loads the history": trace(observation("SPAN", "retrieve_history", "s", HISTORY, 2)),
    "a step that passes it on": trace(observation("SPAN", "retriever", Q, {"chat_history": HISTORY}, 2)),
    "a step after the answer": trace(observation("TOOL", "open_ticket", {}, "Ticket 99.", 9)),
}


@pytest.mark.parametrize("kind", NO_EVIDENCE)
def test_earlier_answers_and_later_steps_are_no_evidence(items, kind):
    context = items(*NO_EVIDENCE[kind])[-1].example.context
    assert (PASSAGE in context, "99" in context) == (True, False)


def test_a_sessions_turns_are_numbered_by_their_time(items):
    found = items(*trace(trace="new", minute=2), *trace(trace="old", minute=1))
    assert [(item.id, item.turn) for item in found] == [("new-chat", 2), ("old-chat", 1)]


def test_a_transcript_of_unknown_name_is_told_the_map_that_checks_every_turn(items):
    row = {"dialogue": [SYSTEM, *HISTORY, ASKED, ANSWERED]}
    with pytest.raises(InputError, match=r"--map response=dialogue\."):
        items(row)
    assert [item.example.response for item in items(row, response="dialogue")] == [EARLIER, ANSWER]


def test_rows_of_messages_keep_their_passages_and_their_chats_apart(items):
    rows = [ASKED | {"retrieved_docs": ""}, ANSWERED | {"retrieved_docs": f'["{PASSAGE}"]'}]
    assert [item.example.passages for item in items(*rows)] == [[PASSAGE, Q]]

    first, second = [SYSTEM, *HISTORY], [said("system", PASSAGE), ASKED, ANSWERED]
    assert items(*first, *second)[1].example.passages == [PASSAGE, Q]
    pairs = zip(first, second, strict=True)
    mixed = [message | {"ticket": number} for pair in pairs for number, message in enumerate(pair)]
    assert items(*mixed, conversation="ticket")[1].example.passages == [PASSAGE, Q]
