"""The transformers sampler: continuous batching inside the caller's event loop."""

import asyncio
import random
from bisect import insort
from itertools import count
from pathlib import Path

import torch
from torch import Tensor

from sopo.config import Precision, SamplerConfig
from sopo.core.chat import TooLong
from sopo.core.console import say
from sopo.core.errors import SopoError
from sopo.engines.attention import shares_prefixes
from sopo.engines.devices import device
from sopo.engines.loading import count_parameters, load_model
from sopo.engines.matmul import use_decoding_products
from sopo.engines.sampling.decoding import Decoder, PendingSample, PlainDecoder, cache_tokens
from sopo.engines.sampling.reader import TreeReader
from sopo.engines.sampling.shared_decoder import SharedDecoder
from sopo.rl.sampling import Odds, Reading, Request, Sample, Weights

# Loop iterations before each step. They let an episode whose teacher answers at once
# queue its next turn, so the batch, and with it every rounding, is the same in every run.
_SETTLE = 8


class TransformersSampler:
    def __init__(self, name: str | Path, precision: Precision, config: SamplerConfig) -> None:
        self._model = load_model(name, precision).to(device()).eval().requires_grad_(False)
        use_decoding_products(self._model)
        self._max_batch = config.max_batch
        self.parameter_count = count_parameters(self._model)
        self.budget_tokens = cache_tokens(self._model.config, self._model.dtype, config.cache_gb)
        self.decoder: Decoder
        if shares_prefixes(self._model.config):
            self.decoder = SharedDecoder(self._model, self.budget_tokens)
        else:
            kind = self._model.config.model_type
            say(f"{name}: this {kind} model takes the plain path, which shares no prefixes")
            self.decoder = PlainDecoder(self._model, self.budget_tokens)
        self._reader = TreeReader(self._model)
        self._version = 0
        self._waiting: list[PendingSample] = []
        self._arrivals: dict[str, int] = {}
        self._tickets = count()
        self._driver: asyncio.Task[None] | None = None

    @property
    def computed_tokens(self) -> int:
        return self.decoder.computed_tokens + self._reader.computed_tokens

    async def sample(self, request: Request) -> Sample:
        job = PendingSample(request, asyncio.get_running_loop().create_future(), random.Random(request.seed))
        self._check_fit(job.most_tokens)
        # Older groups go first, so that a later turn finds its cache before newcomers push it out.
        job.priority = self._arrivals.setdefault(request.group, next(self._tickets))
        insort(self._waiting, job, key=lambda waiting: waiting.priority)
        if self._driver is None or self._driver.done():
            self._driver = asyncio.create_task(self._drive())
        return await job.future

    async def read(self, reading: Reading) -> Odds:
        self._check_fit(len(reading.ids))
        return Odds(await self._reader.log_odds(reading), self._version)

    async def sample_each(self, request: Request) -> list[Sample]:
        return [await self.sample(request)]

    def release(self, group: str) -> None:
        self._arrivals.pop(group, None)
        self.decoder.release(group)

    def sleep(self) -> None:
        """Does nothing, since the cache is freed with its last group."""

    def load_weights(self, source: Weights, version: int) -> None:
        """Adopts the tensors without a copy, so below ZeRO-3 the sampler's weights cost no memory."""
        ours = dict(self._model.named_parameters())
        for name, weight in source.weights():
            ours.pop(name).data = weight
        if ours:
            raise SopoError(f"the sampler was sent no weight for {min(ours)}")
        self.decoder.release(None)
        self._version = version

    def _check_fit(self, tokens: int) -> None:
        if tokens > self.budget_tokens:
            raise TooLong(
                f"too long: up to {tokens:,} tokens do not fit a cache of {self.budget_tokens:,}; "
                "raise sampler.cache_gb, or --cache-gb"
            )

    async def _drive(self) -> None:
        """Takes steps for as long as any job is waiting or running."""
        try:
            while self._waiting or self.decoder.jobs:
                for _ in range(_SETTLE):
                    await asyncio.sleep(0)
                with torch.inference_mode():
                    self._step()
        except Exception as error:
            for job in self._waiting + self.decoder.jobs:
                if not job.future.done():
                    job.future.set_exception(error)
        finally:
            self._waiting = []
            with torch.inference_mode():
                for job in self.decoder.jobs[::-1]:
                    self.decoder.leave(job)

    def _step(self) -> None:
        """Starts the waiting jobs that fit, and draws one token for each running job."""
        self._waiting = [job for job in self._waiting if not job.future.done()]
        room = self._max_batch - len(self.decoder.jobs)
        if self._waiting and room:
            admitted = self.decoder.admit(self._waiting, room)
            del self._waiting[:admitted]
        if not self.decoder.jobs:
            return
        logits = self.decoder.step()
        jobs = self.decoder.jobs
        tokens, logprobs = _pick_tokens(logits, jobs)
        for job, token, logprob in reversed(list(zip(jobs, tokens, logprobs, strict=True))):
            job.ids.append(token)
            job.logprobs.append(logprob)
            if job.future.done():  # cancelled
                self.decoder.leave(job)
            elif token in job.request.stop_ids or len(job.ids) == job.request.max_tokens:
                self.decoder.leave(job)
                job.future.set_result(Sample(job.ids, job.logprobs, self._version))


def _pick_tokens(logits: Tensor, jobs: list[PendingSample]) -> tuple[list[int], list[float]]:
    """Returns each job's next token and its log-probability, after the temperature and top-k."""
    temperatures = torch.tensor([[job.request.temperature or 1.0] for job in jobs], device=logits.device)
    logits = logits.float() / temperatures
    for row, job in zip(logits, jobs, strict=True):
        if 0 < job.request.top_k < len(row):
            lowest_kept = row.topk(job.request.top_k).values[-1]
            row.masked_fill_(row < lowest_kept, -torch.inf)
    logprobs = logits.log_softmax(-1)
    if logprobs[:, 0].isnan().any():
        raise SopoError("the model's logits are not finite")
    is_greedy = [job.request.temperature == 0 for job in jobs]
    if all(is_greedy):
        tokens = logits.argmax(-1, keepdim=True)
    else:
        tokens = _draw_tokens(logprobs, jobs)
        if any(is_greedy):
            greedy_rows = torch.tensor(is_greedy, device=logits.device)[:, None]
            tokens = torch.where(greedy_rows, logits.argmax(-1, keepdim=True), tokens)
    return tokens[:, 0].tolist(), logprobs.gather(1, tokens)[:, 0].tolist()


def _draw_tokens(logprobs: Tensor, jobs: list[PendingSample]) -> Tensor:
    """Draws a token for each job from its own random stream, which the rest of the batch does not affect."""
    cumulative = logprobs.exp().cumsum(-1, dtype=torch.float64)  # fp32 would lose the tail
    draws = cumulative.new_tensor([[1 - job.random.random()] for job in jobs])
    return torch.searchsorted(cumulative, draws * cumulative[:, -1:])
