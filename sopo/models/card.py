"""A trained model's sopo.json, which holds the prompt, limits and temperature that it is used with."""

import re
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from sopo.config import DEFAULT_DETECTOR, AnswerForm
from sopo.core.errors import InputError
from sopo.core.files import JsonObject, read_record, read_text, shipped, write_record
from sopo.core.forms import FORMS, Form
from sopo.core.hub import hub_file
from sopo.core.verdicts import UNTUNED_THRESHOLD
from sopo.engines.exported import GRAPH

FILE = "sopo.json"
SOURCES_FILE = "trained_on.json"  # beside it; see eval/trained_on.py
_FRONT_MATTER = re.compile(r"\s*---\s*\n(.*?)^---", re.DOTALL | re.MULTILINE)


class ModelCard(BaseModel):
    prompt: str
    thinking: bool
    max_tokens: int
    answer: AnswerForm = "quotes"
    threshold: float = Field(default=UNTUNED_THRESHOLD, ge=0, le=1)  # the probability that flags text
    temperature: float = Field(default=0.0, ge=0)  # at which it was scored
    layers: int = Field(default=0, ge=0)  # how many of its base model's an adapter keeps; 0 is all
    reader: bool = False  # whether a tagger is a reader

    @property
    def form(self) -> Form:
        return FORMS[self.answer]

    @property
    def settings(self) -> JsonObject:
        """The fields that differ from their defaults.

        Stored results are keyed by these, so a new field with a default leaves them usable.
        """
        return self.model_dump(exclude_defaults=True)

    @property
    def may_have_sources(self) -> bool:
        """Whether trained_on.json may lie beside it. That file is as old as the `temperature` field."""
        return "temperature" in self.model_fields_set

    def write(self, folder: Path) -> None:
        write_record(folder / FILE, self.model_dump())


def folder_of(model: str) -> Path:
    """Return the folder that a model's name would stand for. It need not exist."""
    return shipped("detector") if model == DEFAULT_DETECTOR else Path(model)


def is_exported(model: str) -> bool:
    """Tell whether a model is a folder that `sopo export` wrote."""
    return (folder_of(model) / GRAPH).is_file()


def find_file(model: str, name: str, from_hub: bool) -> Path | None:
    """Return a model's file, or None. With `from_hub`, a model that is no folder is looked up there."""
    if from_hub and not folder_of(model).is_dir():
        return hub_file(model, name)
    path = folder_of(model) / name
    return path if path.is_file() else None


def find_optional_file(model: str, name: str) -> Path | None:
    """Return a file that is not essential. It counts as absent if the hub fails and no copy is cached."""
    try:
        return find_file(model, name, from_hub=True)
    except InputError:
        return None


def read_card(model: str, from_hub: bool) -> ModelCard | None:
    """Return the model's card, or None for a model that SOPO did not train."""
    path = find_file(model, FILE, from_hub)
    if path is None:
        return None
    try:
        return ModelCard.model_validate(read_record(path))
    except ValidationError as error:
        name = error.errors()[0]["loc"][0]
        raise InputError(f"{path}: `{name}` is missing or has the wrong type") from None


def is_english_only(model: str) -> bool:
    """Tell whether the front matter of the model's README names English as its one language."""
    # The hub's own reader of front matter would add a sixth to the time of a first verdict.
    import yaml  # type: ignore[import-untyped]

    path = find_optional_file(model, "README.md")
    front_matter = _FRONT_MATTER.match(read_text(path)) if path else None
    if front_matter is None:
        return False
    try:
        return dict(yaml.safe_load(front_matter[1]) or {}).get("language") in ("en", ["en"])
    except (TypeError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"{path}: the front matter cannot be read: {error}") from None


def saved_threshold(model: str | Path) -> float:
    """Return the threshold on a local model's card, or the default if it has none."""
    card = read_card(str(model), from_hub=False)
    return card.threshold if card else UNTUNED_THRESHOLD
