"""A token classifier with two labels as a detector."""

from sopo.core.chat import TooLong
from sopo.core.detection import Detection, Judged, failed
from sopo.core.example import Example
from sopo.core.witnesses import Witnesses
from sopo.engines.encoding import Runner
from sopo.models.batcher import Batcher
from sopo.models.lanes import Lanes
from sopo.models.predictors.tag_input import TagInput
from sopo.models.predictors.words import UNREAD, at_threshold, scored_words


class Tagger:
    """Flags the words of a response to which a token classifier gives a high probability."""

    def __init__(self, tag_input: TagInput, encoder: Runner, threshold: float) -> None:
        self._input = tag_input
        self._threshold = threshold
        batch_tokens = 32_768 if encoder.is_on_gpu else 1024  # a CPU gains nothing from more
        batches = Batcher[list[int], list[float]](
            encoder.probabilities, length=len, most_rows=lambda length: batch_tokens // length
        )
        self._read = batches if encoder.takes_batches else Lanes(encoder.probabilities)

    async def predict(self, example: Example, seed: int, group: str = "") -> Detection:
        try:
            scores, windows = await self._score_characters(example)
        except TooLong as error:
            return failed("input", error)  # a shorter context would not help
        words = list(scored_words(example.response, scores))
        if not words:
            return failed("input", "the tagger's vocabulary has none of the response's characters")
        return at_threshold(Judged.of((), words, windows=windows), self._threshold, example.response)

    async def _score_characters(self, example: Example) -> tuple[list[float], int]:
        """Return a score for each character of the response, and the number of windows that were read."""
        scores = [UNREAD] * len(example.response)
        witnesses = None
        for passes in self._input.parts(example):
            witnesses = witnesses or Witnesses(example.response, [each.context for each in passes])
            outputs = await self._read([each.ids for each in passes])
            # Every pass holds the same tokens of the response, but after a prompt of another length.
            by_window = [
                [probabilities[index] for index in each.places]
                for each, probabilities in zip(passes, outputs, strict=True)
            ]
            for number, (start, end) in enumerate(passes[0].places.values()):
                score = witnesses.score_at(end - 1, [window[number] for window in by_window])
                for offset in range(start, end):  # one character may be several tokens
                    scores[offset] = max(scores[offset], score)
        return scores, len(passes)
