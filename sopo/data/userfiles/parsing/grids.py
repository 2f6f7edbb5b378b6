"""Reads CSV and xlsx: rows of cells under a header, which may stand under titles and notes."""

import csv
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from copy import copy
from datetime import datetime
from functools import cache
from itertools import chain, islice, tee, zip_longest
from typing import IO, Any, NamedTuple

from sopo.core.errors import InputError
from sopo.core.files import JsonObject
from sopo.core.table import rearm
from sopo.data.userfiles.cells import plain
from sopo.data.userfiles.columns import Known
from sopo.data.userfiles.record import FileOptions, Record, unread

_HEADER_ROWS = 30
_UNCOMPUTED = "its formulas have no values; save it from a spreadsheet"
_STRAY_MARK = "a quotation mark is out of place, or never closed"
_OUR_COLUMN = "sopo_status"


class Line(NamedTuple):
    number: int
    cells: list[str]
    fault: str = ""


Grid = Iterator[Line]


class _Rating(NamedTuple):
    """How much a row looks like the header. A greater one is better."""

    fields: int  # how many of our fields it names, up to two
    has_several_cells: bool
    earliness: int  # its number, negated
    cells: int

    @property
    def number(self) -> int:
        return -self.earliness


def csv_records(text: IO[str], name: str, known: Known, most: int) -> Iterator[Record]:
    """Yields the rows of a CSV file, divided by the separator under which a header names our fields."""
    csv.field_size_limit(max(most, csv.field_size_limit()))
    lines = _lines(text, name, most)
    head = list(islice(lines, _HEADER_ROWS))
    header, delimiter = max((_best_header(_split(head, name, each), known), each) for each in ",;\t|")
    start = header.number
    is_spaced = f"{delimiter} " in "".join(head[start - 1 : start])
    body = chain(head[start - 1 :], lines)
    rows = _split(body, name, delimiter, start, skipinitialspace=is_spaced, strict=True)
    return _records(rows, f"{name}, line", is_sheet=False)


def xlsx_records(file: IO[bytes], name: str, options: FileOptions, known: Known) -> Iterator[Record]:
    """Yields the rows of the one sheet that names our fields, or of the sheet that the user chose."""
    from openpyxl import load_workbook

    sheets = {sheet.title: sheet for sheet in load_workbook(file, read_only=True, data_only=True).worksheets}
    if options.table and options.table not in sheets:
        raise InputError(f"{name}: no sheet named {options.table}; it has {', '.join(sheets)}")
    titles = [options.table] if options.table else list(sheets)
    headers = {title: _best_header(_cells(sheets[title]), known) for title in titles}
    usable = [title for title in titles if headers[title].fields >= 2]
    if len(usable) > 1:
        advice = options.advise("table", "SHEET")
        raise InputError(f"{name}: the sheets {', '.join(usable)} all hold rows{advice}")
    title = max(titles, key=headers.__getitem__)
    rows = islice(_cells(sheets[title]), headers[title].number - 1, None)
    checked = _with_uncomputed(rows, file, title)
    return _records(_unmerged(checked, sheets[title], known), f"{name}, sheet {title}, row", is_sheet=True)


def _with_uncomputed(rows: Grid, file: IO[bytes], title: str) -> Grid:
    """Marks the rows that look blank because their formulas have no values, as a second reading shows."""
    from openpyxl import load_workbook

    @cache
    def written() -> set[int]:
        return {line.number for line in _cells(load_workbook(file, read_only=True)[title]) if any(line.cells)}

    for line in rows:
        if line.cells and not any(line.cells) and line.number in written():
            yield line._replace(fault=_UNCOMPUTED)
        else:
            yield line


def _best_header(rows: Grid, known: Known) -> _Rating:
    """Finds the first row that names two fields. A later one may belong to a table inside a passage."""
    ratings = []
    for number, cells, fault in islice(rows, _HEADER_ROWS):
        if not fault:
            found = {plain(cell) for cell in cells if 0 < len(cell) < 200}
            fields = sum(bool(found & names) for names in known.values())
            filled = sum(map(bool, cells))
            ratings.append(_Rating(min(fields, 2), filled > 1, -number, filled))
    return max(ratings, default=_Rating(0, False, -1, 0))


