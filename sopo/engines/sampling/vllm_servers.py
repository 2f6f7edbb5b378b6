"""Sampling from `vllm serve` processes, which take their weights from a shared folder.

Each release of weights has a tag, which a server reports as its weight version. Whichever rank finds a
server with another tag, as after a restart, gives it the newest release before using it.
"""

import asyncio
import shutil
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import TypeVar

from filelock import AsyncFileLock

from sopo.config import Config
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
    base_tag: str
    weights: str | None  # None is the model that each server was started with
    version: int = 0
    adapters: tuple[str, ...] = ()  # folders beside the record; the last is current, the others may be in use

    @property
    def tag(self) -> str:
        return f"{self.base_tag}/{self.adapters[-1]}" if self.adapters else self.base_tag


class _Server:
    def __init__(self, index: int, config: Config, folder: Path, run_tag: str) -> None:
        self._client, self._config = VllmClient(config.sampler.urls[index], config.sampler), config.sampler
        self._folder, self._run_tag, self._lock_file = folder, run_tag, folder / f"server-{index}.lock"
        self._updating = asyncio.Lock()
        self.slots = asyncio.Semaphore(config.sampler.max_batch)
        self._release: _Release | None = None
        self._model, self._window = "", 0
        self._patience = Patience("a sampler", config.sampler.patience)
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
        release, most = self._release, len(request.ids) + request.max_tokens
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
        choice, details = reply["choices"][0], reply["usage"].get("prompt_tokens_details") or {}
        self.computed_tokens += reply["usage"]["total_tokens"] - (details.get("cached_tokens") or 0) - 1
        logprobs = choice["logprobs"]
        watched = tuple(logprobs["top_logprobs"][0][f"token_id:{token}"] for token in request.watched)
        return Sample(choice["token_ids"], logprobs["token_logprobs"], release.version, watched)

    async def update(self, take_over: bool = False) -> None:
        """Gives the server the newest release, unless another rank already has."""
        async with self._updating, AsyncFileLock(self._lock_file):
            record = read_record(self._folder / "release.json")["release"]
            release = _Release(**record | {"adapters": tuple(record["adapters"])})
            tag, cards = await self._client.tag(), await self._client.models()
            if not (take_over or tag == NO_TAG or tag.startswith(self._run_tag)):
                raise SopoError(f"another run has put its own weights on {self._client.url}")
            if tag != release.tag:
                await self._install(release, tag, cards[0]["root"], [card["id"] for card in cards[1:]])
            self._release, self._model, self._window = release, cards[0]["id"], cards[0]["max_model_len"]

    async def _install(self, release: _Release, tag: str, own_weights: str, adapters: list[str]) -> None:
        for name in adapters:
            if name.startswith(_PREFIX) and name not in release.adapters:
                await self._client.unload_adapter(name)
        if tag.partition("/")[0] != release.base_tag and (release.weights or tag != NO_TAG):
            await self._client.set_tag(f"{self._run_tag}loading")
            await self._client.load_weights(release.weights or own_weights)
        if release.adapters and (name := release.adapters[-1]) not in adapters:
            await self._client.load_adapter(name, str(self._folder / name))
        await self._client.set_tag(release.tag)


class ServerSampler:
    def __init__(self, config: Config, folder: Path, ranks: Ranks) -> None:
        self._config, self._folder, self._ranks = config, folder.resolve(), ranks
        run_tag = ranks.first(lambda: f"{_PREFIX}{uuid.uuid4().hex[:12]}-")
        self._tags = (f"{run_tag}{number}" for number in count())
        order = [(index + ranks.rank) % len(config.sampler.urls) for index in range(len(config.sampler.urls))]
        self._servers = [_Server(index, config, self._folder, run_tag) for index in order]
        self._homes: dict[str, _Server] = {}
        self._release: _Release | None = None

    @property
    def computed_tokens(self) -> int:
        return sum(server.computed_tokens for server in self._servers)

    async def sample(self, request: Request) -> Sample:
        # A group stays on one server, whose prefix cache holds its prompt and earlier turns.
        server = self._homes.get(request.group) or min(self._servers, key=list(self._homes.values()).count)
        self._homes[request.group] = server

        async def queued() -> Sample:
            async with server.slots:
                return await server.patiently(partial(server.sample, request))

        return await on_network_thread(queued())

    async def read(self, reading: Reading) -> Odds:
        return await read_by_requests(reading, self.sample)

    async def sample_each(self, request: Request) -> list[Sample]:
        return await on_network_thread(gather(s.patiently(partial(s.sample, request)) for s in self._servers))

    def release(self, group: str) -> None:
        self._homes.pop(group, None)

    def sleep(self) -> None:
        """Servers have devices of their own."""

    def load_weights(self, source: Weights, version: int) -> None:
        tag = next(self._tags)
        if self._config.lora.rank:
            assert self._release
            source.export_adapter(self._folder / tag)
            adapters = (*self._release.adapters, tag)[-self._config.sampler.max_lag - 1 :]
            self._publish(replace(self._release, version=version, adapters=adapters))
        else:
            source.export(self._folder / tag)
            self._publish(_Release(tag, str(self._folder / tag), version))

    def load_folder(self, name: str | Path) -> None:
        path = None if name == self._config.student.model else str(Path(name).resolve())
        self._publish(_Release(next(self._tags), path))

    def close(self) -> None:
        if self._ranks.rank == 0:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _publish(self, release: _Release) -> None:
        def send() -> None:
            write_record(self._folder / "release.json", {"release": asdict(release)})
            updates = (s.patiently(partial(s.update, self._release is None)) for s in self._servers)
            run_async(on_network_thread(gather(updates)))
            for path in self._folder.glob(f"{_PREFIX}*"):
                if path.name not in (release.base_tag, *release.adapters):
                    with suppress(OSError):  # on NFS a server may still hold a file open
                        shutil.rmtree(path)

        self._ranks.first(send)
        self._release = release
