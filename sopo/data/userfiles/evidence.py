"""Which results of tools and traced steps are evidence. The model's own answer never is."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from sopo.core.files import Row
from sopo.data.userfiles.cells import strings_in
from sopo.data.userfiles.columns import plain
from sopo.data.userfiles.messages import DOCUMENTS, Turn, is_envelope, turns

# The plain names of tools by which an agent hands in its answer.
_ANSWERING = re.compile(
    r"(submit|give|send|return|provide|generate|write)?(final)?(answer|response|reply|respond)(tool|touser)?"
    r"|finish|finalresult|finaloutput"
)
_MODEL_CALLS = ("generation", "llm", "chatmodel")  # as kinds of step
_CHAIN = re.compile(r"chain|agent|generat|llm|chat|qa\b|answer", re.IGNORECASE)  # in a step's kind or name


def tool_results(conversation: Sequence[Turn], answers: Sequence[str]) -> Iterator[str]:
    """The results in a conversation, without those that only hand back what the model wrote."""
    written: set[str] = set()
    is_answering = False
    for turn in conversation:
        if turn.role == "call":
            written.update(strings_in(turn.call))
            is_answering = any(_ANSWERING.fullmatch(plain(name)) for name in _names(turn.call))
        elif turn.role in ("user", "assistant"):
            is_answering = False
        elif turn.role == "tool" and not (is_answering or _is_echo(turn.text, written, answers)):
            yield turn.text


def traced_passages(steps: Sequence[Row], answers: Sequence[str]) -> list[str]:
    """The evidence in a trace's steps, each of which has a `name`, `kind`, `input` and `output`."""
    found = [text for step in steps for text in _step_results(step, answers)]
    prompts = [text for step in steps for text in _system_messages(step, answers)]
    # A prompt that holds a retrieved passage is only their template.
    told = [prompt for prompt in prompts if not any(text in prompt for text in found)]
    return list(dict.fromkeys([*told, *found]))


def _system_messages(step: Row, answers: Sequence[str]) -> list[str]:
    """Those of the model's call that wrote the answer. A later call, such as a judge's, may quote it."""
    is_model = plain(str(step["kind"])) in _MODEL_CALLS
    if not is_model or set(map(str.strip, answers)).isdisjoint(strings_in(step["output"])):
        return []
    return [turn.text for turn in turns(step["input"], "user") if turn.role == "system"]


def _step_results(step: Row, answers: Sequence[str]) -> Iterator[str]:
    name, kind, output = str(step["name"]), plain(str(step["kind"])), step["output"]
    if kind == "retriever":
        return tool_results(list(turns(output, "tool")), [])
    if kind != "tool" and "etriev" not in name.lower():
        return iter(())
    is_chain = kind != "tool" and _CHAIN.search(f"{kind} {name}")
    is_list = isinstance(output, list) and not is_envelope(output)
    if not is_list and (is_chain or _gives_answer(output, answers)):
        output = [output.get(key) for key in DOCUMENTS] if isinstance(output, dict) else None
    call = Turn("call", call={"name": name, "arguments": step["input"] if kind == "tool" else None})
    return tool_results([call, *turns(output, "tool")], answers)


def _gives_answer(output: Any, answers: Sequence[str]) -> bool:
    """Whether a step's output is an answer, or has one as a field. A list of passages may hold a copy."""
    fields = output.values() if isinstance(output, dict) else [output]
    texts = set(strings_in([each for each in fields if not isinstance(each, list) or is_envelope(each)]))
    return any(answer.strip() in texts for answer in answers)


def _is_echo(result: str, written: set[str], answers: Sequence[str]) -> bool:
    """Whether the result repeats an answer that the model sent to a tool, or is itself a sent part of one."""
    texts = list(strings_in(result))
    for answer in map(str.strip, answers):
        if answer in written and any(answer in text for text in texts):
            return True
        if result.strip() in written and result.strip() in answer:
            return True
    return False


def _names(call: Any) -> Iterator[str]:
    """The names of the tools that were called."""
    for each in call if isinstance(call, list) else [call]:
        if isinstance(each, dict):
            yield str(each.get("name"))
            yield from _names(each.get("function"))
