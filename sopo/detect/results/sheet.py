"""The user's own rows with their verdicts beside them, as CSV or Parquet."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from sopo.core.files import Row, encode
from sopo.core.table import disarm
from sopo.detect.results.checked import Checked
from sopo.detect.results.seal import sealed_file

SHEETS = (".csv", ".parquet")
_ROW_GROUP = 2000


def lines_file(out: Path) -> Path:
    """A sheet's verdicts are also kept as JSON Lines, for resuming and for `sopo compare`."""
    return out.with_name(out.name + ".jsonl") if out.suffix.lower() in SHEETS else out


def write_sheet(checked: Checked, path: Path) -> None:
    kinds: dict[str, set[str]] = defaultdict(set)
    for row in _rows(checked):
        for name, value in row.items():
            kinds[name].update(() if value is None else [_kind(value)])
    columns = dict(sorted(kinds.items(), key=lambda column: column[0].startswith("sopo_")))
    with sealed_file(path) as file:
        (_write_csv if path.suffix.lower() == ".csv" else _write_parquet)(_rows(checked), columns, file)


def _rows(checked: Checked) -> Iterator[Row]:
    for item, found in checked:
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
        yield item.row | {f"sopo_{name}": value for name, value in verdict.items()}


def _kind(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return "strings"
    if type(value) is int and abs(value) > 2**53:  # which a float would round
        return "long" if abs(value) < 2**63 else "huge"
    return type(value).__name__


def _text(value: Any) -> str:
    """JSON, unless it is a string. Half a surrogate pair becomes its escape."""
    return encode(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).decode()


def _write_csv(rows: Iterator[Row], columns: dict[str, set[str]], file: BinaryIO) -> None:
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")  # without the mark, Excel assumes a code page
    writer = csv.writer(text)
    writer.writerow(disarm(_text(name)) for name in columns)
    for row in rows:
        writer.writerow("" if row.get(name) is None else disarm(_text(row[name])) for name in columns)
    text.detach()


def _write_parquet(rows: Iterator[Row], columns: dict[str, set[str]], file: BinaryIO) -> None:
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
    schema = pyarrow.schema([(_text(name), kind) for name, (_, kind, _) in chosen.items()])
    with parquet.ParquetWriter(file, schema) as writer:
        while group := list(islice(rows, _ROW_GROUP)):
            values = [
                [None if row.get(name) is None else convert(row[name]) for row in group]
                for name, (_, _, convert) in chosen.items()
            ]
            writer.write_table(pyarrow.table(values, schema=schema))
