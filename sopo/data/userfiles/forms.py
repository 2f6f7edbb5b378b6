"""Declares where other tools keep a question, a response and its passages.

To read another tool's export, add a `Form` to `FORMS`. If one record of it holds several rows, also add a
line to `HOLDERS`. Every path is JMESPath, and may lead to plain text or to chat messages.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sopo.core.files import JsonObject
from sopo.data.userfiles.cells import search

STEPS = "trace_steps"  # the column that holds a trace's steps once they are joined, the answering one first


@dataclass(frozen=True, kw_only=True)
class Form:
    name: str
    # A file has this form if it has all the columns of one of these entries, which spaces divide.
    keys: tuple[str, ...]
    # The paths to `id`, `question`, `response`, `context`, `system` and `conversation`, where it has them.
    paths: Mapping[str, str]
    # A trace's `context` is the list of its steps, each with a `name`, `kind`, `input` and `output`,
    # and with its `start` and `end` where they are logged.
    is_trace: bool = False
    # For an export with a row for each step: the path from a row to its step, which also has `id`, `trace`
    # and `parent`. The rows of a trace are joined before the other paths are followed.
    step: str = ""
    remedy: str = ""  # what to do about a row without passages

    def fits(self, columns: Collection[str]) -> bool:
        return _has_keys(columns, self.keys)


def _has_keys(columns: Collection[str], choices: Iterable[str]) -> bool:
    return any(all(key in columns for key in choice.split()) for choice in choices)


def _record(**paths: str) -> str:
    """Builds the path that makes a record with these fields."""
    return "{" + ", ".join(f"{name}: {path}" for name, path in paths.items()) + "}"


def _first(template: str, names: str) -> str:
    """Builds the path to the first of several `names` that has a value, even an empty one."""
    return "not_null(" + ", ".join(template.format(name) for name in names.split()) + ")"


def _under(parents: str, names: str) -> str:
    """Lists each of the `names` under each of the `parents`, as in `vars.query`."""
    return " ".join(f"{parent}.{name}" for parent in parents.split() for name in names.split())


_QUESTIONS = "query question input user_input conversation"
_RETRIEVED = "retrieved_contexts retrieval_context retrieved_docs contexts"
_CONTEXTS = f"{_RETRIEVED} context documents passages source_documents"
_DOTTED = {
    "question": _first('"inputs.{}"', _QUESTIONS),
    "context": _first('"{}"', _under("outputs inputs", _CONTEXTS)),
}
_MLFLOW_ROOT = "(spans || data.spans)[?!parent_span_id && !parent_id]"
_CHILD_RUNS = ", ".join("child_runs[]" + ".child_runs[]" * depth for depth in range(12))
_RUN = {
    "name": "name",
    "kind": "run_type",
    "input": "inputs",
    "output": "not_null(outputs.documents, outputs.output, outputs)",
    "start": "start_time || dotted_order",
    "end": "end_time",
}
_OBSERVATION = {
    "name": "name",
    "kind": "type",
    "input": "input",
    "output": "output",
    "start": "startTime || start_time",
    "end": "endTime || end_time",
}
_CHAT_COLUMNS = ("messages", "conversation", "conversations", "turns", "contents", "user_input")
# Gemini's `contents` and Ragas's `user_input` are transcripts only if they are lists.
_TRANSCRIPTS = "messages || conversation || conversations || turns || contents[*] || user_input[*]"

CHAT = Form(
    name="chat messages",
    keys=("request", "input", "query", *_CHAT_COLUMNS),
    paths={
        "question": f"messages || request || input || query || {_TRANSCRIPTS}",
        "response": "(choices && {choices: choices}) || (candidates && {candidates: candidates}) "
        f"|| content || {_TRANSCRIPTS}",
        "system": "system || instructions || system_prompt || systemInstruction || system_instruction",
    },
)
REPLIES = {"choices", "candidates", "content", *_CHAT_COLUMNS}  # of a chat's columns

# The first that fits is used.
FORMS = (
    Form(
        name="Bedrock evaluation",
        keys=("conversationTurns",),
        paths={
            "response": "conversationTurns[].["
            "{role: 'user', content: (prompt || inputRecord.prompt).content[].text | [-1]}, "
            "{role: 'assistant', content: output.text, "
            "context: output.[retrievedPassages || retrievedResults][].retrievalResults[].content.text}][]",
        },
    ),
    Form(
        name="Bedrock invocation logs",
        keys=("schemaType modelId input",),
        paths={"id": "requestId", "question": "input.inputBodyJson", "response": "output.outputBodyJson"},
    ),
    Form(
        name="answers of a Bedrock knowledge base",
        keys=("output citations sessionId",),
        paths={
            "question": "input.text || input || question || query",
            "response": "output.text",
            "context": "citations[].retrievedReferences[].content.text",
        },
    ),
    Form(
        name="an evaluation table of Azure AI or LangSmith",
        keys=("outputs.response", "outputs.answer", "outputs.output"),
        paths=_DOTTED | {"response": _first('"outputs.{}"', "response answer output")},
    ),
    Form(
        name="Azure AI evaluation",
        keys=("inputs.response", "inputs.answer", "inputs.conversation"),
        paths=_DOTTED | {"response": '"inputs.response" || "inputs.answer" || "inputs.conversation"'},
    ),
    Form(
        name="promptfoo results",
        keys=("vars response", "testCase response"),
        paths={
            "question": _first("{}", _under("vars testCase.vars", _QUESTIONS)),
            "response": "response.output.answer || response.output",
            # A provider's `metadata.context` may be anything, so it counts only where nothing else does.
            "context": _first(
                "{}",
                f"{_under('response.output', _CONTEXTS)} {_under('response.metadata', _RETRIEVED)} "
                f"{_under('vars testCase.vars', _CONTEXTS)} response.metadata.context",
            ),
        },
    ),
    Form(
        name="MLflow traces",
        keys=("trace_id spans", "request_id spans", "info data"),
        is_trace=True,
        paths={
            "id": "trace_id || request_id || info.trace_id || info.request_id",
            "conversation": '(trace_metadata || info.trace_metadata)."mlflow.trace.session"',
            "question": "request || data.request || "
            f'{_MLFLOW_ROOT}.[attributes."mlflow.spanInputs" || inputs][]',
            "response": "response || data.response || "
            f'{_MLFLOW_ROOT}.[attributes."mlflow.spanOutputs" || outputs][]',
            "context": "(spans || data.spans)[]."
            + _record(
                name="name",
                kind='attributes."mlflow.spanType" || span_type',
                input='attributes."mlflow.spanInputs" || inputs',
                output='attributes."mlflow.spanOutputs" || outputs',
                start="start_time_unix_nano || start_time_ns || start_time",
                end="end_time_unix_nano || end_time_ns || end_time",
            ),
        },
        remedy="export the traces with their spans",
    ),
    Form(
        name="OpenTelemetry spans",  # with the attributes of GenAI, OpenInference (Phoenix) or OpenLLMetry
        keys=(
            *("attributes spanId", "attributes span_id", "attributes context", "tags spanID"),
            *("context.span_id", "context.trace_id"),
        ),
        is_trace=True,
        step=_record(
            id="spanId || spanID || span_id || context.span_id",
            trace="traceId || traceID || trace_id || context.trace_id",
            parent="parentSpanId || parent_span_id || parent_id || references[0].spanID",
            start="startTimeUnixNano || start_time || startTime",
            end="endTimeUnixNano || end_time",
            name="attributes.gen_ai.tool.name || attributes.tool.name || name || operationName",
            kind="attributes.openinference.span.kind || attributes.gen_ai.operation.name "
            "|| ((attributes.gen_ai.completion || attributes.gen_ai.output.messages) && 'llm') "
            "|| attributes.traceloop.span.kind || span_kind",
            input="attributes.llm.input_messages || attributes.gen_ai.input.messages "
            "|| attributes.gen_ai.prompt || attributes.input.value || attributes.traceloop.entity.input "
            "|| attributes.gen_ai.tool.call.arguments || attributes.gen_ai.retrieval.query.text",
            output="attributes.retrieval.documents[].content || attributes.llm.output_messages "
            "|| attributes.gen_ai.output.messages || attributes.gen_ai.completion || attributes.output.value "
            "|| attributes.traceloop.entity.output || attributes.gen_ai.tool.call.result "
            "|| attributes.gen_ai.retrieval.documents",
            system="attributes.gen_ai.system_instructions",
            conversation="attributes.gen_ai.conversation.id || attributes.session.id",
        ),
        paths={
            "id": f"{STEPS}[0].id",
            "conversation": f"{STEPS}[0].conversation",
            "system": f"{STEPS}[0].system",
            "question": f"{STEPS}[0].input",
            "response": f"{STEPS}[0].output",
            "context": STEPS,
        },
        remedy="export every span of each trace, with its content",
    ),
    Form(
        name="LangSmith runs",
        keys=("run_type inputs",),
        is_trace=True,
        step="!child_runs && " + _record(id="id", trace="trace_id", parent="parent_run_id", **_RUN),
        paths={
            "conversation": _first("extra.metadata.{}", "thread_id session_id conversation_id"),
            "question": "inputs",
            "response": "outputs",
            "context": f"{STEPS} || [{_CHILD_RUNS}][].{_record(**_RUN)}",
        },
        remedy="export every run of each trace, and not only the root runs",
    ),
    Form(
        name="Langfuse observations",
        keys=("traceId type startTime", "traceId parentObservationId", "trace_id parent_observation_id"),
        is_trace=True,
        step=_record(
            id="id",
            trace="traceId || trace_id",
            parent="parentObservationId || parent_observation_id",
            conversation="sessionId || session_id",
            **_OBSERVATION,
        ),
        paths={
            "conversation": f"{STEPS}[0].conversation",
            "question": "input",
            "response": "output",
            "context": STEPS,
        },
        remedy="export every observation of each trace, with its input and output",
    ),
    Form(
        name="Langfuse traces",
        keys=("observations output", "observations trace", "input output bookmarked"),
        is_trace=True,
        paths={
            "id": "id || trace.id",
            "conversation": "sessionId || session_id || trace.sessionId",
            "question": "input || trace.input",
            "response": "output || trace.output",
            "context": f"observations[].{_record(**_OBSERVATION)}",
        },
        remedy="export the observations, since a list of traces holds only their ids",
    ),
    Form(
        name="MTRAG turns",
        keys=("input contexts predictions",),
        paths={
            "id": "task_id",
            "response": "predictions && {choices: predictions[].{role: 'assistant', content: text}}",
            "context": "contexts[].text",
        },
    ),
    Form(
        name="LettuceDetect's data",
        keys=("prompt answer labels",),
        paths={"response": "answer", "context": "prompt"},
    ),
    CHAT,
)

# For a record that has these keys, the path to the rows that it holds.
HOLDERS = {
    "testRunData": "testRunData.[testCases, conversationalTestCases][]",  # DeepEval
    "results": "results.results",  # promptfoo
    "resourceSpans": "resourceSpans[].[scopeSpans || instrumentationLibrarySpans][][].spans[]",  # OTLP
    "batches": "batches[].[scopeSpans || instrumentationLibrarySpans][][].spans[]",  # Tempo
    "traceID spans": "spans",  # Jaeger
}


def find_form(columns: Collection[str]) -> Form | None:
    return next((form for form in FORMS if form.fits(columns)), None)


def rows_inside(record: JsonObject) -> list[JsonObject] | None:
    """Returns the rows of a record that holds several, or None."""
    for keys, path in HOLDERS.items():
        found: Any = search(path, record) if _has_keys(record, [keys]) else None
        if found and isinstance(found, list) and all(isinstance(each, dict) for each in found):
            return list(found)
    return None


def held_rows(record: JsonObject) -> list[JsonObject]:
    """Returns the rows that a record holds, which for most is the record itself."""
    is_task = isinstance(record.get("data"), dict) and "annotations" in record and "spans" not in record
    if is_task:  # Label Studio keeps a row's columns under `data`
        return [record | record["data"] | {"annotations": record["annotations"]}]
    return rows_inside(record) or [record]
