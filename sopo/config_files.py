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
from sopo.core.migrations import upgrade_config

RECIPES = "configs/recipes"

Kind = TypeVar("Kind", bound=Config)


def load_config(name: str, overrides: Mapping[str, Any] | None = None) -> Config:
    """Reads a training config, given as a TOML file or a shipped one's name. `overrides` has dotted keys."""
    return read_config(Config, find_toml(name, Path()), overrides)


def read_config(kind: type[Kind], path: Path | None, overrides: Mapping[str, Any] | None = None) -> Kind:
    """Reads and checks a config of any kind. Without a `path`, the overrides apply to the defaults."""
    overrides = overrides or {}
    values = _read(path, []) if path else {}
    if path and _is_stored(path):
        values = upgrade_config(values)
    _apply_overrides(values, overrides, kind)
    try:
        config = kind.model_validate(values)
    except ValidationError as error:
        faults = "; ".join(_explain(fault, kind) for fault in error.errors())
        raise InputError(f"{path or 'the settings'}: {faults}") from None
    for key, reason in misleading_settings(config).items():
        # A run's own record must always open.
        if key in overrides or not (path and _is_stored(path)):
            raise InputError(f"{path or 'the settings'}: {key} {reason}")
    return config


def _apply_overrides(values: JsonObject, overrides: Mapping[str, Any], kind: type[Config]) -> None:
    defaults = {key: default for key, default, _ in settings(kind)}
    for key, value in overrides.items():
        if key not in defaults:
            raise InputError(f"--{_unknown(key, kind)}")
        if isinstance(defaults[key], tuple) and isinstance(value, str):
            value = [item.strip() for item in value.split(",") if item.strip()]
        if isinstance(defaults[key], dict) and isinstance(value, str):
            value = json_table(value, f"--{key}")
        section, _, name = key.rpartition(".")
        table = values.setdefault(section, {}) if section else values
        if isinstance(table, dict):  # Validation reports a section that is no table.
            table[name] = value


def _is_stored(path: Path) -> bool:
    """Tells whether this is the config that a run keeps in its folder."""
    return path.name == "config.toml" and path.with_name("run.json").exists()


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
    """Returns the file `name` in `folder`, or else the config of that name in the shipped folder `among`."""
    ours = {path.stem: path for path in sorted(shipped(among).glob("*.toml"))}
    path = folder / name if (folder / name).is_file() else ours.get(name)
    if path is None:
        raise InputError(f"{place}{name} is neither a config file nor one of {', '.join(ours)}")
    return path


def _read(path: Path, children: list[Path]) -> JsonObject:
    """Returns a file's values over those of the files that it extends. `children` are those extending it."""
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
        if isinstance(value, dict) and isinstance(merged.get(name), dict):
            merged[name] |= value
        else:
            merged[name] = value
    return merged


def _unknown(key: str, kind: type[Config]) -> str:
    """Returns the message for a name that is no setting, with the closest one that is."""
    names = [name for name, _, _ in settings(kind)]
    close = difflib.get_close_matches(key, [*names, *kind.model_fields], n=1, cutoff=0.8)
    close = close or [name for name in names if name.endswith("." + key.rpartition(".")[2])]
    if close:
        return f"{key} is not a setting; did you mean {close[0]}?"
    listing = "`sopo train --help`" if kind is Config else "--help"
    return f"{key} is not a setting; {listing} lists them"


def _explain(error: Mapping[str, Any], kind: type[Config]) -> str:
    """Words a validation error. It never shows the value, which may be a key typed in the wrong place."""
    key = ".".join(str(part) for part in error["loc"])
    if error["type"] == "extra_forbidden":
        return _unknown(key, kind)
    message = str(error["msg"]).removeprefix("Value error, ")
    return f"{key}: {message}" if key else message
