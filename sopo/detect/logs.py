"""The rows that a batch checks: those of one or more files, or a part of them."""

import heapq
import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import Row
from sopo.core.seeds import derive_seed
from sopo.data.userfiles.reader import UserFile
from sopo.data.userfiles.record import Record
from sopo.detect.inputs import to_example
from sopo.detect.results.seal import seal_path

BY_FILE = "@file"  # as a column of --by
_FORMATS = {".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".xlsx"}


@dataclass(frozen=True)
class Item:
    position: int  # among the rows that are checked, from 1
    file: str | None  # its name, if there are several
    number: int  # in its file, from 1
    id: str
    groups: tuple[str, ...]  # its value for each --by
    example: Example | InputError
    row: Row  # as the user wrote it

    @property
    def group(self) -> str | None:
        return " / ".join(self.groups) or None


class Logs:
    def __init__(self, files: Sequence[UserFile], by: Sequence[str] = ()) -> None:
        """Each file was opened with `by_fields(by)` in its mapping."""
        self.files, self.by = files, by
        self._fields = {column: field for field, column in by_fields(by).items()}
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
            name = file.id_of(record) or name
            groups = tuple(_group_name(file, record, self._fields.get(column)) for column in self.by)
            example = to_example(file, record)
        except InputError as error:
            example = error
        return Item(position, origin, number, name, groups, example, record.row)


def by_fields(by: Sequence[str]) -> dict[str, str]:
    return {"by" + "+" * number: column for number, column in enumerate(by) if column != BY_FILE}


def files_in(folder: Path, outputs: Collection[Path]) -> list[Path]:
    """By name, at any depth, without hidden ones or the command's own `outputs`."""
    own = {path.resolve() for path in outputs}
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and path.resolve() not in own and path.suffix not in (".journal", ".partial")
        if not any(part.startswith((".", "~$")) for part in path.relative_to(folder).parts)
    ]
    # Any of a name's endings counts, for `day.jsonl.gz` and a rotated `app.jsonl.1`.
    logs = [path for path in files if _FORMATS & set(map(str.lower, path.suffixes)) and path.stat().st_size]
    logs = [path for path in logs if not seal_path(path).exists()]  # an earlier run's copy of these rows
    if not logs:
        raise InputError(f"{folder} holds no file with rows that ends in {', '.join(sorted(_FORMATS))}")
    if others := [path.name for path in sorted(set(files) - set(logs))]:
        say(f"{folder}: left out as empty, or not a log ({len(others):,}): {', '.join(others):.200}")
    return logs


def _group_name(file: UserFile, record: Record, field: str | None) -> str:
    value = file.get(record, field)[1] if field else file.name
    if value in (None, ""):
        return "(none)"
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:200]
