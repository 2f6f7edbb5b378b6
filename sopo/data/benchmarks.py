"""The paper's out-of-domain benchmarks, each as a test split. Sources and credits: data/README.md."""

import hashlib
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path

from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.example import Example, Span
from sopo.core.files import JsonObject
from sopo.core.seeds import derive_random
from sopo.data.dataset import Dataset
from sopo.data.fields import read_context, read_id, read_spans, read_string, required
from sopo.data.labelled import source_of
from sopo.data.tables import Placed, files_named, find_files, from_files, from_hub

MATH_SAMPLE = 614  # as many as the paper's subset, which is not public
_STEP_MARK = "\u043a\u0438"
_HALUEVAL = {  # context, question, and the last word of the two responses' fields
    "qa": ("knowledge", "question", "answer"),
    "dialogue": ("knowledge", "dialogue_history", "response"),
    "summarization": ("document", None, "summary"),
}

Rows = Iterable[tuple[int, Placed]]  # after its index, from which an id is made
Reader = Callable[[int, JsonObject, str], list[Example]]


def _text(row: JsonObject, key: str, place: str) -> str:
    return read_string(required(row, key, place), key, place)


def _context(row: JsonObject, key: str, place: str) -> str:
    return read_context(required(row, key, place), place)


def _rows(name: str, path: Path | None, repository: str, split: str, subset: str | None = None) -> Rows:
    if path:
        return enumerate(from_files(find_files(path, split)))
    rows = from_hub(name, repository, split, subset)
    return enumerate((f"{repository}, row {number}", row) for number, row in enumerate(rows, 1))


def _dataset(name: str, metric: str, path: Path | None, rows: Rows, read: Reader, **notes: object) -> Dataset:
    """Reads a benchmark's rows as a test split.

    A bad row in the user's file is an error. One from the hub cannot be mended, so it is skipped and listed.
    """
    examples, skipped = [], []
    for index, (place, row) in rows:
        try:
            examples += read(index, row, place)
        except InputError as error:
            if path:
                raise
            skipped.append(str(error))
    if not examples:
        raise InputError(f"{name}: no usable rows" + (f"; {skipped[0]}" if skipped else ""))
    if len({example.id for example in examples}) < len(examples):
        raise InputError(f"{name}: an id appears twice; are there two copies of a file?")
    if skipped:
        say(f"{name}: leaving out {len(skipped):,} unusable rows, which the scores list; {skipped[0]}")
        notes["skipped"] = skipped
    digest = hashlib.sha256(repr(examples).encode()).hexdigest()
    return Dataset([], examples, {name: digest}, notes=notes, metric=metric)


def psiloqa(path: Path | None) -> Dataset:
    def read(_: int, row: JsonObject, place: str) -> list[Example]:
        context, response = _context(row, "wiki_passage", place), _text(row, "llm_answer", place)
        example = Example(
            id=read_id(row, "id", place),
            context=context,
            question=_text(row, "question", place),
            response=response,
            spans=read_spans(required(row, "labels", place), response, place),
            task=read_string(row.get("lang") or "", "lang", place),
            source_id=source_of(context),
        )
        return [example]

    rows = _rows("psiloqa", path, "s-nlp/PsiloQA", "test")
    return _dataset("psiloqa", "span_f1", path, rows, read, labelled_by="GPT-4o")


def aggrefact(path: Path | None) -> Dataset:
    def read(index: int, row: JsonObject, place: str) -> list[Example]:
        if (supported := required(row, "label", place)) not in (0, 1):
            raise InputError(f"{place}: `label` must be 1 (supported) or 0")
        context, subset = _context(row, "doc", place), _text(row, "dataset", place)
        example = Example(
            id=f"aggrefact-{index}",
            context=context,
            response=_text(row, "claim", place),
            label=not supported,
            task=subset,
            source_id=source_of(context),
        )
        return [] if subset == "RAGTruth" else [example]

    rows = _rows("aggrefact", path, "lytang/LLM-AggreFact", "test")
    return _dataset("aggrefact", "balanced_accuracy", path, rows, read, excluded_subset="RAGTruth")


