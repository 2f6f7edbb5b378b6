"""CSV and xlsx: rows of cells under a header, which may stand under titles and notes."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Iterator
from copy import copy
from datetime import datetime
from functools import cache
from itertools import chain, count, islice, repeat, tee
from typing import IO, Any

from sopo.core.errors import InputError
from sopo.data.userfiles.columns import Known, plain
from sopo.data.userfiles.record import FileOptions, Record

Grid = Iterator[tuple[int, list[str] | str]]  # each row's number, and its cells or why it has none

_HEADER_ROWS = 30
_UNCOMPUTED = "its formulas have no values; save it from a spreadsheet"


def csv_records(text: IO[str], name: str, known: Known, most: int) -> Iterator[Record]:
    """The separator is the one under which a header names our fields."""
    csv.field_size_limit(max(most, csv.field_size_limit()))
    head = list(islice(text, _HEADER_ROWS))
    header, delimiter = max((_best_header(_split(head, each), known), each) for each in ",;\t|")
    start = -header[2]
    is_spaced = f"{delimiter} " in "".join(head[start - 1 : start])
    rows = _split(chain(head[start - 1 :], text), delimiter, start, skipinitialspace=is_spaced, strict=True)
    return _records(rows, f"{name}, line", is_sheet=False)


def xlsx_records(file: IO[bytes], name: str, options: FileOptions, known: Known) -> Iterator[Record]:
    from openpyxl import load_workbook

    sheets = {sheet.title: sheet for sheet in load_workbook(file, read_only=True, data_only=True).worksheets}
    if options.table and options.table not in sheets:
        raise InputError(f"{name}: no sheet named {options.table}; it has {', '.join(sheets)}")
    titles = [options.table] if options.table else list(sheets)
    headers = {title: _best_header(_cells(sheets[title]), known) for title in titles}
    if len(usable := [title for title in titles if headers[title][0] >= 2]) > 1:
        advice = options.advise("table", "SHEET")
        raise InputError(f"{name}: the sheets {', '.join(usable)} all hold rows{advice}")
    title = max(titles, key=headers.__getitem__)
    # Only a second reading tells a row of formulas without values from a blank one.
    written = cache(lambda: {n for n, row in _cells(load_workbook(file, read_only=True)[title]) if any(row)})
    rows = islice(_cells(sheets[title]), -headers[title][2] - 1, None)
    checked = ((n, _UNCOMPUTED if row and not any(row) and n in written() else row) for n, row in rows)
    return _records(checked, f"{name}, sheet {title}, row", is_sheet=True)


def _best_header(rows: Grid, known: Known) -> tuple[int, bool, int, int]:
    """The first row that names two fields is best. A later one may be a table inside a passage."""
    ratings = []
    for number, cells in islice(rows, _HEADER_ROWS):
        if isinstance(cells, list):
            found = {plain(cell) for cell in cells if 0 < len(cell) < 200}
            fields, filled = sum(bool(found & names) for names in known.values()), sum(map(bool, cells))
            ratings.append((min(fields, 2), filled > 1, -number, filled))
    return max(ratings, default=(0, False, -1, 0))


def _records(rows: Grid, where: str, is_sheet: bool) -> Iterator[Record]:
    """A sheet leaves out the blank cells that end a row. In text, a row of another width is out of step."""
    number, header = next(rows, (0, []))
    if isinstance(header, str):
        raise InputError(f"{where} {number}: {header}")
    names, widths, is_first = _names(header), {len(header)}, True
    named = max((place for place, name in enumerate(names, 1) if name), default=0)
    for number, cells in rows:
        place = f"{where} {number}"
        if isinstance(cells, str):
            yield Record(place, {}, f"{place}: {cells}")
        elif len(cells) == len(names) and sorted(_names(cells)) == sorted(names):
            names = _names(cells)  # files were joined
        elif "".join(cells).strip():
            if is_first and len(cells) >= named and not any(cells[len(header) :]):
                widths.add(len(cells))  # some writers end the rows, or the header alone, with a separator
            is_first = False
            if is_sheet or len(cells) in widths:
                yield Record(place, dict(zip(names, chain(cells, repeat("")), strict=False)))
            else:
                cause = "put a cell in quotation marks if it holds the separator or a line break"
                yield Record(place, {}, f"{place}: {len(cells)} cells under a header of {named}; {cause}")


def _names(header: list[str]) -> list[str]:
    """A repeated name gains a space, so that it is not taken for the first. Nameless columns are one."""
    names = (cell.lstrip("\ufeff").strip() for cell in header)
    earlier: dict[str, Iterator[int]] = defaultdict(count)
    return [name and name + " " * min(next(earlier[name]), 100) for name in names]


def _split(source: Iterable[str], delimiter: str, number: int = 1, **dialect: Any) -> Grid:
    """A stray quotation mark costs its own line, and not those that the parser would join to it."""
    (lines,), width = tee(source, 1), 0
    while first := next(copy(lines), ""):
        reader = csv.reader(copy(lines), delimiter=delimiter, **dialect)
        cells: list[str] | str
        try:
            cells, size = next(reader), reader.line_num
        except csv.Error:
            cells, size = "a quotation mark is out of place, or never closed", 1
        # Many TSV files quote nothing. Their marks then break a row, or join lines that are each whole.
        is_unquoted = delimiter == "\t" and (isinstance(cells, str) or size > 1)
        if is_unquoted and all(line.count("\t") + 1 == width for line in islice(copy(lines), size)):
            cells, size = first.rstrip("\r\n").split("\t"), 1
        yield number, cells
        number, width = number + len(list(islice(lines, size))), width or len(cells)


def _cells(sheet: Any) -> Grid:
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
    return enumerate(([text(cell) for cell in row] for row in sheet.iter_rows()), 1)
