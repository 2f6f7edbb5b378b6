"""A decoder that computes a group's prefix once, and keeps each trajectory's cache between turns.

Keys and values are kept in three places:

- A prefix holds those of the prompt that a group's jobs have in common.
- A row of the pool holds those that a running job has after its prefix.
- A finished turn is parked with its prefix, so that the episode's next turn can go on from it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from sopo.engines.attention import Attend, SuffixAttention
from sopo.engines.sampling.decoding import PendingSample
from sopo.engines.sampling.kv_pool import DecodeAttention, Pool
from sopo.rl.packing import common_prefix

_PREFILL_TOKENS = 2048  # a forward pass
_CHANCE_TOKENS = 32  # the most that are cut off a known prefix to make it fit


@dataclass(eq=False)
class _Prefix:
    ids: list[int]
    cached: Tensor | None = None
    # Finished turns: all their ids, and the keys and values of those after this prefix.
    parked: list[tuple[list[int], Tensor]] = field(default_factory=list)

    @property
    def parked_tokens(self) -> int:
        return sum(cached.shape[3] for _, cached in self.parked)


@dataclass(eq=False)
class _Row:
    """Jobs share a row for as long as their tokens are the same."""

    jobs: list[PendingSample]
    prefix: _Prefix
    length: int  # tokens in the pool

    @property
    def most_tokens(self) -> int:
        return max(job.most_tokens for job in self.jobs) - len(self.prefix.ids)


class SharedDecoder:
    def __init__(self, model: Any, budget_tokens: int) -> None:
        self._model, self._budget = model, budget_tokens
        self._pool = Pool(model.config, next(model.parameters()))
        self._no_prefix = _Prefix([], self._pool.no_tokens)
        self._prefixes: dict[str, _Prefix] = {}
        self._rows: list[_Row] = []
        self.computed_tokens = 0

    @property
    def jobs(self) -> list[PendingSample]:
        return [job for row in self._rows for job in row.jobs]

    @property
    def cached_tokens(self) -> int:
        prefixes = {*self._prefixes.values(), *(row.prefix for row in self._rows)}
        outside_pool = sum(len(prefix.ids) + prefix.parked_tokens for prefix in prefixes)
        return outside_pool + self._pool.rows * self._pool.width

    def admit(self, waiting: list[PendingSample], most: int) -> int:
        admitted: list[_Row] = []
        for job in waiting[:most]:
            prefix = self._find_prefix(job, waiting)
            row = _Row([job], prefix, len(job.request.ids) - 1 - len(prefix.ids))
            rows = [*self._rows, *admitted, row]
            # A newcomer pushes out the caches of waiting episodes only if nothing else can run.
            needed = _most_tokens(rows)
            if len(rows) > 1 and job.request.group not in self._prefixes:
                needed += self._waiting_tokens(rows)
            if needed > self._budget:
                break
            if prefix.ids:
                self._prefixes[job.request.group] = prefix
            admitted.append(row)
        distinct: dict[tuple[int, ...], _Row] = {}  # jobs with the same input share a row
        for row in admitted:
            twin = distinct.setdefault(tuple(row.jobs[0].request.ids), row)
            if twin is not row:
                twin.jobs += row.jobs
        if distinct:
            self._start(list(distinct.values()))
        return len(admitted)

    def step(self) -> Tensor:
        self._fork_rows()
        rows = self._rows
        lengths = [row.length for row in rows]
        attend = DecodeAttention(self._pool, lengths, [_cached(row.prefix) for row in rows])
        ids = [row.jobs[0].last_id for row in rows]
        states = self._forward(ids, [len(row.prefix.ids) + row.length for row in rows], attend)
        for row in rows:
            row.length += 1
        logits: Tensor = self._model.lm_head(states)
        owners = [index for index, row in enumerate(rows) for _ in row.jobs]
        return logits[owners] if len(owners) > len(rows) else logits

    def leave(self, job: PendingSample) -> None:
        index, row = next((index, row) for index, row in enumerate(self._rows) if job in row.jobs)
        if job.request.may_continue and row.prefix.ids and self.cached_tokens + row.length <= self._budget:
            ids = (job.request.ids + job.ids)[: len(row.prefix.ids) + row.length]
            row.prefix.parked.append((ids, self._pool.read(index, row.length)))
        row.jobs.remove(job)
        if row.jobs:
            return
        last = self._rows.pop()
        if last is not row:  # running rows stay contiguous
            self._pool.move(len(self._rows), index, last.length)
            self._rows[index] = last
        if not self._rows:
            self._pool.resize(0, 0)

    def release(self, group: str | None) -> None:
        if group is None:
            self._prefixes.clear()
        else:
            self._prefixes.pop(group, None)

    def _waiting_tokens(self, rows: list[_Row]) -> int:
        """Counts the cached tokens that none of `rows` uses. They are kept for episodes between turns."""
        in_use = {row.prefix for row in rows}
        parked = sum(prefix.parked_tokens for prefix in self._prefixes.values())
        idle = sum(len(prefix.ids) for prefix in self._prefixes.values() if prefix not in in_use)
        return parked + idle

    def _find_prefix(self, job: PendingSample, waiting: list[PendingSample]) -> _Prefix:
        """Returns the group's known prefix, or makes one of what its jobs have in common."""
        ids, group = job.request.ids, job.request.group
        known = self._prefixes.get(group)
        if known and len(known.ids) < len(ids) and ids[: len(known.ids)] == known.ids:
            return known
        if known and known.cached is not None:
            # The jobs that made the prefix may have shared a few more tokens by chance, such as a first word.
            size = common_prefix(ids[:-1], known.ids)
            if size and len(known.ids) - size <= _CHANCE_TOKENS:
                return _Prefix(ids[:size], known.cached[:, :, :, :size])
        others = [other.request.ids for other in waiting if other is not job and other.request.group == group]
        if not others:  # Jobs that arrive one by one can share with a running one, if it is much alike.
            running = [other.request.ids for other in self.jobs if other.request.group == group]
            others = [other for other in running if common_prefix(ids, other) > len(ids) / 2]
        if not group or not (others or job.request.may_continue):
            return self._no_prefix
        # The last token is left for `step`, which turns it into the first logits.
        size = min([len(ids) - 1, *(common_prefix(ids, other[:-1]) for other in others)])
        return _Prefix(ids[:size]) if size else self._no_prefix

    def _fork_rows(self) -> None:
        """Gives a copy of their row to the jobs whose last token parted them from the others."""
        forks = []
        for index, row in enumerate(list(self._rows)):
            by_token: dict[int, list[PendingSample]] = {}
            for job in row.jobs:
                by_token.setdefault(job.last_id, []).append(job)
            row.jobs, *others = by_token.values()
            for jobs in others:
                forks.append((index, len(self._rows), row.length))
                self._rows.append(_Row(jobs, row.prefix, row.length))
        self._fit_pool()
        for source, target, length in forks:
            self._pool.move(source, target, length)

    def _start(self, new: list[_Row]) -> None:
        """Adds rows to the pool, and fills them with the keys and values of all but their last token."""
        resumed = [self._take_parked(row) for row in new]
        first_index = len(self._rows)
        self._rows += new
        self._fit_pool()

        fresh = list(dict.fromkeys(row.prefix for row in new if row.prefix.cached is None))
        for prefix, cached in zip(fresh, self._prefill([([], prefix.ids) for prefix in fresh]), strict=True):
            prefix.cached = cached

        pieces = []
        for row, past in zip(new, resumed, strict=True):
            known_tokens = len(row.prefix.ids) + past.shape[3]
            pieces.append(([_cached(row.prefix), past], row.jobs[0].request.ids[known_tokens:-1]))
        for index, (past, cached) in enumerate(zip(resumed, self._prefill(pieces), strict=True), first_index):
            if past.numel() or cached.numel():
                self._pool.write(index, torch.cat([past, cached], dim=3))

    def _take_parked(self, row: _Row) -> Tensor:
        """Returns the longest parked turn that the row goes on from, and unparks one for each job."""
        ids, parked = row.jobs[0].request.ids[:-1], row.prefix.parked
        matches = [index for index, (known, _) in enumerate(parked) if ids[: len(known)] == known]
        longest = sorted(matches, key=lambda index: -len(parked[index][0]))[: len(row.jobs)]
        cached = parked[longest[0]][1] if longest else self._pool.no_tokens
        row.prefix.parked = [entry for index, entry in enumerate(parked) if index not in longest]
        return cached

    def _fit_pool(self) -> None:
        """Grows the pool by doubling, and makes room by dropping caches that no running job needs."""
        rows, pool = self._rows, self._pool
        needed = max(row.length for row in rows) + 1
        if len(rows) <= pool.rows and needed <= pool.width and self.cached_tokens <= self._budget:
            return
        width = min(2 * needed + 64, max(row.most_tokens for row in rows))
        count = len(self.jobs)  # room for every fork
        allowance = self._budget - count * width + pool.rows * pool.width
        in_use = {row.prefix for row in rows}
        for prefix in [*self._prefixes.values(), *in_use]:
            while prefix.parked and self.cached_tokens > allowance:
                prefix.parked.pop(0)
        for group, prefix in list(self._prefixes.items()):
            if prefix not in in_use and self.cached_tokens > allowance:
                del self._prefixes[group]
        pool.resize(count, width)

    def _prefill(self, pieces: list[tuple[list[Tensor], list[int]]]) -> Iterator[Tensor]:
        """Yields the keys and values of each piece's ids, which follow the cached tokens beside them."""
        batch: list[tuple[list[Tensor], list[int]]] = []
        for index, piece in enumerate(pieces, 1):
            batch.append(piece)
            if index == len(pieces) or sum(len(ids) for _, ids in batch) >= _PREFILL_TOKENS:
                attend = _PrefillAttention(self._pool, batch)
                if attend.positions:
                    self._forward([token for _, ids in batch for token in ids], attend.positions, attend)
                yield from attend.cached
                batch = []

    def _forward(self, ids: list[int], positions: list[int], attend: Attend) -> Tensor:
        self.computed_tokens += len(ids)
        inputs = torch.tensor([ids, positions], device=self._pool.no_tokens.device)
        output = self._model.model(inputs[:1], position_ids=inputs[1:], attend=attend, use_cache=False)
        states: Tensor = output.last_hidden_state[0]
        return states


