"""Finds the header of a sheet, under any titles and notes."""

from collections import Counter
from collections.abc import Mapping, Sequence

from sopo.data.userfiles.columns import plain

Known = Mapping[str, set[str]]  # the plain names of each field

HEADER_ROWS = 30


def rate_header(cells: Sequence[str], index: int, known: Known) -> tuple[int, bool, int, int]:
    """The first row that names two fields is best. A later one may be a table inside a passage."""
    found = {plain(cell) for cell in cells if 0 < len(cell) < 200}
    fields, filled = sum(bool(found & names) for names in known.values()), sum(map(bool, cells))
    return min(fields, 2), filled > 1, -index, filled


def column_names(header: Sequence[str]) -> list[str]:
    """A repeated name gains a space, so that it is not taken for the first. Nameless columns are one."""
    names, seen = [], Counter[str]()
    for name in (cell.lstrip("\ufeff").strip() for cell in header):
        names.append(name and name + " " * min(seen[name], 100))
        seen[name] += 1
    return names
