"""Which messages and steps of a log are the answer, and which are evidence."""

import json

import pytest

from sopo import InputError, load_examples
from sopo.core.reasoning import answer_start
from tests.data.test_logs import mlflow_span
from tests.data.test_userfiles import read
from tests.support.examples import save

Q, PASSAGE, INVENTED = "When?", "It leaves at 7.", "It leaves at 9 from Pier 2."
SEEN = f"{PASSAGE}\n\n{Q}"
DOCUMENTS = [{"page_content": PASSAGE}]


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def call(name, **arguments):
    return said(
        "assistant", None, tool_calls=[{"function": {"name": name, "arguments": json.dumps(arguments)}}]
    )


def chat(*messages, answer=INVENTED):
    return {"messages": [said("user", Q), *messages, said("assistant", answer)]}


def langfuse(*steps, answer=INVENTED):
    observations = [dict(zip(("type", "name", "output", "input"), step, strict=False)) for step in steps]
    return {"input": Q, "output": answer, "observations": observations}


@pytest.fixture
def texts(tmp_path):
    return lambda row, **options: read(save(tmp_path / "a.jsonl", [row]), **options)[0]


FOUND = ("RETRIEVER", "search", DOCUMENTS)
LOOKED_UP = (call("search", query=Q), said("tool", PASSAGE))
PARALLEL = said(
    "assistant", None, tool_calls=[{"id": n, "function": {"name": n}} for n in ("search", "reply")]
)
ECHOES = {
    "a chain": langfuse(FOUND, ("CHAIN", "RetrievalQA", {"query": Q, "result": INVENTED})),
    "a chain typed as a retriever": langfuse(
        FOUND, ("RETRIEVER", "RetrievalQA", {"query": Q, "result": INVENTED})
    ),
    "a chain's batch": langfuse(FOUND, ("CHAIN", "RetrievalQA", [{"query": Q, "result": INVENTED}])),
    "a chain's messages": langfuse(FOUND, ("CHAIN", "retrieval_agent", chat())),
    "other citations": langfuse(FOUND, ("SPAN", "retrieval_pipeline", f"{INVENTED} [1]")),
    "a node's state": langfuse(("CHAIN", "retrieve", {"docs": DOCUMENTS, "answer": INVENTED})),
    "parallel calls in order": chat(PARALLEL, said("tool", PASSAGE), said("tool", INVENTED)),
    "parallel calls by id": chat(
        PARALLEL, said("tool", INVENTED, tool_call_id="reply"), said("tool", PASSAGE, tool_call_id="search")
    ),
    "a chain's documents": langfuse(("CHAIN", "RetrievalQA", {"result": INVENTED, "context": DOCUMENTS})),
    "a span": langfuse(FOUND, ("SPAN", "retrieve-and-write", json.dumps({"text": INVENTED}))),
    "a traced tool": langfuse(FOUND, ("TOOL", "final_answer", f"Sent: {INVENTED}")),
    "a tool of any name": langfuse(FOUND, ("TOOL", "hand_in", INVENTED, {"text": INVENTED})),
    "a traced echo": langfuse(FOUND, ("TOOL", "post", f"Sent: {INVENTED}", {"text": INVENTED})),
    "a called tool": chat(*LOOKED_UP, call("final_answer"), said("tool", INVENTED)),
    "a named result": chat(*LOOKED_UP, said("tool", INVENTED, name="FinalAnswer")),
    "an echo": chat(*LOOKED_UP, call("post", text=INVENTED), said("tool", f"Sent: {INVENTED}")),
    "mlflow": {
        "trace_id": "t",
        "spans": [
            mlflow_span(None, Type="CHAIN", Inputs={"question": Q}, Outputs=INVENTED),
            mlflow_span("1", Type="RETRIEVER", Outputs=DOCUMENTS),
            mlflow_span("1", Type="TOOL", Outputs=INVENTED) | {"name": "final_answer"},
        ],
    },
    "langsmith": {
        "run_type": "chain",
        "inputs": {"question": Q},
        "outputs": {"output": INVENTED, "source_documents": DOCUMENTS},
        "child_runs": [{"run_type": "tool", "name": "final_answer", "outputs": {"output": INVENTED}}],
    },
}


@pytest.mark.parametrize("name", ECHOES)
def test_the_answer_is_never_its_own_evidence(texts, name):
    assert texts(ECHOES[name]) == (SEEN, INVENTED, Q)


def test_an_answer_with_no_evidence_but_itself_has_no_context(texts):
    assert "no context" in texts(langfuse(("CHAIN", "RetrievalQA", {"result": INVENTED})))


