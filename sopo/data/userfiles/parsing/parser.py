"""Tells a file's format by its content, and parses it."""

import gzip
import json
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from sopo.core.errors import InputError
from sopo.data.userfiles.columns import Known
from sopo.data.userfiles.parsing.grids import csv_records, xlsx_records
from sopo.data.userfiles.parsing.json_rows import json_lines, json_records
from sopo.data.userfiles.parsing.text import open_text
from sopo.data.userfiles.record import FileOptions, Record, pack_values

_SIGNATURES = {b"PAR1": "Parquet", b"PK\x03\x04": "an xlsx workbook"}
_BYTES_A_CHARACTER = 4  # at most
_OPENS_A_DOCUMENT = re.compile(r"\[\s*[{\]]|\{\s*\n")
_TWO_LISTS = re.compile(r"\[\{.*\"role\".*\]\s*\n\s*\[")  # each line is a chat's messages
_TWO_ROWS = re.compile(r"^\{.*\}\s*\n\s*\{", re.MULTILINE)


class Parser:
    def __init__(self, path: Path, name: str, options: FileOptions, known: Known, in_header: Known) -> None:
        """A JSON object is told to be a row by the `known` names, and a header by those `in_header`."""
        self._path, self._name, self._options = path, name, options
        self._known, self._in_header = known, in_header
        # These are known once a record has been read.
        self.is_cells = False  # whether every value is text, as in CSV and xlsx
        self.schema: Any = None  # pyarrow's, for a Parquet file

    def records(self) -> Iterator[Record]:
        with self._path.open("rb") as file:
            start = file.read(4)
        if start == b"\xd0\xcf\x11\xe0":
            raise InputError(f"{self._name}: an xls or password-protected workbook; save it as xlsx or CSV")
        kind = _SIGNATURES.get(start, "text")
        opener: Any = gzip.open if start.startswith(b"\x1f\x8b") else open
        try:
            # The warnings are openpyxl's.
            with opener(self._path, "rb") as file, warnings.catch_warnings(action="ignore"):
                if kind == "text":
                    yield from self._text_records(open_text(file, self._name, self._options))
                elif kind == "Parquet":
                    yield from self._parquet_records(file)
                else:
                    self.is_cells = True
                    yield from xlsx_records(file, self._name, self._options, self._in_header)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # each library has errors of its own
            raise InputError(f"{self._name}: cannot be read as {kind} ({error})") from None

    def _text_records(self, text: IO[str]) -> Iterator[Record]:
        suffix = Path(self._path.name.lower().removesuffix(".gz")).suffix
        is_named_csv = suffix in (".csv", ".tsv")
        head = text.read(1 << 20).lstrip()
        text.seek(0)
        if "json" in suffix or head.startswith("{") or (head.startswith("[") and not is_named_csv):
            is_lines = suffix in (".jsonl", ".ndjson") or is_named_csv or _TWO_ROWS.search(head)
            is_document = self._options.table or _OPENS_A_DOCUMENT.match(head)
            if (is_lines and not is_document) or _TWO_LISTS.match(head):
                return json_lines(text, self._name, self._options.row_limit)
            return json_records(text, self._name, self._options, self._known)
        self.is_cells = True
        return csv_records(text, self._name, self._in_header, self._options.row_limit)

    def _parquet_records(self, file: IO[bytes]) -> Iterator[Record]:
        from pyarrow.parquet import ParquetFile

        parquet = ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        self.schema = parquet.schema_arrow
        if repeated := [name for name in self.schema.names if self.schema.names.count(name) > 1]:
            raise InputError(f"{self._name}: two columns are called `{repeated[0]}`")
        most = self._options.row_limit
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        if any(group.total_byte_size > _BYTES_A_CHARACTER * most * (group.num_rows or 1) for group in groups):
            raise InputError(f"{self._name}: a row is over the limit of {most:,} characters")
        batches = parquet.iter_batches(256, use_threads=False)
        rows = (row for batch in batches for row in batch.to_pylist())
        for number, values in enumerate(rows, 1):
            place = f"{self._name}, row {number}"
            if any(isinstance(value, str | bytes) and len(value) > most for value in values.values()):
                yield Record(place, {}, f"{place}: the row is over the limit of {most:,} characters")
                continue
            row = json.loads(json.dumps(values, default=_as_text))
            changed = {name: value for name, value in values.items() if value != row[name]}
            yield Record(place, row, typed=pack_values(changed))


def _as_text(value: object) -> str:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
