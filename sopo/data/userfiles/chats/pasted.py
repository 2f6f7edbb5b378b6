"""Reads the earlier turns of a chat that an app pasted into a prompt, or keeps in a column of their own."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from sopo.data.userfiles.cells import printed_messages
from sopo.data.userfiles.chats.evidence import FEW_WORDS, PASTED, QUESTION_MARKS
from sopo.data.userfiles.chats.messages import Message, is_envelope, read_messages

# The lines that open the messages of a dialogue which is written as one text.
_SPEAKER = re.compile(
    r"^[*#> -]*+(human|user|customer|(?P<assistant>ai|assistant))\**:", re.IGNORECASE | re.MULTILINE
)
# The words around a dialogue by which a prompt shows what the dialogue is for.
_ASKS_FOR_SUMMARY = re.compile(
    r"\b(summari[sz]e|recap|sum up|(a|short|brief) summary of|translate)\b[^.\n]{0,40}"
    r"\b(conversation|chat|dialog(ue)?|transcript|call|exchange)\b",
    re.IGNORECASE,
)
_NAMES_HISTORY = re.compile(
    r"history|memory|so far|\b(current|previous|prior|earlier|recent|our) (conversation|chat|messages|turns)",
    re.IGNORECASE,
)
_NAMES_DOCUMENT = re.compile(r"\btranscripts?\b", re.IGNORECASE)
_LABELS_QUESTION = re.compile(
    r"^[*# ]*(\w+[ -]){0,2}(question|query|input)\**:", re.IGNORECASE | re.MULTILINE
)
# The keys of a record that holds one question and its answer.
_PAIRS = (
    *(("human", "ai"), ("user", "assistant"), ("user", "bot")),
    *(("question", "answer"), ("input", "output"), ("inputs", "outputs")),
)


def without_own_words(message: Message, own_words: Sequence[str]) -> Message:
    """Removes from a user's or system message the assistant's earlier answers, and any pasted history's."""
    if message.role not in ("user", "system"):
        return message
    text = message.text
    for words in own_words:
        if words in text and len(words.split()) > FEW_WORDS:
            text = text.replace(words, "")
    lines = list(_SPEAKER.finditer(text))
    if lines and _is_history(text, lines, message.role):
        text = _without_replies(text, lines)
    return message._replace(text=text)


def _is_history(text: str, lines: Sequence[re.Match[str]], role: str) -> bool:
    """Tells whether the dialogue in a message is the chat's own past, and not a document to work on."""
    last, end = lines[-1], _dialogue_end(text, lines)
    before, after = text[: lines[0].start()], text[end:]
    around = f"{before}\n{after}"
    heading = before.rstrip().rpartition("\n")[2]
    if last["assistant"] and not text[last.end() :].strip():  # the model is to write the next line
        return True
    if _ASKS_FOR_SUMMARY.search(around):
        return False
    if _NAMES_HISTORY.search(heading):
        return True
    if _NAMES_DOCUMENT.search(heading) or PASTED.search(heading):
        return False
    is_template = bool(PASTED.search(around) or _LABELS_QUESTION.search(around))
    ends_in_question = not last["assistant"] and not after.strip() and text.rstrip().endswith(QUESTION_MARKS)
    return role == "system" or is_template or ends_in_question


def _dialogue_end(text: str, lines: Sequence[re.Match[str]]) -> int:
    """Returns where the last message of a dialogue ends, which is at a blank line."""
    return (text + "\n\n").index("\n\n", lines[-1].end())


def _without_replies(text: str, lines: Sequence[re.Match[str]]) -> str:
    """Removes each reply that follows another line of the dialogue."""
    ends = [*(line.start() for line in lines[1:]), _dialogue_end(text, lines)]
    kept, start = [], 0
    for line, end in zip(lines[1:], ends[1:], strict=True):
        if line["assistant"]:
            kept.append(text[start : line.start()])
            start = end
    return "".join([*kept, text[start:]])


def read_history(history: Any) -> Iterator[Message]:
    """Yields the messages of a column such as LangChain's `chat_history`, but no text without a speaker."""
    for item in history if isinstance(history, list | tuple) else [history]:
        if isinstance(item, str):
            yield from read_messages(printed_messages(item) or _dialogue(item), "user")
        elif isinstance(item, list | tuple) and len(item) == 2:
            if item[0] in ("system", "user", "human", "assistant", "ai"):
                yield from read_messages(list(item), "user")
            else:
                yield from _read_pair(*item)
        elif isinstance(item, dict):
            pairs = [
                (item[asked], item[answer]) for asked, answer in _PAIRS if {asked, answer} <= item.keys()
            ]
            if pairs:
                yield from _read_pair(*pairs[0])
            elif "role" in item or is_envelope(item):
                yield from read_messages(item, "user")


def _read_pair(question: Any, answer: Any) -> list[Message]:
    return [*read_messages(question, "user"), *read_messages(answer, "assistant")]


def _dialogue(text: str) -> list[dict[str, str]]:
    """Divides a text into messages, at the lines that name a speaker."""
    lines = list(_SPEAKER.finditer(text))
    ends = [*(line.start() for line in lines[1:]), len(text)]
    return [
        {"role": "assistant" if line["assistant"] else "user", "content": text[line.end() : end].strip()}
        for line, end in zip(lines, ends, strict=False)
    ]
