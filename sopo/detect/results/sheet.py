"""The user's own rows with their verdicts beside them, as CSV or Parquet."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from sopo.core.example import Example
from sopo.core.files import JsonObject, encode
from sopo.core.span_kinds import KIND_IN_WORDS
from sopo.core.table import disarm
from sopo.data.userfiles.reader import UserFile
from sopo.detect.logs import Item
from sopo.detect.results.checked import Checked, turn_columns
from sopo.detect.results.seal import sealed_file

SHEETS = (".csv", ".parquet")
_ROW_GROUP = 2000


class _ColumnForm(NamedTuple):
    arrow_type: Any
    convert: Callable[[Any], Any]


def lines_file(out: Path) -> Path:
    """Returns the file of JSON Lines from which `out` resumes and is compared. A sheet has it beside it."""
    return out.with_name(out.name + ".jsonl") if out.suffix.lower() in SHEETS else out


def write_sheet(checked: Checked, path: Path) -> None:
    is_csv = path.suffix.lower() == ".csv"
    typed = {} if is_csv else _own_types(checked.logs.files)
    kinds: dict[str, set[str]] = defaultdict(set)
    for row in _rows(checked, typed):
        for name, value in row.items():
            column_kinds = kinds[name]  # a column of nulls is a column too
            if value is not None:
                column_kinds.add(_kind(value))
    # The user's columns come first, and SOPO's after them.
    columns = dict(sorted(kinds.items(), key=lambda column: column[0].startswith("sopo_")))
    with sealed_file(path) as file:
        if is_csv:
            _write_csv(_rows(checked, typed), columns, file)
        else:
            _write_parquet(_rows(checked, typed), columns, typed, file)


def _own_types(files: Sequence[UserFile]) -> dict[str, Any]:
    """Returns the Arrow type of each column that only Parquet files have, if one type fits all of them."""
    import pyarrow

    found: dict[str, list[Any]] = defaultdict(list)
    for file in files:
        for field in file.schema or ():
            found[field.name].append(pyarrow.schema([field]))
    untyped = {name for file in files if file.schema is None for record in file for name in record.row}
    types = {}
    for name, schemas in found.items():
        if name not in untyped and not name.startswith("sopo_"):
            with suppress(pyarrow.ArrowException):  # as for a date in one file and a text in another
                types[name] = pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]
    return types


def _rows(checked: Checked, typed: Container[str]) -> Iterator[JsonObject]:
    """Yields each row with its verdict. The `typed` columns keep Parquet's values, and others have JSON's."""
    for item, found in checked:
        cells = item.row | {name: value for name, value in item.original.items() if name in typed}
        verdict = {
            **({"file": item.file} if item.file else {}),
            "row": item.number,
            "id": item.id,
            **_turn_cells(item),
            "status": found.status,
            "score": found.score,
            "flagged": "\n".join([*(span.text for span in found.spans), *found.unlocated]),
            "evidence": "\n".join(dict.fromkeys(span.evidence for span in found.spans if span.evidence)),
            "spans": None if found.failure else json.dumps([[span.start, span.end] for span in found.spans]),
            "failure": found.failure,
            "error": found.error,
        }
        # A sheet that is checked again must not keep the kinds of its earlier spans.
        if any(span.kind for span in found.spans) or "sopo_kinds" in cells:
            verdict["kinds"] = "\n".join(KIND_IN_WORDS[span.kind] for span in found.spans if span.kind)
        yield cells | {f"sopo_{name}": value for name, value in verdict.items()}


def _turn_cells(item: Item) -> JsonObject:
    """Returns a turn's place and its text, since the user's own cells hold the whole conversation."""
    cells = {name.removesuffix("_id"): value for name, value in turn_columns(item).items()}
    if item.turn and isinstance(item.example, Example):
        cells["response"] = item.example.response
    return cells


def _kind(value: Any) -> str:
    """Names a value's type, for the choice of its column's type."""
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return "strings"
    if type(value) is int and abs(value) > 2**53:  # which a float would round
        return "long" if abs(value) < 2**63 else "huge"
    return type(value).__name__


def _text(value: Any) -> str:
    """Returns a string as it is, and any other value as JSON. Half a surrogate pair becomes its escape."""
    return encode(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).decode()


def _write_csv(rows: Iterator[JsonObject], columns: dict[str, set[str]], file: BinaryIO) -> None:
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")  # without the mark, Excel assumes a code page
    writer = csv.writer(text)
    writer.writerow(disarm(_text(name)) for name in columns)
    for row in rows:
        writer.writerow("" if row.get(name) is None else disarm(_text(row[name])) for name in columns)
    text.detach()


def _write_parquet(
    rows: Iterator[JsonObject], columns: dict[str, set[str]], typed: dict[str, Any], file: BinaryIO
) -> None:
    import pyarrow
    from pyarrow import parquet

    forms = {name: _parquet_form(kinds) for name, kinds in (columns | {"sopo_score": {"float"}}).items()}
    for name, arrow_type in typed.items():
        forms[name] = _ColumnForm(arrow_type, lambda value: value)
    schema = pyarrow.schema([(_text(name), form.arrow_type) for name, form in forms.items()])
    with parquet.ParquetWriter(file, schema) as writer:
        while group := list(islice(rows, _ROW_GROUP)):
            values = [
                [None if row.get(name) is None else form.convert(row[name]) for row in group]
                for name, form in forms.items()
            ]
            writer.write_table(pyarrow.table(values, schema=schema))


def _parquet_form(kinds: set[str]) -> _ColumnForm:
    """Chooses the type that holds all these kinds of value. Any other mixture is written as text."""
    import pyarrow

    if kinds == {"bool"}:
        return _ColumnForm(pyarrow.bool_(), bool)
    if kinds and kinds <= {"int", "long"}:
        return _ColumnForm(pyarrow.int64(), int)
    if kinds and kinds <= {"int", "float"}:
        return _ColumnForm(pyarrow.float64(), float)
    if kinds == {"strings"}:
        return _ColumnForm(pyarrow.list_(pyarrow.string()), lambda value: list(map(_text, value)))
    return _ColumnForm(pyarrow.string(), _text)
