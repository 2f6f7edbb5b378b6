"""Sampling from `vllm serve` processes, which take their weights from a shared folder.

Each release of weights has a tag, which a server reports as its weight version. Whichever rank finds a
server with another tag, as after a restart, gives it the newest release before using it.
"""

import asyncio
import shutil
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import TypeVar

from filelock import AsyncFileLock

from sopo.config import SamplerConfig
from sopo.core.chat import TooLong
from sopo.core.concurrency import gather, on_network_thread, run_async
from sopo.core.errors import SopoError
from sopo.core.files import read_record, write_record
from sopo.core.outage import Patience, ServerDown
from sopo.engines.ranks import Ranks
from sopo.engines.sampling.vllm_client import NO_TAG, VllmClient
from sopo.rl.sampling import Odds, Reading, Request, Sample, Weights, read_by_requests, vllm_parameters

T = TypeVar("T")

_PREFIX = "sopo-"


@dataclass(frozen=True)
class _Release:
    """One set of weights that the servers are to have."""

    base_tag: str
    weights: str | None  # None is the model that each server was started with
    version: int = 0
    adapters: tuple[str, ...] = ()  # folders beside the record; the last is current, the others may be in use

    @property
    def tag(self) -> str:
        return f"{self.base_tag}/{self.adapters[-1]}" if self.adapters else self.base_tag


class _Server:
    """One server, as this rank sees it."""

    def __init__(self, index: int, config: SamplerConfig, folder: Path, run_tag: str) -> None:
        self._client = VllmClient(config.urls[index], config)
        self._folder = folder
        self._run_tag = run_tag
        self._lock_file = folder / f"server-{index}.lock"
        self._updating = asyncio.Lock()
        self.slots = asyncio.Semaphore(config.max_batch)
        self._release: _Release | None = None
        self._model, self._window = "", 0
        self._patience = Patience("a sampler", config.patience)
        self.computed_tokens = 0

    async def patiently(self, work: Callable[[], Awaitable[T]]) -> T:
        try:
            return await self._patience.call(work)
        except ServerDown as error:
            raise SopoError(f"{error} Run the same command again to resume once it works") from None

    async def sample(self, request: Request) -> Sample:
        if self._release is None or await self._client.tag() != self._release.tag:
            await self.update()
        assert self._release
        release = self._release
        most = len(request.ids) + request.max_tokens
        if most > self._window:
            raise TooLong(
                f"too long: up to {most:,} tokens do not fit the --max-model-len of {self._client.url}, "
                f"which is {self._window:,}"
            )
        model = release.adapters[-1] if release.adapters else self._model
        by_id = {"return_token_ids": True, "return_tokens_as_token_ids": True}
        reply = await self._client.complete(
            {"model": model, "prompt": request.ids, **by_id, **vllm_parameters(request)}
        )
        if not (await self._client.tag()).startswith(self._run_tag):
            raise ServerDown(f"{self._client.url} lost its weights during a request.")
        choice = reply["choices"][0]
        details = reply["usage"].get("prompt_tokens_details") or {}
        self.computed_tokens += reply["usage"]["total_tokens"] - (details.get("cached_tokens") or 0) - 1
        logprobs = choice["logprobs"]
        watched = tuple(logprobs["top_logprobs"][0][f"token_id:{token}"] for token in request.watched)
        return Sample(choice["token_ids"], logprobs["token_logprobs"], release.version, watched)

    async def update(self, take_over: bool = False) -> None:
        """Gives the server the newest release, unless another rank already has."""
        async with self._updating, AsyncFileLock(self._lock_file):
            record = read_record(self._folder / "release.json")["release"]
            release = _Release(**record | {"adapters": tuple(record["adapters"])})
            tag = await self._client.tag()
            base_model, *adapters = await self._client.models()
            if not (take_over or tag == NO_TAG or tag.startswith(self._run_tag)):
                raise SopoError(f"another run has put its own weights on {self._client.url}")
            if tag != release.tag:
                await self._install(release, tag, base_model["root"], [each["id"] for each in adapters])
            self._release = release
            self._model = base_model["id"]
            self._window = base_model["max_model_len"]

    async def _install(self, release: _Release, tag: str, own_weights: str, adapters: list[str]) -> None:
        """Loads what the server lacks of a release. `tag` and `adapters` say what it has now."""
        for name in adapters:
            if name.startswith(_PREFIX) and name not in release.adapters:
                await self._client.unload_adapter(name)
        has_base = tag.partition("/")[0] == release.base_tag
        started_with_base = not release.weights and tag == NO_TAG
        if not has_base and not started_with_base:
            await self._client.set_tag(f"{self._run_tag}loading")
            await self._client.load_weights(release.weights or own_weights)
        if release.adapters and release.adapters[-1] not in adapters:
            name = release.adapters[-1]
            await self._client.load_adapter(name, str(self._folder / name))
        await self._client.set_tag(release.tag)


