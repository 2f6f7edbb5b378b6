"""Reads JSON Lines, and JSON documents a row at a time."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

from json_stream import load_many

from sopo.core.errors import InputError
from sopo.core.files import JsonObject, parse_object
from sopo.data.userfiles.cells import plain
from sopo.data.userfiles.chats.messages import is_envelope
from sopo.data.userfiles.columns import ALIASES, Known, known_names
from sopo.data.userfiles.forms import CHAT, find_form, rows_inside
from sopo.data.userfiles.record import FileOptions, Record, unread

_TEST_CASES = {"testcases", "conversationaltestcases"}  # DeepEval's two lists, which make one table
_WRAPPERS = {"data", "rows", "records", "items", "results", "examples", "samples", "goldens", *_TEST_CASES}
_MOST_BITS = 14_000  # Python refuses to print a whole number that is much longer
_HALF_A_PAIR = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)
_ENDS_IN_AN_ESCAPE = re.compile(r"(\\ud[89ab]..)?\\(u.{0,3})?\Z|\\ud[89ab]..\Z", re.IGNORECASE)


def json_lines(text: IO[str], name: str, most: int) -> Iterator[Record]:
    """Yields a row for each line. A line that is broken, or has over `most` characters, fails alone."""
    for number, line in enumerate(iter(lambda: text.readline(most), ""), 1):
        place = f"{name}, line {number}"
        if len(line) == most and not line.endswith("\n"):
            while line and not line.endswith("\n"):
                line = text.readline(most)
            yield Record(place, {}, f"{place}: the row is over the limit of {most:,} characters")
        elif line.strip():
            try:
                yield Record(place, _parse_line(line.lstrip("\ufeff"), place))
            except InputError as error:
                yield unread(place, line, str(error))


def _parse_line(line: str, place: str) -> JsonObject:
    try:
        row = json.loads(line, object_pairs_hook=_record)
    except _Refused as error:
        raise InputError(f"{place}: {error}") from None
    except (ValueError, RecursionError):
        row = None
    if isinstance(row, list) and is_envelope(row):
        return {"messages": row}
    return row if isinstance(row, dict) else parse_object(line, place)  # which names the fault


class _Refused(Exception):
    """Valid JSON that cannot be read whole. Whoever catches it adds the row's place."""


def _record(pairs: Iterable[tuple[str, Any]]) -> JsonObject:
    """Builds an object, and refuses two values for one key, of which a parser would keep only the last."""
    record: JsonObject = {}
    for key, value in pairs:
        if key in record and record[key] != value:
            raise _Refused(f"`{key:.40}` is given twice")
        record[key] = value
    return record


def _loaded(value: Any) -> Any:
    """Reads a streamed value to its end."""
    if isinstance(value, int) and value.bit_length() > _MOST_BITS:
        raise _Refused("a number has more than 4,000 digits")
    if isinstance(value, Mapping):
        return _record((key, _loaded(inner)) for key, inner in value.items())
    return [_loaded(inner) for inner in value] if _is_list(value) else value


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


def json_records(text: IO[str], name: str, options: FileOptions, known: Known) -> Iterator[Record]:
    """Yields the rows of a JSON document as it is parsed. A fault anywhere refuses the file."""
    number = 0
    faults: list[BaseException] = []

    def chunks() -> Iterator[bytes]:
        """Feeds the parser, and notes any fault, since the parser turns even Ctrl-C into an OSError."""
        try:
            yield from _chunks(text, options.row_limit)
        except (Exception, KeyboardInterrupt) as error:
            faults.append(error)
            raise

    try:
        rows = (row for document in load_many(chunks()) for row in _rows(document, name, options, known))
        for number, row in enumerate(rows, 1):
            place = f"{name}, row {number}"
            if isinstance(row, dict):
                yield Record(place, row)
            elif isinstance(row, list) and is_envelope(row):
                yield Record(place, {"messages": row})
            else:
                fault = f"{place}: expected one JSON object, found {type(row).__name__}"
                yield unread(place, json.dumps(row), fault)
    except (_Refused, ValueError, RuntimeError, StopIteration, OSError) as error:
        cause = faults[0] if faults else error
        if isinstance(cause, _Refused):
            raise InputError(f"{name}, row {number + 1}: {cause}") from None
        if faults:
            raise cause from None
        raise InputError(f"{name}, row {number + 1}: not valid JSON ({cause})") from None


