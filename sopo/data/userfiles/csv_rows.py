"""CSV and TSV."""

import csv
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import IO, Self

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


class _Lines:
    """Remembers the lines of the row being read, so that a stray quotation mark costs only its own."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines, self._again = lines, deque[str]()
        self.taken: list[str] = []

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        self.taken.append(self._again.popleft() if self._again else next(self._lines))
        return self.taken[-1]

    def keep_first(self) -> str:
        self._again.extendleft(reversed(self.taken[1:]))
        del self.taken[1:]
        return self.taken[0]


def _split(source: Iterator[str], delimiter: str, is_spaced: bool) -> Iterator[tuple[int, list[str] | None]]:
    """Each row's first line and its cells; None if its quoting is broken."""
    lines, number, width = _Lines(source), 1, 0
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    while True:
        cells: list[str] | None
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            cells = None
            lines.keep_first()
        # Many TSV files quote nothing. Their marks then break a row, or join lines that are each whole.
        is_unquoted = delimiter == "\t" and (cells is None or len(lines.taken) > 1)
        if is_unquoted and all(line.count("\t") + 1 == width for line in lines.taken):
            cells = lines.keep_first().rstrip("\r\n").split("\t")
        yield number, cells
        number, width = number + len(lines.taken), width or len(cells or ())
        lines.taken.clear()
