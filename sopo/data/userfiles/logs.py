"""Where other tools keep a question, a response and its passages, as JMESPath. `messages.py` reads those."""

from collections.abc import Collection

import jmespath

from sopo.core.files import Row

CHAT = "chat messages"
TRACERS = ("MLflow", "OpenTelemetry", "LangSmith", "Langfuse")  # these wrap even plain text in JSON

_OTEL = "attributes.\"gen_ai.{0}.messages\" || attributes[?key=='gen_ai.{0}.messages'].value.stringValue"
_ANSWERS = """key=='gen_ai.output.messages' && !contains(to_string(value.stringValue), '"tool_call"')"""
_SPAN = '(spans || data.spans)[?{}].[attributes."mlflow.span{}" || {}][]'
_ROOT = "!parent_span_id && !parent_id"
_FETCHES = "contains(to_string({0}), 'RETRIEVER') || contains(to_string({0}), 'TOOL')"
_MLFLOW_TYPE = 'attributes."mlflow.spanType" || span_type'
_RUNS = ", ".join("child_runs[]" + ".child_runs[]" * depth for depth in range(12))
_AZURE = {
    "question": '"inputs.query" || "inputs.question"',
    "context": 'not_null("outputs.context", "inputs.context")',
}

# The first that fits is used. A row must have all the `keys` of one choice, and commas divide the choices.
FORMS: dict[str, dict[str, str]] = {
    "Bedrock": {
        "keys": "conversationTurns",
        "question": "conversationTurns[-1].[prompt || inputRecord.prompt][].content[].text | [-1]",
        "response": "conversationTurns[-1].output.text",
        "context": "conversationTurns[-1].output.[retrievedPassages || retrievedResults][]"
        ".retrievalResults[].content.text",
    },
    "Azure AI evaluation of a target": _AZURE
    | {"keys": "outputs.response, outputs.answer", "response": '"outputs.response" || "outputs.answer"'},
    "Azure AI evaluation": _AZURE
    | {
        "keys": "inputs.response, inputs.answer, inputs.conversation",
        "response": '"inputs.response" || "inputs.answer" || "inputs.conversation"',
    },
    "MLflow traces": {
        "keys": "trace_id spans, request_id spans, info data",
        "id": "trace_id || request_id || info.trace_id || info.request_id",
        "question": "request || data.request || " + _SPAN.format(_ROOT, "Inputs", "inputs"),
        "response": "response || data.response || " + _SPAN.format(_ROOT, "Outputs", "outputs"),
        "context": _SPAN.format(_FETCHES.format(_MLFLOW_TYPE), "Outputs", "outputs"),
    },
    "OpenTelemetry GenAI spans": {
        "keys": "attributes spanId, attributes span_id, attributes context",
        "id": "spanId || span_id || context.span_id",
        "question": _OTEL.format("input"),
        "response": _OTEL.format("output"),
    },
    "LangSmith runs": {
        "keys": "run_type inputs outputs",
        "question": "inputs",
        "response": "outputs",
        "context": f"[[{_RUNS}][] | [?run_type=='retriever' || run_type=='tool']"
        ".outputs.[documents || output || @], "
        "outputs.[context, documents, source_documents], inputs.context][]",
    },
    "Langfuse traces": {
        "keys": "observations output",
        "question": "input",
        "response": "output",
        "context": f"observations[?{_FETCHES.format('type')} || contains(to_string(name), 'etriev')].output",
    },
    "MTRAG turns": {
        "keys": "input contexts predictions",
        "id": "task_id",
        "response": "predictions[0].text",
        "context": "contexts[].text",
    },
    "LettuceDetect's data": {"keys": "prompt answer labels", "response": "answer", "context": "prompt"},
    CHAT: {
        "keys": "messages, request, input, query, conversation",
        "question": "messages || request || input || query",
        "response": "choices || content || messages || conversation",
    },
}
# Keys under which one record holds several rows.
HOLDERS = {
    "testRunData": "testRunData.testCases",  # DeepEval
    "resourceSpans": f"resourceSpans[].scopeSpans[].spans[] | [?attributes[?{_ANSWERS}]]",
}


def find_form(keys: Collection[str]) -> tuple[str, dict[str, str]]:
    for name, form in FORMS.items():
        if any(all(key in keys for key in choice.split()) for choice in form["keys"].split(",")):
            return name, {"context": ""} | {field: path for field, path in form.items() if field != "keys"}
    return "", {}


def held_rows(row: Row) -> list[Row]:
    if isinstance(row.get("data"), dict) and "annotations" in row and "spans" not in row:  # Label Studio
        return [row | row["data"] | {"annotations": row["annotations"]}]
    found = next((jmespath.search(path, row) for key, path in HOLDERS.items() if key in row), None)
    return found if isinstance(found, list) and all(isinstance(each, dict) for each in found) else [row]
