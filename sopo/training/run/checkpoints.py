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


@dataclass
class Progress:
    """All that a stage must remember besides weights and optimiser. Random draws follow from it."""

    step: int = 0
    position: int = 0  # rows drawn
    planned_steps: int = 0  # at the start; raising train.steps must not bring the warm-up back
    updates: int = 0
    idle_steps: int = 0
    validated_step: int = -1
    best_step: int | None = None
    best_f1: float = 0.0
    f1_sums: list[float] = field(default_factory=lambda: [1.0, 2.0])  # a faint prior of one half

    @property
    def running_f1(self) -> float:
        return self.f1_sums[0] / self.f1_sums[1] if self.f1_sums[1] else 0.5

    def advance(self, groups: int, has_learnt: bool, f1_sums: list[float]) -> None:
        self.step, self.position, self.f1_sums = self.step + 1, self.position + groups, f1_sums
        self.updates += has_learnt
        self.idle_steps = 0 if has_learnt else self.idle_steps + 1


class Checkpoints:
    def __init__(self, folder: Path, stage: str, config: CheckpointConfig, learner: Learner) -> None:
        self.folder, self.stage, self.config, self.learner = folder, stage, config, learner
        self._saved_step = 0
        self._best_name = "start" if stage == "sft" else "best"
        self._unsaved_seconds = self._seconds_a_save = 0.0

    def best_model(self, step: int) -> Path:
        return best_model(self.folder, step, self._best_name)

    def resume(self) -> Progress:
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
        self.learner.ranks.gather(None)  # every rank's shard is written
        self.learner.ranks.first(lambda: self._commit(path, progress))
        self._saved_step = progress.step
        self._unsaved_seconds, self._seconds_a_save = 0.0, time.monotonic() - began

    def save_if_due(self, progress: Progress, step_seconds: float) -> None:
        """Saves every `checkpoint.every` steps, and whenever a signal could not be trusted to.

        A slow run would be killed before it had ended its step and saved. So it saves after each step,
        unless taking the unsaved steps again would be quicker than the save.
        """
        self._unsaved_seconds += step_seconds
        is_slow = step_seconds + self._seconds_a_save > _SECONDS_TO_STOP
        is_at_risk = is_slow and self._unsaved_seconds >= self._seconds_a_save
        if self.learner.ranks.first(lambda: is_at_risk) or progress.step % self.config.every == 0:
            self.save(progress)

    def save_after(self, error: SopoError, progress: Progress) -> None:
        if error.can_save and (error.on_every_rank or self.learner.ranks.count == 1):  # saving takes all
            self.save(progress)

    def clear(self) -> None:
        for path in [*self._whole(self.stage), *self._whole(self._best_name)]:
            remove_folder(path)

    def _layout(self) -> str:
        return f"{self.learner.ranks.count} rank(s) at ZeRO stage {self.learner.stage}"

    def _whole(self, name: str) -> list[Path]:
        return sorted(path for path in self.folder.glob(f"{name}-*") if not path.suffix)

    def _choose(self) -> Path | None:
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
        for old in [other for other in self._whole(self.stage) if other <= path][: -self.config.keep]:
            remove_folder(old)
        self.prune_best_models(progress)

    def prune_best_models(self, progress: Progress) -> None:
        """A best model stays for as long as a checkpoint that may be resumed names it."""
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
    record = path / "progress.json"
    return record.is_file() and read_record(record)["sizes"].items() <= _sizes(path).items()
