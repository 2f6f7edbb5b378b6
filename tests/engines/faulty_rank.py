"""`faulty_rank.py FAULT ARGUMENTS...` runs `sopo` on two ranks, with a fault in the third RL step."""

import os
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from sopo.cli import main
from sopo.training.batches import Batches

PATIENCE_SECONDS = 300


def announce_the_next_wait(marker):
    """Creates the marker as soon as this rank waits on a group that has a day or more of patience."""
    gather = dist.all_gather_object

    def announcing(values, value, group=None):
        if group and group._get_backend(torch.device("cpu")).options._timeout >= timedelta(days=1):
            marker.touch()
        return gather(values, value, group=group)

    dist.all_gather_object = announcing


def hold_back_until(marker):
    """If the other rank entered one of DeepSpeed's collectives first, the marker would never come."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not marker.exists():
        assert time.monotonic() < deadline, "rank 0 is waiting where a time-out runs"
        time.sleep(0.05)


if __name__ == "__main__":
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "-1"  # under either launcher, no rank of a test sees a GPU
    fault, *arguments = (word for word in sys.argv[1:] if not word.startswith("--local_rank"))
    marker = Path(f"{arguments[-1]}.waiting")
    await_share = Batches._await_share

    def faulty(batches, first, count):
        if first == 2 * count:
            if batches.ranks.rank == 0 and fault == "slow":
                announce_the_next_wait(marker)
            elif batches.ranks.rank == 1 and fault == "slow":
                hold_back_until(marker)
            elif batches.ranks.rank == 1:
                raise MemoryError("no room for this rollout")
        return await_share(batches, first, count)

    Batches._await_share = faulty
    raise SystemExit(main(arguments))
