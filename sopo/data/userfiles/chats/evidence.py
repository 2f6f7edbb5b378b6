"""Decides which messages and results of tools are evidence. The model's own answer never is."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from sopo.core.errors import InputError
from sopo.core.files import JsonObject
from sopo.core.reasoning import answer_start
from sopo.data.userfiles.cells import decode_cell, plain, strings_in
from sopo.data.userfiles.chats.messages import Message

# The plain names of tools by which an agent hands in its answer.
_ANSWERING = re.compile(
    r"(submit|give|send|return|provide|generate|write)?(final)?(answer|response|reply|respond)(tool|touser)?"
    r"|finish|finalresult|finaloutput"
)
LOOKS_UP = re.compile(r"retriev|search|look_?up|find|fetch|query|faq|^get|^read", re.IGNORECASE)  # in a name
FEW_WORDS = 3  # as in a name that is looked up, or in a receipt such as "Message sent:"
_SENTENCE_BREAK = re.compile(r"(?<=[.?!:])\s+|(?<=[\n\u3002\uff1f\uff01])")
QUESTION_MARKS = ("?", "\uff1f")
_INSTRUCTION = re.compile(
    r"\W*(you(.re| are| must| should| will| help)|your (task|job|role)|be|act|answer|respond|reply|use|keep"
    r"|cite|say|always|never|only|do not|don.t|please|if you)\b",
    re.IGNORECASE,
)
_COURTESY = re.compile(
    r"\W*(hi|hello|hey|welcome|good (morning|afternoon|evening|day)|thanks|thank you|you(.re| are) welcome"
    r"|(good)?bye|(nice|glad|happy) to|sure|of course|no problem|ok(ay)?)(\W+\w+){0,4}\W*",
    re.IGNORECASE,
)
# How a prompt shows that passages were pasted into it.
PASTED = re.compile(
    r"(^|\n|[.!?] )[#* ]*(context|passages?|documents?|sources)( \d+)?\**(:|\n)|<(context|documents?)\b",
    re.IGNORECASE,
)
# A lead-in's clause has any number of opening words, and then at most says what the assistant will do.
_OPENING_WORDS = re.compile(
    r"(\W*\b((good|great) question|sure( thing)?|of course|certainly|absolutely|ok(ay)?|al(l )?right|great"
    r"|perfect|got it|understood|no problem|hi|hello|now|first|next|then|so|and|please|just|hmm"
    r"|(to|for) (answer|help|find|get|give|do|check|be sure|make sure|that)\b[^,]*,)(?!\w))*\W*",
    re.IGNORECASE,
)
_ANNOUNCEMENT = re.compile(
    r"(let (me|us)|let.s|allow me|(i|we)(.ll| will| shall| need| should| have to| want to|.d like)"
    r"|i(.m| am) (going to|now)|i can (\w+ly )?(help|assist|check|look|find|search|do)"
    r"|(i(.m| am|.d be| would be) )?(happy|glad) to (help|assist|check|look)"
    r"|(i(.m| am) )?(check|search|look|fetch|retriev|query|call|runn|pull|gett|work|calculat)ing"
    r"|(one|a) (moment|second|sec|minute)|give me|hold on|hang on|bear with|wait"
    r"|(thanks|thank you|(i(.m| am) )?sorry|i apologi[sz]e|i understand|i see)( (to|for|about) [^,]*)?\W*$)"
    r"(?!\w)",
    re.IGNORECASE,
)
_CLAUSE_BREAK = re.compile(
    r"[;\u2013\u2014]| - |\b(?:but|(?:al)?though|because|since)\b|, (?=(?:and )?(?:it|they|which|i|let)\b)",
    re.IGNORECASE,
)
_FIGURE = re.compile(r"\d+(?:[.,:]\d+)*")


class UnclearEvidence(InputError):
    """The log does not tell whether a text was found or written. The reader adds the row's place."""


def is_answering(name: str) -> bool:
    """Tells whether a tool's name shows that it only hands in the model's answer."""
    return bool(_ANSWERING.fullmatch(plain(name)))


def has_figures(text: str) -> bool:
    return any(map(str.isdigit, text))


def is_instruction(text: str) -> bool:
    """Tells whether each sentence of a system message only tells the model how to behave."""
    return all(map(_INSTRUCTION.match, _sentences(text))) and not has_figures(text)


def is_only_question(text: str) -> bool:
    """Tells whether a user's message is one question, and so holds no passage."""
    return len(_sentences(text)) == 1 and text.rstrip().endswith(QUESTION_MARKS)


