"""vLLM inside this rank's process, stepped by the caller's event loop."""

import asyncio
import importlib.util
import inspect
import os
from itertools import count
from pathlib import Path
from typing import Any

import torch

from sopo.config import Precision, SamplerConfig
from sopo.core.chat import TooLong
from sopo.core.console import say
from sopo.core.errors import InputError, SopoError
from sopo.engines.devices import dtype_of, has_gpu
from sopo.engines.ranks import Ranks
from sopo.rl.sampling import Odds, Reading, Request, Sample, Weights, read_by_requests, vllm_parameters


def prepare_vllm(config: SamplerConfig) -> None:
    """Checks what can be checked without starting an engine, and sets what vLLM reads on import."""
    if importlib.util.find_spec("vllm") is None:
        raise InputError("vLLM is not installed; in the clone, run `pip install '.[vllm]'`")
    os.environ |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_NO_USAGE_STATS": "1"}
    os.environ.setdefault("VLLM_USE_FLASHINFER_SAMPLER", "0")  # it is compiled at the start, with nvcc
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
    os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")
    if config.vllm_args:
        import vllm

        if unknown := config.vllm_args.keys() - inspect.signature(vllm.EngineArgs).parameters.keys():
            raise InputError(f"vLLM's EngineArgs has no {min(unknown)}")


class VllmSampler:
    def __init__(self, name: str | Path, precision: Precision, config: SamplerConfig, ranks: Ranks) -> None:
        prepare_vllm(config)
        os.environ.setdefault("RANK", str(ranks.rank))
        import vllm
        from vllm.usage.usage_lib import UsageContext

        arguments = {
            "model": str(name),
            "dtype": dtype_of(precision),
            "distributed_executor_backend": "external_launcher",  # joins the ranks' process group
            "enable_sleep_mode": has_gpu(),
            "enable_prefix_caching": True,
            "kv_cache_memory_bytes": int(config.cache_gb * 1e9),
            "gpu_memory_utilization": 0.1,  # beside a stated cache size, only a check that so much is free
            "max_model_len": -1,  # the model's window, or what the cache holds
            "max_num_seqs": config.max_batch,
            "logprobs_mode": "processed_logprobs",  # after the temperature
            "generation_config": "vllm",  # none of the checkpoint's sampling settings
            "disable_log_stats": True,
            "use_tqdm_on_load": False,
        }
        # As for vLLM's `LLM`, the tokens in a step then suit the device: 16,384 on an H100, and not 2,048.
        self._engine = vllm.LLMEngine.from_engine_args(
            vllm.EngineArgs(**arguments | config.vllm_args), usage_context=UsageContext.LLM_CLASS
        )
        self._scheduler = self._engine.engine_core.engine_core.scheduler
        self._name: str | None = str(name)  # None once the weights are no longer that folder's
        self._version = 0
        self._futures: dict[str, asyncio.Future[Any]] = {}
        self._tickets = count()
        self._driver: asyncio.Task[None] | None = None
        self.computed_tokens = 0
        self.preemptions = 0  # how often a full cache has made vLLM drop a running request's keys and values
        self._next_notice = 1

    async def sample(self, request: Request) -> Sample:
        from vllm import SamplingParams
        from vllm.sampling_params import RequestOutputKind

        most = len(request.ids) + request.max_tokens
        window = self._engine.model_config.max_model_len
        if most > window:
            raise TooLong(
                f"too long: up to {most:,} tokens do not fit vLLM's {window:,}; "
                "raise sampler.cache_gb, or --cache-gb"
            )
        parameters = SamplingParams(
            **vllm_parameters(request), detokenize=False, output_kind=RequestOutputKind.FINAL_ONLY
        )
        name = str(next(self._tickets))
        prompt = {"type": "token", "prompt_token_ids": request.ids}
        inner_name = self._engine.add_request(name, prompt, parameters)
        scheduled = self._scheduler.requests[inner_name]
        self._futures[name] = future = asyncio.get_running_loop().create_future()
        if self._driver is None or self._driver.done():
            self._driver = asyncio.create_task(self._drive())
        try:
            result = await future
        finally:
            if self._futures.pop(name, None):  # cancelled
                self._engine.abort_request([name])
        self._count_preemptions(scheduled.num_preemptions)
        output = result.outputs[0]
        ids = list(output.token_ids)
        self.computed_tokens += len(request.ids) - (result.num_cached_tokens or 0) + len(ids) - 1
        logprobs = [choices[token].logprob for token, choices in zip(ids, output.logprobs, strict=True)]
        watched = tuple(output.logprobs[0][token].logprob for token in request.watched)
        return Sample(ids, logprobs, self._version, watched)

    async def read(self, reading: Reading) -> Odds:
        return await read_by_requests(reading, self.sample)

    async def sample_each(self, request: Request) -> list[Sample]:
        return [await self.sample(request)]

    def release(self, group: str) -> None:
        """Does nothing, since vLLM evicts by itself."""

    def sleep(self) -> None:
        if not self._engine.is_sleeping():
            self._engine.sleep(level=2)  # drops the weights too, since new ones follow
            self._name = None

    def load_weights(self, source: Weights, version: int) -> None:
        self._reload(weights_iterator=source.weights())
        self._name, self._version = None, version

    def load_folder(self, name: str | Path) -> None:
        if str(name) != self._name:
            self._reload(weights_path=str(name))
        self._name, self._version = str(name), 0

    def close(self) -> None:
        """Leaves the engine to end with its process: its own shutdown destroys the ranks' process group."""

    def _count_preemptions(self, count: int) -> None:
        """Tells the user of the first preemption, and again whenever their number has grown tenfold."""
        self.preemptions += count
        if self.preemptions >= self._next_notice:
            self._next_notice = 10 * self.preemptions
            say(
                f"vLLM's cache is full, so it computes some tokens twice (preemptions so far: "
                f"{self.preemptions:,}). To sample faster, raise sampler.cache_gb, or --cache-gb"
            )

    def _reload(self, **source: Any) -> None:
        # The cache wakes last, so that weights which are gathered on the way have its room.
        self._wake("weights")
        self._engine.collective_rpc("reload_weights", kwargs=source)
        self._wake("kv_cache")
        if not self._engine.reset_prefix_cache():
            raise SopoError("vLLM could not reset its prefix cache, which holds keys from the old weights")

    def _wake(self, part: str) -> None:
        if self._engine.is_sleeping():
            torch.cuda.empty_cache()  # vLLM has its own allocator, and cannot use what torch's holds
            self._engine.wake_up([part])

    async def _drive(self) -> None:
        try:
            while self._futures:
                await asyncio.sleep(0)
                for result in self._engine.step():
                    waiter = self._futures.get(result.request_id)
                    if waiter and not waiter.done():
                        self._futures.pop(result.request_id).set_result(result)
        except Exception as error:
            while self._futures:
                _, future = self._futures.popitem()
                if not future.done():
                    future.set_exception(error)
