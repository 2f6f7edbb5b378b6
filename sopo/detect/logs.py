"""The rows that a batch checks: those of one or more files, or a part of them."""

import heapq
import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import JsonObject, reading
from sopo.core.seeds import derive_seed
from sopo.data.folders import visible_files
from sopo.data.userfiles.columns import ALIASES, known_names
from sopo.data.userfiles.formats import Parser
from sopo.data.userfiles.reader import UserFile
from sopo.data.userfiles.record import FileOptions, Record
from sopo.detect.inputs import to_example
from sopo.detect.results.seal import seal_path

BY_FILE = "@file"  # as a column of --by
_FORMATS = {".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".xlsx", ".xls"}
_BACKUPS = (".bak", ".orig")
_KNOWN = known_names(ALIASES, {})
_FIRST_ROWS = 10
# The fields by which a result, a file of labels, a sheet and a summary are known as SOPO's.
_OUR_FILES = (
    {"format_version", "fingerprint"},
    {"format_version", "labelled_by"},
    {"sopo_row", "sopo_status"},
    {"rows", "checked", "rate", "billed"},
)


@dataclass(frozen=True)
class Item:
    position: int  # among the rows that are checked, from 1
    file: str | None  # its name, if there are several
    number: int  # in its file, from 1
    id: str
    groups: tuple[str, ...]  # its value for each --by
    example: Example | InputError
    row: JsonObject  # as the user wrote it, in JSON's values
    original: JsonObject = field(default_factory=dict)  # the same, with Parquet's own values
    turn: int | None = None  # which reply of its conversation, from 1; None for a plain row
    conversation: str | None = None
    choice: int | None = None  # from 1, where a reply has several

    @property
    def group(self) -> str | None:
        return " / ".join(self.groups) or None


class Logs:
    def __init__(self, files: Sequence[UserFile], by: Sequence[str] = ()) -> None:
        """Each file was opened with `by_fields(by)` in its mapping."""
        self.files, self.by = files, by
        self._fields = {column: name for name, column in by_fields(by).items()}
        self.total = sum(file.count for file in files)
        self._chosen: Collection[int] = range(self.total)

    def keep_first(self, count: int) -> None:
        self._chosen = range(min(count, self.total))

    def keep_sample(self, count: int, seed: int) -> None:
        """A larger sample holds a smaller one, so it pays only for its further rows."""
        order = heapq.nsmallest(count, range(self.total), lambda index: derive_seed("sample", seed, index))
        self._chosen = set(order)

    def __len__(self) -> int:
        return len(self._chosen)

    def __iter__(self) -> Iterator[Item]:
        records = ((file, number, record) for file in self.files for number, record in enumerate(file, 1))
        chosen = (each for index, each in enumerate(records) if index in self._chosen)
        return (self._read(position, *next(chosen)) for position in range(1, len(self) + 1))

    def _read(self, position: int, file: UserFile, number: int, record: Record) -> Item:
        origin = file.name if len(self.files) > 1 else None
        name = f"row-{number}" if file.columns.has("id") else str(number)
        name = f"{origin}:{number}" if origin else name
        groups = tuple(file.name if column == BY_FILE else "(none)" for column in self.by)
        example: Example | InputError
        try:
            if record.error:  # its cells may stand under the wrong names
                raise InputError(record.error)
            name = file.id_of(record) or name
            groups = tuple(_group_name(file, record, self._fields.get(column)) for column in self.by)
            example = to_example(file, record)
        except InputError as error:
            example = error
        return Item(position, origin, number, name, groups, example, record.row, record.original)


def by_fields(by: Sequence[str]) -> dict[str, str]:
    return {"by" + "+" * number: column for number, column in enumerate(by) if column != BY_FILE}


def files_in(folder: Path, outputs: Collection[Path]) -> list[Path]:
    """A folder's logs, without the command's own `outputs` or what SOPO wrote there earlier."""
    own = {path.resolve() for path in outputs}
    files = [
        path
        for path in visible_files(folder)
        if path.resolve() not in own and path.suffix not in (".journal", ".partial")
    ]
    logs = list(filter(_is_log, files))
    if not logs:
        raise InputError(f"{folder} holds no file with rows that ends in {', '.join(sorted(_FORMATS))}")
    if others := [path.name for path in sorted(set(files) - set(logs))]:
        shown = ", ".join(others)
        say(f"{folder}: left out as empty, SOPO's own, or not a log ({len(others):,}): {shown:.200}")
    return logs


def _is_log(path: Path) -> bool:
    """Whether its name ends as a table's does, and it has rows that SOPO did not write."""
    # Any of a name's endings counts, for `day.jsonl.gz` and a rotated `app.jsonl.1`.
    if _FORMATS.isdisjoint(map(str.lower, path.suffixes)) or path.suffix in _BACKUPS:
        return False
    if not path.stat().st_size or seal_path(path).exists():
        return False
    parser = Parser(path, str(path), FileOptions(encoding="utf-8"), _KNOWN)  # the names that matter are ASCII
    with reading(path):
        names = _first_names(parser)
    return not any(marks <= names for marks in _OUR_FILES)


def _first_names(parser: Parser) -> set[str]:
    """The fields of a file's first whole row."""
    with suppress(InputError, MemoryError):  # a log's fault is told when it is read
        for record in islice(parser.records(), _FIRST_ROWS):
            if not record.error:
                return set(record.row)
    return set()


def _group_name(file: UserFile, record: Record, field: str | None) -> str:
    value = file.get(record, field)[1] if field else file.name
    if value in (None, ""):
        return "(none)"
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:200]
