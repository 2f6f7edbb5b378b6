"""xlsx and Parquet."""

import warnings
from collections.abc import Iterator
from datetime import datetime
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from sopo.core.errors import InputError
from sopo.core.files import Row
from sopo.data.userfiles.header import HEADER_ROWS, Known, column_names, rate_header
from sopo.data.userfiles.record import FileOptions, Record

EXCEL_CELL_LIMIT = 32_767


def xlsx_records(path: Path, name: str, options: FileOptions, known: Known) -> Iterator[Record]:
    from openpyxl import load_workbook

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            yield from _sheet_records(partial(load_workbook, file, read_only=True), name, options, known)
    except InputError:
        raise
    except Exception as error:  # the zip reader, the XML parser and openpyxl each have their own
        raise InputError(f"{name}: cannot be read as an xlsx workbook ({error})") from None


def _sheet_records(load: Any, name: str, options: FileOptions, known: Known) -> Iterator[Record]:
    sheets = {sheet.title: sheet for sheet in load(data_only=True).worksheets}
    if options.table and options.table not in sheets:
        raise InputError(f"{name}: no sheet named {options.table}; it has {', '.join(sheets)}")
    titles = [options.table] if options.table else list(sheets)
    headers = {}
    for title in titles:
        head = enumerate(islice(_cells(sheets[title]), HEADER_ROWS))
        headers[title] = max((rate_header(cells, i, known) for i, cells in head), default=(0, False, 0, 0))
    if len(usable := [title for title in titles if headers[title][0] >= 2]) > 1:
        advice = options.advise("table", "SHEET")
        raise InputError(f"{name}: the sheets {', '.join(usable)} all hold rows{advice}")
    title = max(titles, key=headers.__getitem__)
    rows = islice(enumerate(_cells(sheets[title]), 1), -headers[title][2], None)
    header = next(rows, (0, []))[1]
    names = column_names(header)
    with_formulas = cache(lambda: {n for n, row in enumerate(_cells(load()[title]), 1) if any(row)})
    for number, cells in rows:
        place = f"{name}, sheet {title}, row {number}"
        if cells != header and "".join(cells).strip():
            yield Record(place, dict.fromkeys(names, "") | dict(zip(names, cells, strict=False)))
        elif cells and not any(cells) and number in with_formulas():
            yield Record(place, {}, f"{place}: its formulas have no values; save it from a spreadsheet")


def _cells(sheet: Any) -> Iterator[list[str]]:
    from openpyxl.utils.escape import unescape

    def text(cell: Any) -> str:
        if cell.value is None:
            return " " if cell.data_type == "str" else ""  # a formula that gave empty text
        if isinstance(cell.value, int | float) and "%" in (cell.number_format or ""):
            return f"{100 * cell.value:.10g}%"
        if isinstance(cell.value, datetime):
            return str(cell.value).removesuffix(" 00:00:00")
        is_whole = isinstance(cell.value, float) and cell.value.is_integer()
        return str(unescape(str(int(cell.value) if is_whole else cell.value)))

    sheet.reset_dimensions()  # some writers state too few rows
    return ([text(cell) for cell in row] for row in sheet.iter_rows())


def parquet_records(path: Path, name: str) -> Iterator[Record]:
    from pyarrow import ArrowException, parquet

    try:
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            rows = (row for batch in file.iter_batches(256, use_threads=False) for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                yield Record(f"{name}, row {number}", _as_json(row))
    except (ArrowException, ValueError) as error:
        raise InputError(f"{name}: cannot be read as Parquet ({error})") from None


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        row: Row = {key: _as_json(item) for key, item in value.items()}
        return row
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return value if isinstance(value, str | int | float | None) else str(value)
