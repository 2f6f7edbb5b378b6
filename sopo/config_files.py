"""Reads a configuration: a TOML file over those that it extends, then `--section.key VALUE` flags."""

import difflib
import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import tomli_w
from pydantic import ValidationError

from sopo.config import Config, misleading_settings, settings
from sopo.core.errors import InputError
from sopo.core.files import JsonObject, read_text, shipped, write_text

RECIPES = "configs/recipes"

Kind = TypeVar("Kind", bound=Config)


def load_config(name: str, overrides: Mapping[str, Any] | None = None) -> Config:
    """`name` is a TOML file or the name of a shipped one; `overrides` has dotted keys."""
    return read_config(Config, find_toml(name, Path()), overrides)


def read_config(kind: type[Kind], path: Path | None, overrides: Mapping[str, Any] | None = None) -> Kind:
    values = _read(path, []) if path else {}
    defaults = {key: default for key, default, _ in settings(kind)}
    for key, value in (overrides or {}).items():
        if key not in defaults:
            raise InputError(f"--{_unknown(key, kind)}")
        if isinstance(defaults[key], tuple) and isinstance(value, str):
            value = [item.strip() for item in value.split(",") if item.strip()]
        if isinstance(defaults[key], dict) and isinstance(value, str):
            value = json_table(value, f"--{key}")
        section, _, leaf = key.rpartition(".")
        table = values.setdefault(section, {}) if section else values
        if isinstance(table, dict):  # anything else is reported below
            table[leaf] = value
    try:
        config = kind.model_validate(values)
    except ValidationError as error:
        faults = "; ".join(_explain(fault, kind) for fault in error.errors())
        raise InputError(f"{path or 'the settings'}: {faults}") from None
    is_stored = path is not None and path.name == "config.toml" and path.with_name("run.json").exists()
    for key, reason in misleading_settings(config).items():
        if key in (overrides or {}) or not is_stored:  # a run's own record must always open
            raise InputError(f"{path or 'the settings'}: {key} {reason}")
    return config


def write_config(path: Path, config: Config) -> None:
    write_text(path, tomli_w.dumps(config.model_dump(exclude_none=True)))


def read_toml(path: Path) -> JsonObject:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: {error}") from None


def json_table(text: str, flag: str) -> JsonObject:
    try:
        table = json.loads(text)
    except ValueError:
        table = None
    if not isinstance(table, dict):
        raise InputError(f"""{flag} takes a JSON object, such as {{"enforce_eager": true}}""")
    return table


def find_toml(name: str, folder: Path, place: str = "", among: str = "configs") -> Path:
    ours = {path.stem: path for path in sorted(shipped(among).glob("*.toml"))}
    path = folder / name if (folder / name).is_file() else ours.get(name)
    if path is None:
        raise InputError(f"{place}{name} is neither a config file nor one of {', '.join(ours)}")
    return path


def _read(path: Path, children: list[Path]) -> JsonObject:
    if path.resolve() in children:
        raise InputError(f"{path} extends itself")
    values = read_toml(path)
    if "extends" not in values:
        return values
    name = str(values.pop("extends"))
    among = RECIPES if (shipped(RECIPES) / f"{name}.toml").is_file() else "configs"
    parent = find_toml(name, path.parent, f"{path}: ", among)
    merged = _read(parent, [*children, path.resolve()])
    for name, value in values.items():
        tables = isinstance(value, dict) and isinstance(merged.get(name), dict)
        merged[name] = merged[name] | value if tables else value
    return merged


def _unknown(key: str, kind: type[Config]) -> str:
    names = [name for name, _, _ in settings(kind)]
    close = difflib.get_close_matches(key, [*names, *kind.model_fields], n=1, cutoff=0.8)
    close = close or [name for name in names if name.endswith("." + key.rpartition(".")[2])]
    advice = (
        f"did you mean {close[0]}?"
        if close
        else "`sopo train --help` lists them"
        if kind is Config
        else "--help lists them"
    )
    return f"{key} is not a setting; {advice}"


def _explain(error: Mapping[str, Any], kind: type[Config]) -> str:
    # Values are never echoed: one of them may be a key typed in the wrong place.
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        return _unknown(key, kind)
    return (f"{key}: " if key else "") + str(error["msg"]).removeprefix("Value error, ")