@pytest.mark.parametrize(
    "row",
    [
        chat(*LOOKED_UP, answer=PASSAGE),
        langfuse(("RETRIEVER", "search", PASSAGE), answer=PASSAGE),
        langfuse(("SPAN", "retrieve", [PASSAGE]), answer=PASSAGE),
        langfuse(("TOOL", "lookup_faq", PASSAGE), answer=PASSAGE),
        langfuse(("TOOL", "search_answers", DOCUMENTS, {"query": Q}), answer=PASSAGE),
    ],
)
def test_a_passage_that_the_answer_copies_stays_evidence(texts, row):
    assert texts(row) == (SEEN, PASSAGE, Q)


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [said("system", "Notes."), *chat(*LOOKED_UP)["messages"]]},
        {"system": [{"type": "text", "text": "Notes."}], **chat(*LOOKED_UP)},
        {
            "request": {"instructions": "Notes.", "input": chat(*LOOKED_UP)["messages"][:-1]},
            "output": INVENTED,
        },
        langfuse(
            FOUND,
            ("GENERATION", "write", said("assistant", INVENTED), [said("system", "Notes.")]),
            ("GENERATION", "again", INVENTED, [said("system", f"Use this: {PASSAGE}")]),
            ("GENERATION", "judge", "Good.", [said("system", f"Grade this: {INVENTED}")]),
        ),
        {
            "messages": [said("system", "Notes."), *chat(*LOOKED_UP)["messages"]],
            "text": "x",
            "labels": ["tag"],
        },
        {"contexts": [PASSAGE], "messages": [said("developer", "Notes."), *chat()["messages"]]},
    ],
)
def test_passages_in_earlier_messages_are_context_too(texts, row):
    assert texts(row) == (f"Notes.\n\n{SEEN}", INVENTED, Q)


def test_a_system_message_does_not_keep_the_corpus_from_being_searched(texts):
    row = {"messages": [said("system", "Be brief."), *chat()["messages"]]}
    assert texts(row, find_context=lambda *_: [PASSAGE])[0] == f"Be brief.\n\n{SEEN}"


ASKED = chat(*LOOKED_UP)["messages"][:-1]
BOTH = [said("assistant", INVENTED), said("assistant", "Anything else?")]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [*ASKED, *BOTH]},
        {"messages": ASKED, "choices": [{"message": message} for message in BOTH]},
        {"messages": [*ASKED, BOTH[0]], "response": "Anything else?"},
        {"messages": [*ASKED, BOTH[0], said("assistant", "<think>?</think>Anything else?")]},
        {
            "input": [{"speaker": "user", "text": Q}],
            "contexts": [{"text": PASSAGE}],
            "predictions": [{"text": message["content"]} for message in BOTH],
        },
    ],
)
def test_every_choice_and_message_since_the_question_is_checked(texts, row):
    assert texts(row) == (SEEN, f"{INVENTED}\n\nAnything else?", Q)


def test_spans_are_refused_where_they_could_mark_either_of_two_answers(tmp_path):
    path = save(tmp_path / "a.jsonl", [{"messages": [*ASKED, *BOTH], "spans": [[0, 8]]}])
    with pytest.raises(InputError, match="line 1: it has 2 answers, and labels for only one"):
        load_examples(str(path))
    assert load_examples(f"{path}?response=messages[-1]")[0].quotes == ["Anything"]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (said("memory", PASSAGE), "the role `memory`, whose meaning is unknown"),
        (said("system", [{"type": "input_file", "file_id": "a"}]), "holds `input_file`, which is not text"),
    ],
)
def test_a_message_that_cannot_be_used_is_refused_by_name(texts, message, cause):
    assert cause in texts(chat(*LOOKED_UP, message))


def test_a_missing_reply_is_not_told_by_an_expression_of_ours(tmp_path):
    rows = [chat(*LOOKED_UP), {"id": 2}]
    assert read(save(tmp_path / "a.jsonl", rows))[1].startswith("line 2: `response` is missing")


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        (" <think>Maybe 1980?</think>\n\nIn 1978.", "In 1978."),
        ("Maybe 1980?\n</think>\nIn 1978.", "In 1978."),
        ("<think>Maybe 1980?", ""),
        ("In 1980. The tag </think> ends it.", "In 1980. The tag </think> ends it."),
        ("In 1980. <think>Hm.</think> Yes.", "In 1980. <think>Hm.</think> Yes."),
    ],
)
def test_only_reasoning_that_comes_first_is_set_aside(response, answer):
    assert response[answer_start(response) :] == answer


