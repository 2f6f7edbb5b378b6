"""Where other tools keep a question, a response and its passages, as JMESPath. `messages.py` reads those."""

from collections.abc import Collection
from typing import Any

import jmespath

from sopo.core.files import Row

# An object with one of these keys is no table.
LOG_KEYS = {"messages", "conversationturns", "resourcespans", "runtype", "observations", "traceid"}
TRACERS = ("MLflow", "OpenTelemetry", "LangSmith", "Langfuse")  # these wrap even plain text in JSON

_OTEL = "attributes.\"gen_ai.{0}.messages\" || attributes[?key=='gen_ai.{0}.messages'].value.stringValue"
_ANSWERED = f"[?({_OTEL.format('output')}) && !contains(to_string({_OTEL.format('output')}), 'tool_call')]"
_SPAN = '(spans || data.spans)[?{}].[attributes."mlflow.span{}" || {}][]'
_ROOT = "!parent_span_id && !parent_id"
_FETCHES = 'contains(`["RETRIEVER", "TOOL", "\\"RETRIEVER\\"", "\\"TOOL\\""]`, {})'
_RUNS = "[child_runs, child_runs[].child_runs, child_runs[].child_runs[].child_runs][][]"

# By name: the keys that tell a form, with | between alternatives, and its paths. The first that fits is used.
FORMS: dict[str, dict[str, str]] = {
    "Bedrock": {
        "keys": "conversationTurns",
        "question": "conversationTurns[-1].[prompt || inputRecord.prompt]",
        "response": "conversationTurns[-1].output.text",
        "context": "conversationTurns[-1].output.[retrievedPassages || retrievedResults][]"
        ".retrievalResults[].content.text",
    },
    "Azure AI evaluation": {
        "keys": "inputs.query|inputs.question|inputs.context",
        "question": '"inputs.query" || "inputs.question"',
        "response": '"outputs.response" || "outputs.answer" || "inputs.response" || "inputs.answer"',
        "context": '"outputs.context" || "inputs.context"',
    },
    "MLflow traces": {
        "keys": "trace_id|request_id|info spans|data",
        "id": "trace_id || request_id || info.trace_id || info.request_id",
        "question": "request || data.request || " + _SPAN.format(_ROOT, "Inputs", "inputs"),
        "response": "response || data.response || " + _SPAN.format(_ROOT, "Outputs", "outputs"),
        "context": _SPAN.format(
            _FETCHES.format('attributes."mlflow.spanType" || span_type'), "Outputs", "outputs"
        ),
    },
    "OpenTelemetry GenAI spans": {
        "keys": "attributes spanId|span_id|context",
        "id": "spanId || span_id || context.span_id",
        "question": _OTEL.format("input"),
        "response": _OTEL.format("output"),
    },
    "LangSmith runs": {
        "keys": "run_type inputs outputs",
        "question": "inputs",
        "response": "outputs",
        "context": f"[({_RUNS})[?run_type=='retriever' || run_type=='tool'].outputs.[documents || output][], "
        "outputs.[context, documents, source_documents], inputs.context][]",
    },
    "Langfuse traces": {
        "keys": "observations output",
        "question": "input",
        "response": "output",
        "context": f"observations[?{_FETCHES.format('type')}].output",
    },
    "MTRAG turns": {
        "keys": "input contexts predictions",
        "id": "task_id",
        "response": "predictions",
        "context": "contexts[].text",
    },
    "LettuceDetect's data": {"keys": "prompt answer labels", "response": "answer", "context": "prompt"},
    "chat messages": {
        "keys": "messages|request|input|query",
        "question": "messages || request || input || query",
        "response": "not_null(response, choices, output, content, `[]`)",
    },
}
# Keys under which one record holds several rows, or none.
_HOLDERS = {
    "testRunData": "testRunData.testCases",  # DeepEval
    "resourceSpans": f"resourceSpans[].scopeSpans[].spans[] | {_ANSWERED}",
    "attributes": f"(spanId || span_id || context.span_id) && !response && ([@] | {_ANSWERED}) || null",
}


def find_form(keys: Collection[str]) -> tuple[str, dict[str, str]]:
    for name, form in FORMS.items():
        if all(any(key in keys for key in choice.split("|")) for choice in form["keys"].split()):
            return name, {"context": ""} | {field: path for field, path in form.items() if field != "keys"}
    return "", {}


def held_rows(row: Row) -> list[Any]:
    if isinstance(row.get("data"), dict) and "annotations" in row and "spans" not in row:  # Label Studio
        return [row | row["data"] | {"annotations": row["annotations"]}]
    found = next((jmespath.search(path, row) for key, path in _HOLDERS.items() if key in row), None)
    return found if isinstance(found, list) and all(isinstance(each, dict) for each in found) else [row]
