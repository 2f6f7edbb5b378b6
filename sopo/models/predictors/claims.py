"""An entailment model as a detector: it flags the sentences that the context does not entail."""

from functools import partial

from sopo.core.assertions import assertion_spans
from sopo.core.chat import TooLong
from sopo.core.closest import LineIndex, lines_of
from sopo.core.concurrency import gather, map_at_once
from sopo.core.detection import Detection, Judged, failed, scored
from sopo.core.example import Example
from sopo.models.entailment import Classifier
from sopo.models.spec import ModelSpec

_AT_ONCE = 8  # sentences of a row
_FIRST_LINES = 4  # that a sentence is judged by if it shares no word with the context


class ClaimPredictor:
    def __init__(self, threshold: float, spec: ModelSpec) -> None:
        self._threshold = threshold
        self._classifier = Classifier(spec.model, spec.precision, spec.concurrency, needs_contradiction=False)

    async def predict(self, example: Example, seed: int, group: str = "") -> Detection:
        response, claims = example.response, assertion_spans(example.response)
        doubt = partial(self._doubt, LineIndex(lines_of(example.context)))
        try:
            scores = await map_at_once(doubt, [response[start:end] for start, end in claims], _AT_ONCE)
        except TooLong as error:
            return failed("input", error)  # a shorter context would not help
        judged = [scored(response, span, score) for span, score in zip(claims, scores, strict=True)]
        return Judged.of([each for each in judged if each.agreement >= self._threshold], judged)

    async def _doubt(self, context: LineIndex, claim: str) -> float:
        verdicts = await gather(self._classifier.judge(each, claim) for each in _premises(context, claim))
        return 1 - max((verdict.entailment for verdict in verdicts), default=0.0)


def _premises(context: LineIndex, claim: str) -> list[str]:
    """Each line that is close to the claim, the closest after the line before it, and all of them together.

    Entailment models learn from single sentences, and find nothing entailed by a long text.
    """
    sources = context.sources(claim) or range(len(context.lines))[:_FIRST_LINES]
    groups = [[number] for number in sources]
    groups += [[number - 1, number] for number in sources[:1] if number]  # "It" may need the line before
    groups.append(sorted(sources))
    return list(dict.fromkeys(" ".join(context.lines[number] for number in each) for each in groups if each))
