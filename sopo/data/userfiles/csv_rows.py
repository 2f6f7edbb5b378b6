"""CSV and TSV."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from itertools import islice, tee
from typing import IO

from sopo.data.userfiles.header import HEADER_ROWS, Known, column_names, rate_header
from sopo.data.userfiles.record import Record


def csv_records(text: IO[str], name: str, known: Known, most: int) -> Iterator[Record]:
    csv.field_size_limit(max(most, csv.field_size_limit()))
    head = list(islice(text, HEADER_ROWS))
    delimiter, start = _find_header(head, known)
    text.seek(0)
    rows = _split(
        islice(text, start, None), delimiter, is_spaced=f"{delimiter} " in "".join(head[start:][:1])
    )
    header = next(rows, (0, None))[1] or []
    names, widths, is_first = column_names(header), {len(header)}, True
    named = max((place for place, cell in enumerate(header, 1) if cell.strip()), default=0)
    for line, cells in rows:
        place = f"{name}, line {start + line}"
        if cells is None:
            yield Record(place, {}, f"{place}: a quotation mark is out of place, or never closed")
        elif len(cells) == len(names) and sorted(column_names(cells)) == sorted(names):
            names = column_names(cells)  # files were joined
        elif "".join(cells).strip():
            if is_first and len(cells) >= named and not any(cells[len(header) :]):
                widths.add(len(cells))  # some writers end the rows, or the header alone, with a separator
            is_first = False
            if len(cells) in widths:
                yield Record(place, dict(zip(names, cells, strict=False)))
            else:
                cause = "put a cell in quotation marks if it holds the separator or a line break"
                yield Record(place, {}, f"{place}: {len(cells)} cells under a header of {named}; {cause}")


def _find_header(lines: list[str], known: Known) -> tuple[str, int]:
    """The separator, and how many lines come before the header."""
    candidates = []
    for delimiter in ",;\t|":
        reader, start = csv.reader(lines, delimiter=delimiter), 0
        with suppress(csv.Error):
            for cells in reader:
                candidates.append((rate_header(cells, start, known), delimiter, start))
                start = reader.line_num
    return max(candidates)[1:] if candidates else (",", 0)


def _split(source: Iterator[str], delimiter: str, is_spaced: bool) -> Iterator[tuple[int, list[str] | None]]:
    """Each row's first line and its cells; None for a line with a stray quotation mark."""
    (lines,), number, width = tee(source, 1), 1, 0
    while True:
        reader = csv.reader(copy(lines), delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
        try:
            cells, size = next(reader), reader.line_num
        except StopIteration:
            return
        except csv.Error:
            cells, size = None, 1
        # Many TSV files quote nothing. Their marks then break a row, or join lines that are each whole.
        is_unquoted = delimiter == "\t" and (cells is None or size > 1)
        if is_unquoted and all(line.count("\t") + 1 == width for line in islice(copy(lines), size)):
            cells, size = next(copy(lines)).rstrip("\r\n").split("\t"), 1
        yield number, cells
        number, width = number + len(list(islice(lines, size))), width or len(cells or ())
