"""The kinds of detector that `--model` takes."""

from collections.abc import Callable

from sopo.models.language_model import recognise_language_model
from sopo.models.predictor import Unopened
from sopo.models.spec import ModelSpec

# Each gives None for a model of another kind. What none of them takes is a language model.
KINDS: list[Callable[[ModelSpec], Unopened | None]] = []


def recognise(spec: ModelSpec) -> Unopened:
    return next(filter(None, (kind(spec) for kind in KINDS)), None) or recognise_language_model(spec)