class ServerSampler:
    def __init__(
        self, config: SamplerConfig, folder: Path, ranks: Ranks, *, model: str, uses_lora: bool
    ) -> None:
        """`model` is the one that the servers were started with. New weights reach them through `folder`."""
        self._config = config
        self._folder = folder.resolve()
        self._ranks = ranks
        self._model = model
        self._uses_lora = uses_lora
        run_tag = ranks.first(lambda: f"{_PREFIX}{uuid.uuid4().hex[:12]}-")
        self._tags = (f"{run_tag}{number}" for number in count())
        # Each rank begins with another server, which spreads the load.
        order = [(index + ranks.rank) % len(config.urls) for index in range(len(config.urls))]
        self._servers = [_Server(index, config, self._folder, run_tag) for index in order]
        self._homes: dict[str, _Server] = {}  # the server of each group in flight
        self._release: _Release | None = None

    @property
    def computed_tokens(self) -> int:
        return sum(server.computed_tokens for server in self._servers)

    async def sample(self, request: Request) -> Sample:
        # A group stays on one server, whose prefix cache holds its prompt and earlier turns.
        if request.group not in self._homes:
            groups_on = Counter(self._homes.values())
            self._homes[request.group] = min(self._servers, key=lambda each: groups_on[each])
        server = self._homes[request.group]

        async def queued() -> Sample:
            async with server.slots:
                return await server.patiently(partial(server.sample, request))

        return await on_network_thread(queued())

    async def read(self, reading: Reading) -> Odds:
        return await read_by_requests(reading, self.sample)

    async def sample_each(self, request: Request) -> list[Sample]:
        """Returns a sample from every server, so that each one's weights can be checked."""
        calls = (server.patiently(partial(server.sample, request)) for server in self._servers)
        return await on_network_thread(gather(calls))

    def release(self, group: str) -> None:
        self._homes.pop(group, None)

    def sleep(self) -> None:
        """Does nothing, since the servers have devices of their own."""

    def load_weights(self, source: Weights, version: int) -> None:
        tag = next(self._tags)
        if self._uses_lora:
            assert self._release
            source.export_adapter(self._folder / tag)
            kept = self._config.max_lag + 1  # requests in flight may still use the older ones
            adapters = (*self._release.adapters, tag)[-kept:]
            self._publish(replace(self._release, version=version, adapters=adapters))
        else:
            source.export(self._folder / tag)
            self._publish(_Release(tag, str(self._folder / tag), version))

    def load_folder(self, name: str | Path) -> None:
        path = None if name == self._model else str(Path(name).resolve())
        self._publish(_Release(next(self._tags), path))

    def close(self) -> None:
        if self._ranks.rank == 0:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _publish(self, release: _Release) -> None:
        """Records a release, gives it to every server, and deletes the weights that it replaces."""

        def send() -> None:
            write_record(self._folder / "release.json", {"release": asdict(release)})
            take_over = self._release is None  # the first release may replace an earlier run's weights
            updates = (server.patiently(partial(server.update, take_over)) for server in self._servers)
            run_async(on_network_thread(gather(updates)))
            for path in self._folder.glob(f"{_PREFIX}*"):
                if path.name not in (release.base_tag, *release.adapters):
                    with suppress(OSError):  # on NFS a server may still hold a file open
                        shutil.rmtree(path)

        self._ranks.first(send)
        self._release = release
