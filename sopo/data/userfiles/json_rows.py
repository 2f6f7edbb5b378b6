"""JSON Lines, and JSON documents a row at a time."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

from json_stream import load_many, to_standard_types

from sopo.core.errors import InputError
from sopo.core.files import Row, parse_object
from sopo.data.userfiles.columns import ALIASES, Known, known_names, plain
from sopo.data.userfiles.logs import CHAT, HOLDERS, find_form
from sopo.data.userfiles.messages import is_envelope
from sopo.data.userfiles.record import FileOptions, Record

_WRAPPERS = {"data", "rows", "records", "items", "results", "examples", "samples", "goldens", "testcases"}
_HALF_A_PAIR = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)


def json_lines(text: IO[str], name: str, most: int) -> Iterator[Record]:
    """`most` is the limit on a line's characters."""
    for number, line in enumerate(iter(lambda: text.readline(most), ""), 1):
        place = f"{name}, line {number}"
        if len(line) == most and not line.endswith("\n"):
            while line and not line.endswith("\n"):
                line = text.readline(most)
            yield Record(place, {}, f"{place}: the row is over the limit of {most:,} characters")
        elif line.strip():
            try:
                yield Record(place, parse_object(line.lstrip("\ufeff"), place))
            except InputError as error:
                yield Record(place, {}, str(error))


def json_records(text: IO[str], name: str, options: FileOptions, known: Known) -> Iterator[Record]:
    number = 0
    try:
        rows = (row for document in load_many(_chunks(text)) for row in _rows(document, name, options, known))
        for number, row in enumerate(rows, 1):
            place = f"{name}, row {number}"
            fault = f"{place}: expected one JSON object, found {type(row).__name__}"
            yield Record(place, row) if isinstance(row, dict) else Record(place, {}, fault)
    except (ValueError, RuntimeError, StopIteration, OSError) as error:
        raise InputError(f"{name}, row {number + 1}: not valid JSON ({error})") from None


def _chunks(text: IO[str]) -> Iterator[bytes]:
    """JavaScript cuts emoji in half, for which the parser would refuse the whole file."""
    while chunk := text.read(1 << 16):
        while "\\" in chunk[-12:] and (more := text.read(12)):
            chunk += more
        yield _HALF_A_PAIR.sub(lambda found: found[1] or "\ufffd", chunk).encode()


def _rows(document: Any, name: str, options: FileOptions, known: Known) -> Iterator[Any]:
    """An object is one row, or holds a list of rows, or a list for each column."""
    if not isinstance(document, Mapping):
        yield from map(to_standard_types, document) if isinstance(document, Sequence) else [document]
        return
    members: Row = {}
    fields = {**known_names(ALIASES, options.mapping), **known}
    wrapper, row_keys = "", set[str]().union(*(names for field, names in fields.items() if field != "id"))
    for key, value in document.items():
        is_known = plain(key) in _WRAPPERS and row_keys.isdisjoint(map(plain, [*members, key]))
        is_list = isinstance(value, Sequence) and not isinstance(value, str)
        if not (is_list and (key == options.table if options.table else is_known)):
            members[key] = to_standard_types(value)
            continue
        for row in value:
            if wrapper not in ("", key):
                advice = options.advise("table", "KEY")
                raise InputError(f"{name}: `{wrapper}` and `{key}` both hold rows{advice}")
            wrapper = key
            yield to_standard_types(row)
    if options.table and not wrapper:
        raise InputError(f"{name}: no rows under `{options.table}`")
    if not wrapper:
        yield from _unwrapped(members, name, row_keys)


def _unwrapped(members: Row, name: str, row_keys: set[str]) -> list[Row]:
    """Ragas's examples give a list for each column, and pandas an object keyed by row number."""
    if find_form(members)[0] not in ("", CHAT) or HOLDERS.keys() & members or is_envelope(members):
        return [members]
    lists = [v for v in members.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(lists) == 1 and row_keys.isdisjoint(map(plain, members)):
        return lists[0]
    columns = [
        list(column.values()) if isinstance(column, dict) and all(map(str.isdecimal, column)) else column
        for column in members.values()
    ]
    if len(columns) < 2 or not all(isinstance(column, list) for column in columns):
        return [members]
    if len(set(map(len, columns))) > 1:
        sizes = ", ".join(f"`{key}` {len(column):,}" for key, column in zip(members, columns, strict=True))
        raise InputError(f"{name}: its columns differ in length: {sizes}")
    return [dict(zip(members, values, strict=True)) for values in zip(*columns, strict=True)]
