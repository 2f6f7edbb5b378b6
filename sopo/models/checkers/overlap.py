"""The word-overlap rule as a detector."""

from sopo.core.detection import Detection, failed, of_quotes
from sopo.core.example import Example
from sopo.core.locate import Located
from sopo.core.overlap import new_sentences


class WordOverlap:
    async def predict(self, example: Example, seed: int, group: str = "") -> Detection:
        letters = [character.isascii() for character in example.response if character.isalpha()]
        if 2 * sum(letters) < len(letters):  # it would see no words, and so find no fault
            return failed("input", "word-overlap reads only English, and this response is in another script")
        return of_quotes(example.response, Located(tuple(new_sentences(example)), (), ()))
