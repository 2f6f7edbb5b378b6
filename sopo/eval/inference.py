"""Runs a Predictor over labelled rows, in one turn and without a teacher."""

from collections.abc import Callable, Iterator, Sequence

from sopo.core.detection import Detection
from sopo.core.example import Example
from sopo.core.outage import Breaker
from sopo.core.seeds import derive_seed
from sopo.models.loop import answer_rows
from sopo.models.predictor import Predictor

OnResult = Callable[[str, Detection, float], None]  # gets a row's id, its verdict and its seconds


async def predict_all(
    predictor: Predictor, examples: Sequence[Example], seed: int, at_once: int, on_result: OnResult
) -> dict[str, Detection]:
    """Return the verdict on each example, by id. The responses to one source are asked together."""
    sources: dict[str, list[Example]] = {}
    for example in sorted(examples, key=lambda example: example.source_id):
        sources.setdefault(example.source_id, []).append(example)
    done: dict[str, Detection] = {}

    def groups() -> Iterator[list[Example]]:
        for responses in sources.values():
            for start in range(0, len(responses), at_once):
                yield responses[start : start + at_once]

    async def ask(example: Example) -> Detection:
        # Responses that each have their own context still share the prompt's opening.
        group = f"source {example.source_id}" if len(sources[example.source_id]) > 1 else "singles"
        # The seed depends on the id, so equal responses are sampled independently.
        return await predictor.predict(example, derive_seed(seed, example.id), group)

    def keep(example: Example, found: Detection, seconds: float) -> None:
        done[example.id] = found
        on_result(example.id, found, seconds)

    await answer_rows(groups(), ask, keep, at_once, Breaker("the model"))
    return done
