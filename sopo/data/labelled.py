"""Reads and writes users' own labelled files."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.example import Example, Span
from sopo.core.files import JsonObject, check_version, content_hash
from sopo.core.reasoning import answer_start
from sopo.data.case_labels import CaseLabels
from sopo.data.dataset import Dataset
from sopo.data.fields import read_citable, read_context, read_spans, read_split, read_string
from sopo.data.meanings import UNMARKED, VERDICTS, Meanings
from sopo.data.span_labels import label_names, read_labels
from sopo.data.userfiles.cells import plain
from sopo.data.userfiles.columns import ALIASES, LABEL_ALIASES, is_passage_column
from sopo.data.userfiles.reader import UserFile
from sopo.data.userfiles.record import FileOptions, Record

_FIELDS = {plain(field) for field in [*ALIASES, *LABEL_ALIASES]}


def read_labelled(path: Path, options: FileOptions | None = None) -> Dataset:
    """Reads a file with spans, or with a yes or no for each response, into its splits."""
    options = options or FileOptions(given_by="source")
    file = UserFile(path, options, labelled=True)
    unreviewed, meanings = _find_unreviewed(file), Meanings(options)
    cases = CaseLabels(file, meanings)
    has_cases = not file.is_own_form and cases.are_in(file)
    if not has_cases:
        file.columns.require("spans")
    splits: dict[str, list[Example]] = {"train": [], "validation": [], "test": []}
    places: dict[str, str] = {}
    marked = False
    for number, record in enumerate(file, 1):
        if number in unreviewed:
            continue
        place, example = record.place, _read_example(file, record, number)
        if has_cases:
            example = replace(example, label=cases.read(record))
        else:
            example = replace(example, spans=_read_spans(file, record, example.response, meanings))
            cases.check_against_spans(record, bool(example.spans))
        example = _without_reasoning(example, place)
        if places.setdefault(example.id, place) != place:
            raise InputError(f"{place}: id {example.id} is also at {places[example.id]}")
        key, value = file.get(record, "split")
        split = read_split(value, key, place)
        marked = marked or bool(split)
        splits[split or ("test" if has_cases else "train")].append(example)
    hashes = _hashes(path, options)
    notes: dict[str, object] = {"unreviewed_tasks": len(unreviewed)} if unreviewed else {}
    if by_model := sum(str(record.row.get("labelled_by")).startswith("model") for record in file):
        notes["model_labelled_rows"] = by_model
    if has_cases:  # training would take a row without spans for a faithful one
        _explain_cases(path, cases, len(splits["train"]))
        return Dataset([], splits["test"], hashes, splits["validation"], notes, metric="case_f1")
    return Dataset(splits["train"], splits["test"], hashes, splits["validation"], notes, marks_splits=marked)


def _hashes(path: Path, options: FileOptions) -> dict[str, str]:
    """Hashes the file and the way it was read, so that a resumed run can tell if either has changed."""
    hashes = {"file": content_hash(path)}
    if options != FileOptions(given_by="source"):
        given = sorted(options.mapping.items()), options.table, options.encoding
        hashes["options"] = source_of(repr(given))
    if options.hallucinated or options.faithful:
        hashes["meanings"] = source_of(repr((options.hallucinated, options.faithful)))
    return hashes


def _find_unreviewed(file: UserFile) -> set[int]:
    """Returns the row numbers of Label Studio's tasks that nobody annotated, or that all skipped."""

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
    flagged = ", ".join(sorted(label for label, verdict in cases.read_as.items() if verdict)) or "no label"
    left = f", so its {training_rows:,} training rows are left out" if training_rows else ""
    say(f"{path}: {flagged:.200} counts as hallucinated. Without spans, it serves for evaluation only{left}")


