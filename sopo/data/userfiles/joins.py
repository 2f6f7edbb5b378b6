"""Joins the rows of an export that has one for each step of a trace, each message or each passage."""

import json
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from sopo.core.errors import SopoError
from sopo.core.files import JsonObject
from sopo.data.userfiles.cells import decode_cell, plain, search, strings_in
from sopo.data.userfiles.chats.messages import DOCUMENTS, read_messages
from sopo.data.userfiles.chats.otel import unfold_span
from sopo.data.userfiles.chats.traces import Step
from sopo.data.userfiles.columns import ALIASES, CONVERSATION_IDS
from sopo.data.userfiles.forms import FORMS, STEPS, Form
from sopo.data.userfiles.record import Record

PASSAGES = "joined_passages"  # the column that holds a response's passages once they are joined
_RESPONSES = {plain(name) for name in ALIASES["response"]}
_TIMES = ("timestamp", "createdat", "time")  # as plain names of columns
_SORTABLE_TIME = re.compile(r"\d{4}-\d\d-\d\d|\d{10}")
_NO_ANSWERS = ("embedding", "embeddings", "reranker", "guardrail", "evaluator")  # as kinds of step


class _Part(NamedTuple):
    whole: Any  # the key of its trace or chat, or None if it stands alone
    step: JsonObject | None  # None for a message


class _Span(NamedTuple):
    record: Record
    logged: JsonObject  # what the form's `step` makes of the row
    step: Step


def grouped(items: Iterable[tuple[Any, Any]]) -> Iterator[list[Any]]:
    """Collects JSON values by their keys, on disk. The groups come in the order of their first values."""
    try:
        with closing(sqlite3.connect("")) as database:
            database.execute("CREATE TABLE items (key TEXT, value TEXT)")
            pairs = ((json.dumps(key, default=str), json.dumps(value, default=str)) for key, value in items)
            database.executemany("INSERT INTO items VALUES (?, ?)", pairs)
            database.execute("CREATE INDEX by_key ON items (key)")
            for (key,) in database.execute("SELECT key FROM items GROUP BY key ORDER BY min(rowid)"):
                values = database.execute("SELECT value FROM items WHERE key = ? ORDER BY rowid", [key])
                yield [json.loads(value) for (value,) in values]
    except sqlite3.Error as error:
        raise SopoError(f"cannot join rows in the temporary folder: {error}; set TMPDIR") from None


def join_rows(records: Iterable[Record], mapping: Mapping[str, str]) -> Iterator[Record]:
    """Yields a row for each answer of a trace, and for each chat that has a row for each message.

    Any other row passes as it is. `mapping` holds the user's own paths to the fields.
    """
    records = iter(records)
    for record in records:
        if _part_of(record, mapping) is None:
            yield record
            continue
        # From here on, any row may belong with a later one, so all the rest wait on disk.
        for group in grouped(_keyed(chain([record], records), mapping)):
            rows = [Record(*fields) for fields, _ in group]
            steps = [step for _, step in group]
            if steps[0] is not None:
                spans = [_Span(row, step, Step.of(step)) for row, step in zip(rows, steps, strict=True)]
                yield from _trace_rows(spans, mapping.get("response"))
            elif part := _part_of(rows[0], mapping):
                is_named = len(part.whole) > 1
                yield from map(_chat_row, [rows] if is_named else _split_at_prompts(rows))
            else:
                yield rows[0]


def _keyed(records: Iterable[Record], mapping: Mapping[str, str]) -> Iterator[tuple[Any, Any]]:
    """Yields each row and its step under the key of its trace or chat, or else under its own number."""
    for number, record in enumerate(records):
        part = _part_of(record, mapping) or _Part(None, None)
        yield part.whole or number, (record, part.step)


def _part_of(record: Record, mapping: Mapping[str, str]) -> _Part | None:
    """Returns what a row is a part of, or None if it is neither a step nor a message."""
    if record.error:
        return None
    row, response = record.row, mapping.get("response")
    form, is_message = _classify(tuple(row))
    if is_message and response is None:
        names = [plain(mapping["conversation"])] if mapping.get("conversation") else CONVERSATION_IDS
        return _Part(["chat", *(row[key] for key in row if plain(key) in names)], None)
    step = search(form.step, unfold_span(row)) if form else None
    if not step:
        return None
    if step["output"] is None and any(row[key] for key in row if plain(key) in _RESPONSES):
        return None  # a plain row, which only notes the span that it came from
    is_alone = response is not None or not step["trace"]
    return _Part(None if is_alone else ["trace", step["trace"]], step)


def _split_at_prompts(records: Sequence[Record]) -> list[list[Record]]:
    """Divides messages that name no chat. A system prompt after an answer begins the next one."""
    chats: list[list[Record]] = [[]]
    for record in records:
        if record.row["role"] == "system" and chats[-1] and chats[-1][-1].row["role"] == "assistant":
            chats.append([])
        chats[-1].append(record)
    return chats


