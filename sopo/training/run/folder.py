"""The run folder: what it records, and whether a command may go on with it."""

from collections.abc import Sequence
from fnmatch import fnmatch
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from sopo.config import Config, DataConfig, flatten
from sopo.config_files import load_config, read_config, write_config
from sopo.core.errors import InputError, SopoError
from sopo.core.example import Example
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
from sopo.data.dataset import Parts, fixed_sample
from sopo.data.sources import load_parts
from sopo.rl.trajectory import Group

# These may change when a run resumes: they say where things are, or how long and how carefully to go on.
# A moved data or prompt file is judged by its content.
ADJUSTABLE = (
    *("train.max_flops", "train.stop_at_f1"),
    *("train.steps", "train.max_idle_steps", "data.source", "student.prompt", "teacher.style"),
    *("teacher.base_url", "teacher.api_key_env", "teacher.concurrency", "teacher.timeout"),
    *(
        "teacher.retries",
        "teacher.headers",
        "teacher.patience",
        "teacher.max_failures",
        "teacher.max_tokens",
        "eval.temperature",
        "eval.base",
    ),
    *("learner.micro_batch_tokens", "learner.gradient_checkpointing", "learner.checkpointed_share"),
    *("sft.reuse", "sft.dialogues", "teacher.devices", "sampler.*", "openrlhf.*", "checkpoint.*", "log.*"),
)
_EARLIER_ROWS = 300


class ModelContent(list[str]):
    """What a run stores of a model, which also knows what earlier releases stored of it."""

    def __init__(self, current: Sequence[str], *earlier: list[str]) -> None:
        super().__init__(current)
        self.earlier = earlier


class RunFolder:
    def __init__(self, path: Path, adjustable: Sequence[str] = ADJUSTABLE) -> None:
        self.path, self._adjustable = path, adjustable
        self.checkpoints = path / "checkpoints"
        self.model, self.sft_model = path / "model", path / "sft" / "model"
        self.metrics, self.sft_metrics = path / "metrics.jsonl", path / "sft" / "metrics.jsonl"
        self.validation, self.summary = path / "validation.jsonl", path / "summary.json"
        self.sft_validation = path / "sft" / "validation.jsonl"
        self.last_sft_model = path / "sft" / "last"  # kept only where it fell short of the starting model
        self.sync, self.cut_model = path / "sync", path / "base"

    def open(self, config: Config, identity: JsonObject, details: JsonObject) -> None:
        """Begins a run here, or checks that this is the run to resume."""
        if not (self.path / "run.json").exists():
            if any(entry.name not in (".lock", "run.json.partial") for entry in self.path.iterdir()):
                raise InputError(f"{self.path} is neither empty nor a run folder; choose another --out")
        else:
            self.check_resumable(config, identity)
            if not self._has_begun():
                remove_folder(self.cut_model)  # the corrected command may name another model
        write_record(self.path / "run.json", {"versions": _versions(), **details, "identity": identity})
        write_config(self.path / "config.toml", config)

    def check_resumable(self, config: Config, identity: JsonObject) -> None:
        earlier = read_record(self.path / "run.json")
        if earlier["identity"].get("task") != identity.get("task"):
            raise InputError(f"{self.path} holds another kind of run; choose another --out")
        if self._has_begun():
            self._check_same_run(config, identity, earlier["identity"])
        saved = [int(path.name[5:]) for path in self.checkpoints.glob("step-*") if not path.suffix]
        if max(saved, default=0) > config.train.steps:
            raise InputError(
                f"{self.path} is already at RL step {max(saved)}, and this command stops at "
                f"{config.train.steps}; choose another --out"
            )
        if passed := self._passed_limit(config, max(saved, default=0)):
            raise InputError(f"{self.path} has already gone past {passed}; choose another --out")

    def _passed_limit(self, config: Config, step: int) -> str | None:
        """The name of a limit that would have ended the run before `step`, if there is one."""
        train = config.train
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
        """None for a new run. One that does not say is from a release that always used it."""
        path = self.path / "run.json"
        return read_record(path).get("onednn", True) if path.exists() else None

    def check_shared(self) -> None:
        if not (self.path / "run.json").exists():
            raise InputError(f"{self.path} must be on a file system that all nodes share")

    def _has_begun(self) -> bool:
        """A command that failed before any result can be corrected and given the same folder."""
        return self.checkpoints.exists() or any(log.stat().st_size for log in self.path.rglob("*.jsonl"))

    def _check_same_run(self, config: Config, identity: JsonObject, earlier_identity: JsonObject) -> None:
        before, now = flatten(read_config(type(config), self.path / "config.toml")), flatten(config)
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
            if value is not None and not _is_unchanged(earlier_identity.get(name), value)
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
        return sorted(int(path.stem[5:]) for path in self.path.glob("rollouts/step-*.jsonl"))

    def read_rollouts(self, step: int) -> list[Group]:
        return [Group.from_row(row, place) for place, row in read_jsonl(self._rollouts(step))]

    def publish_model(self, source: Path) -> None:
        copy_folder(source, self.model)

    def is_finished(self, config: Config) -> bool:
        if not (self.summary.exists() and self.model.exists()):
            return False
        summary = read_record(self.summary)
        ended_by = summary["steps"], summary.get("limits", {})
        return ended_by == (config.train.steps, early_limits(config))

    def read_config(self) -> Config:
        if not (self.path / "run.json").is_file():
            raise InputError(f"{self.path} is not a run folder")
        if task := read_record(self.path / "run.json")["identity"].get("task"):
            raise InputError(f"{self.path} is a run of {task}, and this command reads the runs of a detector")
        return load_config(str(self.path / "config.toml"))

    def _rollouts(self, step: int) -> Path:
        return self.path / "rollouts" / f"step-{step:06}.jsonl"


