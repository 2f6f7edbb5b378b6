"""Reads a sweep file into its runs, one for each variant and seed, and the cold starts that they share."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sopo.config import Config, SftConfig, TrainConfig, changed, flatten
from sopo.config_files import find_toml, load_config, read_toml
from sopo.core.errors import InputError
from sopo.core.files import JsonObject
from sopo.teacher.llm import styles_in
from sopo.training.run.folder import RunFolder
from sopo.training.supervised.reuse import shapes_cold_start

COLD_STARTS = "cold-starts"
SHARED_MODEL = "cold start"  # as a variant's student.model, the model of the sweep's shared cold start


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")
    config: str
    seeds: list[int] = Field(default=[1, 2, 3], min_length=1)
    baseline: str = ""
    settings: JsonObject = {}
    variants: dict[str, JsonObject] = Field(min_length=1)


@dataclass(frozen=True)
class SweepRun:
    variant: str
    config: Config
    folder: Path


@dataclass(frozen=True)
class Sweep:
    cold_starts: list[SweepRun]
    runs: list[SweepRun]  # seed by seed, so that a sweep cut short has some of every variant
    baseline: str


def read_sweep(
    name: str,
    out: Path,
    overrides: Mapping[str, Any],
    config_name: str | None,
    seeds: list[int] | None,
    styles: Path | None,
) -> Sweep:
    """Reads a sweep, and makes the config of each of its runs.

    `overrides` win over the sweep's `settings`, and a variant's own settings win over both.
    """
    path = find_toml(name, Path(), among="configs/ablations")
    file = _read_file(path)
    if styles:
        file.baseline = _replace_with_styles(file, styles)
    baseline = file.baseline or next(iter(file.variants))
    if baseline not in file.variants:
        raise InputError(f"{path}: the baseline {baseline} is not one of the variants")
    if any("seed" in values for values in (overrides, file.settings, *file.variants.values())):
        raise InputError(f"{path}: a sweep takes `seeds` or --seeds, not a seed")
    base = config_name or str(find_toml(file.config, path.parent, f"{path}: "))
    common = _dotted(file.settings) | dict(overrides)
    cold_starts: dict[Path, SweepRun] = {}

    def shared_cold_start(changes: JsonObject) -> Path:
        """Returns the folder of the cold start with these changes, and adds it to the sweep if it is new."""
        start = _cold_start(load_config(base, common | changes | {"train.steps": 0}), out)
        cold_starts.setdefault(start.folder, start)
        return start.folder

    def variant_config(variant: str, seed: int) -> Config:
        changes = _dotted(file.variants[variant])
        values = {"log.group": variant} | common | changes
        if values.get("student.model") == SHARED_MODEL:
            values["student.model"] = str(RunFolder(shared_cold_start({})).sft_model)
        config = load_config(base, values)
        if config.sft and config.train.steps and not config.sft.reuse:
            cold_start_changes = {key: value for key, value in changes.items() if shapes_cold_start(key)}
            values["sft.reuse"] = str(shared_cold_start(cold_start_changes))
        return load_config(base, values | {"seed": seed})

    runs = []
    for seed in dict.fromkeys(seeds or file.seeds):
        for variant in file.variants:
            if not re.fullmatch(r"\w[\w. -]*", variant) or variant in (COLD_STARTS, "cold start", "tables"):
                raise InputError(f"{path}: `{variant}` cannot name a variant's folder")
            try:
                runs.append(SweepRun(variant, variant_config(variant, seed), out / variant / f"seed-{seed}"))
            except InputError as error:
                raise InputError(f"{path}, variant {variant}: {error}") from None
    return Sweep(list(cold_starts.values()), runs, baseline)


def _read_file(path: Path) -> _File:
    try:
        return _File.model_validate(read_toml(path))
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        raise InputError(f"{path}: {'; '.join(faults)}") from None


def _replace_with_styles(file: _File, folder: Path) -> str:
    """Makes a variant of each prompt in the folder, and returns the baseline's name.

    A baseline stays unless it only chooses a style, which the prompts replace.
    """
    variants: dict[str, JsonObject] = {
        name: {"teacher.style": style} for name, style in styles_in(folder).items()
    }
    baseline = file.variants.get(file.baseline)
    if baseline is None or _dotted(baseline).keys() <= {"teacher.style"}:
        file.variants = variants
        return ""
    if file.baseline in variants:
        raise InputError(f"{folder}: {file.baseline}.txt has the name of the sweep's baseline; rename it")
    file.variants = {file.baseline: baseline, **variants}
    return file.baseline


def _cold_start(config: Config, out: Path) -> SweepRun:
    """Returns the run of a config's cold start, in a folder named by the settings that shape it."""
    # Defaults are left out of the folder's name, or a new setting in a later release would change it.
    defaults = flatten(Config(sft=SftConfig()))
    chosen = sorted((k, v) for k, v in flatten(config).items() if shapes_cold_start(k) and v != defaults[k])
    # What only RL uses is left out too, so that changing it does not refuse the cold start.
    rl_only: JsonObject = {name: getattr(Config(), name) for name in ("teacher", "reward", "loss")}
    config = config.model_copy(update=rl_only | {"train": TrainConfig(steps=0)})
    config = changed(config, {"log.group": "cold start"})
    name = hashlib.sha256(repr(chosen).encode()).hexdigest()[:8]
    return SweepRun("cold start", config, out / COLD_STARTS / name)


def _dotted(values: JsonObject) -> JsonObject:
    """Returns the settings by their dotted names. TOML reads `train.steps = 1` as a table within a table."""
    flat: JsonObject = {}
    for name, value in values.items():
        if isinstance(value, dict) and "." not in name:
            for key, item in value.items():
                flat[f"{name}.{key}"] = item
        else:
            flat[name] = value
    return flat
