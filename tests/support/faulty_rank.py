"""`faulty_rank.py FAULT ARGUMENTS...` runs `sopo`, with a fault on rank 1 in its third RL step."""

import os
import signal
import sys
import time
from datetime import timedelta

import torch.distributed as dist

from sopo.cli import main
from sopo.training.batches import Batches


def strike(fault):
    if fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "error":
        raise MemoryError("no room for this rollout")
    time.sleep(6)


if __name__ == "__main__":
    fault, *arguments = (word for word in sys.argv[1:] if not word.startswith("--local_rank"))
    await_share = Batches._await_share

    def faulty(batches, start, size):
        if fault == "slow":  # DeepSpeed's collectives now give up sooner than rank 1 returns
            for group in list(dist.distributed_c10d._world.pg_map):
                if group is not batches.ranks._group:
                    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=3), group)
        if batches.ranks.rank == 1 and start == 2 * size:
            strike(fault)
        return await_share(batches, start, size)

    Batches._await_share = faulty
    raise SystemExit(main(arguments))
