"""What the rest of SOPO knows of a model that finds unsupported spans."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from sopo.core.detection import Detection
from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.models.spec import ModelSpec


class Predictor(Protocol):
    """Asks a model once about one example."""

    async def predict(self, example: Example, seed: int, group: str = "") -> Detection:
        """Return the model's verdict, or a Detection with the status `error` if this row fails.

        A fault that every row would meet is raised. Calls with the same `group` probably have the same
        context, so a local model may keep what it has read of it.
        """


@dataclass(frozen=True)
class Recognised:
    """A model whose kind is known, and which is not loaded yet.

    A job that finds all its answers stored needs only the settings, and never loads the model.
    """

    settings: JsonObject
    """What decides its verdicts, besides the ModelSpec and the weights."""
    open: Callable[[ModelSpec], Predictor]
    """Loads the model."""
    fault: str | None = None
    """Why it cannot check a response against its context, if so. It can still be evaluated."""
    is_tagger: bool = False
