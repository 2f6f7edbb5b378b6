"""Keeps other languages from a checker that reads only English."""

from dataclasses import dataclass

from sopo.core.detection import Detection, failed
from sopo.core.example import Example
from sopo.core.language import other_language
from sopo.models.predictor import Predictor


@dataclass(frozen=True)
class EnglishOnly:
    predictor: Predictor
    name: str

    async def predict(self, example: Example, seed: int, group: str = "") -> Detection:
        for field, text in [("response", example.response), ("context", example.context)]:
            if other := other_language(text):
                cause = f"{self.name} reads only English, and the {field} is in {other}"
                return failed("input", f"{cause}; choose a model that reads it")
        return await self.predictor.predict(example, seed, group)
