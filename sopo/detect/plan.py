"""What `--dry-run` shows: how the rows were read, and what checking them would take."""

import math
import re
from collections import Counter
from typing import TypedDict

from sopo.core.errors import InputError
from sopo.core.files import JsonObject
from sopo.core.table import Table
from sopo.data.userfiles.columns import ALIASES
from sopo.data.userfiles.reader import UserFile
from sopo.detect.batch import Batch
from sopo.detect.checker import Checker
from sopo.detect.inputs import refusal
from sopo.detect.logs import Logs

_SHOWN = 3  # of the rows, and of the faults
_CHARACTERS_A_TOKEN = 4  # in English


class PlannedFile(TypedDict):
    name: str
    rows: int
    columns: dict[str, str | None]  # the column that each field is read from


class PlannedRow(TypedDict):
    id: str
    context: list[str]
    question: str | None
    response: str


class Plan(TypedDict):
    files: list[PlannedFile]
    first_rows: list[PlannedRow]
    rows: int
    failures: dict[str, int]  # the rows that cannot be checked, by kind
    first_faults: list[str]
    stored: int  # the rows that have an answer already
    left: int
    calls: int
    prompt_tokens: int
    longest_characters: int


def make_plan(logs: Logs, batch: Batch, checker: Checker) -> Plan:
    """Read every row, and count what the model would be asked. No model is loaded."""
    first_rows: list[PlannedRow] = []
    faults: list[str] = []
    failures = Counter[str]()
    stored = left = characters_left = longest = 0
    for item, is_stored in batch.preview():
        example = item.example
        if isinstance(example, InputError):
            failures[str(refusal(example).failure)] += 1
            if len(faults) < _SHOWN:
                faults.append(str(example))
            continue
        if len(first_rows) < _SHOWN:
            row = PlannedRow(
                id=item.id, context=example.passages, question=example.question, response=example.response
            )
            first_rows.append(row)
        if is_stored:
            stored += 1
        else:
            left += 1
            characters_left += len(example.shown)
        longest = max(longest, len(example.shown))

    samples = checker.options.samples
    prompt = checker.settings[0].get("prompt") or ""
    characters_to_read = (characters_left + left * len(prompt)) * samples
    return {
        "files": [{"name": file.name, "rows": file.count, "columns": _columns(file)} for file in logs.files],
        "first_rows": first_rows,
        "rows": len(logs),
        "failures": dict(failures),
        "first_faults": faults,
        "stored": stored,
        "left": left,
        "calls": left * samples,
        "prompt_tokens": math.ceil(characters_to_read / _CHARACTERS_A_TOKEN),
        "longest_characters": longest,
    }


def _columns(file: UserFile) -> dict[str, str | None]:
    """Return the column that each field is read from, in the file's first whole row."""
    row = next(record.row for record in file if not record.error)
    columns: dict[str, str | None] = dict.fromkeys(ALIASES)
    for field in filter(file.columns.has, ALIASES):
        columns[field], _ = file.columns.get(row, field, is_cells=False)
        if field in file.columns.paths and field not in file.options.mapping:
            columns[field] = _columns_in(file.columns.paths[field], row)
    return columns


def _columns_in(path: str, row: JsonObject) -> str | None:
    """Name the row's columns that a path of ours mentions, since the path would tell a user nothing."""
    words = re.findall(r'"[^"]+"|\w+', path)
    mentioned = {word.strip('"') for word in words}
    return ", ".join(column for column in row if column in mentioned) or None


def plan_tables(plan: Plan) -> list[Table]:
    return [_files_table(plan), _rows_table(plan), _job_table(plan)]


def _files_table(plan: Plan) -> Table:
    rows = []
    for file in plan["files"]:
        columns = [_brief(file["columns"][field]) for field in ALIASES]
        rows.append([file["name"], f"{file['rows']:,}", *columns])
    return Table("columns", "Columns", ["file", "rows", *ALIASES], rows)


def _rows_table(plan: Plan) -> Table:
    rows = []
    for row in plan["first_rows"]:
        texts = [row["id"], row["question"], row["response"], row["context"][0]]
        rows.append([*map(_brief, texts), str(len(row["context"]))])
    return Table("rows", "First rows", ["id", "question", "response", "first passage", "passages"], rows)


def _job_table(plan: Plan) -> Table:
    counts = {"rows": plan["rows"]}
    for kind, count in plan["failures"].items():
        counts[f"that would fail ({kind.replace('_', ' ')})"] = count
    counts |= {
        "answered already": plan["stored"],
        "left for the model": plan["left"],
        "calls, if no context needs windows": plan["calls"],
        f"tokens to read, at {_CHARACTERS_A_TOKEN} characters each": plan["prompt_tokens"],
        "characters in the longest row": plan["longest_characters"],
    }
    rows = [[name, f"{count:,}"] for name, count in counts.items()]
    note = "\n".join([*plan["first_faults"], "Nothing was checked."])
    return Table("job", "The job", ["", "count"], rows, note)


def _brief(text: str | None, most: int = 32) -> str:
    """Return the start of a text, on one line."""
    line = " ".join((text or "-").split())
    return line if len(line) <= most else line[: most - 1] + "…"
