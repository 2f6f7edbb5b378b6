import asyncio
from contextlib import closing

from sopo.models.batcher import Batcher


def test_a_worker_whose_loop_has_stopped_is_replaced_as_after_a_fork():
    batcher = Batcher(lambda rows: rows, len, lambda _: 4)
    with closing(asyncio.new_event_loop()) as parent:
        assert parent.run_until_complete(batcher(["a"])) == ["a"]
        (worker,) = asyncio.all_tasks(parent)
        assert asyncio.run(asyncio.wait_for(batcher(["b"]), 30)) == ["b"]
        parent.run_until_complete(worker)
