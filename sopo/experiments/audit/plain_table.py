"""Verdicts from another trainer, and reference labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.data.userfiles.columns import plain
from sopo.data.userfiles.record import FileOptions, Record
from sopo.data.userfiles.table import UserTable
from sopo.experiments.audit.verdicts import Rollout, Verdicts
from sopo.rl.reward import normalise

_ALIASES = {
    "id": ("id",),
    "group": ("group", "group_id"),
    "form": ("form", "answer_form", "category"),
    "reference": ("reference", "label"),
}
_NO_VERIFIERS = {*(plain(name) for names in _ALIASES.values() for name in names), ""}
_NO_VERIFIERS |= {"step", "epoch", "seed", "index", "sample", "rollout", "unnamed0"}
_YES_NO = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}


def read_table(path: Path, verifiers: Sequence[str]) -> Verdicts:
    table = UserTable(path, FileOptions(given_by="nothing"), _ALIASES)
    table.columns.require("group")
    records = list(table.whole_rows())
    verifiers = list(verifiers) or _find_verifiers(table, records)
    if len(set(verifiers)) < 2 or not set(verifiers) <= set(table.columns.keys):
        raise table.columns.fault("expected two or more columns of 0 and 1; --verifiers names them")
    result = Verdicts(list(dict.fromkeys(verifiers)))
    groups: dict[str, list[tuple[str, str, tuple[bool, ...]]]] = {}
    places: dict[str, str] = {}
    for number, record in enumerate(records, 1):
        if (group := table.id_of(record, "group")) is None:
            raise InputError(f"{record.place}: `group` is empty")
        name, form = table.id_of(record) or str(number), table.id_of(record, "form") or ""
        if places.setdefault(name, record.place) != record.place:
            name = f"{name} in row {number}"  # many trainers number the rollouts of each group anew
        verdicts = tuple(_read_verdict(record.row.get(key), key, record) for key in result.verifiers)
        groups.setdefault(group, []).append((name, form, verdicts))
        if (reference := _reference(table, record)) is not None:
            result.references[name] = reference
    for group, rows in groups.items():
        advantages = zip(*map(normalise, zip(*(verdicts for *_, verdicts in rows), strict=True)), strict=True)
        result.rollouts += [
            Rollout(name, group, form, verdicts, values)
            for (name, form, verdicts), values in zip(rows, advantages, strict=True)
        ]
    return result


def read_references(path: Path, verdicts: Verdicts) -> dict[str, bool]:
    """Rows with an empty `reference` are not labelled yet."""
    table = UserTable(path, FileOptions(given_by="nothing"), _ALIASES)
    table.columns.require("id")
    table.columns.require("reference")
    known, references = {rollout.id for rollout in verdicts.rollouts}, dict[str, bool]()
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
    """Most values decide, so that one bad cell is reported and does not hide its column."""
    others = [key for key in table.columns.keys if plain(key) not in _NO_VERIFIERS]
    filled = {key: [r.row[key] for r in records if r.row.get(key) not in (None, "")] for key in others}
    found = [key for key in others if 2 * sum(_yes_no(v) is not None for v in filled[key]) > len(filled[key])]
    if ignored := [key for key in others if key not in found]:
        say(f"{table.name}: these columns are not of 0 and 1, and are ignored: {', '.join(ignored)}")
    return found


def _reference(table: UserTable, record: Record) -> bool | None:
    key, value = table.get(record, "reference")
    return None if value is None or not str(value).strip() else _read_verdict(value, key, record)


def _yes_no(value: Any) -> bool | None:
    return _YES_NO.get(str(value).strip().lower().replace(",", "."))


def _read_verdict(value: Any, key: str, record: Record) -> bool:
    if (verdict := _yes_no(value)) is None:
        raise InputError(f"{record.place}: `{key}` must be 0 or 1, not {value!r:.40}")
    return verdict
