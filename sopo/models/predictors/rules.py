"""Predictors that need no model: the word-overlap rule, and the guard for English."""

from dataclasses import dataclass

from sopo.core.detection import Detection, failed, of_quotes
from sopo.core.example import Example
from sopo.core.language import other_language
from sopo.core.locate import Located
from sopo.core.overlap import new_sentences
from sopo.models.predictor import Predictor


class WordOverlap:
    """Flags the sentences whose words are mostly not in the context."""

    async def predict(self, example: Example, seed: int, group: str = "") -> Detection:
        return of_quotes(example.response, Located(tuple(new_sentences(example)), (), ()))


@dataclass(frozen=True)
class EnglishOnly:
    """Wraps a Predictor that reads only English, so that a row in another language fails."""

    predictor: Predictor
    name: str

    async def predict(self, example: Example, seed: int, group: str = "") -> Detection:
        for field, text in [("response", example.response), ("context", example.context)]:
            if other := other_language(text):
                cause = f"{self.name} reads only English, and the {field} is in {other}"
                return failed("input", f"{cause}; choose a model that reads it")
        return await self.predictor.predict(example, seed, group)