def _is_unchanged(before: object, now: object) -> bool:
    """An earlier release may have stored nothing under that name."""
    return before in (now, None, []) or (isinstance(now, ModelContent) and before in now.earlier)


def early_limits(config: Config) -> dict[str, float]:
    """The settings that may end RL before `train.steps`, where they are set."""
    limits = {"max_flops": config.train.max_flops, "stop_at_f1": config.train.stop_at_f1}
    return {name: value for name, value in limits.items() if value}


def best_model(checkpoints: Path, step: int, name: str = "best") -> Path:
    return checkpoints / f"{name}-{step:06}"


def held_out(config: Config, parts: Parts) -> list[Example]:
    """The rows that a run is scored on."""
    return fixed_sample(getattr(parts, config.eval.split), config.eval.test_rows)


def earlier_rows(config: Config) -> list[Example]:
    """Those that training would hold out of that source."""
    return fixed_sample(_earlier_parts(config).test, _EARLIER_ROWS)


def earlier_validation_rows(config: Config) -> list[Example]:
    """Those on which a loss keeps a tagger from replacing its start. Some sources have only test rows."""
    parts = _earlier_parts(config)
    return fixed_sample(parts.validation or parts.test, _EARLIER_ROWS)


def _earlier_parts(config: Config) -> Parts:
    try:
        return load_parts(DataConfig(source=config.eval.earlier))
    except SopoError as error:
        advice = (
            "It is eval.earlier, which shows what training forgets; to do without, pass --eval.earlier ''"
        )
        raise type(error)(f"{error}\n{advice}") from None


def log_step(path: Path, metrics: JsonObject) -> None:
    append_jsonl(path, {"format_version": FORMAT_VERSION, **metrics})


def rewind_log(path: Path, step: int) -> None:
    write_jsonl(path, [row for row in read_log(path) if row["step"] <= step])


def _versions() -> dict[str, str | None]:
    versions: dict[str, str | None] = {}
    for package in ("sopo", "torch", "transformers", "deepspeed", "peft", "vllm", "openrlhf"):
        try:
            versions[package] = version(package)
        except PackageNotFoundError:  # an extra, or a checkout that is not installed
            versions[package] = None
    return versions
