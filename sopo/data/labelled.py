"""Users' own labelled files."""

import hashlib
from dataclasses import replace
from pathlib import Path

from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.example import Example, Span
from sopo.core.files import Row, check_version, content_hash
from sopo.data.case_labels import CaseLabels
from sopo.data.dataset import Dataset
from sopo.data.fields import read_context, read_spans, read_string
from sopo.data.userfiles.columns import ALIASES, LABEL_ALIASES
from sopo.data.userfiles.labels import read_labels
from sopo.data.userfiles.reader import UserFile
from sopo.data.userfiles.record import FileOptions, Record

_SPLIT_NAMES = {"training": "train", "testing": "test"} | dict.fromkeys(("dev", "val", "valid"), "validation")


def read_labelled(path: Path, options: FileOptions | None = None) -> Dataset:
    options = options or FileOptions(given_by="source")
    file = UserFile(path, options, labelled=True)
    unreviewed, cases = _find_unreviewed(file), CaseLabels(file)
    has_cases = not file.is_own_form and cases.are_in(file)
    if not has_cases:
        file.columns.require("spans")
    splits: dict[str, list[Example]] = {"train": [], "validation": [], "test": []}
    places: dict[str, str] = {}
    marked, names, choices = False, set[str](), set[str]()
    for number, record in enumerate(file, 1):
        if number in unreviewed:
            continue
        place, example = record.place, _read_example(file, record, number)
        if has_cases:
            example = replace(example, label=cases.read(record))
        else:
            example = replace(example, spans=_read_spans(file, record, example.response, names))
            choices.update(() if example.spans else cases.choices(record))
        if places.setdefault(example.id, place) != place:
            raise InputError(f"{place}: id {example.id} is also at {places[example.id]}")
        split = _optional(file, record, "split").strip().casefold()
        split = _SPLIT_NAMES.get(split, split)
        if split and split not in splits:
            raise InputError(f"{place}: `split` must be one of {', '.join(splits)}, not {split!r:.80}")
        marked = marked or bool(split)
        splits[split or ("test" if has_cases else "train")].append(example)
    if len(names) > 1:
        say(f"{path}: all its labels count as unsupported: {', '.join(sorted(names)):.300}")
    if shown := ", ".join(sorted(choices))[:300]:
        if not names:
            raise InputError(f"{path}: its annotations hold choices ({shown}) and no spans")
        say(f"{path}: tasks without a span count as faithful, whatever their choice: {shown}")
    hashes = {"file": content_hash(path)}
    if options != FileOptions(given_by="source"):
        given = sorted(options.mapping.items()), options.table, options.encoding
        hashes["options"] = source_of(repr(given))
    notes: dict[str, object] = {"unreviewed_tasks": len(unreviewed)} if unreviewed else {}
    if by_model := sum(str(record.row.get("labelled_by")).startswith("model") for record in file):
        notes["model_labelled_rows"] = by_model
    if has_cases:  # training would take a row without spans for a faithful one
        _explain_cases(path, cases, len(splits["train"]))
        return Dataset([], splits["test"], hashes, splits["validation"], notes, metric="case_f1")
    return Dataset(splits["train"], splits["test"], hashes, splits["validation"], notes, marks_splits=marked)


def _find_unreviewed(file: UserFile) -> set[int]:
    """The numbers of Label Studio's tasks that nobody annotated, or that all skipped."""

    def is_unreviewed(record: Record) -> bool:
        if "data" in record.row and isinstance(annotations := record.row.get("annotations"), list):
            return all(isinstance(each, dict) and each.get("was_cancelled") for each in annotations)
        if record.error or "annotation_id" not in file.columns.keys:  # which its short exports have
            return False
        return not record.row.get("annotation_id") and file.get(record, "spans")[1] in (None, "")

    places = {n: each.place for n, each in enumerate(file, 1) if not file.is_own_form and is_unreviewed(each)}
    if len(places) == file.count:
        raise InputError(f"{places[1]}: the task has not been labelled or was skipped, and so is every other")
    if places:
        say(f"{file.name}: skipping {len(places):,} of {file.count:,} tasks, which nobody reviewed")
    return set(places)


def _explain_cases(path: Path, cases: CaseLabels, training_rows: int) -> None:
    flagged = ", ".join(sorted(label for label, verdict in cases.meanings.items() if verdict)) or "no label"
    left = f", so its {training_rows:,} training rows are left out" if training_rows else ""
    say(f"{path}: {flagged:.200} counts as hallucinated. Without spans, it serves for evaluation only{left}")


def _read_example(file: UserFile, record: Record, number: int) -> Example:
    if {"format_version", "labelled_by"} <= record.row.keys():  # from --labels or the review page
        check_version(record.row, record.place)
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
        task=_optional(file, record, "task") or file.ragtruth_source(record).get("task", ""),
        source_id=file.id_of(record, "source_id") or source_of(context),
        columns=_further_columns(file, record),
    )


def _further_columns(file: UserFile, record: Record) -> Row:
    """The row's columns that hold none of our fields. One that has a field's name becomes `original_NAME`."""
    fields = [*ALIASES, *LABEL_ALIASES]
    used = {"format_version", *(file.columns.name_in(record.row, field) for field in fields)}
    further = {name: value for name, value in record.row.items() if name not in used}
    return {f"original_{name}" if name in fields else name: value for name, value in further.items()}


def _read_spans(file: UserFile, record: Record, response: str, names: set[str]) -> tuple[Span, ...]:
    """A row that nobody labelled must never pass for a faithful one."""
    key, value = file.get(record, "spans", nested=not file.is_own_form)
    if value in (None, "") and key != "spans" and record.row.get("annotation_id"):
        return ()  # Label Studio's short exports
    if value in (None, ""):
        raise InputError(f"{record.place}: `{key}` is missing or null; a faithful response has []")
    if file.is_own_form or not isinstance(value, list):
        return read_spans(value, response, record.place)
    return read_labels(value, response, record.place, names)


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
    own = {name: value for name, value in vars(example).items() if name not in ("label", "columns")}
    return {**own, "spans": spans, **example.columns}
