import json

import pytest

from sopo import InputError, load_examples
from sopo.data.userfiles.reader import UserFile
from sopo.data.userfiles.record import FileOptions
from tests.data.test_userfiles import as_csv, read
from tests.support.examples import save

Q, A, B, R = "When?", "It leaves at 7.", "Bikes are free.", "At 8."
EARLIER = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
ASKED = [*EARLIER, {"role": "assistant", "content": "Hello"}, {"role": "user", "content": Q}]
CALL = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "find"}}]}
CHAT = [*ASKED, CALL, *({"role": "tool", "content": text} for text in (A, B))]
ANSWER = {"role": "assistant", "content": R}
COMPLETION = {"object": "chat.completion", "choices": [{"message": ANSWER}]}
DOCUMENTS = [{"page_content": text, "metadata": {"page": 1}} for text in (A, B)]
OUTPUTS = [{"type": "function_call_output", "output": text} for text in (A, B)]
RESPONSES = {
    "object": "response",
    "text": {"format": {"type": "text"}},
    "output": [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": R}]},
    ],
}
GENAI = {
    "gen_ai.input.messages": json.dumps(
        [
            {"role": "user", "parts": [{"type": "text", "content": Q}]},
            {"role": "assistant", "parts": [{"type": "tool_call", "name": "find"}]},
            {"role": "tool", "parts": [{"type": "tool_call_response", "response": text} for text in (A, B)]},
        ]
    ),
    "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [{"type": "text", "content": R}]}]),
}
OTLP = {"spanId": "1", "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in GENAI.items()]}


def mlflow_span(parent, **attributes):
    values = {f"mlflow.span{name}": json.dumps(value) for name, value in attributes.items()}
    return {"parent_span_id": parent, "attributes": values}


LOGS = {
    "openai": {"messages": [*CHAT, ANSWER], "model": "m"},
    "request and completion": {"request": {"messages": CHAT}, "response": json.dumps(COMPLETION)},
    "responses": {"input": [*ASKED, {"type": "function_call"}, *OUTPUTS], "response": RESPONSES},
    "anthropic": {
        "messages": [
            *ASKED,
            {"role": "assistant", "content": [{"type": "tool_use", "input": {"query": "x"}}]},
            {"role": "user", "content": [{"type": "tool_result", "content": A}]},
            {
                "role": "user",
                "content": [
                    {"type": "search_result", "source": "b.txt", "content": [{"type": "text", "text": B}]}
                ],
            },
        ],
        "response": {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm."},
                *({"type": "text", "text": text} for text in ("At", " ", "8.")),
            ],
        },
    },
    "parts": {
        "contexts": [A, B],
        "question": Q,
        "response": [{"type": "text", "text": t} for t in ("At ", "8.")],
    },
    "batch": {
        "contexts": [A, B],
        "question": Q,
        "response": json.dumps({"status_code": 200, "body": COMPLETION}),
    },
    "a column beside messages": {"messages": CHAT, "generated_answer": R},
    "conversation": {"conversation": {"messages": [*ASKED, ANSWER | {"context": f"{A}\n\n{B}"}]}},
    "envelope in a column": {"contexts": [A, B], "question": ASKED, "response": json.dumps(COMPLETION)},
    "messages beside passages": {"contexts": [A, B], "messages": [*ASKED, ANSWER]},
    "mlflow": {
        "info": {"trace_id": "t"},
        "data": {
            "spans": [
                mlflow_span(None, Type="CHAIN", Inputs={"question": Q}, Outputs=R),
                mlflow_span("1", Type="RETRIEVER", Outputs=DOCUMENTS),
            ]
        },
    },
    "otlp": {"resourceSpans": [{"scopeSpans": [{"spans": [{"spanId": "0", "attributes": []}, OTLP]}]}]},
    "otel": {"name": "chat", "context": {"span_id": "1"}, "attributes": GENAI},
    "langsmith": {
        "run_type": "chain",
        "inputs": {"question": Q},
        "outputs": {"output": R},
        "child_runs": [{"child_runs": [{"run_type": "retriever", "outputs": {"documents": DOCUMENTS}}]}],
    },
    "langfuse": {
        "input": json.dumps({"query": Q}),
        "output": R,
        "observations": [{"type": "RETRIEVER", "output": [A, B]}, {"type": "GENERATION", "output": R}],
    },
    "bedrock": {
        "conversationTurns": [
            {
                "prompt": {"content": [{"text": Q}]},
                "output": {
                    "text": R,
                    "retrievedPassages": {"retrievalResults": [{"content": {"text": t}} for t in (A, B)]},
                },
            }
        ]
    },
    "azure": {"inputs.query": Q, "inputs.response": "x", "outputs.response": R, "outputs.context": [A, B]},
    "turns": {
        "task_id": "t",
        "input": [{"speaker": "user", "text": Q}],
        "contexts": [{"text": A}, {"text": B}],
        "predictions": [{"text": R}],
    },
    "deepeval": {"testRunData": {"testCases": [{"input": Q, "actualOutput": R, "retrievalContext": [A, B]}]}},
    "joined": {"input": Q, "actual_output": R, "retrieval_context": f"{A}|{B}", "source_file": None},
}
PLAIN = ("parts", "batch", "azure", "deepeval", "joined")  # in the others, the user's words are context too


