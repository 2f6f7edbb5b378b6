"""A file's rows and columns, whatever its format."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.files import Row, reading
from sopo.core.store import Store
from sopo.data.fields import DEFAULT_LIMITS, PLACEHOLDER, Limits, as_id
from sopo.data.userfiles.cells import decode_cell
from sopo.data.userfiles.columns import Aliases, Columns, known_names
from sopo.data.userfiles.csv_rows import csv_records
from sopo.data.userfiles.json_rows import json_records
from sopo.data.userfiles.logs import held_rows
from sopo.data.userfiles.record import FileOptions, Record
from sopo.data.userfiles.sheets import EXCEL_CELL_LIMIT, parquet_records, xlsx_records
from sopo.data.userfiles.text import open_text

_MOST_SHAPES = 1000
_FIELDS_A_ROW = 32  # a row may be as long as this many fields at their limit


class UserTable:
    """A file, or one row. A file is parsed once, into a temporary copy that no later write can change."""

    def __init__(
        self,
        source: Path | Row,
        options: FileOptions,
        aliases: Aliases,
        limits: Limits = DEFAULT_LIMITS,
        name: str = "",
    ) -> None:
        self.name, self.limits, self.options = name or str(source), limits, options
        self._known, self._is_cells = known_names(aliases, options.mapping), False
        self.notices: list[str] = []
        self._rows = self._copy(source) if isinstance(source, Path) else [Record(name, source)._asdict()]
        shapes, filled, self.count = self._survey()
        first = next(record.row for record in self if not record.error)
        aliases, paths = self._adapt(aliases, first, [key for shape in shapes for key in shape])
        self.columns = Columns(self.name, shapes, filled, aliases, options, paths)
        for field, expression in self.columns.expressions().items():
            if all(self.columns.get(record.row, field, self._is_cells)[1] is None for record in self):
                raise self.columns.fault(f"no row has a value at `{expression}`")
        for notice in self.notices + self.columns.notices if isinstance(source, Path) else []:
            say(f"{self.name}: {notice}")

    def __iter__(self) -> Iterator[Record]:
        return (Record(each["place"], each["row"], each["error"]) for each in self._rows)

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
        if self._is_cells and isinstance(value, str) and PLACEHOLDER.fullmatch(value):
            return key, None
        if nested and isinstance(value, str) and (self._is_cells or field == "spans"):
            value = decode_cell(value) if len(value) <= 2 * self.limits.characters else value
        return key, value

    def id_of(self, record: Record, field: str = "id") -> str | None:
        key, value = self.get(record, field)
        if self._is_cells and isinstance(value, str):
            value = value.strip()
        return None if value in (None, "") else as_id(value, key, record.place)

    def _adapt(self, aliases: Aliases, first: Row, keys: Sequence[str]) -> tuple[Aliases, dict[str, str]]:
        """The names to look for, and the paths that go before them, now that the rows' keys are known."""
        return aliases, {}

    def _copy(self, path: Path) -> Iterable[Row]:
        rows = Store()
        with reading(self.name), path.open("rb", buffering=0) as file:
            start = file.read(1 << 16)
            records = (
                each._replace(row=row) for each in self._parse(path, start) for row in held_rows(each.row)
            )
            for number, record in enumerate(records):
                rows.remember({"key": number, **record._asdict()})
            file.seek(0)
            if file.read(len(start)) != start:  # a log may grow, and nothing more
                raise InputError(f"{self.name} was rewritten while it was read")
        return rows

    def _parse(self, path: Path, start: bytes) -> Iterator[Record]:
        most = _FIELDS_A_ROW * max(self.limits.characters, DEFAULT_LIMITS.characters)
        suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        if start.startswith(b"\xd0\xcf\x11\xe0"):
            raise InputError(f"{self.name}: an xls or password-protected workbook; save it as xlsx or CSV")
        if start.startswith(b"PAR1"):
            yield from parquet_records(path, self.name)
        elif start.startswith(b"PK\x03\x04"):
            self._is_cells = True
            yield from xlsx_records(path, self.name, self.options, self._known)
        else:
            with open_text(path, self.name, self.options) as text:
                first, is_named_csv = text.read(4096).lstrip()[:1], suffix in (".csv", ".tsv")
                text.seek(0)
                if "json" in suffix or first == "{" or (first == "[" and not is_named_csv):
                    is_lines = suffix in (".jsonl", ".ndjson") or is_named_csv
                    yield from json_records(text, self.name, self.options, self._known, most, is_lines)
                else:
                    self._is_cells = True
                    yield from csv_records(text, self.name, self._known, most)

    def _survey(self) -> tuple[list[tuple[str, ...]], set[str], int]:
        shapes: dict[tuple[str, ...], None] = {}
        filled: set[str] = set()
        count, first_error = 0, ""
        for record in self:
            count += 1
            first_error = first_error or record.error
            shape = tuple(record.row)
            if not record.error and (shape in shapes or len(shapes) < _MOST_SHAPES):
                shapes[shape] = None
                filled.update(key for key, value in record.row.items() if _is_filled(value))
        if not shapes:
            raise InputError(first_error or f"{self.name}: no rows")
        return list(shapes), filled, count


def _is_filled(value: Any) -> bool:
    return bool(value) if isinstance(value, str) else value is not None
