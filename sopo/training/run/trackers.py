"""Optional copies of the metrics and of some dialogues in TensorBoard and Weights & Biases."""

import os
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sopo.config import Config
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import JsonObject, encode
from sopo.core.seeds import derive_seed
from sopo.rl.stats import ending_shares
from sopo.rl.trajectory import Group, Trajectory

_DIALOGUES = 4  # This many of a step's dialogues are logged.
_DIALOGUE_STEPS = 10  # They are logged once in this many steps.


@dataclass(frozen=True)
class Tracker:
    board: Any  # TensorBoard's writer, or None
    run: Any  # The run in Weights & Biases, or None.
    prefix: str

    def metrics(self, metrics: JsonObject) -> None:
        shares = {f"endings/{name}": share for name, share in ending_shares(metrics).items()}
        figures = (metrics | shares).items()
        numbers = {self.prefix + name: value for name, value in figures if isinstance(value, int | float)}
        if self.board:
            for name, value in numbers.items():
                self.board.add_scalar(name, value, metrics["step"])
        if self.run:
            self.run.log(numbers)

    def dialogues(self, step: int, groups: Sequence[Group]) -> None:
        """Logs the longest episode of a few groups, at the first step and then at every tenth."""
        if not (self.board or self.run) or (step > 1 and step % _DIALOGUE_STEPS):
            return
        longest = [(group.example, max(group.trajectories, key=lambda t: len(t.turns))) for group in groups]
        chosen = sorted(longest, key=lambda pair: -len(pair[1].turns))[:_DIALOGUES]
        texts = [_transcript(example, played) for example, played in chosen]
        if self.board:
            for number, text in enumerate(texts, 1):
                # TensorBoard reads Markdown, in which an indented block stays text.
                block = textwrap.indent(text, "    ", lambda _line: True)
                self.board.add_text(f"dialogues/{number}", block, step)
        if self.run:
            import wandb

            table = wandb.Table(columns=["step", "dialogue"], data=[[step, text] for text in texts])
            self.run.log({"step": step, "dialogues": table})


def _transcript(example: Example, played: Trajectory) -> str:
    lines = [f"Row {example.id}", f"Response: {example.response}", f"Gold spans: {example.quotes}"]
    for turn in played.turns:
        lines.append(f"Student, with a score of {turn.score:.2f}: {turn.text}")
        if turn.feedback and turn.feedback.text:
            lines.append(f"Teacher: {turn.feedback.text}")
    return encode("\n".join([*lines, f"Ending: {played.ending}"])).decode()


@contextmanager
def trackers(
    config: Config, folder: Path, resumed_step: int, enabled: bool, stage: str = ""
) -> Iterator[Tracker]:
    """Opens the trackers that the config asks for. A `stage` has charts and step numbers of its own."""
    prefix = f"{stage}/" if stage else ""
    with ExitStack() as stack:
        board = run = None
        if enabled and config.log.tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            board = stack.enter_context(
                SummaryWriter(folder / "tensorboard" / stage, purge_step=resumed_step + 1)
            )
        if enabled and config.log.wandb_project:
            run = _start_wandb(config, folder)
            # As a context manager, the run prints a traceback for whatever ends it.
            stack.push(lambda failure, *_: run.finish(exit_code=int(failure is not None)))
            run.define_metric(f"{prefix}*", step_metric=f"{prefix}step")
        yield Tracker(board, run, prefix)


def _start_wandb(config: Config, folder: Path) -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    group = config.log.group or folder.resolve().name
    try:
        return wandb.init(
            project=config.log.wandb_project,
            id=f"{derive_seed(str(folder.resolve())):x}",  # A resumed run continues its charts.
            name=f"{group}/seed-{config.seed}",
            group=group,
            resume="allow",
            dir=folder,
            config=config.model_dump(),
        )
    except wandb.Error as error:
        raise InputError(f"Weights & Biases: {error}") from None