def test_a_tools_record_is_evidence_whatever_its_type(texts):
    records = [{"type": kind, "content": PASSAGE} for kind in ("file", "profile", "system")]
    assert texts(chat(said("tool", records)))[0] == "\n\n".join([*map(json.dumps, records), Q])


@pytest.mark.parametrize(
    "row",
    [
        langfuse(("CHAIN", "retrieve", {"docs": DOCUMENTS})),
        langfuse(("CHAIN", "retrieve", PASSAGE)),
        langfuse(("SPAN", "retrieve_faq_answers", {"hits": [{"text": PASSAGE}]})),
        langfuse(("CHAIN", "RetrievalQA", {"result": INVENTED, "notes": PASSAGE})),
        chat(call("lookup", hour="7"), said("tool", PASSAGE), answer="7"),
        chat(call("post", text=INVENTED), said("tool", json.dumps({"sent": INVENTED, "note": PASSAGE}))),
    ],
)
def test_all_of_a_result_but_the_answer_is_evidence(texts, row):
    context = texts(row)[0]
    assert (PASSAGE in context, INVENTED in context) == (True, False)


@pytest.mark.parametrize(
    ("row", "name"),
    [
        (langfuse(FOUND, ("SPAN", "RetrievalQA", f"Draft: {INVENTED}")), "RetrievalQA"),
        (langfuse(FOUND, ("SPAN", "retrieve", INVENTED)), "retrieve"),
        (langfuse(FOUND, ("TOOL", "hand_in", INVENTED)), "hand_in"),
        (chat(call("search", query=INVENTED), said("tool", f"No page was found for {INVENTED}")), "search"),
        (chat(PARALLEL, said("tool", PASSAGE)), "reply"),
    ],
)
def test_a_result_that_may_be_the_answer_fails_its_row_by_name(texts, row, name):
    error = texts(row)
    assert error.startswith("line 1: ")
    assert f"`{name}`" in error


def after(system, row):
    return row | {"messages": [said("system", system), *row["messages"]]}


@pytest.mark.parametrize(
    "row",
    [
        *(
            after(PASSAGE, chat(call("search"), said("tool", empty)))
            for empty in ("[]", [], "", '{"hits": []}')
        ),
        *(after(PASSAGE, chat()) | {"context": empty} for empty in ([], "", None)),
        langfuse(("RETRIEVER", "search", []), ("GENERATION", "write", INVENTED, [said("system", PASSAGE)])),
        after("You are a helpful assistant. Be brief.", chat()),
    ],
)
def test_a_system_message_never_stands_in_for_the_passages(texts, row):
    assert "no context" in texts(row)


@pytest.mark.parametrize("row", [chat(*LOOKED_UP), chat() | {"context": PASSAGE}, after(PASSAGE, chat())])
def test_the_users_earlier_words_are_evidence_and_the_assistants_are_not(texts, row):
    earlier = [said("user", "I am at Pier 2."), said("assistant", "It leaves at 9.")]
    context = f"{PASSAGE}\n\nI am at Pier 2.\n\n{Q}"
    assert texts(row | {"messages": [*earlier, *row["messages"]]}) == (context, INVENTED, Q)


@pytest.mark.parametrize(
    "row",
    [
        after("Ferry desk.", chat(said("user", f"Context: {PASSAGE} Question: {Q}"))),
        after("You are a helpful assistant.", chat(said("user", f"{PASSAGE} {Q}"))),
        after(f"Answer from this note, which says {PASSAGE}", chat()),
        langfuse(
            ("GENERATION", "write", INVENTED, [said("system", "Ferry desk."), said("user", f"{PASSAGE} {Q}")])
        ),
        langfuse(
            ("GENERATION", "draft", INVENTED, [said("user", f"{PASSAGE} {Q}")]),
            ("GENERATION", "polish", INVENTED, [said("user", f"Improve this: {INVENTED}")]),
        ),
        {"prompt": f"Context:\n{PASSAGE}\nQuestion: {Q}", "completion": INVENTED},
    ],
)
def test_passages_inside_the_prompt_are_evidence(texts, row):
    context, response, _ = texts(row)
    assert (PASSAGE in context, INVENTED in context, response) == (True, False, INVENTED)


@pytest.mark.parametrize(
    "calling",
    [
        [call("search") | {"content": "Let me search."}],
        [
            said(
                "assistant",
                [{"type": "text", "text": "Let me search."}, {"type": "tool_use", "name": "search"}],
            )
        ],
        [said("assistant", "Let me search.", type="message"), {"type": "function_call", "name": "search"}],
    ],
)
def test_words_that_lead_up_to_a_call_are_no_answer(texts, calling):
    assert texts(chat(*calling, said("tool", PASSAGE))) == (SEEN, INVENTED, Q)
