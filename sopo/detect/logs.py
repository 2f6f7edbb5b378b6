"""Lists the responses that a batch checks, from one or more files."""

import heapq
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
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
from sopo.data.userfiles.chats.history import History, Link
from sopo.data.userfiles.columns import ALIASES, known_names
from sopo.data.userfiles.parsing.parser import Parser
from sopo.data.userfiles.reader import UserFile
from sopo.data.userfiles.record import FileOptions, Record
from sopo.detect.inputs import Turn, turns_of
from sopo.detect.rates.periods import Order, UnreadableTime, date_orders, period_name, split_period
from sopo.detect.results.seal import seal_path

BY_FILE = "@file"  # as a column of --by
_FORMATS = {".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".xlsx", ".xls"}
_BACKUPS = (".bak", ".orig")
_KNOWN = known_names(ALIASES, {})
_FIRST_ROWS = 10
# The fields by which a result, a file of labels, a saved detector, a sheet and a summary are known as SOPO's.
_OUR_FILES = (
    {"format_version", "fingerprint"},
    {"format_version", "labelled_by"},
    {"format_version", "model", "threshold"},
    {"sopo_row", "sopo_status"},
    {"rows", "checked", "rate", "billed"},
)


@dataclass(frozen=True)
class Item:
    """One response of a log. The turns of a chat that is logged in one row share `number` and `row`."""

    position: int  # among the items that are checked, from 1
    file: str | None  # its name, if there are several
    number: int  # of its row in its file, from 1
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
    """The responses to check: one for each plain row, and one for each turn and choice of a chat."""

    def __init__(self, files: Sequence[UserFile], by: Sequence[str] = ()) -> None:
        """Each file must have been opened with `by_fields(by)` in its mapping."""
        self.files, self.by = files, by
        # These hold only the rows that may give more or fewer items than one, by file and row.
        self._links: dict[tuple[int, int], Link] = {}
        self._counts: dict[tuple[int, int], int] = {}
        self._date_orders = [  # for each --by
            date_orders(self._values(number)) if split_period(column)[1] else []
            for number, column in enumerate(by)
        ]
        self._index_chats()
        rows = sum(file.count for file in files)
        self.total = rows + sum(self._counts.values()) - len(self._counts)
        self.left_out = sum(link.left_out for link in self._links.values())  # turns that get no result
        self._chosen: Collection[int] = range(self.total)

    def keep_first(self, count: int) -> None:
        self._chosen = range(min(count, self.total))

    def keep_sample(self, count: int, seed: int) -> None:
        """Keeps a random sample. A larger one holds a smaller one, so it pays only for its further rows."""
        order = heapq.nsmallest(count, range(self.total), lambda index: derive_seed("sample", seed, index))
        self._chosen = set(order)

    def __len__(self) -> int:
        return len(self._chosen)

    def __iter__(self) -> Iterator[Item]:
        position, start = 0, 0
        for file_number, file in enumerate(self.files):
            for number, record in enumerate(file, 1):
                if position == len(self):
                    return
                indices = range(start, start + self._counts.get((file_number, number), 1))
                start = indices.stop
                if not any(index in self._chosen for index in indices):
                    continue
                groups, turns = self._read(file, number, record, self._links.get((file_number, number)))
                origin, original = self._origin(file), record.original
                for index, turn in zip(indices, turns, strict=False):
                    if index in self._chosen:
                        position += 1
                        yield Item(
                            position=position,
                            file=origin,
                            number=number,
                            id=str(turn.id),
                            groups=groups,
                            example=turn.example,
                            row=record.row,
                            original=original,
                            turn=turn.turn,
                            conversation=turn.conversation,
                            choice=turn.choice,
                        )

    def _values(self, number: int) -> Iterator[object]:
        """Yields every row's value for the `number`th --by."""
        for file in self.files:
            for record in file:
                if not record.error:
                    with suppress(InputError):  # it is told when the row is read
                        yield file.get(record, _by_field(number))[1]

    def _index_chats(self) -> None:
        """Counts the replies of each chat, without those that another row holds."""
        history = History()
        for file_number, file in enumerate(self.files):
            for number, record in enumerate(file if file.may_hold_chats else (), 1):
                with suppress(InputError):  # such a row is one item, which has the error
                    row, name = file.read(record), file.id_of(record) or self._name(file, number)
                    self._groups(file, record)
                    if row.is_chat:
                        self._links[file_number, number] = history.add(
                            row, name, file.conversation_of(record)
                        )
                    elif len(row.replies()) > 1:
                        self._counts[file_number, number] = len(row.replies())
        history.link_rows()
        self._counts |= {key: link.count for key, link in self._links.items()}

    def _read(
        self, file: UserFile, number: int, record: Record, link: Link | None
    ) -> tuple[tuple[str, ...], Iterable[Turn]]:
        """Returns a row's groups and its responses."""
        name = self._name(file, number)
        groups = tuple(file.name if column == BY_FILE else "(none)" for column in self.by)
        conversation = None
        try:
            if record.error:  # its cells may stand under the wrong names
                raise InputError(record.error)
            name = file.id_of(record) or name
            groups = self._groups(file, record)
            conversation = file.conversation_of(record)
            return groups, turns_of(file.read(record), name, conversation, link)
        except UnreadableTime:
            raise
        except InputError as error:
            return groups, [Turn(error, name, conversation=conversation)]

    def _origin(self, file: UserFile) -> str | None:
        return file.name if len(self.files) > 1 else None

    def _name(self, file: UserFile, number: int) -> str:
        """Returns the id of a row that has none of its own."""
        if origin := self._origin(file):
            return f"{origin}:{number}"
        return f"row-{number}" if file.columns.has("id") else str(number)

    def _groups(self, file: UserFile, record: Record) -> tuple[str, ...]:
        return tuple(
            _group_name(file, record, number, column, self._date_orders[number])
            for number, column in enumerate(self.by)
        )


def by_fields(by: Sequence[str]) -> dict[str, str]:
    """Returns the mapping under which a file finds the columns of --by."""
    return {
        _by_field(number): split_period(column)[0] for number, column in enumerate(by) if column != BY_FILE
    }


def _by_field(number: int) -> str:
    return "by" + "+" * number


def files_in(folder: Path, outputs: Collection[Path]) -> list[Path]:
    """Lists a folder's logs, without the command's own `outputs` or what SOPO wrote there earlier."""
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
    """Tells whether a file's name ends as a table's does, and it has rows that SOPO did not write."""
    # Any of a name's endings counts, for `day.jsonl.gz` and a rotated `app.jsonl.1`.
    if _FORMATS.isdisjoint(map(str.lower, path.suffixes)) or path.suffix in _BACKUPS:
        return False
    if not path.stat().st_size or seal_path(path).exists():
        return False
    parser = Parser(path, str(path), FileOptions(encoding="utf-8"), _KNOWN, _KNOWN)  # our names are ASCII
    with reading(path):
        names = _first_names(parser)
    return not any(marks <= names for marks in _OUR_FILES)


def _first_names(parser: Parser) -> set[str]:
    """Returns the fields of a file's first whole row."""
    with suppress(InputError, MemoryError):  # a log's fault is told when it is read
        for record in islice(parser.records(), _FIRST_ROWS):
            if not record.error:
                return set(record.row)
    return set()


def _group_name(file: UserFile, record: Record, number: int, column: str, orders: Sequence[Order]) -> str:
    """Returns a row's value for one --by, which is the `number`th."""
    if column == BY_FILE:
        return file.name[:200]
    value, period = file.get(record, _by_field(number))[1], split_period(column)[1]
    if value in (None, ""):
        return "(none)"
    if period:
        return period_name(value, period, record.place, orders)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text[:200]