def _chat_row(records: Sequence[Record]) -> Record:
    """Makes one row of a chat's messages, in the order of their times if they all have one."""
    first = records[0]
    messages = [record.row for record in records]
    time = next((key for key in first.row if plain(key) in _TIMES), "")
    if all(_SORTABLE_TIME.match(str(message.get(time))) for message in messages):
        messages.sort(key=lambda message: str(message[time]))
    columns = {key: value for key, value in first.row.items() if key not in ("role", "content")}
    for key in (*DOCUMENTS, "sources"):  # passages that differ between the messages stay with each
        if any(message.get(key) != first.row.get(key) for message in messages):
            columns.pop(key, None)
    return Record(first.place, columns | {"messages": messages}, typed=first.typed)


@lru_cache(maxsize=100)
def _classify(columns: tuple[str, ...]) -> tuple[Form | None, bool]:
    """Returns the form of a row that is one step of a trace, and whether the row is one message."""
    form = next((form for form in FORMS if form.step and form.fits(columns)), None)
    is_message = "role" in columns and ("content" in columns or "tool_calls" in columns)
    names = set(map(plain, columns))
    has_question = not names.isdisjoint(map(plain, (*ALIASES["question"], "request", "messages")))
    return form, is_message and names.isdisjoint(_RESPONSES) and not has_question


def _trace_rows(spans: list[_Span], response: str | None) -> Iterator[Record]:
    """Yields the row of each step that answers the user, with the steps that came before its answer."""
    if all(span.logged["start"] for span in spans):
        spans.sort(key=lambda span: str(span.logged["start"]))
    answering = _answering(spans)
    if response is not None and not answering:
        row = {name: decode_cell(cell) for name, cell in spans[0].record.row.items()}
        answering = [0] if row.get(response) or search(response, row) else []
    session = next(filter(None, (span.logged.get("conversation") for span in spans)), None)
    for number, place in enumerate(answering):
        others = [span for span in spans if span is not spans[place]]
        if len(answering) > 1:
            end = answering[number + 1] if number + 1 < len(answering) else len(spans)
            inside = [] if spans[place].step.kind == "model" else spans[place + 1 : end]
            others = [*(span for span in spans[:place] if span.step.is_source), *inside]
        # Whatever its name says, the step that answers is no source.
        own = spans[place].logged | {"name": "", "conversation": session}
        record = spans[place].record
        yield record._replace(row=record.row | {STEPS: [own, *(span.logged for span in others)]})


def _answering(spans: Sequence[_Span]) -> list[int]:
    """Returns the places of the steps whose output the user saw, or of one that failed to give any."""
    places = {str(span.logged["id"]): place for place, span in enumerate(spans)}
    parents = [places.get(str(span.logged["parent"] or "-")) for span in spans]
    able = [
        place
        for place, span in enumerate(spans)
        if span.step.kind not in ("retriever", "tool", *_NO_ANSWERS) and not _ends_in_call(span.step)
    ]
    roots = [place for place in able if parents[place] is None]
    if parents.count(None) == 1 and roots and spans[roots[0]].step.output not in (None, "", {}):
        return roots

    # The root is a web request, or was not exported. A model's answer is then taken from the outermost
    # step that passes it on. What a model wrote for a search or inside a tool is no answer.
    queries = {text for span in spans if span.step.is_source for text in strings_in(span.step.input)}
    found = set()
    for place in able:
        step = spans[place].step
        answers = set(step.answers) if step.kind in ("model", "agent") else set()
        around = list(_ancestors(place, parents))
        if answers - queries and not any(spans[each].step.kind in ("retriever", "tool") for each in around):
            passing = [each for each in around if answers & set(spans[each].step.answers)]
            found.add(passing[-1] if passing else place)
    asked = [place for place in able if spans[place].step.input or spans[place].step.kind == "model"]
    return sorted(found) or asked[:1]


def _ancestors(place: int, parents: Sequence[int | None]) -> Iterator[int]:
    seen = {place}
    while (parent := parents[place]) is not None and parent not in seen:
        seen.add(parent)
        yield parent
        place = parent


def _ends_in_call(step: Step) -> bool:
    if step.kind != "model":
        return False
    roles = [message.role for message in read_messages(step.output, "assistant")]
    return "call" in roles and "assistant" not in roles


def join_passages(
    records: Iterable[Record],
    request_of: Callable[[Record], Any],
    answer_of: Callable[[Record], Any],
    passage_of: Callable[[Record], Any],
) -> Iterator[Record]:
    """Yields a row for each response, from a file with a row for each passage.

    Rows with one request and one answer are joined. A row whose answer is None continues the one before.
    """
    keyed = ((number if each.error else [request_of(each)], each) for number, each in enumerate(records))
    for group in grouped(keyed):
        rows = [Record(*fields) for fields in group]
        answers = [answer_of(row) for row in rows]
        current = next((answer for answer in answers if answer is not None), None)
        by_answer: dict[str, list[Record]] = {}
        for row, answer in zip(rows, answers, strict=True):
            current = current if answer is None else answer
            by_answer.setdefault(json.dumps(current), []).append(row)
        for same in by_answer.values():
            first = next((row for row in same if answer_of(row) is not None), same[0])
            cells = [passage_of(row) for row in same]
            passages = [each for cell in cells for each in (cell if isinstance(cell, list) else [cell])]
            yield first._replace(row=first.row | {PASSAGES: [each for each in passages if each != ""]})
