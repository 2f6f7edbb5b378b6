"""Token-level model calls: ids in, ids and logprobs out."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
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
    policy_version: int = 0  # the oldest that wrote any of it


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
        "logprobs": 0,
    }