def is_small_talk(response: str) -> bool:
    """Tells whether a response holds only greetings, thanks and questions, which need no passages."""
    claims = (each for each in _sentences(response) if not each.endswith(QUESTION_MARKS))
    return all(map(_COURTESY.fullmatch, claims)) and not has_figures(response)


def is_lead_in(text: str, seen: Sequence[Message]) -> bool:
    """Tells whether the words before a call only announce it. They may repeat figures that were `seen`."""
    text = text[answer_start(text) :]
    given = (each.text for each in seen if each.role in ("user", "system", "tool"))
    figures = set(_FIGURE.findall(text))
    if figures and not figures.issubset(_FIGURE.findall(" ".join(given))):
        return False
    statements = (_without_opening(each) for each in _sentences(text) if not each.endswith(QUESTION_MARKS))
    clauses = (_without_opening(clause) for each in statements for clause in _CLAUSE_BREAK.split(each))
    return all(not clause or _ANNOUNCEMENT.match(clause) for clause in clauses)


def _without_opening(clause: str) -> str:
    return _OPENING_WORDS.sub("", clause, count=1)


def _sentences(text: str) -> list[str]:
    return [sentence.strip() for sentence in _SENTENCE_BREAK.split(text) if sentence.strip()]


def tool_results(messages: Sequence[Message], answers: Sequence[str]) -> Iterator[str]:
    """Yields the results among some messages, empty ones too, but none that hands back the model's words."""
    written: set[str] = set()
    calls: list[JsonObject] = []
    for role, same in groupby(messages, lambda message: message.role):
        group = list(same)
        if role == "call":
            calls = [call for message in group for call in _calls(message.call)]
            written.update(strings_in([message.call for message in group]))
        elif role == "tool":
            results = [message for message in group if message.call is not None]
            for place, result in enumerate(results):
                name = _tool_name(result, calls, place if len(results) == len(calls) else None)
                if not is_answering(name):
                    yield from without_echo(result.text, name, written, answers)
            yield from documents_in(group)
        elif role in ("user", "assistant"):
            calls = []


def documents_in(messages: Sequence[Message]) -> list[str]:
    """Returns the passages that are attached to a message, rather than given by a tool."""
    return [message.text for message in messages if message.role == "tool" and message.call is None]


def _calls(logged: Any) -> Iterator[JsonObject]:
    """Yields the `id` and `name` of each call."""
    for call in logged if isinstance(logged, list) else [logged]:
        if isinstance(call, dict):
            named = call["function"] if isinstance(call.get("function"), dict) else call
            call_id = (
                call.get("call_id") or call.get("tool_call_id") or call.get("toolUseId") or call.get("id")
            )
            yield {"id": call_id, "name": str(named.get("name") or "")}


def _tool_name(result: Message, calls: Sequence[JsonObject], place: int | None) -> str:
    """Finds the tool that gave a result, by its name, its call's id, or else its `place` among the calls."""
    if result.call["name"]:
        return str(result.call["name"])
    possible = [call for call in calls if call["id"] and call["id"] == result.call["id"]]
    if not possible:
        possible = list(calls) if place is None else [calls[place]]
    names = [str(call["name"]) for call in possible]
    if len(set(map(is_answering, names))) > 1:
        shown = "` or `".join(names)
        raise UnclearEvidence(f"a result has no call's id, and could be that of `{shown:.80}`")
    return names[0] if names else ""


def without_echo(result: str, name: str, written: set[str], answers: Sequence[str]) -> list[str]:
    """Returns a result without any answer that it repeats from what the model has `written` to tools."""
    if result.strip() and result.strip() in written and any(result.strip() in answer for answer in answers):
        return []
    sent = [answer for answer in map(str.strip, answers) if answer and answer in written]
    if not sent:
        return [result]
    texts = list(strings_in(result))
    echo = next((answer for answer in sent if any(answer in text for text in texts)), None)
    if echo is None or (LOOKS_UP.search(name) and len(echo.split()) <= FEW_WORDS):
        return [result]
    record = decode_cell(result)
    if isinstance(record, dict):
        rest = {key: field for key, field in record.items() if echo not in strings_in(field)}
        if not any(echo in text for text in strings_in(rest)):
            return [json.dumps(rest, ensure_ascii=False)] if rest else []
    if len(" ".join(texts).replace(echo, "").split()) <= FEW_WORDS:
        return []
    raise UnclearEvidence(f"the result of `{name or 'a tool':.40}` repeats the answer, which the model sent")
