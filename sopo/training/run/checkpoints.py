"""Checkpoints that are whole or absent: each is written under another name, then renamed."""

import shutil
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

from sopo.config import CheckpointConfig
from sopo.core.console import say
from sopo.core.errors import InputError, SopoError
from sopo.core.files import JsonObject, commit, partial_path, read_record, remove_folder, write_record
from sopo.engines.learning.learner import Learner
from sopo.training.run.folder import best_model

# Launchers and schedulers kill a process 30 s after they ask it to stop.
_SECONDS_TO_STOP = 20.0
_WORK_FOR_A_SAVE = 10  # Early saves take at most a tenth as long as the steps that they protect.


@dataclass
class Progress:
    """All that a stage must remember besides its weights and optimiser. Every random draw follows from it."""

    step: int = 0
    position: int = 0  # The number of prompts or rows that have been drawn.
    planned_steps: int = 0  # train.steps as it first was, since raising it must not bring the warm-up back.
    updates: int = 0  # The number of steps that changed the weights.
    idle_steps: int = 0  # The number of steps since the last of those.
    validated_step: int = -1
    best_step: int | None = None
    best_f1: float = 0.0
    # The numerator and denominator of the running F1. They begin as a faint prior of one half.
    f1_sums: list[float] = field(default_factory=lambda: [1.0, 2.0])

    @property
    def running_f1(self) -> float:
        """The micro span F1 of the first turns of recent steps."""
        numerator, denominator = self.f1_sums
        return numerator / denominator if denominator else 0.5

    def advance(self, groups: int, has_learnt: bool, f1_sums: list[float]) -> None:
        self.step += 1
        self.position += groups
        self.f1_sums = f1_sums
        if has_learnt:
            self.updates += 1
            self.idle_steps = 0
        else:
            self.idle_steps += 1


class Checkpoints:
    def __init__(self, folder: Path, stage: str, config: CheckpointConfig, learner: Learner) -> None:
        self.folder = folder
        self.stage = stage
        self.config = config
        self.learner = learner
        self._saved_step = 0
        self._best_name = "start" if stage == "sft" else "best"
        self._unsaved_seconds = self._seconds_a_save = 0.0

    def best_model(self, step: int) -> Path:
        return best_model(self.folder, step, self._best_name)

    def resume(self) -> Progress:
        """Loads the newest intact checkpoint into the learner, and returns its progress, or a fresh one."""
        path = self.learner.ranks.first(self._choose)
        if path is None:
            return Progress()
        record = read_record(path / "progress.json")
        if record["layout"] != self._layout():
            raise InputError(f"{path} was saved with {record['layout']}; this run has {self._layout()}")
        self.learner.load(path)
        progress = Progress(**record["progress"])
        self._saved_step = progress.step
        say(f"Resuming from {path}")
        return progress

    def save(self, progress: Progress) -> None:
        if progress.step == self._saved_step:
            return
        path, began = self.folder / f"{self.stage}-{progress.step:06}", time.monotonic()
        self.learner.save(partial_path(path))
        self.learner.ranks.wait_for_all()  # Every rank must have written its shard.
        self.learner.ranks.first(lambda: self._commit(path, progress))
        self._saved_step = progress.step
        self._unsaved_seconds, self._seconds_a_save = 0.0, time.monotonic() - began

    def save_if_due(self, progress: Progress, step_seconds: float) -> None:
        """Saves every `checkpoint.every` steps, and whenever a signal could not be trusted to.

        A slow run would be killed before it had ended its step and saved. So it saves after each step,
        unless saving would then take too much of its time.
        """
        self._unsaved_seconds += step_seconds
        is_slow = step_seconds + self._seconds_a_save > _SECONDS_TO_STOP
        is_at_risk = is_slow and self._unsaved_seconds >= _WORK_FOR_A_SAVE * self._seconds_a_save
        if self.learner.ranks.first(lambda: is_at_risk) or progress.step % self.config.every == 0:
            self.save(progress)

    def save_after(self, error: SopoError, progress: Progress) -> None:
        """Saves after an error, if the weights are sound and every rank is here to write its shard."""
        if error.can_save and (error.on_every_rank or self.learner.ranks.count == 1):
            self.save(progress)

    def clear(self) -> None:
        for path in [*self._whole(self.stage), *self._whole(self._best_name)]:
            remove_folder(path)

    def _layout(self) -> str:
        return f"{self.learner.ranks.count} rank(s) at ZeRO stage {self.learner.stage}"

    def _whole(self, name: str) -> list[Path]:
        """Returns the folders of one kind that were written to the end, oldest first."""
        return sorted(path for path in self.folder.glob(f"{name}-*") if not path.suffix)

    def _choose(self) -> Path | None:
        """Removes unfinished checkpoints, and returns the newest one that is intact."""
        for path in sorted(self.folder.glob("*.partial")):
            say(f"Skipping {path}, which was not finished")
        for path in [*self.folder.glob("*.partial"), *self.folder.glob("*.removed")]:
            shutil.rmtree(path)
        candidates = self._whole(self.stage)
        for path in reversed(candidates):
            if _is_intact(path):
                return path
            say(f"Skipping {path}, whose files are missing or cut short")
        if candidates:
            raise SopoError(
                f"no checkpoint in {self.folder} is intact; delete them to begin this stage again"
            )
        return None

    def _commit(self, path: Path, progress: Progress) -> None:
        record = {"progress": asdict(progress), "layout": self._layout(), "sizes": _sizes(partial_path(path))}
        write_record(partial_path(path) / "progress.json", record)
        commit(path)
        up_to_this = [other for other in self._whole(self.stage) if other <= path]
        for old in up_to_this[: -self.config.keep]:
            remove_folder(old)
        self.prune_best_models(progress)

    def prune_best_models(self, progress: Progress) -> None:
        """Removes the models that were once the best, unless a checkpoint that may be resumed names them."""
        if self.config.keep_all_best:
            return
        intact = filter(_is_intact, self._whole(self.stage))
        records = [read_record(path / "progress.json")["progress"] for path in intact]
        steps = {progress.best_step, *(record["best_step"] for record in records)}
        wanted = {self.best_model(step) for step in steps if step is not None}
        for path in self._whole(self._best_name):
            if path not in wanted:
                remove_folder(path)


def _sizes(folder: Path) -> JsonObject:
    return {
        str(file.relative_to(folder)): file.stat().st_size for file in folder.rglob("*") if file.is_file()
    }


def _is_intact(path: Path) -> bool:
    """Tells whether every file that a checkpoint recorded is there, with its recorded size."""
    record = path / "progress.json"
    if not record.is_file():
        return False
    found = _sizes(path)
    return all(found.get(name) == size for name, size in read_record(record)["sizes"].items())
