"""Generators' answers to the same prompts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.seeds import derive_seed
from sopo.data.fields import read_context, read_string
from sopo.data.userfiles.columns import ALIASES
from sopo.data.userfiles.reader import UserFile
from sopo.data.userfiles.record import FileOptions, Record
from sopo.data.userfiles.table import UserTable

# In the short form, an example's context is the reference answer.
SHORT_ALIASES = {
    "id": ALIASES["id"],
    "question": (*ALIASES["question"], "prompt", "problem"),
    "response": ALIASES["response"],
    "reference": ("reference", "reference_answer", "ground_truth", "expected_output", "gold", "answer"),
}


@dataclass(frozen=True, kw_only=True)
class Selection:
    files: Sequence[str]  # Each is written as [NAME=]FILE.
    is_short: bool = False
    mapping: Mapping[str, str] = field(default_factory=dict)
    by: str | None = None  # The column that names the generator.
    generators: Sequence[str] = ()
    where: Mapping[str, str] = field(default_factory=dict)
    limit: int = 0
    partial: bool = False


def read_answers(selection: Selection) -> dict[str, list[Example]]:
    """Returns each generator's answers in one order of prompts, with the base as the first generator."""
    systems: dict[str, dict[str, Example]] = {}
    for argument in selection.files:
        name, equals, path = argument.partition("=")
        if not equals or Path(argument).exists():  # A file's own name may hold an equals sign.
            name = path = argument
        if not (rows := list(_read_file(Path(path), name, selection))):
            raise InputError(f"{path}: no row matches --where")
        for generator, place, example in rows:
            answered = systems.setdefault(generator, {})
            if example.id in answered:
                raise InputError(
                    f"{place}: {generator} has already answered this prompt; see --by and --map id="
                )
            answered[example.id] = example
    if selection.by and not selection.generators:
        raise InputError(
            f"with --by, list the --generators, the base first; there are {', '.join(systems):.500}"
        )
    names = list(dict.fromkeys(selection.generators or systems))
    if unknown := [name for name in names if name not in systems]:
        raise InputError(f"no generator named {unknown[0]}; there are {', '.join(systems):.500}")
    if len(names) < 2:
        raise InputError("expected a base and at least one other generator")
    every = {key for name in names for key in systems[name]}
    shared = [key for key in sorted(every, key=derive_seed) if all(key in systems[name] for name in names)]
    if not shared or (len(shared) < len(every) and not selection.partial):
        advice = "pass --partial to use those" if shared else "--map id=COLUMN pairs them by a column"
        raise InputError(
            f"every generator has answered only {len(shared):,} of {len(every):,} prompts; {advice}"
        )
    for key in shared:
        if len({" ".join((systems[name][key].question or "").split()) for name in names}) > 1:
            raise InputError(f"id {key} has another question in each file")
    return {name: [systems[name][key] for key in shared[: selection.limit or None]] for name in names}


def _read_file(path: Path, name: str, selection: Selection) -> Iterator[tuple[str, str, Example]]:
    mapping = dict(selection.mapping) | ({"by": selection.by} if selection.by else {})
    options = FileOptions(mapping, given_by="map")
    table = UserTable(path, options, SHORT_ALIASES) if selection.is_short else UserFile(path, options)
    if selection.is_short:
        for needed in ("question", "response", "reference"):
            table.columns.require(needed)
    # In one file of many generators, an id names the answer and not the prompt.
    has_ids = table.columns.has("id") and ("id" in mapping or not selection.by)
    for record in table.whole_rows():
        row = record.row | dict(table.ragtruth_source(record) if isinstance(table, UserFile) else {})
        if unknown := selection.where.keys() - {*row, *table.columns.keys}:
            raise table.columns.fault(f"no column `{min(unknown)}` for --where")
        if any(
            str(row.get(column)).casefold() != value.casefold() for column, value in selection.where.items()
        ):
            continue
        context, response, question = _texts(table, record)
        key = table.id_of(record) if has_ids else f"{derive_seed(context, question):x}"
        generator = table.id_of(record, "by") if selection.by else name
        if key is None or generator is None:
            raise InputError(f"{record.place}: the {'id' if key is None else 'generator'} is missing")
        yield generator, record.place, Example(id=key, context=context, response=response, question=question)


def _texts(table: UserTable, record: Record) -> tuple[str, str, str | None]:
    if isinstance(table, UserFile):
        context, response, question = table.texts(record)
        return read_context(context, record.place), response, question
    cells = [table.get(record, name) for name in ("reference", "response", "question")]
    if cells[0][0] == cells[1][0]:
        raise table.columns.fault(f"`{cells[0][0]}` cannot be both the response and the reference; use --map")
    texts = []
    for key, value in cells:
        parts = value if isinstance(value, list) else [value]
        parts = [str(part) if isinstance(part, int | float) else part for part in parts]
        texts.append(" | ".join(read_string(part, key, record.place) for part in parts))
    if not (texts[0].strip() and texts[2].strip()):
        raise InputError(f"{record.place}: the question or its reference answer is empty")
    return texts[0], texts[1], texts[2]
