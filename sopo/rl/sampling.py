"""The interface of a sampler, which takes token ids, and returns sampled ids with their logprobs."""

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
    group: str = ""  # The requests of one group share a prefix.
    temperature: float = 1.0  # 0 is greedy.
    top_k: int = 0
    stop_ids: frozenset[int] = frozenset()
    may_continue: bool = False  # Whether a later request may extend this one.
    watched: tuple[int, ...] = ()  # vLLM also returns the logprobs of these tokens at the first position.


@dataclass(frozen=True)
class Sample:
    ids: list[int]  # They end with the stop token, if one was sampled.
    logprobs: list[float]  # These are under the distribution that was sampled from.
    policy_version: int = 0  # The oldest version that wrote any of it.
    watched: tuple[float, ...] = ()


@dataclass(frozen=True)
class Reading:
    """Asks, at several places in one text, which of two tokens would come next."""

    ids: tuple[int, ...]
    places: tuple[int, ...]  # For each place, the number of ids that precede it.
    choices: tuple[int, ...]
    group: str = ""


@dataclass(frozen=True)
class Odds:
    log_odds: list[float]  # For each place, those of the second choice against the first, at temperature 1.
    policy_version: int = 0

    def __post_init__(self) -> None:
        # NaN passes no threshold, so it would be read as a supported sentence.
        if not all(math.isfinite(value) for value in self.log_odds):
            raise SopoError("the model's logits are not finite")


class Weights(Protocol):
    """A policy's current weights. Every rank must make the same calls, since they may gather shards."""

    def weights(self) -> Iterator[tuple[str, Any]]:
        """Yields the whole tensors one at a time, with any adapter merged in."""

    def export(self, folder: Path) -> None:
        """Writes the same tensors as a Hugging Face folder."""

    def export_adapter(self, folder: Path) -> None:
        """Writes the LoRA adapter alone, as a peft folder."""


class Sampler(Protocol):
    async def sample(self, request: Request) -> Sample: ...

    async def read(self, reading: Reading) -> Odds: ...

    def release(self, group: str) -> None:
        """Frees what is cached for a group, of which no further request will come."""


class PolicySampler(Sampler, Protocol):
    """A sampler that takes new weights as its policy trains."""

    @property
    def computed_tokens(self) -> int:
        """The number of tokens that have gone through the model so far, with those of the prompts."""

    async def sample_each(self, request: Request) -> list[Sample]:
        """Returns one sample from each engine behind this sampler, ahead of any queue."""

    def sleep(self) -> None:
        """Frees the device until new weights arrive."""

    def load_weights(self, source: Weights, version: int) -> None:
        """Takes new weights, and forgets all that was cached under the old ones."""


async def read_by_requests(reading: Reading, ask: Callable[[Request], Awaitable[Sample]]) -> Odds:
    """Answers a Reading with a request for one token at each place."""
    requests = [
        Request(list(reading.ids[:place]), max_tokens=1, seed=0, group=reading.group, watched=reading.choices)
        for place in reading.places
    ]
    # The longest goes first, so that the others find their prefix in the cache.
    last = await ask(requests[-1])
    samples = await gather(ask(request) for request in requests[:-1])
    samples.append(last)
    log_odds = [sample.watched[1] - sample.watched[0] for sample in samples]
    return Odds(log_odds, min(sample.policy_version for sample in samples))


def vllm_parameters(request: Request) -> dict[str, Any]:
    """Returns vLLM's sampling parameters for a request.

    It names every one that a server would otherwise take from the checkpoint's generation config.
    """
    parameters = {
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
    }
    if request.watched:
        parameters["logprob_token_ids"] = list(request.watched)
    return parameters
