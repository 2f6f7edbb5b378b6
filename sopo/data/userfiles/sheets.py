"""Formats with a header: CSV, TSV, xlsx and Parquet."""

import csv
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import IO, Any

from sopo.core.errors import InputError
from sopo.core.files import Row
from sopo.data.userfiles.columns import count_known
from sopo.data.userfiles.record import FileOptions, Record

EXCEL_CELL_LIMIT = 32_767
_HEADER_ROWS = 30  # titles and notes may stand above the header


def _find_header(rows: Iterable[Sequence[str]], options: FileOptions) -> tuple[int, int, int]:
    """How many of our fields the best row names, its count of filled cells, and its index, negated."""
    scores = [
        (count_known(cells, options.mapping), sum(map(bool, cells)), -index)
        for index, cells in enumerate(islice(rows, _HEADER_ROWS))
    ]
    return max(scores, key=lambda score: (score[0], score[1] > 1, score[2]), default=(0, 0, 0))


def _names(header: Sequence[str]) -> list[str]:
    """A repeated name gains a space, so that its column is neither lost nor taken for the first."""
    names: list[str] = []
    for cell in header:
        name = cell.strip()
        while name in names:
            name += " "
        names.append(name)
    return names


def csv_records(text: IO[str], name: str, options: FileOptions, most: int) -> Iterator[Record]:
    csv.field_size_limit(max(most, csv.field_size_limit()))

    def rate(delimiter: str) -> tuple[int, int, int]:
        text.seek(0)
        lines = islice(text, _HEADER_ROWS)
        return _find_header((next(csv.reader([line], delimiter=delimiter), []) for line in lines), options)

    (*_, index), delimiter = max((rate(delimiter), delimiter) for delimiter in ",;\t|")
    text.seek(0)
    spaced = f"{delimiter} " in next(islice(text, -index, None), "")
    text.seek(0)
    reader = csv.reader(islice(text, -index, None), delimiter=delimiter, skipinitialspace=spaced, strict=True)
    try:
        header = next(reader, [])
    except csv.Error as error:
        raise InputError(f"{name}, line {1 - index}: the header cannot be read ({error})") from None
    names, widths = _names(header), {len(header)}
    named = max((place for place, cell in enumerate(header, 1) if cell.strip()), default=0)
    is_first = True
    while True:
        first_line = reader.line_num + 1 - index
        place = f"{name}, line {first_line}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            cause = f"a quotation mark is out of place or never closed, by line {reader.line_num - index}"
            yield Record(place, {}, f"{place}: {cause} ({error})")
            continue
        if cells is None:
            return
        if cells == header or not "".join(cells).strip():
            continue
        if is_first and len(cells) >= named and not any(cells[len(header) :]):
            widths.add(len(cells))  # some writers end the rows, or the header alone, with a separator
        is_first = False
        if len(cells) in widths:
            yield Record(place, dict(zip(names, cells, strict=False)))
        else:
            cause = "put a cell in quotation marks if it holds the separator or a line break"
            yield Record(place, {}, f"{place}: {len(cells)} cells under a header of {named}; {cause}")


def xlsx_records(path: Path, name: str, options: FileOptions) -> Iterator[Record]:
    from openpyxl import load_workbook

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = load_workbook(file, read_only=True, data_only=True)
            with closing(book):
                yield from _sheet_records(book, name, options)
    except InputError:
        raise
    except Exception as error:  # the zip reader, the XML parser and openpyxl each have their own
        raise InputError(f"{name}: cannot be read as an xlsx workbook ({error})") from None


def _sheet_records(book: Any, name: str, options: FileOptions) -> Iterator[Record]:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if options.table and options.table not in sheets:
        raise InputError(f"{name}: no sheet named {options.table}; it has {', '.join(sheets)}")
    titles = [options.table] if options.table else list(sheets)
    headers = {title: _find_header(_cells(sheets[title]), options) for title in titles}
    if len(usable := [title for title in titles if headers[title][0] >= 2]) > 1:
        advice = options.spell("table", "SHEET")
        raise InputError(f"{name}: the sheets {', '.join(usable)} all hold rows; use {advice}")
    title = max(titles, key=headers.__getitem__)
    rows = islice(enumerate(_cells(sheets[title]), 1), -headers[title][2], None)
    header = next(rows, (0, []))[1]
    names = _names(header)
    for number, cells in rows:
        if cells != header and "".join(cells).strip():
            row = dict.fromkeys(names, "") | dict(zip(names, cells, strict=False))
            yield Record(f"{name}, sheet {title}, row {number}", row)


def _cells(sheet: Any) -> Iterator[list[str]]:
    from openpyxl.utils.escape import unescape

    def text(cell: Any) -> str:
        if cell.value is None or cell.data_type == "e":  # such as #N/A
            return ""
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
