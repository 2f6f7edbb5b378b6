"""Token-level model calls: ids in, ids and logprobs out."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol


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


@dataclass(frozen=True)
class Sample:
    ids: list[int]  # with the stop token, if one was sampled
    logprobs: list[float]  # under the distribution that was sampled from
    policy_version: int = 0


class Sampler(Protocol):
    @property
    def computed_tokens(self) -> int:
        """Run through the model so far, prefill included."""

    async def sample(self, request: Request) -> Sample: ...

    def release(self, group: str) -> None:
        """No further request of this group will come."""

    def load_weights(self, weights: Iterable[tuple[str, Any]], version: int) -> None:
        """Nothing cached under the old weights may be used again."""