def _read_example(file: UserFile, record: Record, number: int) -> Example:
    if {"format_version", "labelled_by"} <= record.row.keys():  # from --labels or the review page
        check_version(record.row, record.place)
    texts = file.last_turn(record)
    context = read_context(texts.context, record.place)
    source = read_context(texts.source, record.place) if texts.source else context
    was_saved = isinstance(record.row.get("citable"), list)
    citable = _saved_citable(record) if was_saved else read_citable(texts.citable, context)
    name = file.id_of(record) if file.columns.has("id") else str(number)
    if name is None:
        raise InputError(f"{record.place}: `id` is missing or null")
    return Example(
        id=name,
        context=context,
        question=texts.question,
        response=texts.response,
        task=_optional(file, record, "task") or file.ragtruth_source(record).get("task", ""),
        source_id=file.id_of(record, "source_id") or source_of(source),
        columns=_further_columns(file, record),
        citable=citable,
    )


def _saved_citable(record: Record) -> tuple[str, ...]:
    """Returns the passages that citations count, which SOPO saves where they are not the whole context."""
    return tuple(read_string(passage, "citable", record.place) for passage in record.row["citable"])


def _further_columns(file: UserFile, record: Record) -> JsonObject:
    """Returns the columns that the example lacks. One with a field's name becomes `original_NAME`."""
    used, further = file.columns.used_in(record.row), {}
    for name, value in record.row.items():
        has_more = used.get(name) in ("question", "response") and file.holds_messages(value)
        if name not in ("format_version", "citable") and (name not in used or has_more):
            if plain(name) in _FIELDS or is_passage_column(name):
                name = _unused_name(f"original_{name}", record.row)
            further[name] = value
    return further


def _unused_name(name: str, row: Mapping[str, Any]) -> str:
    while name in row:
        name = f"original_{name}"
    return name


def _without_reasoning(example: Example, place: str) -> Example:
    """Moves any reasoning before the answer into a further column, since only the answer is judged."""
    start = answer_start(example.response)
    if not start:
        return example
    if start == len(example.response) or any(span.start < start for span in example.spans):
        cause = "a span lies in the model's reasoning" if example.spans else "the response is only reasoning"
        raise InputError(f"{place}: {cause}, which is never judged")
    spans = tuple(Span(span.start - start, span.end - start) for span in example.spans)
    columns = {**example.columns, _unused_name("reasoning", example.columns): example.response[:start]}
    return replace(example, response=example.response[start:], spans=spans, columns=columns)


def _read_spans(file: UserFile, record: Record, response: str, meanings: Meanings) -> tuple[Span, ...]:
    """Reads a row's spans. A row that nobody labelled is refused, so it cannot pass for a faithful one."""
    key, value = file.get(record, "spans", nested=not file.is_own_form)
    if value in (None, "") and key != "spans" and record.row.get("annotation_id"):
        return ()  # Label Studio's short exports
    if value in (None, ""):
        raise InputError(f"{record.place}: `{key}` is missing or null; a faithful response has []")
    if not isinstance(value, list):
        return read_spans(value, response, record.place)
    names = {plain(name) for span in value for name in label_names(span)}
    if file.is_own_form and not any(VERDICTS.get(name) is False for name in names):
        return read_spans(value, response, record.place)
    is_doccano = key != "spans" and file.get(record, "response")[0] == "text"
    is_reviewed = value or record.row.get("annotation_id") or meanings.is_declared_faithful(UNMARKED)
    if is_doccano and not is_reviewed:
        advice = file.options.advise("faithful", UNMARKED, "if every row was reviewed, use")
        raise InputError(f"{record.place}: `{key}` is empty, as it is in a row that nobody labelled{advice}")
    return read_labels(value, response, record.place, meanings)


def _optional(file: UserFile, record: Record, field: str) -> str:
    key, value = file.get(record, field)
    if isinstance(value, int | float):
        value = str(value)
    return read_string(value or "", key, record.place)


def source_of(context: str) -> str:
    """Returns the id that the responses to one context share."""
    return hashlib.sha256(context.encode()).hexdigest()[:16]


def labelled_row(example: Example) -> JsonObject:
    """Returns an example as a row of a labelled file."""
    spans = [
        {"start": start, "end": end, "text": example.response[start:end]} for start, end in example.spans
    ]
    if example.label is not None:
        raise InputError(f"id {example.id} has a case label and no spans, so it is for evaluation only")
    unsaved = ["label", "columns", "reads_asides"] + (["citable"] if example.citable is None else [])
    own = {name: value for name, value in vars(example).items() if name not in unsaved}
    return {**own, "spans": spans, **example.columns}