def _records(rows: Grid, where: str, is_sheet: bool) -> Iterator[Record]:
    """Names each row's cells by the header. Outside a sheet, a row of another width is an error."""
    number, header, fault = next(rows, Line(0, []))
    if fault:
        raise InputError(f"{where} {number}: {fault}")
    is_ours = _OUR_COLUMN in header  # our own sheets guard the cells that look like formulas
    names = _names(header, is_ours)
    widths = {len(header)}
    is_first = True
    for number, cells, fault in rows:
        place = f"{where} {number}"
        if len(cells) == len(names) and sorted(_names(cells, is_ours)) == sorted(names):
            names = _names(cells, is_ours)  # files were joined
            continue
        if not (fault or "".join(cells).strip()):
            continue
        if is_first and not any(names[len(cells) :]) and not any(cells[len(header) :]):
            widths.add(len(cells))  # some writers end the rows, or the header alone, with a separator
        is_first = False
        if not (fault or is_sheet or len(cells) in widths):
            cause = "put a cell in quotation marks if it holds the separator or a line break"
            fault = f"{len(cells)} cells under a header of {sum(map(bool, names))}; {cause}"
        if fault == _STRAY_MARK:
            yield unread(place, cells[0], f"{place}: {fault}")
        else:
            row = _by_name(names, list(map(rearm, cells)) if is_ours else cells)
            yield Record(place, row, f"{place}: {fault}" if fault else "")


def _names(header: list[str], is_ours: bool) -> list[str]:
    """Returns the columns' names. A repeated one gains spaces, so that it is not taken for the first."""
    names = []
    earlier = Counter[str]()
    for cell in map(rearm, header) if is_ours else header:
        name = cell.lstrip("\ufeff").strip()
        names.append(name.ljust(len(name) + min(earlier[name], 100)) if name else "")
        earlier[name] += 1
    return names


def _by_name(names: list[str], cells: list[str]) -> JsonObject:
    """Makes a row of cells. A filled cell without a name is called by its place, as pandas calls it."""
    row: JsonObject = {}
    for place, (name, cell) in enumerate(zip_longest(names, cells, fillvalue="")):
        if name and name not in row:
            row[name] = cell
        elif cell:
            key = f"Unnamed: {place}"
            row[f"{key}+" if key in names else key] = cell
    return row


def _lines(text: IO[str], name: str, most: int) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(most), ""), 1):
        if len(line) == most:
            raise InputError(f"{name}, line {number}: the row is over the limit of {most:,} characters")
        yield line


def _split(source: Iterable[str], name: str, delimiter: str, number: int = 1, **dialect: Any) -> Grid:
    """Divides lines into cells. A stray quotation mark spoils its own line, and not the lines after it."""
    lines = tee(source, 1)[0]  # a copy of this can read ahead
    width = 0  # of the first row
    while first := next(copy(lines), ""):
        reader = csv.reader(copy(lines), delimiter=delimiter, **dialect)
        try:
            cells, size, fault = next(reader), reader.line_num, ""
        except csv.Error as error:
            if "limit" in str(error):
                cause = f"a cell is over the limit of {csv.field_size_limit():,} characters, or never closed"
                raise InputError(f"{name}, line {number}: {cause}") from None
            cells, size, fault = [first], 1, _STRAY_MARK
        # Many TSV files quote nothing. Their marks then break a row, or join lines that are each whole.
        is_unquoted = delimiter == "\t" and (fault or size > 1)
        if is_unquoted and all(line.count("\t") + 1 == width for line in islice(copy(lines), size)):
            cells, size, fault = first.rstrip("\r\n").split("\t"), 1, ""
        yield Line(number, cells, fault)
        number += len(list(islice(lines, size)))
        width = width or len(cells)


def _unmerged(rows: Grid, sheet: Any, known: Known) -> Grid:
    """Repeats a cell in the rows that it is merged down over. The first of `rows` is the header."""
    merges = _merges(sheet)
    header = next(rows, Line(0, []))
    yield header
    responses = {place for place, name in enumerate(header.cells) if plain(name) in known.get("response", ())}
    above: dict[int, tuple[int, str]] = {}  # by column: the last row of its merged cell, and the text
    for number, cells, fault in rows:
        above |= {column: (last, "".join(cells[column : column + 1])) for column, last in merges[number]}
        above = {column: merged for column, merged in above.items() if merged[0] >= number}
        if above and any(cells):
            cells = cells + [""] * (max(above) + 1 - len(cells))
            for column, (_, text) in above.items():
                cells[column] = text
            if responses & above.keys():
                fault = "its response is merged over several rows; give it one row, with all its passages"
        yield Line(number, cells, fault)


def _merges(sheet: Any) -> defaultdict[int, list[tuple[int, int]]]:
    """Finds the cells that are merged downwards. By its first row, each has its column and last row."""
    from openpyxl.utils import range_boundaries
    from openpyxl.xml.functions import iterparse

    merges = defaultdict(list)
    with sheet._get_source() as source:  # a streamed sheet does not list them
        for _, element in iterparse(source):
            if element.tag.endswith("}mergeCell"):
                column, first, _, last = range_boundaries(element.get("ref"))
                if last > first:
                    merges[first].append((column - 1, last))
            element.clear()
    return merges


def _cells(sheet: Any) -> Grid:
    """Yields a sheet's rows, with each value as the text that a spreadsheet shows."""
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
    return (Line(number, [text(cell) for cell in row]) for number, row in enumerate(sheet.iter_rows(), 1))
