"""All that SOPO knows of a detector."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from sopo.core.detection import Detection
from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.models.spec import ModelSpec


class Predictor(Protocol):
    async def predict(self, example: Example, seed: int, group: str = "") -> Detection:
        """A row's own failure is returned, and one that every row would meet is raised.

        Calls with the same `group` probably have the same context.
        """


@dataclass(frozen=True)
class LazyPredictor:
    """A detector that has been recognised. Finished work needs only its settings, so it loads late."""

    settings: JsonObject  # what decides its verdicts, besides the ModelSpec and the weights
    open: Callable[[ModelSpec], Predictor]
    fault: str | None = None  # why it can be evaluated, but cannot check a response against its context
