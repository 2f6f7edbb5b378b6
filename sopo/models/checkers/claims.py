"""An entailment model as a detector: it flags the sentences that the context does not entail."""

from sopo.core.chat import TooLong
from sopo.core.concurrency import map_at_once
from sopo.core.detection import DetectedSpan, Detection, Judged, failed, scored
from sopo.core.example import Example, Span
from sopo.core.verdicts import judged_spans
from sopo.models.entailment import Classifier
from sopo.models.spec import ModelSpec

_AT_ONCE = 8  # sentences of a row; each holds its own copy of the context's tokens


class ClaimChecker:
    def __init__(self, threshold: float, spec: ModelSpec) -> None:
        self._threshold = threshold
        self._classifier = Classifier(spec.model, spec.precision, spec.concurrency, needs_contradiction=False)

    async def predict(self, example: Example, seed: int, group: str = "") -> Detection:
        response = example.response

        async def judge(span: Span) -> DetectedSpan:
            verdict = await self._classifier.judge(example.context, response[span.start : span.end])
            return scored(response, span, 1 - verdict.entailment)

        try:
            judged = await map_at_once(judge, judged_spans(response), _AT_ONCE)
        except TooLong as error:
            return failed("too_long", error)
        return Judged.of([each for each in judged if each.agreement >= self._threshold], judged)
