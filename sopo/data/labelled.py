"""Users' own labelled JSON Lines."""

import hashlib
from pathlib import Path

from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import Row, content_hash, read_jsonl
from sopo.data.dataset import Dataset
from sopo.data.fields import read_context, read_id, read_spans, read_string, required


def read_labelled(path: Path) -> Dataset:
    splits: dict[str, list[Example]] = {"train": [], "validation": [], "test": []}
    places: dict[str, str] = {}
    marked = False
    for place, row in read_jsonl(path):
        example = _read_example(row, place)
        if places.setdefault(example.id, place) != place:
            raise InputError(f"{place}: id {example.id} is also at {places[example.id]}")
        split = read_string(row.get("split") or "train", "split", place)
        if split not in splits:
            raise InputError(f"{place}: `split` must be one of {', '.join(splits)}, not {split!r:.80}")
        marked = marked or bool(row.get("split"))
        splits[split].append(example)
    if not places:
        raise InputError(f"{path}: no rows")
    return Dataset(
        splits["train"],
        splits["test"],
        {"file": content_hash(path)},
        splits["validation"],
        marks_splits=marked,
    )


def _read_example(row: Row, place: str) -> Example:
    response = read_string(required(row, "response", place), "response", place)
    context = read_context(required(row, "context", place), place)
    has_source = row.get("source_id") not in (None, "")
    return Example(
        id=read_id(row, "id", place),
        context=context,
        question=read_string(row.get("question") or "", "question", place) or None,
        response=response,
        spans=read_spans(required(row, "spans", place), response, place),
        task=read_string(row.get("task") or "", "task", place),
        source_id=read_id(row, "source_id", place) if has_source else source_of(context),
    )


def source_of(context: str) -> str:
    return hashlib.sha256(context.encode()).hexdigest()[:16]


def labelled_row(example: Example) -> Row:
    spans = [
        {"start": start, "end": end, "text": example.response[start:end]} for start, end in example.spans
    ]
    if example.label is not None:
        raise InputError(f"id {example.id} has a case label and no spans, so it is for evaluation only")
    return {name: value for name, value in vars(example).items() if name != "label"} | {"spans": spans}
