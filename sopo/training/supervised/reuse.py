"""Sharing one cold start among runs."""

from fnmatch import fnmatch

from sopo.config import flatten
from sopo.core.errors import InputError
from sopo.core.files import JsonObject, copy_folder, read_record
from sopo.core.migrations import matches_stored
from sopo.training.run.folder import RunFolder
from sopo.training.run.identity import model_content

_SETTINGS = (
    "student.*",
    "data.*",
    "sft.*",
    "lora.*",
    "learner.frozen_layers",
    "rollout.max_*_tokens",
    "rollout.margin_notes",
)
_HELD_OUT = ("eval.test_rows", "eval.split")
_FILES = {"data.source": "data", "sft.dialogues": "sft dialogues", "student.prompt": "student prompt"}


def shapes_cold_start(setting: str) -> bool:
    """Tells whether a setting affects the cold start or its scores. Runs that share one agree on those."""
    patterns = (*_SETTINGS, *_HELD_OUT)
    return setting != "sft.reuse" and any(fnmatch(setting, pattern) for pattern in patterns)


def reuse_cold_start(run: RunFolder, other: RunFolder) -> None:
    """Gives `run` the model of `other`'s cold start, and its scores if both runs hold out the same rows."""
    if not ((other.path / "eval/sft/scores.json").exists() and other.sft_model.exists()):
        raise InputError(f"sft.reuse: {other.path} is not a run with a finished cold start")
    ours, theirs = _origin(run), _origin(other)
    changed = [key for key in ours if ours[key] != theirs.get(key)]
    if refused := [key for key in changed if key not in _HELD_OUT]:
        raise InputError(f"sft.reuse: {other.path} has another {', '.join(refused)}")
    if not _began_with(other, run.read_config().student.model):
        raise InputError(f"sft.reuse: {other.path} began with other weights under the same student.model")
    shared_folders = ["sft"] if changed else ["eval/base", "eval/sft", "sft"]
    for name in shared_folders:
        if (other.path / name).exists():
            copy_folder(other.path / name, run.path / name)


def _began_with(run: RunFolder, model: str) -> bool:
    """Tells whether a run began with the weights that `model` has now."""
    stored = read_record(run.path / "run.json")["identity"].get("starting model")
    now = model_content(model)
    return now is None or matches_stored(stored, now)


def _origin(run: RunFolder) -> JsonObject:
    """Returns the settings that shape a run's cold start, with the content of each file for its name."""
    identity = read_record(run.path / "run.json")["identity"]
    settings = {key: value for key, value in flatten(run.read_config()).items() if shapes_cold_start(key)}
    return settings | {key: identity[name] for key, name in _FILES.items()}
