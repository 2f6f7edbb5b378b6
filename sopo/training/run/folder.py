"""The run folder: what it records, and whether a command may go on with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NotRequired, TypedDict, cast

from sopo.config import Config, Precision, TrainConfig, flatten
from sopo.config_files import load_config, read_config, write_config
from sopo.core import migrations
from sopo.core.errors import InputError
from sopo.core.files import (
    FORMAT_VERSION,
    JsonObject,
    append_jsonl,
    copy_folder,
    read_jsonl,
    read_log,
    read_record,
    remove_folder,
    write_jsonl,
    write_record,
)
from sopo.rl.trajectory import Group

# These settings may change when a run resumes. They say where things are, or how long and how carefully
# to go on. A data or prompt file that has moved is judged by its content.
ADJUSTABLE = (
    "train.max_flops",
    "train.stop_at_f1",
    "train.steps",
    "train.max_idle_steps",
    "data.source",
    "student.prompt",
    "teacher.style",
    "teacher.base_url",
    "teacher.api_key_env",
    "teacher.concurrency",
    "teacher.timeout",
    "teacher.retries",
    "teacher.headers",
    "teacher.patience",
    "teacher.max_failures",
    "teacher.max_tokens",
    "teacher.devices",
    "eval.temperature",
    "eval.base",
    "learner.micro_batch_tokens",
    "learner.gradient_checkpointing",
    "learner.checkpointed_share",
    "sft.reuse",
    "sft.dialogues",
    "sampler.*",
    "openrlhf.*",
    "checkpoint.*",
    "log.*",
)


@dataclass(frozen=True)
class RlResult:
    updates: int  # The number of steps that changed the weights.
    model_step: int  # The step after which the kept model was saved.


class Summary(TypedDict):
    """A run's summary.json. Only a detector's has scores, each by the name of a stage or of a baseline."""

    steps: int
    updates: int
    limits: NotRequired[dict[str, float]]
    model_step: NotRequired[int]
    shortfall: NotRequired[str]  # Why a tagger's run kept the model that it began with.
    n: NotRequired[int]
    span_f1: NotRequired[dict[str, float | None]]
    case_f1: NotRequired[dict[str, float | None]]
    false_alarm_rate: NotRequired[dict[str, float | None]]
    failures: NotRequired[dict[str, dict[str, int]]]


def summary_of(train: TrainConfig, result: RlResult | None) -> Summary:
    """Returns the summary of a run before its scores are added. A run without RL has no `result`."""
    summary = Summary(steps=train.steps, updates=result.updates if result else 0)
    if train.early_limits:
        summary["limits"] = train.early_limits
    if result:
        summary["model_step"] = result.model_step
    return summary


class RunFolder:
    def __init__(self, path: Path, adjustable: Sequence[str] = ADJUSTABLE) -> None:
        self.path = path
        self.model = path / "model"
        self.metrics = path / "metrics.jsonl"
        self.validation = path / "validation.jsonl"
        self.summary = path / "summary.json"
        self.checkpoints = path / "checkpoints"
        self.sft_model = path / "sft" / "model"
        self.sft_metrics = path / "sft" / "metrics.jsonl"
        self.sft_validation = path / "sft" / "validation.jsonl"
        self.last_sft_model = path / "sft" / "last"  # It is kept only if it fell short of the starting model.
        self.cut_model = path / "base"  # The starting model, if it is cut to `student.layers`.
        self.sync = path / "sync"  # Where weights wait for vLLM servers.
        self._adjustable = adjustable

    def open(self, config: Config, identity: JsonObject, details: JsonObject) -> None:
        """Begins a run here, or checks that this is the run to resume."""
        if not (self.path / "run.json").exists():
            if any(entry.name not in (".lock", "run.json.partial") for entry in self.path.iterdir()):
                raise InputError(f"{self.path} is neither empty nor a run folder; choose another --out")
        else:
            self.check_resumable(config, identity)
            if not self._has_begun():
                remove_folder(self.cut_model)  # The corrected command may name another model.
        write_record(self.path / "run.json", {"versions": _versions(), **details, "identity": identity})
        write_config(self.path / "config.toml", config)

    def check_resumable(self, config: Config, identity: JsonObject) -> None:
        """Refuses a command that would not continue the run that this folder holds."""
        earlier = read_record(self.path / "run.json")
        if earlier["identity"].get("task") != identity.get("task"):
            raise InputError(f"{self.path} holds another kind of run; choose another --out")
        if self._has_begun():
            self._check_same_run(config, identity, earlier["identity"])
        saved = [_step_of(path) for path in self.checkpoints.glob("step-*") if not path.suffix]
        step = max(saved, default=0)
        if step > config.train.steps:
            raise InputError(
                f"{self.path} is already at RL step {step}, and this command stops at "
                f"{config.train.steps}; choose another --out"
            )
        if passed := self._passed_limit(config.train, step):
            raise InputError(f"{self.path} has already gone past {passed}; choose another --out")

    def _passed_limit(self, train: TrainConfig, step: int) -> str | None:
        """Returns the name of a limit that would have ended the run before `step`, if there is one."""
        if train.max_flops:
            flops = sum(line.get("flops", 0.0) for line in read_log(self.metrics) if line["step"] < step)
            if flops >= train.max_flops:
                return "train.max_flops"
        if train.stop_at_f1:
            scores = [line["span"]["f1"] for line in read_log(self.validation) if line["step"] < step]
            if max(scores, default=0.0) >= train.stop_at_f1:
                return "train.stop_at_f1"
        return None

    def used_onednn(self) -> bool | None:
        """Tells whether the run began with oneDNN's kernels, or returns None if it has not begun."""
        path = self.path / "run.json"
        return migrations.used_onednn(read_record(path)) if path.exists() else None

    def cpu_precision(self) -> Precision | None:
        """Returns what `auto` meant on a CPU when the run began, or None if it has not begun."""
        path = self.path / "run.json"
        if not (path.exists() and self._has_begun()):
            return None
        return migrations.cpu_precision(read_record(path))

    def check_shared(self) -> None:
        if not (self.path / "run.json").exists():
            raise InputError(f"{self.path} must be on a file system that all nodes share")

    def _has_begun(self) -> bool:
        """Tells whether the folder holds any result. Until then, a corrected command may use it again."""
        return self.checkpoints.exists() or any(log.stat().st_size for log in self.path.rglob("*.jsonl"))

    def _check_same_run(self, config: Config, identity: JsonObject, earlier_identity: JsonObject) -> None:
        before = flatten(read_config(type(config), self.path / "config.toml"))
        now = flatten(config)
        changes = [
            f"{key} was {before.get(key)!r} and is now {now.get(key)!r}"
            for key in sorted(before.keys() | now.keys())
            if before.get(key) != now.get(key) and not any(fnmatch(key, free) for free in self._adjustable)
        ]
        if bool(before.get("sft.dialogues")) != bool(now.get("sft.dialogues")):
            changes.append("sft.dialogues was added or removed")
        changes += [
            f"the {name} changed"
            for name, value in identity.items()
            if value is not None and not migrations.matches_stored(earlier_identity.get(name), value)
        ]
        if changes:
            raise InputError(
                f"{self.path} holds another run: {'; '.join(changes)}. Undo that, or use a new --out"
            )

    def rewind(self, step: int, validated_step: int) -> None:
        """Forgets the RL steps after a checkpoint; they are about to be taken again."""
        rewind_log(self.metrics, step)
        rewind_log(self.validation, validated_step)
        for path in self.path.glob("rollouts/step-*.jsonl"):
            if path > self._rollouts(step):
                path.unlink()

    def record_step(self, groups: Sequence[Group], metrics: JsonObject) -> None:
        step = metrics["step"]
        write_jsonl(self._rollouts(step), ({**group.to_row(), "step": step} for group in groups))
        log_step(self.metrics, metrics)

    def rollout_steps(self) -> list[int]:
        return sorted(_step_of(path) for path in self.path.glob("rollouts/step-*.jsonl"))

    def read_rollouts(self, step: int) -> list[Group]:
        return [Group.from_row(row, place) for place, row in read_jsonl(self._rollouts(step))]

    def publish_model(self, source: Path) -> None:
        copy_folder(source, self.model)

    def is_finished(self, train: TrainConfig) -> bool:
        """Tells whether the run has ended under these limits."""
        if not (self.summary.exists() and self.model.exists()):
            return False
        summary = self.read_summary()
        return summary["steps"] == train.steps and summary.get("limits", {}) == train.early_limits

    def read_summary(self) -> Summary:
        return cast(Summary, migrations.upgrade_summary(read_record(self.summary)))

    def write_summary(self, summary: Summary) -> None:
        write_record(self.summary, dict(summary))

    def read_config(self) -> Config:
        if not (self.path / "run.json").is_file():
            raise InputError(f"{self.path} is not a run folder")
        if task := read_record(self.path / "run.json")["identity"].get("task"):
            raise InputError(f"{self.path} is a run of {task}, and this command reads the runs of a detector")
        return load_config(str(self.path / "config.toml"))

    def _rollouts(self, step: int) -> Path:
        return self.path / "rollouts" / f"step-{step:06}.jsonl"


def _step_of(path: Path) -> int:
    return int(path.stem.removeprefix("step-"))


def best_model(checkpoints: Path, step: int, name: str = "best") -> Path:
    return checkpoints / f"{name}-{step:06}"


def log_step(path: Path, metrics: JsonObject) -> None:
    append_jsonl(path, {"format_version": FORMAT_VERSION, **metrics})


def rewind_log(path: Path, step: int) -> None:
    """Removes the lines of the steps after `step` from a log."""
    write_jsonl(path, [row for row in read_log(path) if row["step"] <= step])


def _versions() -> dict[str, str | None]:
    versions: dict[str, str | None] = {}
    for package in ("sopo", "torch", "transformers", "deepspeed", "peft", "vllm", "openrlhf"):
        try:
            versions[package] = version(package)
        except PackageNotFoundError:  # It is an extra, or a checkout that is not installed.
            versions[package] = None
    return versions
