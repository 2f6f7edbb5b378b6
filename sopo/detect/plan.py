"""What `--dry-run` shows: how the rows were read, and what checking them would take."""

import math
from collections import Counter

from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.core.table import Table
from sopo.data.userfiles.columns import ALIASES
from sopo.data.userfiles.reader import UserFile
from sopo.detect.batch import Batch
from sopo.detect.checker import Checker
from sopo.detect.inputs import refusal
from sopo.detect.logs import Logs

_SHOWN = 3  # rows, and faults
_CHARACTERS_A_TOKEN = 4  # in English


def make_plan(logs: Logs, batch: Batch, checker: Checker) -> JsonObject:
    first: list[JsonObject] = []
    faults: list[str] = []
    failures = Counter[str]()
    stored = left = characters = longest = 0
    for item, is_stored in batch.preview():
        if not isinstance(example := item.example, Example):
            failures[str(refusal(example).failure)] += 1
            faults += [str(example)][: _SHOWN - len(faults)]
            continue
        if len(first) < _SHOWN:
            texts = {"context": example.passages, "question": example.question, "response": example.response}
            first.append({"id": item.id, **texts})
        stored, left = stored + is_stored, left + (not is_stored)
        characters += 0 if is_stored else len(example.shown)
        longest = max(longest, len(example.shown))
    samples, prompt = checker.options.samples, checker.settings[0].get("prompt") or ""
    return {
        "files": [{"name": file.name, "rows": file.count, "columns": _columns(file)} for file in logs.files],
        "first_rows": first,
        "rows": len(logs),
        "failures": dict(failures),
        "first_faults": faults,
        "stored": stored,
        "left": left,
        "calls": left * samples,
        "prompt_tokens": math.ceil((characters + left * len(prompt)) * samples / _CHARACTERS_A_TOKEN),
        "longest_characters": longest,
    }


def _columns(file: UserFile) -> dict[str, str | None]:
    row = next(record.row for record in file if not record.error)
    return {
        name: file.columns.get(row, name, False)[0] if file.columns.has(name) else None for name in ALIASES
    }


def plan_tables(plan: JsonObject) -> list[Table]:
    files = [
        [file["name"], f"{file['rows']:,}", *(_brief(file["columns"][name]) for name in ALIASES)]
        for file in plan["files"]
    ]
    first = []
    for row in plan["first_rows"]:
        texts = row["id"], row["question"], row["response"], row["context"][0]
        first.append([*map(_brief, texts), str(len(row["context"]))])
    counts = {
        "rows": plan["rows"],
        **{f"that would fail ({kind.replace('_', ' ')})": count for kind, count in plan["failures"].items()},
        "answered already": plan["stored"],
        "left for the model": plan["left"],
        "calls, if no context needs windows": plan["calls"],
        f"tokens to read, at {_CHARACTERS_A_TOKEN} characters each": plan["prompt_tokens"],
        "characters in the longest row": plan["longest_characters"],
    }
    job = [[name, f"{count:,}"] for name, count in counts.items()]
    note = "\n".join([*plan["first_faults"], "Nothing was checked."])
    return [
        Table("columns", "Columns", ["file", "rows", *ALIASES], files),
        Table("rows", "First rows", ["id", "question", "response", "first passage", "passages"], first),
        Table("job", "The job", ["", "count"], job, note),
    ]


def _brief(text: str | None, most: int = 32) -> str:
    line = " ".join((text or "-").split())
    return line if len(line) <= most else line[: most - 1] + "…"
