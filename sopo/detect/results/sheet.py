"""The user's own rows with their verdicts beside them, as CSV or Parquet."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from sopo.core.files import JsonObject, encode
from sopo.core.table import disarm
from sopo.data.userfiles.reader import UserFile
from sopo.detect.results.checked import Checked
from sopo.detect.results.seal import sealed_file

SHEETS = (".csv", ".parquet")
_ROW_GROUP = 2000


def lines_file(out: Path) -> Path:
    """A sheet's verdicts are also kept as JSON Lines, for resuming and for `sopo compare`."""
    return out.with_name(out.name + ".jsonl") if out.suffix.lower() in SHEETS else out


def write_sheet(checked: Checked, path: Path) -> None:
    is_csv = path.suffix.lower() == ".csv"
    typed = {} if is_csv else _own_types(checked.logs.files)
    kinds: dict[str, set[str]] = defaultdict(set)
    for row in _rows(checked, typed):
        for name, value in row.items():
            kinds[name].update(() if value is None else [_kind(value)])
    columns = dict(sorted(kinds.items(), key=lambda column: column[0].startswith("sopo_")))
    with sealed_file(path) as file:
        if is_csv:
            _write_csv(_rows(checked, typed), columns, file)
        else:
            _write_parquet(_rows(checked, typed), columns, typed, file)


def _own_types(files: Sequence[UserFile]) -> dict[str, Any]:
    """The Arrow type of each column that only Parquet files have, if one type holds all its values."""
    import pyarrow

    found: dict[str, list[Any]] = defaultdict(list)
    for field in (field for file in files for field in file.schema or ()):
        found[field.name].append(pyarrow.schema([field]))
    untyped = {name for file in files if file.schema is None for record in file for name in record.row}
    types = {}
    for name, schemas in found.items():
        if name not in untyped and not name.startswith("sopo_"):
            with suppress(pyarrow.ArrowException):  # as for a date in one file and a text in another
                types[name] = pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]
    return types


def _rows(checked: Checked, typed: Container[str]) -> Iterator[JsonObject]:
    """The `typed` columns have Parquet's own values, and the others JSON's."""
    for item, found in checked:
        cells = item.row | {name: value for name, value in item.original.items() if name in typed}
        verdict = {
            **({"file": item.file} if item.file else {}),
            "row": item.number,
            "id": item.id,
            "status": found.status,
            "score": found.score,
            "flagged": "\n".join([*(span.text for span in found.spans), *found.unlocated]),
            "evidence": "\n".join(dict.fromkeys(span.evidence for span in found.spans if span.evidence)),
            "spans": None if found.failure else json.dumps([[span.start, span.end] for span in found.spans]),
            "failure": found.failure,
            "error": found.error,
        }
        yield cells | {f"sopo_{name}": value for name, value in verdict.items()}


def _kind(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return "strings"
    if type(value) is int and abs(value) > 2**53:  # which a float would round
        return "long" if abs(value) < 2**63 else "huge"
    return type(value).__name__


def _text(value: Any) -> str:
    """JSON, unless it is a string. Half a surrogate pair becomes its escape."""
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

    # The first that holds all of a column's values. Any other column is text.
    forms: list[tuple[set[str], Any, Any]] = [
        ({"str"}, pyarrow.string(), _text),
        ({"bool"}, pyarrow.bool_(), bool),
        ({"int", "long"}, pyarrow.int64(), int),
        ({"int", "float"}, pyarrow.float64(), float),
        ({"strings"}, pyarrow.list_(pyarrow.string()), lambda value: list(map(_text, value))),
    ]
    chosen = {
        name: next((form for form in forms if kinds <= form[0]), forms[0])
        for name, kinds in (columns | {"sopo_score": {"float"}}).items()
    }
    chosen |= {name: (set(), kind, lambda value: value) for name, kind in typed.items()}
    schema = pyarrow.schema([(_text(name), kind) for name, (_, kind, _) in chosen.items()])
    with parquet.ParquetWriter(file, schema) as writer:
        while group := list(islice(rows, _ROW_GROUP)):
            values = [
                [None if row.get(name) is None else convert(row[name]) for row in group]
                for name, (_, _, convert) in chosen.items()
            ]
            writer.write_table(pyarrow.table(values, schema=schema))
