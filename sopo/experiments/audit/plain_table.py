"""Verdicts from another trainer, and reference labels."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.data.fields import BOOLEANS
from sopo.data.userfiles.cells import plain
from sopo.data.userfiles.record import FileOptions, Record
from sopo.data.userfiles.table import UserTable
from sopo.experiments.audit.verdicts import Rollout, Verdicts
from sopo.rl.reward import normalise

_ALIASES = {
    "id": ("id",),
    "group": ("group", "group_id"),
    "form": ("form", "answer_form", "category"),
    "reference": ("reference",),
    "step": ("step", "global_step"),
}
_NO_VERIFIERS = {*(plain(name) for names in _ALIASES.values() for name in names), ""}
_NO_VERIFIERS |= {"label", "epoch", "seed", "index", "sample", "rollout", "unnamed0"}


def read_table(path: Path, verifiers: Sequence[str]) -> Verdicts:
    """Reads a table with a row for each rollout, and a column of 0 and 1 for each verifier."""
    table = UserTable(path, FileOptions(given_by="nothing"), _ALIASES)
    table.columns.require("group")
    records = list(table.whole_rows())
    verifiers = list(verifiers) or _find_verifiers(table, records)
    if unknown := [name for name in verifiers if name not in table.columns.keys]:
        raise table.columns.fault(f"no column `{unknown[0]}`")
    if len(set(verifiers)) < 2:
        raise table.columns.fault("expected two or more columns of 0 and 1; --verifiers names them")
    result = Verdicts(list(dict.fromkeys(verifiers)))
    groups: dict[str, list[Rollout]] = {}
    names = [table.id_of(record) or "" for record in records]
    if len(set(names) - {""}) < len(records):  # many trainers number the rollouts of each group anew
        names = [f"row-{number}" for number in range(1, len(records) + 1)]
    has_references = _is_mostly_binary(table.get(record, "reference")[1] for record in records)
    for name, record in zip(names, records, strict=True):
        group = table.id_of(record, "group")
        if group is None:
            raise InputError(f"{record.place}: `group` is empty")
        if step := table.id_of(record, "step"):
            group = f"step{step}-{group}"
        verdicts = tuple(_read_verdict(record.row.get(key), key, record) for key in result.verifiers)
        form = table.id_of(record, "form") or ""
        groups.setdefault(group, []).append(Rollout(name, group, form, verdicts, advantages=()))
        reference = _reference(table, record) if has_references else None
        if reference is not None:
            result.references[name] = reference
    for rollouts in groups.values():
        result.rollouts += _with_advantages(rollouts)
    return result


def _with_advantages(group: list[Rollout]) -> list[Rollout]:
    """Gives a group's rollouts the advantages that they would have with each verifier as the reward."""
    verifiers = range(len(group[0].verdicts))
    by_verifier = [normalise([rollout.verdicts[verifier] for rollout in group]) for verifier in verifiers]
    return [
        replace(rollout, advantages=tuple(advantages[index] for advantages in by_verifier))
        for index, rollout in enumerate(group)
    ]


def read_references(path: Path, verdicts: Verdicts) -> dict[str, bool]:
    """Reads the right verdict of each labelled rollout. Rows with an empty `reference` are skipped."""
    table = UserTable(path, FileOptions(given_by="nothing"), _ALIASES)
    table.columns.require("id")
    table.columns.require("reference")
    known = {rollout.id for rollout in verdicts.rollouts}
    references: dict[str, bool] = {}
    for record in table.whole_rows():
        name, reference = table.id_of(record) or "", _reference(table, record)
        if name not in known:
            raise InputError(f"{record.place}: no rollout has the id `{name}`; --export lists them")
        if reference is not None and references.setdefault(name, reference) != reference:
            raise InputError(f"{record.place}: {name} has the other label on an earlier row")
    if not references:
        raise InputError(f"{path}: `reference` is empty in every row")
    return references


def _find_verifiers(table: UserTable, records: Sequence[Record]) -> list[str]:
    others = [key for key in table.columns.keys if plain(key) not in _NO_VERIFIERS]
    found = [key for key in others if _is_mostly_binary(record.row.get(key) for record in records)]
    ignored = ", ".join(key for key in others if key not in found) or "none"
    say(f"{table.name}: taken as verifiers: {', '.join(found)}; ignored: {ignored}. See --verifiers")
    return found


def _is_mostly_binary(values: Iterable[Any]) -> bool:
    """Whether most filled cells are yes or no, so that one bad cell does not hide its column."""
    filled = [value for value in values if value not in (None, "")]
    binary = [value for value in filled if _yes_no(value) is not None]
    return 2 * len(binary) > len(filled)


def _reference(table: UserTable, record: Record) -> bool | None:
    key, value = table.get(record, "reference")
    return None if value is None or not str(value).strip() else _read_verdict(value, key, record)


def _yes_no(value: Any) -> bool | None:
    return BOOLEANS.get(str(value).strip().lower().replace(",", "."))


def _read_verdict(value: Any, key: str, record: Record) -> bool:
    verdict = _yes_no(value)
    if verdict is None:
        raise InputError(f"{record.place}: `{key}` must be 0 or 1, not {value!r:.40}")
    return verdict
