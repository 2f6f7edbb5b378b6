"""A file's rows and columns, whatever its format."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.files import reading
from sopo.data.fields import DEFAULT_LIMITS, Limits, as_id
from sopo.data.userfiles.cells import decode_cell
from sopo.data.userfiles.columns import OWN_FIELDS, Columns, known_names
from sopo.data.userfiles.csv_rows import csv_records
from sopo.data.userfiles.json_rows import json_records
from sopo.data.userfiles.record import FileOptions, Record
from sopo.data.userfiles.sheets import EXCEL_CELL_LIMIT, parquet_records, xlsx_records
from sopo.data.userfiles.text import find_encoding, open_text

_MOST_SHAPES = 1000
_FIELDS_A_ROW = 32  # a row may be as long as this many fields at their limit
_KINDS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json", ".csv": "csv", ".tsv": "csv"}


class UserTable:
    """Reads the file through once, so that an unusable one is refused before any work. Rows are not kept."""

    def __init__(
        self,
        path: Path,
        options: FileOptions,
        aliases: Mapping[str, Sequence[str]],
        limits: Limits = DEFAULT_LIMITS,
        name: str = "",
    ) -> None:
        self.path, self.name, self.limits, self._options = path, name or str(path), limits, options
        self._known, self._encoding = known_names(aliases, options.mapping), ""
        with reading(self.name):
            self._kind = self._find_kind()
        self._is_cells = self._kind in ("csv", "xlsx")
        shapes, filled, self.count = self._survey()
        self.columns = Columns(self.name, shapes, filled, self._adapt(aliases, shapes[0]), options)
        for field, expression in self.columns.expressions().items():
            if all(self.columns.get(record.row, field, self._is_cells)[1] is None for record in self):
                raise self.columns.fault(f"no row has a value at `{expression}`")
        if self._encoding == "cp1252" and not options.encoding:
            say(f"{self.name} is not UTF-8, and is read as cp1252{options.advise('encoding', 'NAME')}")
        for notice in self.columns.notices:
            say(f"{self.name}: {notice}")

    def __iter__(self) -> Iterator[Record]:
        return islice(self._records(), self.count)  # a log may still be growing

    def whole_rows(self) -> Iterator[Record]:
        """For work that cannot go on without a row."""
        for record in self:
            if record.error:
                raise InputError(record.error)
            yield record

    def get(self, record: Record, field: str, nested: bool = False) -> tuple[str, Any]:
        """The column's name and value. A cell with a printed list or record is decoded if `nested`."""
        key, value = self.columns.get(record.row, field, self._is_cells)
        if self._is_cells and isinstance(value, str) and len(value) == EXCEL_CELL_LIMIT:
            raise InputError(
                f"{record.place}: `{key}` has exactly {len(value):,} characters, so Excel cut it"
            )
        if nested and isinstance(value, str) and (self._is_cells or field == "spans"):
            value = decode_cell(value) if len(value) <= 2 * self.limits.characters else value
        return key, value

    def id_of(self, record: Record, field: str = "id") -> str | None:
        key, value = self.get(record, field)
        if self._is_cells and isinstance(value, str):
            value = value.strip()
        return None if value in (None, "") else as_id(value, key, record.place)

    def _adapt(
        self, aliases: Mapping[str, Sequence[str]], keys: Sequence[str]
    ) -> Mapping[str, Sequence[str]]:
        """The names to look for, now that the first row's are known."""
        return aliases

    def _find_kind(self) -> str:
        with self.path.open("rb") as file:
            start = file.read(4)
        if start == b"\xd0\xcf\x11\xe0":
            raise InputError(f"{self.name}: an xls or password-protected workbook; save it as xlsx or CSV")
        if binary := {b"PAR1": "parquet", b"PK\x03\x04": "xlsx"}.get(start):
            return binary
        self._encoding = find_encoding(self.path, self.name, self._options)
        with open_text(self.path, self._encoding) as text:
            first = text.read(4096).lstrip()
        named = _KINDS.get(Path(self.path.name.lower().removesuffix(".gz")).suffix)
        if first.startswith("{") and named == "csv":
            return "jsonl"
        return named or ("json" if first.startswith(("{", "[")) else "csv")

    def _records(self) -> Iterator[Record]:
        most = _FIELDS_A_ROW * max(self.limits.characters, DEFAULT_LIMITS.characters)
        with reading(self.name):
            if self._kind == "parquet":
                yield from parquet_records(self.path, self.name)
            elif self._kind == "xlsx":
                yield from xlsx_records(self.path, self.name, self._options, self._known)
            else:
                with open_text(self.path, self._encoding) as text:
                    if self._kind == "csv":
                        yield from csv_records(text, self.name, self._known, most)
                    else:
                        rows = json_records(text, self.name, self._options, most, self._kind == "jsonl")
                        yield from map(_unwrap_task, rows)

    def _survey(self) -> tuple[list[tuple[str, ...]], set[str], int]:
        shapes: dict[tuple[str, ...], None] = {}
        filled: set[str] = set()
        count, first_error = 0, ""
        for record in self._records():
            count += 1
            first_error = first_error or record.error
            shape = tuple(record.row)
            if not record.error and (shape in shapes or len(shapes) < _MOST_SHAPES):
                shapes[shape] = None
                filled.update(key for key, value in record.row.items() if value not in (None, ""))
        if not shapes:
            raise InputError(first_error or f"{self.name}: no rows")
        return list(shapes), filled, count


def _unwrap_task(record: Record) -> Record:
    """Label Studio keeps a task's own fields under `data`."""
    row = record.row
    if isinstance(row.get("data"), dict) and "annotations" in row and not OWN_FIELDS.issubset(row):
        return record._replace(row=row | row["data"] | {"annotations": row["annotations"]})
    return record
