"""A recipe's folder, whose stages are each skipped once they are done."""

import gc
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import torch

from sopo.config import Config
from sopo.core.console import say
from sopo.core.files import JsonObject, remove_folder
from sopo.engines.memory import return_freed_memory
from sopo.engines.ranks import join_ranks
from sopo.training.run.folder import ADJUSTABLE, RunFolder
from sopo.training.run.opening import opened
from sopo.training.student import rest_engines

_JUDGE_KEYS = ("base_url", "api_key_env", "concurrency", "timeout", "max_tokens", "max_failures")
# Later stages are built on a finished one, so these cannot change.
_LENGTH_OF_RL = ("train.steps", "train.max_flops", "train.stop_at_f1")
_ADJUSTABLE = (
    *(key for key in ADJUSTABLE if key not in _LENGTH_OF_RL),
    *(f"{section}.{key}" for section in ("judge", "entailment") for key in _JUDGE_KEYS),
)


def recipe_folder(
    out: Path, config: Config, identity: JsonObject, adjustable: Sequence[str]
) -> AbstractContextManager[None]:
    """Opens a recipe's folder. `adjustable` names the further settings that may change on resuming."""
    return opened(RunFolder(out, [*_ADJUSTABLE, *adjustable]), config, identity, {})


def train_stage(folder: Path, work: Callable[[Path], object]) -> Path:
    """Calls `work` on the folder unless its run is finished, and returns the model that the run leaves.

    The checkpoints are then removed, since a stage is never taken further.
    """
    ranks, run = join_ranks(), RunFolder(folder)
    if not ranks.first(lambda: run.summary.exists() and run.model.exists()):
        say(f"Training {folder}")
        work(folder)
        free_memory()
    ranks.first(lambda: remove_folder(run.checkpoints))
    return run.model


def free_memory() -> None:
    gc.collect()  # DeepSpeed's engines hold reference cycles.
    rest_engines()
    torch.cuda.empty_cache()
    return_freed_memory()
