"""A saved detector: a JSON file that names a model, with a threshold that was set for it."""

import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from sopo.config import Precision
from sopo.core.errors import InputError
from sopo.core.files import JsonObject, read_record, write_record
from sopo.core.store import json_hash
from sopo.models.card import FILE as CARD_FILE
from sopo.models.identity import identities
from sopo.models.spec import ModelSpec

Spec = TypeVar("Spec", bound=ModelSpec)

_SET_AGAIN = "set the threshold again with `sopo detect --false-alarms`"


class ScoringOptions(BaseModel):
    """The options that change a model's scores. None stands for an option's default."""

    prompt: str | None = None
    temperature: float | None = None
    seed: int | None = None
    precision: Precision | None = None
    samples: int | None = None
    window_characters: int | None = None


class SavedDetector(BaseModel):
    """It holds no address and no key, so the file alone cannot send anything anywhere."""

    model: str  # A folder is named relative to this file, so that the two can move together.
    threshold: float = Field(ge=0, le=1)
    is_folder: bool = False
    is_served: bool = False  # by an endpoint
    weights: str  # a hash of the model's content
    options: ScoringOptions = ScoringOptions()
    set_from: JsonObject = {}  # This is only for people to read.


def save_detector(path: Path, spec: ModelSpec, prompt: str, threshold: float, set_from: JsonObject) -> None:
    """Saves the detector of `spec` with a new threshold. `prompt` is the text of the prompt that it used."""
    options = {name: getattr(spec, name) for name in ScoringOptions.model_fields if _is_given(spec, name)}
    if spec.prompt and _names_a_card(spec.prompt):
        options["prompt"] = str(Path(spec.prompt).resolve())
    elif spec.prompt:
        options["prompt"] = prompt

    is_folder = not spec.base_url and Path(spec.model).is_dir()
    saved = SavedDetector(
        model=os.path.relpath(Path(spec.model).resolve(), path.resolve().parent) if is_folder else spec.model,
        threshold=threshold,
        is_folder=is_folder,
        is_served=bool(spec.base_url),
        weights=_hash_weights(spec),
        options=ScoringOptions(**options),
        set_from=set_from,
    )
    write_record(path, saved.model_dump(exclude_defaults=True))


def read_saved(path: Path) -> SavedDetector:
    try:
        return SavedDetector.model_validate(read_record(path))
    except (InputError, ValidationError):
        raise InputError(f"{path} is not a detector that `sopo detect --save-detector` wrote") from None


def with_saved_options(spec: Spec) -> Spec:
    """If the spec names a saved detector, returns a spec of its model, threshold and options.

    Options that the user gave take precedence. Any other spec is returned as it is.
    """
    path = Path(spec.model)
    if path.suffix != ".json" or path.is_dir():
        return spec
    if not path.is_file():
        if spec.base_url:
            return spec  # An endpoint may serve a model of any name.
        raise InputError(f"the saved detector {path} does not exist")

    saved = read_saved(path)
    if saved.is_served and not spec.base_url:
        raise InputError(f"{path} is for {saved.model} at an endpoint; give its address as --base-url")
    if spec.base_url and not saved.is_served:
        raise InputError(f"{path} is for a model that runs here; leave out --base-url")
    model = saved.model
    if saved.is_folder:
        model = str((path.resolve().parent / saved.model).resolve())
        if not Path(model).is_dir():
            raise InputError(f"{path} needs the folder {model}; move the two together, or {_SET_AGAIN}")

    options: dict[str, Any] = saved.options.model_dump(exclude_none=True) | {"threshold": saved.threshold}
    if unknown := options.keys() - {each.name for each in fields(spec)}:
        raise InputError(f"{path} was set with {' and '.join(sorted(unknown))}, which this command lacks")
    options = {name: value for name, value in options.items() if not _is_given(spec, name)}
    opened = replace(spec, model=model, chosen=spec.chosen | (options.keys() & {"temperature"}), **options)
    if _hash_weights(opened) != saved.weights:
        raise InputError(f"{model} has changed since {path} was saved; {_SET_AGAIN}")
    return opened


def _is_given(spec: ModelSpec, name: str) -> bool:
    """Tells whether the user chose an option, or it differs from its default."""
    default = getattr(type(spec), name, None)
    return name in spec.chosen or getattr(spec, name, default) != default


def _names_a_card(prompt: str) -> bool:
    """Tells whether `--prompt` names a trained model, which gives more than the prompt's text."""
    return "{{" not in prompt and (Path(prompt).is_dir() or Path(prompt).name == CARD_FILE)


def _hash_weights(spec: ModelSpec) -> str:
    current, *_ = identities(spec.model, from_hub=not spec.base_url)
    return json_hash(current.weights)[:16]
