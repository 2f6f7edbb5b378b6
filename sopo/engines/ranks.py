"""The processes of a run: those that the DeepSpeed launcher started, or this one alone."""

import os
import sys
import traceback
from collections.abc import Callable
from datetime import timedelta
from functools import cache
from typing import TypeVar, cast

import torch
import torch.distributed as dist

from sopo.core.errors import SopoError
from sopo.core.files import writing
from sopo.core.signals import check_signals
from sopo.engines.devices import has_gpu

T = TypeVar("T")

# Ranks wait for each other's rollouts on a gloo group of their own, where no NCCL watchdog runs.
_PATIENCE = timedelta(days=7)


class RankLost(SopoError):
    """Another rank has failed, so no checkpoint can be written."""

    can_save = False


class Ranks:
    """This process's place among the ranks, and the ways in which they wait for each other."""

    def __init__(self) -> None:
        if sys.platform == "linux" and os.environ.get("MASTER_ADDR", "127.0.0.1") == "127.0.0.1":
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        local_rank = int(os.environ.setdefault("LOCAL_RANK", "0"))
        backend = "nccl" if has_gpu() else "gloo"
        if backend == "nccl":
            torch.cuda.set_device(local_rank)
        if "OMP_NUM_THREADS" not in os.environ:
            ranks_here = int(os.environ.get("LOCAL_SIZE", "1"))
            torch.set_num_threads(max(torch.get_num_threads() // ranks_here, 1))
        self.threads = torch.get_num_threads()  # this rank's share of the CPU
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            dist.init_process_group(backend)
        else:
            store = dist.HashStore()  # type: ignore[attr-defined]
            dist.init_process_group(backend, store=store, rank=0, world_size=1)
        self.rank, self.count = dist.get_rank(), dist.get_world_size()
        self._group = dist.new_group(backend="gloo", timeout=_PATIENCE) if self.count > 1 else None

    def gather(self, value: T) -> list[T]:
        """Returns the list of every rank's value, on every rank."""
        values = [value] * self.count
        if self.count > 1:
            try:
                dist.all_gather_object(values, value, group=self._group)
            except RuntimeError as error:
                raise RankLost(
                    f"rank {self.rank} lost another rank, whose own output says why; "
                    f"the same command resumes from the last checkpoint ({str(error)[:200]})"
                ) from None
        return values

    def wait_for_all(self) -> None:
        """Waits for the slowest rank. In one of DeepSpeed's collectives, a long wait would time out."""
        self.gather(None)

    def each(self, work: Callable[[], T]) -> list[T]:
        """Runs `work` on every rank. If it fails on one, all raise its error, so none is left waiting."""
        outcome: T | SopoError
        try:
            with writing():
                outcome = work()
        except SopoError as error:
            outcome = error
        except Exception as error:
            if self.count == 1:
                raise
            traceback.print_exc()
            outcome = RankLost(f"rank {self.rank} failed with {type(error).__name__}: {error}")
        outcomes = self.gather(outcome)
        for item in outcomes:
            if isinstance(item, SopoError):
                item.on_every_rank = True
                raise item
        return cast(list[T], outcomes)

    def first(self, work: Callable[[], T]) -> T:
        """Runs `work` on the first rank, and gives every rank its result."""
        return cast(T, self.each(lambda: work() if self.rank == 0 else None)[0])

    def check_signals(self) -> None:
        self.each(check_signals)


@cache
def join_ranks() -> Ranks:
    """Joins the other ranks on the first call, and always returns the same `Ranks`."""
    return Ranks()
