"""Finds the header of a sheet, under any titles and notes."""

from collections.abc import Mapping, Sequence

from sopo.data.userfiles.columns import plain

Known = Mapping[str, set[str]]  # the plain names of each field

HEADER_ROWS = 30


def rate_header(cells: Sequence[str], index: int, known: Known) -> tuple[int, bool, int, int]:
    """The first row that names two fields is best. A later one may be a table inside a passage."""
    found = {plain(cell) for cell in cells if len(cell) < 200}
    fields, filled = sum(bool(found & names) for names in known.values()), sum(map(bool, cells))
    return min(fields, 2), filled > 1, -index, filled


def column_names(header: Sequence[str]) -> list[str]:
    """A repeated name gains a space, so that its column is neither lost nor taken for the first."""
    names: dict[str, None] = {}
    for cell in header:
        name = cell.lstrip("\ufeff").strip()
        while name in names:
            name += " "
        names[name] = None
    return list(names)
