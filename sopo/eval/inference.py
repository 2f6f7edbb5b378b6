"""Runs a Predictor over labelled rows: one turn, and no teacher."""

import asyncio
import time
from collections.abc import Callable, Sequence

from sopo.core.concurrency import gather
from sopo.core.detection import Detection
from sopo.core.example import Example
from sopo.core.outage import Breaker
from sopo.core.seeds import derive_seed
from sopo.models.predictor import Predictor

OnResult = Callable[[str, Detection, float], None]  # with the row's id, and its seconds


async def predict_all(
    predictor: Predictor, examples: Sequence[Example], seed: int, at_once: int, on_result: OnResult
) -> dict[str, Detection]:
    """By id. A source's responses start together, to share their context."""
    sources: dict[str, list[Example]] = {}
    for example in sorted(examples, key=lambda example: example.source_id):
        sources.setdefault(example.source_id, []).append(example)
    batches = (rows[i : i + at_once] for rows in sources.values() for i in range(0, len(rows), at_once))
    slots, turn, breaker = asyncio.Semaphore(at_once), asyncio.Lock(), Breaker("the model")
    done: dict[str, Detection] = {}

    async def one(example: Example) -> None:
        # Responses with a context of their own still share the prompt's opening.
        group = f"source {example.source_id}" if len(sources[example.source_id]) > 1 else "singles"
        started = time.perf_counter()
        done[example.id] = found = await predictor.predict(example, derive_seed(seed, example.id), group)
        slots.release()
        on_result(example.id, found, time.perf_counter() - started)
        await breaker.note(found.error if found.failure == "request" else None)

    async def work() -> None:
        for batch in batches:
            async with turn:
                for _ in batch:
                    await slots.acquire()
            await gather(map(one, batch))

    await gather(work() for _ in range(at_once))
    return done
