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

_AT_ONCE = 8  # the sentences of a row that are judged at the same time
_FIRST_LINES = 4  # a sentence that shares no word with the context is judged by this many lines


class ClaimPredictor:
    def __init__(self, threshold: float, spec: ModelSpec) -> None:
        self._threshold = threshold
        self._classifier = Classifier(spec.model, spec.precision, spec.concurrency, needs_contradiction=False)

    async def predict(self, example: Example, seed: int, group: str = "") -> Detection:
        response, claims = example.response, assertion_spans(example.response, example.reads_asides)
        doubt = partial(self._doubt, LineIndex(lines_of(example.context)))
        try:
            scores = await map_at_once(doubt, [response[start:end] for start, end in claims], _AT_ONCE)
        except TooLong as error:
            return failed("input", error)  # a shorter context would not help
        judged = [scored(response, span, score) for span, score in zip(claims, scores, strict=True)]
        return Judged.of([each for each in judged if each.agreement >= self._threshold], judged)

    async def _doubt(self, context: LineIndex, claim: str) -> float:
        """Return the probability that not even the best premise entails the claim."""
        verdicts = await gather(self._classifier.judge(each, claim) for each in _premises(context, claim))
        return 1 - max((verdict.entailment for verdict in verdicts), default=0.0)


def _premises(context: LineIndex, claim: str) -> list[str]:
    """Return the texts that may entail a claim, all made of the context's lines that are close to it.

    Entailment models learn from single sentences, and find nothing entailed by a long text.
    """
    close = context.sources(claim) or list(range(min(len(context.lines), _FIRST_LINES)))
    if not close:
        return []
    groups = [[number] for number in close]
    closest = close[0]
    if closest > 0:
        groups.append([closest - 1, closest])  # "It" may refer to the line before
    groups.append(sorted(close))
    premises = (" ".join(context.lines[number] for number in group) for group in groups)
    return list(dict.fromkeys(premises))