@pytest.mark.parametrize("tool", LOGS)
def test_a_tools_log_is_read_as_lines_as_one_object_and_as_cells(tmp_path, tool):
    row = LOGS[tool]
    paths = [save(tmp_path / name, [row]) for name in ("a.jsonl", "a.json")]
    if tool not in ("otlp", "deepeval"):
        cells = [value if isinstance(value, str | None) else json.dumps(value) for value in row.values()]
        paths.append(tmp_path / "a.csv")
        paths[-1].write_text(as_csv([row, cells]))
    if "Be brief." in json.dumps(row):
        passages = ["Be brief.", A, B, "Hi", Q]
    else:
        passages = [A, B] if tool in PLAIN else [A, B, Q]
    for path in paths:
        assert read(path) == [("\n\n".join(passages), R, Q)], path.name


def test_a_span_that_calls_a_tool_is_left_out_and_one_that_speaks_of_it_is_not(tmp_path):
    def span(part):
        messages = {"stringValue": json.dumps([{"role": "assistant", "parts": [part]}])}
        output = {"key": "gen_ai.output.messages", "value": messages}
        return OTLP | {"attributes": [OTLP["attributes"][0], output]}

    text = 'Send {"type": "tool_call"}.'
    spans = [span({"type": "tool_call", "name": "find"}), span({"type": "text", "content": text})]
    path = save(tmp_path / "a.json", [{"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}])
    assert read(path) == [(f"{A}\n\n{B}\n\n{Q}", text, Q)]


def test_the_form_is_named_and_a_mapping_goes_before_it(tmp_path, capfd):
    path = save(tmp_path / "a.jsonl", [{"messages": [*ASKED, ANSWER]}])
    assert read(path, mapping={"context": "messages[0].content"}) == [(f"Be brief.\n\nHi\n\n{Q}", R, Q)]
    assert "read as chat messages" in capfd.readouterr().err
    assert "no context" in read(save(path, [{"messages": [ASKED[-1], ANSWER]}]))[0]


@pytest.mark.parametrize(
    "ending", [[], [CALL], [ANSWER, ASKED[-1]], [ANSWER, {"role": "assistant", "content": None}]]
)
def test_a_conversation_without_a_last_answer_is_not_checked(tmp_path, ending):
    assert (
        "does not end with an assistant's text"
        in read(save(tmp_path / "a", [{"messages": CHAT + ending}]))[0]
    )


@pytest.mark.parametrize(
    "row",
    [
        {
            "context": A,
            "question": [*ASKED, ANSWER],
            "response": json.dumps({"error": {"message": "Slow down"}}),
        },
        {"context": A, "response": {"message": "Internal Server Error"}},
        {"context": A, "question": [*ASKED, ANSWER], "response": []},
        {"inputs.context": A, "inputs.response": "The reference.", "outputs.response": None},
        LOGS["langfuse"] | {"output": json.dumps(["At", "8."])},
        LOGS["langfuse"] | {"output": "null"},
    ],
)
def test_nothing_stands_in_for_a_response_that_failed(tmp_path, row):
    assert read(save(tmp_path / "a.jsonl", [row]))[0].startswith("line 1: ")


def test_json_that_a_model_or_a_tool_wrote_stays_whole(tmp_path):
    record = {"name": "Ida", "role": "user", "text": "hi", "age": 7}
    answer = json.dumps({"answer": "8", "role": "ferry"})
    messages = [{"role": "tool", "content": record}, {"role": "assistant", "content": answer}]
    for row in {"messages": messages}, {"context": record, "response": answer}:
        assert read(save(tmp_path / "a.jsonl", [row])) == [(json.dumps(record), answer, None)]


def test_lettucedetects_files_and_any_spelling_of_a_split(tmp_path):
    row = {"prompt": A, "answer": R, "labels": [{"start": 3, "end": 4, "label": "conflict"}]}
    path = save(
        tmp_path / "a.jsonl", [row | {"split": s, "source_id": s} for s in ("dev", " Train", "TEST ")]
    )
    for number, split in enumerate(("validation", "train", "test"), 1):
        assert [(e.id, e.context, e.quotes) for e in load_examples(str(path), split)] == [
            (str(number), A, ["8"])
        ]


def test_a_source_holds_any_jmespath(tmp_path):
    docs = [{"n": 1, "ok": True, "text": A}, {"n": 2, "ok": True, "text": B}]
    path = save(tmp_path / "a.jsonl", [{"docs": docs, "reply": R, "spans": []}])
    (example,) = load_examples(f"{path}?context=docs[?ok&&n==`2`].text&response=reply")
    assert (example.context, example.response) == (B, R)


def test_a_file_that_is_rewritten_never_gives_a_mix(tmp_path, monkeypatch):
    path = save(tmp_path / "a.jsonl", [{"context": A, "response": R}])
    file = UserFile(path, FileOptions())
    save(path, [{"context": B, "response": R}])
    assert [record.row["context"] for record in file] == [A]
    monkeypatch.setattr("sopo.data.userfiles.table.held_rows", lambda row: save(path, []) and [row])
    with pytest.raises(InputError, match="rewritten"):
        UserFile(path, FileOptions())
