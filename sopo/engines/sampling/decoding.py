"""What the transformers sampler asks of a decoder, and the plain one that serves any architecture."""

import asyncio
import random
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor

from sopo.engines.sampling.kv_pool import head_size, key_heads
from sopo.rl.sampling import Request, Sample


@dataclass(eq=False)
class PendingSample:
    """A request that is waiting or running, with the tokens that it has drawn so far."""

    request: Request
    future: "asyncio.Future[Sample]"
    random: random.Random
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    priority: int = 0  # lower starts sooner

    @property
    def last_id(self) -> int:
        return (self.ids or self.request.ids)[-1]

    @property
    def most_tokens(self) -> int:
        return len(self.request.ids) + self.request.max_tokens


class Decoder(Protocol):
    """Holds the caches of the running jobs, and computes the logits of their next tokens."""

    computed_tokens: int

    @property
    def jobs(self) -> list[PendingSample]:
        """The running jobs, in the order of the last `step`'s rows."""

    def admit(self, waiting: list[PendingSample], most: int) -> int:
        """Starts the first few of `waiting` that fit the budget, and returns how many."""

    def step(self) -> Tensor:
        """Returns the logits of each running job's next token."""

    def leave(self, job: PendingSample) -> None:
        """Removes a job that has finished or was cancelled."""

    def release(self, group: str | None) -> None:
        """Frees what is cached for a group, or for all."""


def cache_tokens(model_config: Any, dtype: torch.dtype, gigabytes: float) -> int:
    """Returns the number of tokens whose keys and values fit in so many gigabytes."""
    config = model_config.get_text_config()
    token_bytes = 2 * config.num_hidden_layers * key_heads(config) * head_size(config) * dtype.itemsize
    return int(gigabytes * 1e9 / token_bytes)


class PlainDecoder:
    """Gives each sequence its own forward pass and its own transformers cache. Nothing is shared."""

    def __init__(self, model: Any, budget_tokens: int) -> None:
        self._model, self._budget = model, budget_tokens
        self._caches: dict[PendingSample, Any] = {}
        self.computed_tokens = 0

    @property
    def jobs(self) -> list[PendingSample]:
        return list(self._caches)

    def admit(self, waiting: list[PendingSample], most: int) -> int:
        before = len(self._caches)
        for job in waiting[:most]:
            if sum(other.most_tokens for other in [*self._caches, job]) > self._budget:
                break
            self._caches[job] = None
        return len(self._caches) - before

    def step(self) -> Tensor:
        logits = []
        for job, cache in self._caches.items():
            ids = torch.tensor([job.ids[-1:] or job.request.ids], device=self._model.device)
            output = self._model(ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
            self._caches[job] = output.past_key_values
            self.computed_tokens += ids.shape[1]
            logits.append(output.logits[0, -1])
        return torch.stack(logits)

    def leave(self, job: PendingSample) -> None:
        del self._caches[job]

    def release(self, group: str | None) -> None:
        """Does nothing, since no cache outlives its job."""
