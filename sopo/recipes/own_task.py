"""The public way to train on a task of one's own."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sopo.config import Config
from sopo.config_files import find_toml, read_config
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.recipes.task_code import scoring_digest
from sopo.rl.scored_task import ScoredTask


def train_task(
    task: ScoredTask,
    examples: Sequence[Example],
    out: str | Path,
    *,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Path:
    """Trains `student.model` on `task`, and returns the model's folder. The same `out` resumes.

    `config` is a TOML file or a shipped one's name, and `settings` override it by dotted name.
    """
    resolved = read_config(Config, find_toml(str(config), Path()) if config else None, settings)
    if resolved.reward.function != "f1":
        raise InputError("a task scores its own answers, so reward.function does not apply")
    from sopo.training.task import run_task  # This loads torch.

    scoring = scoring_digest(task) if resolved.train.steps else None  # A cold start alone scores nothing.
    return run_task(resolved, task, examples, Path(out), scoring)
