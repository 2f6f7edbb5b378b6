"""The limits that end the RL stage."""

from sopo.config import TrainConfig
from sopo.training.run.checkpoints import Progress


def limit_reached(train: TrainConfig, state: Progress, flops: float) -> str | None:
    """The name of a setting that ends RL at this point, or None. `flops` is the cost so far."""
    if state.step >= train.steps:
        return "train.steps"
    if train.max_flops and flops >= train.max_flops:
        return "train.max_flops"
    if train.stop_at_f1 and state.best_f1 >= train.stop_at_f1:
        return "train.stop_at_f1"
    return None
