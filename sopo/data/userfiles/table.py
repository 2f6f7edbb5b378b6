"""A file's rows and columns, whatever its format."""

import gzip
import json
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.files import Row, reading
from sopo.core.store import Store
from sopo.data.fields import DEFAULT_LIMITS, PLACEHOLDER, as_id
from sopo.data.userfiles.cells import decode_cell
from sopo.data.userfiles.columns import Aliases, Columns, known_names
from sopo.data.userfiles.grids import csv_records, xlsx_records
from sopo.data.userfiles.json_rows import json_lines, json_records
from sopo.data.userfiles.logs import held_rows
from sopo.data.userfiles.record import FileOptions, Record
from sopo.data.userfiles.text import open_text

_EXCEL_CELL_LIMIT = 32_767
_FIELDS_A_ROW = 32  # a row may be as long as this many fields at their limit
_SIGNATURES = {b"PAR1": "Parquet", b"PK\x03\x04": "an xlsx workbook"}
_OPENS_A_DOCUMENT = re.compile(r"\[\s*[{\]]|\{\s*\n")
_TWO_ROWS = re.compile(r"^\{.*\}\s*\n\s*\{", re.MULTILINE)


class UserTable:
    """A file, or one row. A file is parsed once, into a temporary copy that no later write can change."""

    def __init__(self, source: Path | Row, options: FileOptions, aliases: Aliases) -> None:
        self.name, self.limits, self.options = options.name or str(source), options.limits, options
        self._known, self._is_cells = known_names(aliases, options.mapping), False
        self.columns, self.count = Columns(self.name, options), 0
        self._rows = self._copy(source) if isinstance(source, Path) else [self._seen(self.name, source)]
        first = next((record.row for record in self if not record.error), None)
        if first is None:
            raise InputError(next((record.error for record in self), f"{self.name}: no rows"))
        self.columns.choose(*self._adapt(aliases, first))
        for field, path in options.mapping.items():
            values = (self.columns.get(record.row, field, self._is_cells)[1] for record in self)
            if self.columns.paths.get(field) and all(value is None for value in values):
                raise self.columns.fault(f"no column `{path}` for the {field}, nor a value at that JMESPath")
        for notice in self.columns.notices if isinstance(source, Path) else []:
            say(f"{self.name}: {notice}")

    def __iter__(self) -> Iterator[Record]:
        return (Record(*each["record"]) for each in self._rows)

    def whole_rows(self) -> Iterator[Record]:
        """For work that cannot go on without a row."""
        for record in self:
            if record.error:
                raise InputError(record.error)
            yield record

    def get(self, record: Record, field: str, nested: bool = False) -> tuple[str, Any]:
        """The column's name and value. A cell with a printed list or record is decoded if `nested`."""
        key, value = self.columns.get(record.row, field, self._is_cells)
        cell = value if self._is_cells and isinstance(value, str) else ""
        if len(cell) == _EXCEL_CELL_LIMIT:
            raise InputError(f"{record.place}: `{key}` has exactly {len(cell):,} characters, so Excel cut it")
        if PLACEHOLDER.fullmatch(cell):
            return key, None
        if nested and isinstance(value, str) and (self._is_cells or field == "spans"):
            value = decode_cell(value) if len(value) <= 2 * self.limits.characters else value
        return key, value

    def id_of(self, record: Record, field: str = "id") -> str | None:
        key, value = self.get(record, field)
        if self._is_cells and isinstance(value, str):
            value = value.strip()
        return None if value in (None, "") else as_id(value, key, record.place)

    def _adapt(self, aliases: Aliases, first: Row) -> tuple[Aliases, dict[str, str]]:
        """The names to look for, and the paths that go before them, now that the rows' keys are known."""
        return aliases, {}

    def _seen(self, place: str, row: Row, error: str = "") -> Row:
        self.count += 1
        self.columns.see(row)
        return {"key": self.count, "record": Record(place, row, error)}

    def _copy(self, path: Path) -> Iterable[Row]:
        rows = Store()
        with reading(self.name), path.open("rb", buffering=0) as file:
            start = file.read(1 << 16)
            for record in self._parse(path, start):
                for row in held_rows(record.row):
                    rows.remember(self._seen(record.place, row, record.error))
            file.seek(0)
            if file.read(len(start)) != start:  # a log may grow, and nothing more
                raise InputError(f"{self.name} was rewritten while it was read")
        return rows

    def _parse(self, path: Path, start: bytes) -> Iterator[Record]:
        if start.startswith(b"\xd0\xcf\x11\xe0"):
            raise InputError(f"{self.name}: an xls or password-protected workbook; save it as xlsx or CSV")
        kind = _SIGNATURES.get(start[:4], "text")
        opener: Any = gzip.open if start.startswith(b"\x1f\x8b") else open
        try:
            with opener(path, "rb") as file, warnings.catch_warnings(action="ignore"):  # openpyxl's warnings
                if kind == "text":
                    yield from self._text_records(open_text(file, self.name, self.options), path)
                elif kind == "Parquet":
                    yield from _parquet_records(file, self.name)
                else:
                    self._is_cells = True
                    yield from xlsx_records(file, self.name, self.options, self._known)
        except InputError:
            raise
        except Exception as error:  # each library has errors of its own
            raise InputError(f"{self.name}: cannot be read as {kind} ({error})") from None

    def _text_records(self, text: IO[str], path: Path) -> Iterator[Record]:
        most = _FIELDS_A_ROW * max(self.limits.characters, DEFAULT_LIMITS.characters)
        suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        head, is_named_csv = text.read(1 << 20).lstrip(), suffix in (".csv", ".tsv")
        text.seek(0)
        if "json" in suffix or head.startswith("{") or (head.startswith("[") and not is_named_csv):
            is_lines = suffix in (".jsonl", ".ndjson") or is_named_csv or _TWO_ROWS.search(head)
            if is_lines and not (self.options.table or _OPENS_A_DOCUMENT.match(head)):
                return json_lines(text, self.name, most)
            return json_records(text, self.name, self.options, self._known)
        self._is_cells = True
        return csv_records(text, self.name, self._known, most)


def _parquet_records(file: IO[bytes], name: str) -> Iterator[Record]:
    from pyarrow.parquet import ParquetFile

    def as_text(value: object) -> str:
        return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)

    batches = ParquetFile(file, buffer_size=1 << 20, pre_buffer=False).iter_batches(256, use_threads=False)
    for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
        yield Record(f"{name}, row {number}", json.loads(json.dumps(row, default=as_text)))