def _chunks(text: IO[str], most: int) -> Iterator[bytes]:
    """Yields the text for the parser. It refuses an overlong string, and replaces half an emoji."""
    length = 0  # since the last quotation mark that began or ended a string
    while chunk := text.read(1 << 16):
        bare = chunk.replace("\\\\", "..")
        while _ENDS_IN_AN_ESCAPE.search(bare[-12:]) and len(chunk) < 1 << 17:
            more = text.read(1)
            if not more:
                break
            chunk += more
            bare = (bare + more).replace("\\\\", "..")
        length = 0 if '"' in bare.replace('\\"', "") else length + len(chunk)
        if length > most:
            raise _Refused(f"a field is over the limit of {most:,} characters")
        yield _HALF_A_PAIR.sub(lambda found: found[1] or "\ufffd", chunk).encode()


def _rows(document: Any, name: str, options: FileOptions, known: Known) -> Iterator[Any]:
    """Yields a document's rows. An object is one row, or holds a list of rows, or a list for each column."""
    if _is_list(document):
        yield from map(_loaded, document)
        return
    if not isinstance(document, Mapping):
        yield document
        return
    others: list[tuple[str, Any]] = []
    fields = {**known_names(ALIASES, options.mapping), **known}
    row_keys = {key for field, names in fields.items() if field != "id" for key in names}
    wrapper = ""  # the key of the list that has given rows
    is_row = False  # whether the object has shown one of a row's own fields
    for key, value in document.items():
        is_row = is_row or plain(key) in row_keys
        holds_rows = key == options.table if options.table else plain(key) in _WRAPPERS and not is_row
        if not (holds_rows and _is_list(value)):
            others.append((key, _loaded(value)))
            continue
        for row in value:
            if wrapper not in ("", key) and {plain(wrapper), plain(key)} != _TEST_CASES:
                raise _two_tables(name, wrapper, key, options)
            wrapper = key
            yield _loaded(row)
    members = _record(others)
    if options.table and not wrapper:
        raise InputError(f"{name}: no rows under `{options.table}`")
    if not wrapper:
        yield from _unwrapped(members, name, options, row_keys)
    elif not options.table:
        _refuse_others(members, name, wrapper, options, row_keys)


def _two_tables(name: str, first: str, second: str, options: FileOptions) -> InputError:
    return InputError(f"{name}: `{first}` and `{second}` both hold rows{options.advise('table', 'KEY')}")


def _refuse_others(
    members: JsonObject, name: str, wrapper: str, options: FileOptions, row_keys: set[str]
) -> None:
    """Refuses more rows beside the list of rows, and any field that is meant for all of them."""
    for key, value in members.items():
        # A row that failed may have nothing of ours but its id.
        if _holds_rows(value, row_keys | {"id"} if isinstance(value, list) else row_keys):
            raise _two_tables(name, wrapper, key, options)
        if plain(key) in row_keys:
            advice = options.advise("table", wrapper, "to leave it out, use")
            raise InputError(f"{name}: `{key}` stands beside `{wrapper}`; put it into each row{advice}")


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _holds_rows(value: Any, row_keys: set[str]) -> bool:
    """Tells whether, at any depth, a list has a record with one of our fields."""
    if isinstance(value, dict):
        return any(_holds_rows(inner, row_keys) for inner in value.values())
    records = (item for item in value if isinstance(item, dict)) if isinstance(value, list) else ()
    return any(not row_keys.isdisjoint(map(plain, record)) for record in records)


def _unwrapped(members: JsonObject, name: str, options: FileOptions, row_keys: set[str]) -> list[Any]:
    """Returns the rows of an object that has no list of them under a known key."""
    if find_form(members) not in (None, CHAT) or rows_inside(members) or is_envelope(members):
        return [members]
    tables = [key for key, value in members.items() if _is_table(value)]
    tables.sort(key=lambda key: not _holds_rows(members[key], row_keys))
    is_row = not row_keys.isdisjoint(map(plain, members))
    if not is_row and (len(tables) == 1 or any(_holds_rows(members[key], row_keys) for key in tables)):
        rows = list(members.pop(tables[0]))
        _refuse_others(members, name, tables[0], options, row_keys)
        return rows
    return _rows_of_columns(members, name)


def _rows_of_columns(members: JsonObject, name: str) -> list[Any]:
    """Reads a list for each column, as Ragas gives it, or an object keyed by row number, as pandas does."""
    numbered = {
        key: column
        for key, column in members.items()
        if isinstance(column, dict) and all(map(str.isdecimal, column))
    }
    numbers = list(dict.fromkeys(number for column in numbered.values() for number in column))
    listed = {key: [column.get(number) for number in numbers] for key, column in numbered.items()}
    columns = list((members | listed).values())
    if len(columns) < 2 or not all(isinstance(column, list) for column in columns):
        return [members]
    if len(set(map(len, columns))) > 1:
        sizes = ", ".join(f"`{key}` {len(column):,}" for key, column in zip(members, columns, strict=True))
        raise InputError(f"{name}: its columns differ in length: {sizes}")
    return [dict(zip(members, values, strict=True)) for values in zip(*columns, strict=True)]
