"""A recipe's folder, whose stages are each skipped once they are done."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch

from sopo.config import Config
from sopo.core.console import say
from sopo.core.files import Row, lock_folder, remove_folder
from sopo.engines.ranks import join_ranks
from sopo.training.run_folder import ADJUSTABLE, RunFolder

_JUDGE_KEYS = ("base_url", "api_key_env", "concurrency", "max_tokens", "max_failures")
_ADJUSTABLE = (
    *(key for key in ADJUSTABLE if key != "train.steps"),  # later stages are built on a finished one
    *(f"{section}.{key}" for section in ("judge", "entailment") for key in _JUDGE_KEYS),
)


@contextmanager
def recipe_folder(out: Path, config: Config, identity: Row, adjustable: Sequence[str]) -> Iterator[None]:
    """Locks `out`, and begins a run there or checks that this is the run to resume."""
    ranks, run = join_ranks(), RunFolder(out, [*_ADJUSTABLE, *adjustable])
    with ExitStack() as stack:

        def begin() -> None:
            stack.enter_context(lock_folder(out))
            run.open(config, identity, {"ranks": ranks.count})

        ranks.first(begin)
        ranks.each(run.check_shared)
        yield


def train_stage(folder: Path, work: Callable[[Path], object]) -> Path:
    """Returns the stage's model. Its checkpoints are removed, since it is never taken further."""
    ranks, run = join_ranks(), RunFolder(folder)
    if not ranks.first(lambda: run.summary.exists() and run.model.exists()):
        say(f"Training {folder}")
        work(folder)
        free_memory()
    ranks.first(lambda: remove_folder(run.checkpoints))
    return run.model


def free_memory() -> None:
    gc.collect()  # engines hold cycles
    torch.cuda.empty_cache()
