"""Token-level model calls: ids in, ids and logprobs out."""

import math
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from sopo.core.concurrency import gather
from sopo.core.errors import SopoError


@dataclass(frozen=True)
class Request:
    ids: list[int]
    max_tokens: int
    seed: int
    group: str = ""  # requests of one group share a prefix
    temperature: float = 1.0  # 0 is greedy
    top_k: int = 0
    stop_ids: frozenset[int] = frozenset()
    may_continue: bool = False  # a later request may extend this one
    watched: tuple[int, ...] = ()  # vLLM also gives these tokens' logprobs, at the first position


@dataclass(frozen=True)
class Sample:
    ids: list[int]  # with the stop token, if one was sampled
    logprobs: list[float]  # under the distribution that was sampled from
    policy_version: int = 0  # the oldest that wrote any of it
    watched: tuple[float, ...] = ()


@dataclass(frozen=True)
class Reading:
    """Asks, at several places in one text, which of two tokens would come next."""

    ids: tuple[int, ...]
    places: tuple[int, ...]  # how many of the ids precede each
    choices: tuple[int, ...]
    group: str = ""


@dataclass(frozen=True)
class Odds:
    log_odds: list[float]  # of the second choice against the first, at temperature 1
    policy_version: int = 0

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, self.log_odds)):  # NaN passes no threshold, and would read as clean
            raise SopoError("the model's logits are not finite")


class Weights(Protocol):
    """A policy's current weights. Every rank must ask for the same form."""

    def weights(self) -> Iterator[tuple[str, Any]]:
        """Whole tensors, one at a time, with any adapter merged in."""

    def export(self, folder: Path) -> None:
        """The same, as a Hugging Face folder."""

    def export_adapter(self, folder: Path) -> None:
        """The LoRA adapter alone, as a peft folder."""


class Sampler(Protocol):
    async def sample(self, request: Request) -> Sample: ...

    async def read(self, reading: Reading) -> Odds: ...

    def release(self, group: str) -> None:
        """No further request of this group will come."""


class PolicySampler(Sampler, Protocol):
    """One that follows a policy as it trains."""

    @property
    def computed_tokens(self) -> int:
        """Run through the model so far, prefill included."""

    async def sample_each(self, request: Request) -> list[Sample]:
        """One sample from each engine behind this sampler, ahead of any queue."""

    def sleep(self) -> None:
        """Frees the device until new weights arrive."""

    def load_weights(self, source: Weights, version: int) -> None:
        """Nothing cached under the old weights may be used again."""


async def read_by_requests(reading: Reading, ask: Callable[[Request], Awaitable[Sample]]) -> Odds:
    """One token at each place. The longest goes first, so that the others find their prefix cached."""
    *others, longest = (
        Request(list(reading.ids[:place]), 1, 0, reading.group, watched=reading.choices)
        for place in reading.places
    )
    last = await ask(longest)
    samples = [*await gather(map(ask, others)), last]
    log_odds = [sample.watched[1] - sample.watched[0] for sample in samples]
    return Odds(log_odds, min(sample.policy_version for sample in samples))


def vllm_parameters(request: Request) -> dict[str, Any]:
    """Names every setting that a server would otherwise take from the checkpoint's generation config."""
    return {
        "max_tokens": request.max_tokens,
        "seed": request.seed,
        "temperature": request.temperature,
        "top_k": request.top_k,
        "top_p": 1.0,
        "min_p": 0.0,
        "repetition_penalty": 1.0,
        "stop_token_ids": sorted(request.stop_ids),
        "ignore_eos": True,
        "logprobs": len(request.watched),
    } | ({"logprob_token_ids": list(request.watched)} if request.watched else {})
