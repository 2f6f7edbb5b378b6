"""The note that a trained model's folder carries: the prompt, limits and temperature that it is used with."""

from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from sopo.config import DEFAULT_DETECTOR, AnswerForm
from sopo.core.errors import InputError
from sopo.core.files import JsonObject, read_record, shipped, write_record
from sopo.core.forms import FORMS, Form
from sopo.core.hub import hub_file
from sopo.core.verdicts import UNTUNED_THRESHOLD

FILE = "sopo.json"


class ModelCard(BaseModel):
    prompt: str
    thinking: bool
    max_tokens: int
    answer: AnswerForm = "quotes"
    threshold: float = Field(default=UNTUNED_THRESHOLD, ge=0, le=1)  # the probability that flags text
    temperature: float = Field(default=0.0, ge=0)  # at which it was scored
    layers: int = Field(default=0, ge=0)  # that an adapter keeps of its base model; 0 is all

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
        """Whether trained_on.json may lie beside it. The releases that wrote no temperature wrote none."""
        return "temperature" in self.model_fields_set

    def write(self, folder: Path) -> None:
        write_record(folder / FILE, self.model_dump())


def folder_of(model: str) -> Path:
    return shipped("detector") if model == DEFAULT_DETECTOR else Path(model)


def find_file(model: str, name: str, from_hub: bool) -> Path | None:
    if from_hub and not folder_of(model).is_dir():
        return hub_file(model, name)
    path = folder_of(model) / name
    return path if path.is_file() else None


def find_optional_file(model: str, name: str) -> Path | None:
    """For a file that work can do without: if the hub fails and the cache has no copy, it is absent."""
    try:
        return find_file(model, name, from_hub=True)
    except InputError:
        return None


def read_card(model: str, from_hub: bool) -> ModelCard | None:
    if not (path := find_file(model, FILE, from_hub)):
        return None
    try:
        return ModelCard.model_validate(read_record(path))
    except ValidationError as error:
        name = error.errors()[0]["loc"][0]
        raise InputError(f"{path}: `{name}` is missing or has the wrong type") from None


def is_english_only(model: str) -> bool:
    """Whether its README names English as its one language, in the hub's front matter."""
    from huggingface_hub import metadata_load
    from yaml import YAMLError  # type: ignore[import-untyped]

    if not (path := find_optional_file(model, "README.md")):
        return False
    try:
        return (metadata_load(path) or {}).get("language") in ("en", ["en"])
    except (ValueError, YAMLError) as error:
        raise InputError(f"{path}: the front matter cannot be read: {error}") from None


def saved_threshold(model: str | Path) -> float:
    card = read_card(str(model), from_hub=False)
    return card.threshold if card else UNTUNED_THRESHOLD
