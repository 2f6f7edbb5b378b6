"""Each kind of export gives its question, its response and its passages."""

import json
import re
import shlex

import jmespath
import pyarrow
import pytest
from pyarrow import parquet

from sopo import InputError
from sopo.data.userfiles.forms import FORMS, HOLDERS
from sopo.data.userfiles.reader import UserFile
from sopo.data.userfiles.record import FileOptions
from sopo.detect.logs import Logs
from tests.data.test_conversations import said
from tests.data.test_userfiles import as_csv
from tests.support.examples import save

Q, A, B, R = "When does it leave?", "It leaves at 7.", "Bikes are free.", "The boat goes at 8."
ASKED, ANSWER = said("user", Q), said("assistant", R)
DOCUMENTS = [{"page_content": text, "metadata": {"answer": "8"}} for text in (A, B)]


def typed(value):
    """As OTLP writes a value."""
    if isinstance(value, list):
        return {"arrayValue": {"values": [typed(item) for item in value]}}
    if isinstance(value, dict):
        return {
            "kvlistValue": {"values": [{"key": key, "value": typed(each)} for key, each in value.items()]}
        }
    return {"stringValue": value}


def otlp(*attributes):
    """A web request, and under it a span for each set of attributes."""
    spans = [
        {"traceId": "t", "spanId": str(number), "attributes": typed(each)["kvlistValue"]["values"]}
        | ({"parentSpanId": "0"} if number else {})
        for number, each in enumerate([{"http.method": "POST"}, *attributes])
    ]
    return [{"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]} for span in spans]


def parts(role, text):
    return [{"role": role, "parts": [{"type": "text", "content": text}]}]


def run(name, parent, kind, inputs, outputs):
    row = {"id": name, "trace_id": "t", "parent_run_id": parent, "name": name, "run_type": kind}
    return row | {"inputs": inputs, "outputs": outputs}


def observation(name, parent, kind, given, output):
    row = {"id": name, "trace_id": "t", "parent_observation_id": parent, "name": name, "type": kind}
    return row | {"input": json.dumps(given), "output": json.dumps(output)}


def phoenix(name, parent, kind, **attributes):
    row = {
        "name": name,
        "span_kind": kind,
        "parent_id": parent,
        "context.span_id": name,
        "context.trace_id": "t",
    }
    names = [
        "input.value",
        "output.value",
        "retrieval.documents",
        "llm.input_messages",
        "llm.output_messages",
    ]
    return row | {f"attributes.{each}": attributes.get(each.replace(".", "_")) for each in names}


GENAI = {"gen_ai.input.messages": parts("user", Q), "gen_ai.output.messages": parts("assistant", R)}
NUMBERED = {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": Q}
NUMBERED |= {"gen_ai.completion.0.role": "assistant", "gen_ai.completion.0.content": R}
NUMBERED |= {"gen_ai.prompt.10.role": "tool", "gen_ai.prompt.10.content": B}
NUMBERED |= {"gen_ai.prompt.2.role": "tool", "gen_ai.prompt.2.content": A}
RETRIEVER = phoenix(
    "find", "root", "RETRIEVER", retrieval_documents=[{"document.content": t} for t in (A, B)]
)
PROMPTFOO = {"vars": {"query": Q, "context": [A, B]}, "response": {"output": R}, "prompt": {"raw": Q}}
GENERATIONS = {
    "generations": [[{"text": R, "message": {"lc": 1, "id": ["AIMessage"], "kwargs": {"content": R}}}]]
}
TURNS = [ASKED, ANSWER | {"toolsCalled": [{"name": "times", "output": A}], "retrievalContext": [B]}]

# These are also read as CSV and Parquet, where their values allow that.
TABLES = {
    "LangSmith's flat runs, in any order": [
        run("find", "root", "retriever", {"query": Q}, {"documents": DOCUMENTS}),
        run("root", None, "chain", {"user_question": Q}, {"answer": R}),
    ],
    "LangSmith's answer under an unknown name": [
        run("root", None, "chain", {"question": Q}, {"final": R, "route": "ferries"}),
        run("find", "root", "retriever", {"query": Q}, {"documents": DOCUMENTS}),
        run("write", "root", "llm", {"messages": [[{"type": "human", "content": Q}]]}, GENERATIONS),
    ],
    "LangSmith's generations": [
        run("root", None, "llm", {"messages": [[["system", A], ["system", B], ["human", Q]]]}, GENERATIONS)
    ],
    "LangSmith's experiment table": [
        {"inputs.question": Q, "outputs.answer": R, "outputs.contexts": [A, B], "reference.answer": "7"}
    ],
    "Langfuse's observations": [
        observation("root", "", "SPAN", {"args": [Q], "kwargs": {}}, R),
        observation("find", "root", "RETRIEVER", Q, [A, B]),
    ],
    "Phoenix's spans": [RETRIEVER, phoenix("root", None, "CHAIN", input_value=Q, output_value=R)],
    "Phoenix's spans under a web request": [
        phoenix("root", None, "UNKNOWN"),
        RETRIEVER,
        phoenix(
            "write",
            "root",
            "LLM",
            llm_input_messages=[{"message.role": "user", "message.content": Q}],
            llm_output_messages=[{"message.role": "assistant", "message.content": R}],
        ),
    ],
    "a row for each message": [
        {"thread_id": 1, "created_at": f"2030-01-0{day}", **message}
        for day, message in [(4, ANSWER), (1, ASKED), (2, said("tool", A)), (3, said("tool", B))]
    ],
    "a row for each passage": [
        {"query_id": 1, "query": Q, "passage": A, "generated_answer": R},
        {"query_id": 1, "query": Q, "passage": B, "generated_answer": None},
    ],
    "a row for each passage, which repeats the answer": [
        {"question": Q, "rank": rank, "context": text, "answer": R} for rank, text in enumerate((A, B))
    ],
    "printed documents": [
        {
            "question": Q,
            "contexts": f"[Document(metadata={{'text': \"text='8'\"}}, page_content={A!r}), "
            f"Document(page_content={B!r}, metadata={{'at': datetime.date(2030, 1, 1)}})]",
            "answer": R,
        }
    ],
    "printed nodes": [
        {
            "query": Q,
            "contexts": [f"NodeWithScore(node=TextNode(text={t!r}), score=1)" for t in (A, B)],
            "answer": R,
        }
    ],
    "messages beside plain columns": [{"messages": [ASKED], "contexts": [A, B], "response": R}],
    "MLflow's evaluation set": [
        {"request": Q, "response": R, "retrieved_context": [{"doc_uri": "a", "content": t} for t in (A, B)]}
    ],
    "plural names": [{"questions": Q, "contexts": [A, B], "true_answers": "7", "predicted_answers": R}],
    "records with ids": [
        {"query": Q, "response": R, "retrieved_context": [{"doc_id": 1, "text": text} for text in (A, B)]}
    ],
    "retrieved beside ideal": [{"query": Q, "response": R, "context": "Ideal.", "retrieved_docs": DOCUMENTS}],
    "ids beside the context": [{"query": Q, "response": R, "context": [A, B], "retrieved_docs": ["a.md"]}],
}
DOCUMENT_FILES = {
    "OTLP with structured messages": otlp(
        {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.documents": [{"id": "1", "content": A}]},
        {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.result": B},
        GENAI,
    ),
    "OTLP with a call that writes the search": otlp(
        GENAI | {"gen_ai.output.messages": parts("assistant", "ferry times")},
        {"openinference.span.kind": "RETRIEVER", "input.value": "ferry times"}
        | {f"retrieval.documents.{n}.document.content": text for n, text in enumerate((A, B))},
        GENAI,
    ),
    "OTLP with numbered attributes": otlp(NUMBERED),
    "Jaeger": [
        {
            "data": [
                {
                    "traceID": "t",
                    "spans": [{"spanID": "1", "tags": [{"key": k, "value": v} for k, v in NUMBERED.items()]}],
                }
            ]
        }
    ],
    "Langfuse's download": [
        {
            "trace": {"id": "t", "input": json.dumps(json.dumps({"messages": [ASKED]})), "output": R},
            "observations": [{"type": "TOOL", "name": "look", "output": text} for text in (A, B)],
        }
    ],
    "promptfoo": [{"evalId": "e", "results": {"prompts": [{"raw": "{{query}}"}], "results": [PROMPTFOO]}}],
    "promptfoo's lines": [
        PROMPTFOO | {"vars": {"query": Q}, "response": {"output": {"answer": R, "context": [A, B]}}}
    ],
    "DeepEval's chats": [{"testRunData": {"testCases": [], "conversationalTestCases": [{"turns": TURNS}]}}],
    "Bedrock's invocations": [
        {
            "schemaType": "ModelInvocationLog",
            "modelId": "m",
            "input": {
                "inputBodyJson": {
                    "system": [{"text": A}],
                    "messages": [
                        said("user", [{"text": Q}]),
                        said(
                            "assistant",
                            [{"text": "Let me see."}, {"toolUse": {"toolUseId": "1", "name": "f"}}],
                        ),
                        said("user", [{"toolResult": {"toolUseId": "1", "content": [{"text": B}]}}]),
                    ],
                }
            },
            "output": {"outputBodyJson": {"output": {"message": said("assistant", [{"text": R}])}}},
        }
    ],
    "Azure's citations": [
        {
            "messages": [
                ASKED,
                ANSWER | {"context": {"citations": [{"content": A}, {"content": B}], "intent": R}},
            ]
        }
    ],
    "ShareGPT": [
        {
            "conversations": [
                {"from": role, "value": text}
                for role, text in [("system", A), ("human", Q), ("observation", B), ("gpt", R)]
            ]
        }
    ],
    "a list of messages": [[said("system", A), ASKED, said("tool", B), ANSWER]],
}


def items_in(path, **mapping):
    return list(Logs([UserFile(path, FileOptions(mapping))]))


def assert_read(path):
    (example,) = (item.example for item in items_in(path))
    assert not isinstance(example, InputError), example
    passages = [passage for passage in example.passages if passage != Q]
    assert (passages, example.question, example.response) == ([A, B], Q, R), path.name


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_is_read_as_lines_as_cells_and_as_parquet(tmp_path, kind):
    rows = TABLES[kind]
    assert_read(save(tmp_path / "a.jsonl", rows))
    cells = [["" if value is None else str(value) for value in row.values()] for row in rows]
    (tmp_path / "a.csv").write_text(as_csv([rows[0], *cells]))
    assert_read(tmp_path / "a.csv")
    if "run_type" in rows[0]:  # LangSmith's own Parquet has these as JSON
        rows = [row | {name: json.dumps(row[name]) for name in ("inputs", "outputs")} for row in rows]
    parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet")
    assert_read(tmp_path / "a.parquet")


@pytest.mark.parametrize("kind", DOCUMENT_FILES)
def test_a_document_is_read(tmp_path, kind):
    (tmp_path / "a.json").write_text("\n".join(map(json.dumps, DOCUMENT_FILES[kind])))
    assert_read(tmp_path / "a.json")


def test_every_path_in_the_table_is_valid():
    paths = [*HOLDERS.values(), *(path for form in FORMS for path in (form.step, *form.paths.values()))]
    assert all(jmespath.compile(path) for path in paths if path)


def test_traces_whose_rows_are_mixed_keep_their_own_passages_and_failures(tmp_path):
    rows = [
        run("root", None, "chain", {"question": Q}, {"answer": R} if trace != "failed" else None)
        | {"trace_id": trace}
        for trace in ("a", "b", "failed")
    ]
    rows += [
        run("find", "root", "retriever", {}, {"documents": [trace]}) | {"trace_id": trace} for trace in "ba"
    ]
    first, second, failed = (item.example for item in items_in(save(tmp_path / "a.jsonl", rows)))
    assert (first.passages[0], second.passages[0], type(failed)) == ("a", "b", InputError)


@pytest.mark.parametrize(
    ("row", "needed"),
    [
        ({"input": "Tell me the times.", "output": R, "observations": ["o1"]}, "export the observations"),
        (run("root", None, "chain", {"question": "Tell me the times."}, {"answer": R}), "export every run"),
    ],
)
def test_an_export_without_its_steps_names_the_one_that_is_needed(tmp_path, row, needed):
    (item,) = items_in(save(tmp_path / "a.jsonl", [row]))
    assert needed in str(item.example)


def test_deepevals_chats_and_plain_cases_are_read_from_one_file(tmp_path):
    case = {"input": Q, "actualOutput": R, "retrievalContext": [A]}
    path = save(
        tmp_path / "a.json", [{"testCases": [case], "conversationalTestCases": [{"turns": TURNS * 2}]}]
    )
    assert [(item.turn, item.example.response) for item in items_in(path)] == [(None, R), (1, R), (2, R)]


def test_rows_of_passages_are_joined_only_within_one_request_and_answer(tmp_path):
    rows = [("When?", A, "Yes."), ("When?", B, "No."), ("Why?", B, "No."), ("Why?", A, "")]
    (tmp_path / "a.csv").write_text(as_csv([("question", "passage", "answer"), *rows]))
    *whole, failed = (item.example for item in items_in(tmp_path / "a.csv"))
    assert ([example.context for example in whole], type(failed)) == ([A, B, B], InputError)


@pytest.mark.parametrize(
    "row",
    [
        {"question": Q, "Found Text": f"{A}\n\n{B}", "bot reply": R, "gold": f"{R} {A} {B}"},
        {"question": Q, "search": {"hits": [{"body": text} for text in (A, B)]}, "llm": {"reply": R}},
    ],
)
def test_a_file_that_cannot_be_read_is_told_the_map_that_works(tmp_path, row):
    path = save(tmp_path / "a.jsonl", [row])
    with pytest.raises(InputError) as refusal:
        items_in(path)
    advice, columns = re.split("; use |. Its rows have ", str(refusal.value))[1:]
    assert all(f"`{name}`" in columns for name in row)
    (item,) = items_in(path, **dict(pair.split("=", 1) for pair in shlex.split(advice)[1::2]))
    assert (item.example.context, item.example.response) == (f"{A}\n\n{B}", R)
