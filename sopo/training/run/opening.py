"""Opens a run folder on all ranks."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from sopo.config import Config, TrainConfig
from sopo.core.console import say
from sopo.core.files import JsonObject, lock_folder
from sopo.engines.devices import has_gpu
from sopo.engines.matmul import fixed_kernels, uses_onednn
from sopo.engines.ranks import join_ranks
from sopo.training.run.folder import RunFolder


@contextmanager
def opened(run: RunFolder, config: Config, identity: JsonObject, details: JsonObject) -> Iterator[None]:
    """Locks the folder, and begins a run there or checks that this is the run to resume."""
    ranks = join_ranks()
    with ExitStack() as stack:

        def begin() -> bool:
            stack.enter_context(lock_folder(run.path))
            onednn = not has_gpu() and uses_onednn(run.used_onednn())
            run.open(config, identity, details | {"ranks": ranks.count, "onednn": onednn})
            return onednn

        stack.enter_context(fixed_kernels(ranks.first(begin)))
        ranks.each(run.check_shared)
        yield


def has_work_left(run: RunFolder, train: TrainConfig) -> bool:
    """Tells every rank whether the run is unfinished. If it is finished, this says how to go on with it."""
    if join_ranks().first(lambda: run.is_finished(train)):
        say(f"{run.path} is finished; raise train.steps, or the limit that ended it, to go on")
        return False
    return True
