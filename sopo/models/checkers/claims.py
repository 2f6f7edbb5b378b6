"""An entailment model as a detector: it flags the sentences that the context does not entail."""

from functools import partial

from sopo.core.chat import TooLong
from sopo.core.concurrency import map_at_once
from sopo.core.detection import Detection, Judged, failed, scored
from sopo.core.example import Example
from sopo.core.verdicts import judged_spans
from sopo.models.entailment import Classifier
from sopo.models.spec import ModelSpec

_AT_ONCE = 8  # sentences of a row; each holds its own copy of the context's tokens


class ClaimChecker:
    def __init__(self, threshold: float, spec: ModelSpec) -> None:
        self._threshold = threshold
        self._classifier = Classifier(spec.model, spec.precision, spec.concurrency, needs_contradiction=False)

    async def predict(self, example: Example, seed: int, group: str = "") -> Detection:
        response, sentences = example.response, judged_spans(example.response)
        judge = partial(self._classifier.judge_windows, example.context)
        try:
            read = await map_at_once(judge, [response[start:end] for start, end in sentences], _AT_ONCE)
        except TooLong as error:
            return failed("input", error)  # a shorter context would not help
        judged = [
            scored(response, span, 1 - max(verdict.entailment for verdict in windows))
            for span, windows in zip(sentences, read, strict=True)
        ]
        spans = [each for each in judged if each.agreement >= self._threshold]
        return Judged.of(spans, judged, windows=max(map(len, read), default=1))