def _cached(prefix: _Prefix) -> Tensor:
    assert prefix.cached is not None
    return prefix.cached


def _most_tokens(rows: list[_Row]) -> int:
    """Returns the cache that these rows need if all their jobs diverge and run to their limits."""
    prefixes = sum(len(prefix.ids) for prefix in {row.prefix for row in rows})
    return prefixes + sum(len(row.jobs) for row in rows) * max(row.most_tokens for row in rows)


class _PrefillAttention:
    """Attention for pieces of new tokens, each after its own past. It keeps their keys and values."""

    def __init__(self, pool: Pool, pieces: list[tuple[list[Tensor], list[int]]]) -> None:
        self._pasts = [past for past, _ in pieces]
        self._sizes = [len(ids) for _, ids in pieces]
        self.positions: list[int] = []
        for past, ids in pieces:
            start = sum(cached.shape[3] for cached in past)
            self.positions += range(start, start + len(ids))
        self.cached = [pool.blank(size) for size in self._sizes]
        self._suffix_attention = SuffixAttention(max(self.positions, default=0) + 1)

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        outputs = []
        by_piece = query.split(self._sizes, dim=2)
        keys_and_values = torch.cat([key, value]).split(self._sizes, dim=2)
        for queries, new, past, cached in zip(
            by_piece, keys_and_values, self._pasts, self.cached, strict=True
        ):
            if new.numel():
                cached[layer] = new
                seen = torch.cat([*(earlier[layer] for earlier in past), new], 2)
                outputs.append(self._suffix_attention(queries, seen[:1], seen[1:], scale).transpose(1, 2))
        return torch.cat(outputs, 1)
