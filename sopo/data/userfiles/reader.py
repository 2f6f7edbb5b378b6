"""One reader for checking, training and evaluation."""

from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.files import reading
from sopo.data.fields import DEFAULT_LIMITS, Limits, as_id, read_string
from sopo.data.ragtruth import read_sources, split_source
from sopo.data.userfiles.cells import decode_cell
from sopo.data.userfiles.columns import ALIASES, LABEL_ALIASES, OWN_FIELDS, Columns, plain
from sopo.data.userfiles.json_rows import json_records
from sopo.data.userfiles.record import FileOptions, Record
from sopo.data.userfiles.sheets import EXCEL_CELL_LIMIT, csv_records, parquet_records, xlsx_records
from sopo.data.userfiles.text import find_encoding, open_text

_MOST_SHAPES = 1000
_FIELDS_A_ROW = 32  # a row may be as long as this many fields at their limit
_KINDS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json", ".csv": "csv", ".tsv": "csv"}


class UserFile:
    """Reads the file through once, so that an unusable one is refused before any work. Rows are not kept."""

    def __init__(
        self,
        path: Path,
        options: FileOptions,
        limits: Limits = DEFAULT_LIMITS,
        labelled: bool = False,
        name: str = "",
    ) -> None:
        self.path, self.name, self.limits, self._options = path, name or str(path), limits, options
        self._encoding = ""
        with reading(self.name):
            self._kind = self._find_kind()
        self._is_cells = self._kind in ("csv", "xlsx")
        shapes, filled, self.count = self._survey()
        aliases = ALIASES | (LABEL_ALIASES if labelled else {})
        if labelled and not self._is_cells and OWN_FIELDS.issubset(shapes[0]):
            aliases = dict.fromkeys(aliases, ())  # our own form, in which other fields have no meaning
        elif labelled and "text" in shapes[0]:  # what Label Studio and doccano call the labelled text
            aliases["response"] = ("text", *aliases["response"])
        self.columns = Columns(self.name, shapes, filled, aliases, options)
        self.columns.require("response")
        self._sources = self._ragtruth_sources()
        if not self._sources:
            self.columns.require("context")
        if self._encoding == "cp1252" and not options.encoding:
            say(f"{self.name} is not UTF-8, and is read as cp1252; see {options.spell('encoding', 'NAME')}")
        for notice in self.columns.notices:
            say(f"{self.name}: {notice}")

    def __iter__(self) -> Iterator[Record]:
        return islice(self._records(), self.count)  # a log may still be growing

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

    def texts(self, record: Record) -> tuple[Any, str, str | None]:
        """The context, as it is stored; the response; and the question."""
        if record.error:
            raise InputError(record.error)
        place, (key, response) = record.place, self.get(record, "response")
        if response is None:
            has = ", ".join(record.row) or "no fields"
            raise InputError(f"{place}: `{key}` is missing or null; the row has {has:.300}")
        response = read_string(response, key, place, self.limits)
        key, question = self.get(record, "question")
        question = read_string(question or "", key, place, self.limits)
        key, context = self.get(record, "context", nested=True)
        if self._sources:
            source = self.source_of(record)
            context, question = source["context"], question or source["question"]
        elif plain(key) == "sourceinfo" and isinstance(context, dict) and "passages" in context:
            context, asked = split_source(context, place)
            question = question or asked
        return context, response, question or None

    def source_of(self, record: Record) -> Mapping[str, Any]:
        """The row's source, if this is RAGTruth's file of responses."""
        if not self._sources:
            return {}
        name = as_id(record.row.get("source_id"), "source_id", record.place)
        if name not in self._sources:
            raise InputError(f"{record.place}: source {name} is not in source_info.jsonl")
        return self._sources[name]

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
                yield from xlsx_records(self.path, self.name, self._options)
            else:
                with open_text(self.path, self._encoding) as text:
                    if self._kind == "csv":
                        yield from csv_records(text, self.name, self._options, most)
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

    def _ragtruth_sources(self) -> Mapping[str, Mapping[str, Any]]:
        """RAGTruth keeps its contexts in a second file."""
        beside = sorted(self.path.parent.glob("source_info.jsonl*"))
        if self.columns.has("context") or "source_id" not in self.columns.keys or not beside:
            return {}
        return read_sources(beside[0])


def _unwrap_task(record: Record) -> Record:
    """Label Studio keeps a task's own fields under `data`."""
    row = record.row
    if isinstance(row.get("data"), dict) and "annotations" in row and not OWN_FIELDS.issubset(row):
        return record._replace(row=row | row["data"] | {"annotations": row["annotations"]})
    return record
