"""Optional copies of the metrics in TensorBoard and Weights & Biases."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sopo.config import Config
from sopo.core.errors import InputError
from sopo.core.files import Row
from sopo.core.seeds import derive_seed
from sopo.rl.stats import ending_shares


@contextmanager
def trackers(
    config: Config, folder: Path, resumed_step: int, enabled: bool, stage: str = ""
) -> Iterator[Callable[[Row], None]]:
    """Yields a function that takes one step's metrics. A `stage` has charts and step numbers of its own."""
    prefix = stage and f"{stage}/"
    with ExitStack() as stack:
        board = run = None
        if enabled and config.log.tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            board = stack.enter_context(
                SummaryWriter(folder / "tensorboard" / stage, purge_step=resumed_step + 1)
            )
        if enabled and config.log.wandb_project:
            os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
            import wandb

            name = f"{derive_seed(str(folder.resolve())):x}"  # so that a resumed run continues its charts
            try:
                run = wandb.init(
                    project=config.log.wandb_project,
                    id=name,
                    resume="allow",
                    dir=folder,
                    config=config.model_dump(),
                )
            except wandb.Error as error:
                raise InputError(f"Weights & Biases: {error}") from None
            # As a context manager, the run prints a traceback for whatever ends it.
            stack.push(lambda failure, *_: run.finish(exit_code=int(failure is not None)))
            run.define_metric(f"{prefix}*", step_metric=f"{prefix}step")

        def track(metrics: Row) -> None:
            shares = {f"endings/{name}": share for name, share in ending_shares(metrics).items()}
            figures = (metrics | shares).items()
            numbers = {prefix + name: value for name, value in figures if isinstance(value, int | float)}
            if board:
                for name, value in numbers.items():
                    board.add_scalar(name, value, metrics["step"])
            if run:
                run.log(numbers)

        yield track