def halueval(path: Path | None) -> Dataset:
    """Reads HaluEval, whose rows each give a right response and a hallucinated one."""

    def read(index: int, row: JsonObject, place: str) -> list[Example]:
        task = next((task for task, keys in _HALUEVAL.items() if f"right_{keys[2]}" in row), None)
        if task is None:
            raise InputError(f"{place}: expected right_answer, right_response or right_summary")
        context, question, noun = _HALUEVAL[task]
        return [
            Example(
                id=f"{task}-{index}-{kind}",
                context=_context(row, context, place),
                question=question and _text(row, question, place),
                response=_text(row, f"{kind}_{noun}", place),
                label=kind == "hallucinated",
                task=task,
                source_id=f"{task}-{index}",
            )
            for kind in ("right", "hallucinated")
        ]

    if path is None:
        parts = [_rows("halueval", None, "pminervini/HaluEval", "data", task) for task in _HALUEVAL]
    elif path.is_file():
        parts = [enumerate(from_files([path]))]
    else:  # named as in the authors' repository, or as on the hub
        parts = []
        for task in _HALUEVAL:
            files = files_named(path, f"{task}_data") or files_named(path, f"{task}/")
            parts.append(enumerate(from_files(files)))
    dataset = _dataset("halueval", "accuracy", path, chain(*parts), read)
    missing = [task for task in _HALUEVAL if all(example.task != task for example in dataset.test)]
    if missing:
        say(f"halueval: {path} has no {' or '.join(missing)} rows, so this is not the whole benchmark")
    dataset.notes["missing_tasks"] = missing
    return dataset


def math_shepherd(path: Path | None) -> Dataset:
    repository = "peiyi9979/Math-Shepherd"
    if path:
        file_rows = from_files(find_files(path, "math-shepherd"))
        chosen = [(index, file_rows[index]) for index in _math_sample(len(file_rows))]
    else:
        hub_rows = from_hub("math-shepherd", repository, "train")
        chosen = [(i, (f"{repository}, row {i + 1}", hub_rows[i])) for i in _math_sample(len(hub_rows))]
    sample = f"our seeded sample of {len(chosen)} rows, not the paper's"
    return _dataset("math-shepherd", "span_f1", path, chosen, _read_solution, sample=sample)


def _math_sample(count: int) -> list[int]:
    """Returns the indices of the rows that are used, which are the same every time."""
    return sorted(derive_random("math-shepherd").sample(range(count), min(MATH_SAMPLE, count)))


def _read_solution(index: int, row: JsonObject, place: str) -> list[Example]:
    """Makes an example whose context is the problem and whose gold spans are the steps marked `-`."""
    text, marked = _text(row, "input", place), _text(row, "label", place)
    *pieces, rest = text.split(_STEP_MARK)
    problem, found, _ = pieces[0].partition("Step 1:") if pieces else ("", "", "")
    if not found or rest.strip():
        raise InputError(f"{place}: `input` must be a problem, then steps that each end in {_STEP_MARK}")
    response = ""
    spans = []
    position = 0  # in `marked`
    for number, piece in enumerate(pieces):
        sign = marked[position + len(piece) :][:1]
        if not marked.startswith(piece, position) or sign not in ("+", "-"):
            raise InputError(f"{place}: `label` must be `input` with + or - for each {_STEP_MARK}")
        position += len(piece) + 1
        step = piece.removeprefix(problem).strip() if number == 0 else piece.strip()
        if sign == "-" and step:
            spans.append(Span(len(response), len(response) + len(step)))
        response += step + "\n"
    context = read_context(problem.strip(), place)
    example = Example(
        id=f"math-shepherd-{index}",
        context=context,
        response=response[:-1],
        spans=tuple(spans),
        task=read_string(row.get("task") or "", "task", place),
        source_id=source_of(context),
    )
    return [example]


BENCHMARKS: dict[str, Callable[[Path | None], Dataset]] = {
    "psiloqa": psiloqa,
    "math-shepherd": math_shepherd,
    "aggrefact": aggrefact,
    "halueval": halueval,
}
