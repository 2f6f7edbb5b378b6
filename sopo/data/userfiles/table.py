"""Gives a file's rows and columns, whatever its format."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.files import JsonObject, reading
from sopo.core.store import Store
from sopo.data.fields import PLACEHOLDER, as_id
from sopo.data.userfiles.cells import decode_cell, plain, strings_in
from sopo.data.userfiles.columns import (
    ALIASES,
    CHUNKS,
    OTHER_NAMES,
    Aliases,
    Columns,
    could_be_either,
    known_names,
)
from sopo.data.userfiles.forms import held_rows
from sopo.data.userfiles.parsing.parser import Parser
from sopo.data.userfiles.record import FileOptions, Record

_EXCEL_CELL_LIMIT = 32_767
_SENTENCE = re.compile(r"\w \w+ \w+[.?!](\s|$)")  # its end, which no id or file name has


class UserTable:
    """A file, or one row. A file is parsed once, into a temporary copy that no later write can change."""

    def __init__(self, source: Path | JsonObject, options: FileOptions, aliases: Aliases) -> None:
        self.name, self.limits, self.options = options.name or str(source), options.limits, options
        self.columns = Columns(self.name, options)
        self.count = 0  # of rows
        self.schema: Any = None  # pyarrow's, for a Parquet file
        self._known = known_names(aliases, options.mapping)
        self._is_cells = False  # whether every value is text, as in CSV and xlsx
        self._rows: Iterable[JsonObject]
        try:
            if isinstance(source, Path):
                self._copy(source, aliases)
            else:
                self._rows = list(self._counted(self._joined([Record(self.name, source)])))
        except RecursionError:
            raise InputError(f"{self.name}: a row is nested too deep") from None

        first = next((record.row for record in self if not record.error), None)
        if first is None:
            raise InputError(next((record.error for record in self), f"{self.name}: no rows"))
        self.columns.choose(*self._adapt(aliases, first))
        self._check_mapping()
        for field, key, other in self.columns.passed_over:
            if self._is_in_doubt(field, key, other):
                raise self.columns.ambiguity(field, key, other)
            if isinstance(source, Path):
                advice = options.advise(field, other, "to change that, use")
                say(f"{self.name}: The {field} is `{key}`, not `{other}`{advice}")

    def __iter__(self) -> Iterator[Record]:
        return (Record(*each["record"]) for each in self._rows)

    def whole_rows(self) -> Iterator[Record]:
        """Yields the rows, and raises at the first that could not be read."""
        for record in self:
            if record.error:
                raise InputError(record.error)
            yield record

    def get(self, record: Record, field: str, nested: bool = False) -> tuple[str, Any]:
        """Returns a field's column and value. With `nested`, a printed list or record is decoded."""
        key, value = self.columns.get(record.row, field, self._is_cells)
        cell = value if self._is_cells and isinstance(value, str) else ""
        if len(cell) == _EXCEL_CELL_LIMIT:
            raise InputError(f"{record.place}: `{key}` has exactly {len(cell):,} characters, so Excel cut it")
        if PLACEHOLDER.fullmatch(cell):
            return key, None
        may_be_printed = isinstance(value, str) and (self._is_cells or field == "spans")
        if nested and may_be_printed and len(value) <= 2 * self.limits.characters:
            return key, decode_cell(value)
        return key, value

    def id_of(self, record: Record, field: str = "id") -> str | None:
        key, value = self.get(record, field)
        if self._is_cells and isinstance(value, str):
            value = value.strip()
        return None if value in (None, "") else as_id(value, key, record.place)

    def _adapt(self, aliases: Aliases, first: JsonObject) -> tuple[Aliases, dict[str, str]]:
        """Returns the names to look for, and the paths that go before them, once the columns are known."""
        return aliases, {}

    def _joined(self, records: Iterable[Record]) -> Iterator[Record]:
        """Joins any rows that belong together."""
        return iter(records)

    def _check_mapping(self) -> None:
        """Refuses a path of the user's at which no row has a value."""
        for field, path in self.options.mapping.items():
            values = (self.columns.get(record.row, field, self._is_cells)[1] for record in self)
            if self.columns.paths.get(field) and all(value is None for value in values):
                raise self.columns.fault(f"no column `{path}` for the {field}, nor a value at that JMESPath")

    def _is_in_doubt(self, field: str, key: str, other: str) -> bool:
        """Tells whether either column could be the field, and `other` holds something that `key` lacks."""
        if not could_be_either(field, key, other):
            return False
        rows = (record.row for record in self if not record.error and key in record.row)
        if field == "spans":
            pairs = ((decode_cell(row[key]), decode_cell(row.get(other))) for row in rows)
            return any(isinstance(second, list) and second not in (first, []) for first, second in pairs)
        if plain(key) == plain(CHUNKS):
            chunks = (text for record in self for text in strings_in(record.row.get(key)))
            if any(map(_SENTENCE.search, chunks)):
                return False
        for row in rows:
            used = plain("".join(strings_in(row[key])))
            if not all(plain(text) in used for text in strings_in(row.get(other))):
                return True
        return False

    def _counted(self, records: Iterable[Record]) -> Iterator[JsonObject]:
        self.count = 0
        for record in records:
            self.count += 1
            if not record.error:
                self.columns.see(record.row)
            yield {"key": self.count, "record": record}

    def _replace_rows(self, records: Iterable[Record]) -> None:
        rows = Store()
        for row in self._counted(records):
            rows.remember(row)
        self._rows = rows

    def _copy(self, path: Path, aliases: Aliases) -> None:
        # A header is found by any name that a field may have.
        is_ours = aliases.keys() >= ALIASES.keys()
        names = {field: (*each, *OTHER_NAMES.get(field, ())) for field, each in aliases.items()}
        header_names = known_names(names, self.options.mapping) if is_ours else self._known
        parser = Parser(path, self.name, self.options, self._known, header_names)
        records = (record._replace(row=row) for record in parser.records() for row in held_rows(record.row))
        with reading(self.name), path.open("rb", buffering=0) as file:
            start = file.read(1 << 16)
            try:
                self._replace_rows(self._joined(records))
            except MemoryError:
                raise InputError(f"{self.name}, row {self.count + 1}: too large for the memory") from None
            file.seek(0)
            if file.read(len(start)) != start:  # a log may grow, and nothing more
                raise InputError(f"{self.name} was rewritten while it was read")
        self._is_cells, self.schema = parser.is_cells, parser.schema
