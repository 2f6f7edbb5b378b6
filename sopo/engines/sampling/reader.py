"""Reads verdicts with a transformers model. All the readings that are waiting are packed as prefix trees."""

import asyncio
from typing import Any

import torch

from sopo.engines.attention import shares_prefixes
from sopo.engines.learning.policy import by_row, choice_logits
from sopo.rl.packing import Pack, TrainingRow, plan_packs
from sopo.rl.sampling import Reading

_PACK_TOKENS = 4096
_SETTLE = 16  # loop iterations in which readings that belong together arrive


class TreeReader:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._waiting: list[tuple[Reading, asyncio.Future[list[float]]]] = []
        self._driver: asyncio.Task[None] | None = None
        self.computed_tokens = 0

    async def log_odds(self, reading: Reading) -> list[float]:
        """Returns the log-odds of the second choice over the first, at each of the reading's places."""
        future: asyncio.Future[list[float]] = asyncio.get_running_loop().create_future()
        self._waiting.append((reading, future))
        if self._driver is None or self._driver.done():
            self._driver = asyncio.create_task(self._drive())
        return await future

    async def _drive(self) -> None:
        while self._waiting:
            for _ in range(_SETTLE):
                await asyncio.sleep(0)
            waiting, self._waiting = self._waiting, []
            groups: dict[str, list[TrainingRow]] = {}
            futures = {}
            for reading, future in waiting:
                row = TrainingRow([*reading.ids, 0], list(reading.places), choices=reading.choices)
                groups.setdefault(reading.group, []).append(row)
                futures[id(row)] = future
            for pack in self._plan(list(groups.values())):
                self._answer(pack, [futures[id(row)] for row in pack.rows])
                await asyncio.sleep(0)

    def _plan(self, groups: list[list[TrainingRow]]) -> list[Pack]:
        if shares_prefixes(self._model.config):
            return plan_packs(groups, _PACK_TOKENS)[0]
        return plan_packs([[row] for rows in groups for row in rows], 0)[0]

    def _answer(self, pack: Pack, futures: list["asyncio.Future[list[float]]"]) -> None:
        """Runs one pack, and gives each of its readings the result or the error."""
        if all(future.done() for future in futures):  # cancelled
            return
        try:
            with torch.inference_mode():
                logits = choice_logits(self._model, pack)
        except Exception as error:
            for future in futures:
                if not future.done():
                    future.set_exception(error)
            return
        self.computed_tokens += len(pack.ids)
        for future, odds in zip(futures, by_row(pack, logits[:, 1] - logits[:, 0]), strict=True):
            if not future.done():
                future.set_result(odds.tolist())
