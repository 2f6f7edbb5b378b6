"""The models that a run begins with, which must not change while it is resumed."""

from sopo.config import Config
from sopo.core.files import JsonObject
from sopo.models.identity import identities
from sopo.training.run.folder import ModelContent


def models_of(config: Config) -> JsonObject:
    """For the run's identity. A served teacher is known only by its name, which is a setting."""
    has_local_teacher = config.has_teacher and config.teacher.backend == "local"
    return {
        "starting model": model_content(config.student.model),
        "teacher's model": model_content(config.teacher.model) if has_local_teacher else None,
    }


def model_content(model: str, from_hub: bool = True) -> ModelContent | None:
    """Returns what a model is known by: its files, or its revision on the hub."""
    return ModelContent(*(each.weights for each in identities(model, from_hub))) or None
