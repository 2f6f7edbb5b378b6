"""The word-overlap rule as a detector."""

from sopo.core.detection import Detection, of_quotes
from sopo.core.example import Example
from sopo.core.locate import Located
from sopo.core.overlap import new_sentences


class WordOverlap:
    async def predict(self, example: Example, seed: int, group: str = "") -> Detection:
        return of_quotes(example.response, Located(tuple(new_sentences(example)), (), ()))
