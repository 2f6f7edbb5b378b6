"""Where other tools keep a question, a response and its passages, as JMESPath. `messages.py` reads those."""

from collections.abc import Collection

import jmespath

from sopo.core.errors import InputError
from sopo.core.files import JsonObject

CHAT = "chat messages"
TRACERS = ("MLflow", "OpenTelemetry", "LangSmith", "Langfuse")  # these wrap even plain text in JSON
REPLIES = {"choices", "content", "messages", "conversation"}  # where a chat log may have its response

_OTEL = "attributes.\"gen_ai.{0}.messages\" || attributes[?key=='gen_ai.{0}.messages'].value.stringValue"
_ANSWERS = """key=='gen_ai.output.messages' && !contains(to_string(value.stringValue), '"tool_call"')"""
_SPAN = '(spans || data.spans)[?{}].[attributes."mlflow.span{}" || {}][]'
_ROOT = "!parent_span_id && !parent_id"
_MLFLOW_STEPS = (
    '(spans || data.spans)[].{name: name, kind: attributes."mlflow.spanType" || span_type, '
    'input: attributes."mlflow.spanInputs" || inputs, output: attributes."mlflow.spanOutputs" || outputs}'
)
_RUNS = ", ".join("child_runs[]" + ".child_runs[]" * depth for depth in range(12))
_AZURE = {
    "question": '"inputs.query" || "inputs.question"',
    "context": 'not_null("outputs.context", "inputs.context")',
}

# The first that fits is used. A row must have all the `keys` of one choice, and commas divide the choices.
# A tracer's context is the list of its steps, of which `traces.py` takes the retrievers and tools.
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
        "context": _MLFLOW_STEPS,
    },
    "OpenTelemetry GenAI spans": {
        "keys": "attributes spanId, attributes span_id, attributes context",
        "id": "spanId || span_id || context.span_id",
        "question": _OTEL.format("input"),
        "response": _OTEL.format("output"),
        "system": _OTEL.replace("{0}.messages", "system_instructions"),
    },
    "LangSmith runs": {
        "keys": "run_type inputs outputs",
        "question": "inputs",
        "response": "outputs",
        "context": f"[{_RUNS}][]"
        ".{name: name, kind: run_type, input: inputs, "
        "output: outputs.documents || outputs.output || outputs}",
    },
    "Langfuse traces": {
        "keys": "observations output",
        "question": "input",
        "response": "output",
        "context": "observations[].{name: name, kind: type, input: input, output: output}",
    },
    "MTRAG turns": {
        "keys": "input contexts predictions",
        "id": "task_id",
        "response": "predictions[].{role: 'assistant', content: text}",
        "context": "contexts[].text",
    },
    "LettuceDetect's data": {"keys": "prompt answer labels", "response": "answer", "context": "prompt"},
    CHAT: {
        "keys": "messages, request, input, query, conversation",
        "question": "messages || request || input || query || conversation",
        "response": "choices || content || messages || conversation",
        "system": "system || instructions || system_prompt",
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


def held_rows(row: JsonObject, place: str) -> list[JsonObject]:
    """The rows that a record holds, which for most is the record itself."""
    if jmespath.search("testRunData.conversationalTestCases", row) if "testRunData" in row else None:
        raise InputError(f"{place}: its `conversationalTestCases` cannot be read; give them as chat messages")
    if isinstance(row.get("data"), dict) and "annotations" in row and "spans" not in row:  # Label Studio
        return [row | row["data"] | {"annotations": row["annotations"]}]
    try:
        found = next((jmespath.search(path, row) for key, path in HOLDERS.items() if key in row), None)
    except (ValueError, TypeError, RecursionError):  # the record has another form
        found = None
    return found if isinstance(found, list) and all(isinstance(each, dict) for each in found) else [row]
