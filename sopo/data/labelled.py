"""Users' own labelled files."""

import hashlib
from pathlib import Path

from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.example import Example, Span
from sopo.core.files import Row, content_hash
from sopo.data.dataset import Dataset
from sopo.data.fields import read_context, read_spans, read_string
from sopo.data.userfiles.labels import Seen, read_labels
from sopo.data.userfiles.reader import UserFile
from sopo.data.userfiles.record import FileOptions, Record

_SPLIT_NAMES = {"training": "train", "testing": "test"} | dict.fromkeys(("dev", "val", "valid"), "validation")


def read_labelled(path: Path, options: FileOptions | None = None) -> Dataset:
    options = options or FileOptions(given_by="source")
    file = UserFile(path, options, labelled=True)
    file.columns.require("spans")
    splits: dict[str, list[Example]] = {"train": [], "validation": [], "test": []}
    places: dict[str, str] = {}
    marked, seen = False, Seen()
    for number, record in enumerate(file, 1):
        place, example = record.place, _read_example(file, record, number, seen)
        if places.setdefault(example.id, place) != place:
            raise InputError(f"{place}: id {example.id} is also at {places[example.id]}")
        split = _optional(file, record, "split").strip().casefold()
        split = _SPLIT_NAMES.get(split, split)
        if split and split not in splits:
            raise InputError(f"{place}: `split` must be one of {', '.join(splits)}, not {split!r:.80}")
        marked = marked or bool(split)
        splits[split or "train"].append(example)
    if len(seen.names) > 1:
        say(f"{path}: all its labels count as unsupported: {', '.join(sorted(seen.names)):.300}")
    if choices := ", ".join(sorted(seen.choices_without_spans))[:300]:
        if not seen.names:
            raise InputError(f"{path}: its annotations hold choices ({choices}) and no spans")
        say(f"{path}: tasks without a span count as faithful, whatever their choice: {choices}")
    hashes = {"file": content_hash(path)}
    if options != FileOptions(given_by="source"):
        hashes["options"] = source_of(
            repr((sorted(options.mapping.items()), options.table, options.encoding))
        )
    return Dataset(splits["train"], splits["test"], hashes, splits["validation"], marks_splits=marked)


def _read_example(file: UserFile, record: Record, number: int, seen: Seen) -> Example:
    stored, response, question = file.texts(record)
    context = read_context(stored, record.place)
    name = file.id_of(record) if file.columns.has("id") else str(number)
    if name is None:
        raise InputError(f"{record.place}: `id` is missing or null")
    return Example(
        id=name,
        context=context,
        question=question,
        response=response,
        spans=_read_spans(file, record, response, seen),
        task=_optional(file, record, "task") or file.ragtruth_source(record).get("task", ""),
        source_id=file.id_of(record, "source_id") or source_of(context),
    )


def _read_spans(file: UserFile, record: Record, response: str, seen: Seen) -> tuple[Span, ...]:
    """A row that nobody labelled must never pass for a faithful one."""
    key, value = file.get(record, "spans", nested=not file.is_own_form)
    if file.is_own_form and value is not None:
        return read_spans(value, response, record.place)
    if (
        value in (None, "") and key != "spans" and record.row.get("annotation_id")
    ):  # Label Studio's short exports
        return ()
    if value in (None, ""):
        raise InputError(f"{record.place}: `{key}` is missing or null; a faithful response has []")
    if value == [] and key == "annotations" and "data" in record.row:
        raise InputError(f"{record.place}: the task has not been labelled")
    return read_labels(value, response, record.place, seen)


def _optional(file: UserFile, record: Record, field: str) -> str:
    key, value = file.get(record, field)
    return read_string(value or "", key, record.place)


def source_of(context: str) -> str:
    return hashlib.sha256(context.encode()).hexdigest()[:16]


def labelled_row(example: Example) -> Row:
    spans = [
        {"start": start, "end": end, "text": example.response[start:end]} for start, end in example.spans
    ]
    if example.label is not None:
        raise InputError(f"id {example.id} has a case label and no spans, so it is for evaluation only")
    return {name: value for name, value in vars(example).items() if name != "label"} | {"spans": spans}
