"""JSON Lines, and JSON documents a row at a time."""

import json
import re
from collections.abc import Iterator
from itertools import count, islice
from typing import IO, Any

from sopo.core.errors import InputError
from sopo.core.files import Row, parse_object
from sopo.data.userfiles.columns import ALIASES, known_names, plain
from sopo.data.userfiles.record import FileOptions, Record

_WRAPPERS = {"data", "rows", "records", "items", "results", "examples", "samples", "goldens", "testcases"}
_CHUNK = 1 << 20
_SPACE = re.compile(r"\s*")


def json_records(text: IO[str], name: str, options: FileOptions, most: int, jsonl: bool) -> Iterator[Record]:
    """`most` is the limit on a row's characters, and `jsonl` whether the file is named as JSON Lines."""
    is_lines = not options.table and _is_lines(text, jsonl)
    text.seek(0)
    if is_lines:
        yield from _lines(text, name, most)
        return
    for number, row in enumerate(_documents(_Scanner(text, name, most), options, jsonl), 1):
        place = f"{name}, row {number}"
        fault = f"{place}: expected one JSON object, found {type(row).__name__}"
        yield Record(place, row) if isinstance(row, dict) else Record(place, {}, fault)


def _is_lines(text: IO[str], jsonl: bool) -> bool:
    lines = (line.strip() for line in iter(lambda: text.readline(_CHUNK), ""))
    first, *others = list(islice(filter(None, lines), 5)) or [""]
    whole = sum(map(_is_whole, others))
    if first in ("{", "[") or (first.startswith("[") and not whole):
        return False
    return jsonl or (bool(others) and _is_whole(first)) or whole > 1


def _is_whole(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict | list)
    except (ValueError, RecursionError):
        return False


def _lines(text: IO[str], name: str, most: int) -> Iterator[Record]:
    for number, line in enumerate(iter(lambda: text.readline(most), ""), 1):
        place = f"{name}, line {number}"
        if len(line) == most and not line.endswith("\n"):
            while line and not line.endswith("\n"):
                line = text.readline(_CHUNK)
            yield Record(place, {}, f"{place}: the row is over the limit of {most:,} characters")
        elif line.strip():
            try:
                yield Record(place, parse_object(line.lstrip("\ufeff"), place))
            except InputError as error:
                yield Record(place, {}, str(error))


class _Scanner:
    """Python's own decoder over a moving buffer. Streaming libraries refuse the NaN that Python writes."""

    def __init__(self, text: IO[str], name: str, most: int) -> None:
        self._text, self.name, self._most = text, name, most
        self._buffer, self._at, self._line = "", 0, 1
        self._decoder = json.JSONDecoder()

    def peek(self) -> str:
        while True:
            self._at = _SPACE.match(self._buffer, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def take(self, mark: str) -> None:
        if self.peek() != mark:
            raise self._fault(f"expected `{mark}`", self._at)
        self._at += 1

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._buffer, self._at)
            except (ValueError, RecursionError) as error:
                fault = self._fault(getattr(error, "msg", str(error)), getattr(error, "pos", self._at))
                if len(self._buffer) - self._at > self._most:
                    raise InputError(f"{fault}, or a row is over {self._most:,} characters") from None
                if not self._read_more():
                    raise fault from None
                continue
            if end + 2 < len(self._buffer) or not self._read_more():  # a number may go on
                self._at = end
                return value

    def entries(self, brackets: str) -> Iterator[None]:
        """Stops before each entry of a list or an object, for the caller to read."""
        self.take(brackets[0])
        for index in count():
            if self.peek() == brackets[1]:
                break
            if index:
                self.take(",")
            yield
        self.take(brackets[1])

    def _read_more(self) -> bool:
        if more := self._text.read(max(_CHUNK, len(self._buffer) - self._at)):
            self._line += self._buffer.count("\n", 0, self._at)
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)

    def _fault(self, cause: str, offset: int) -> InputError:
        line = self._line + self._buffer.count("\n", 0, offset)
        near = self._buffer[max(offset - 10, 0) : offset + 10]
        return InputError(f"{self.name}, line {line}: not valid JSON ({cause}, near {near!r})")


def _documents(scanner: _Scanner, options: FileOptions, jsonl: bool) -> Iterator[Any]:
    while mark := scanner.peek():
        if mark == "[":
            yield from (scanner.value() for _ in scanner.entries("[]"))
        elif mark == "{" and (options.table or not jsonl):
            yield from _object(scanner, options)
        else:
            yield scanner.value()


def _object(scanner: _Scanner, options: FileOptions) -> Iterator[Any]:
    """It is one row, or holds a list of rows, or a list for each column."""
    members: Row = {}
    fields = known_names(ALIASES, options.mapping)
    wrapper, row_keys = "", set[str]().union(*(names for field, names in fields.items() if field != "id"))
    for _ in scanner.entries("{}"):
        key = str(scanner.value())
        scanner.take(":")
        is_known = plain(key) in _WRAPPERS and row_keys.isdisjoint(map(plain, [*members, key]))
        if scanner.peek() != "[" or not (key == options.table if options.table else is_known):
            members[key] = scanner.value()
            continue
        for _ in scanner.entries("[]"):
            if wrapper not in ("", key):
                advice = options.advise("table", "KEY")
                raise InputError(f"{scanner.name}: `{wrapper}` and `{key}` both hold rows{advice}")
            wrapper = key
            yield scanner.value()
    if options.table and not wrapper:
        raise InputError(f"{scanner.name}: no rows under `{options.table}`")
    lists = [v for v in members.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if not wrapper and len(lists) == 1 and row_keys.isdisjoint(map(plain, members)):
        yield from lists[0]
    elif not wrapper:
        yield from _transposed(members, scanner.name)


def _transposed(members: Row, name: str) -> list[Row]:
    """Ragas's examples give a list for each column, and pandas an object keyed by row number."""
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
