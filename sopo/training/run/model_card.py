"""The README of a finished model, as Hugging Face shows it. It names no address and no local path."""

import json
from pathlib import Path

from sopo.config import BLANK_STUDENT, DEFAULT_DETECTOR, Config, flatten
from sopo.core.files import JsonObject, read_record, write_text
from sopo.core.table import Table, percent
from sopo.training.run.folder import RunFolder

_SYSTEMS = {
    "final": "This model",
    "sft": "Its cold start",
    "base": "Untrained",
    "word_overlap": "Word overlap",
    "flag_all": "Flag everything",
}
_LOCAL = {DEFAULT_DETECTOR: "SOPO's default detector", BLANK_STUDENT: "A tiny untrained model"}
_ALWAYS = ("seed", "student.answer")
_COLD_START = ("sft.steps", "sft.batch_size", "sft.learning_rate")
_RL = ("train.method", "train.steps", "train.prompts_per_step", "train.learning_rate", "rollout.group_size")
_TEACHER = ("teacher.backend", "teacher.model", "teacher.style", "rollout.max_turns")
_IF_CHANGED = ("student", "data", "sft", "train", "rollout", "reward", "loss", "lora", "eval")
_MAY_BE_PATHS = (
    "student.model",
    "student.prompt",
    "data.source",
    "eval.earlier",
    "sft.dialogues",
    "teacher.model",
    "teacher.style",
)

_CARD = """\
---
{header}
---

# A hallucination span detector

{base}, trained with SOPO to mark the parts of a response that its context does not support.
Load it with `sopo.Detector(FOLDER)`, which reads the prompt and the answer form from `sopo.json`.

{tables}
## Limits

- The scores are from one run, on data like the training data. Other text may score far lower.
- It judges support by the context, and not truth.
- It misses some errors and flags some sound text, so it can only assist a person's review.
{length}\
- The licences of the base model and the data apply.
"""


def write_model_card(run: RunFolder, config: Config, summary: JsonObject, language: str = "") -> None:
    """With a `language`, the model will refuse text in any other."""
    base = config.student.model
    header = {"library_name": "transformers", "tags": ["sopo", "hallucination-detection"]}
    on_hub = not Path(base).exists() and base not in _LOCAL
    header |= {"base_model": base} if on_hub else {}
    header |= {"language": language} if language else {}
    tables = [_scores(config, summary), _data(run, config), _settings(config)]
    text = _CARD.format(
        header="\n".join(f"{key}: {json.dumps(value)}" for key, value in header.items()),
        base=f"[{base}](https://huggingface.co/{base})" if on_hub else _LOCAL.get(base, "A local model"),
        tables="\n".join(table.markdown() for table in tables),
        length=f"- It was trained on episodes of up to {config.rollout.max_episode_tokens:,} tokens.\n"
        * (config.student.answer != "tags"),
    )
    write_text(run.model / "README.md", text)
    if (run.model / "adapter").is_dir():
        write_text(run.model / "adapter" / "README.md", text)


def _scores(config: Config, summary: JsonObject) -> Table:
    rows = [
        [title, *(percent(summary[kind][name]) for kind in ("span_f1", "case_f1", "false_alarm_rate"))]
        for name, title in _SYSTEMS.items()
        if name in summary["failures"]
    ]
    note = f"The model is that of RL step {summary['model_step']}." if "model_step" in summary else ""
    title = f"Scores in percent on {summary['n']:,} {config.eval.split} rows"
    return Table("scores", title, ["System", "Span F1", "Case F1", "False alarms"], rows, note)


def _data(run: RunFolder, config: Config) -> Table:
    record = read_record(run.path / "run.json")
    rows = [[part, f"{count:,}"] for part, count in record["rows"].items()]
    by_model = record["data"].get("model_labelled_rows")
    note = f"{by_model:,} rows are model-labelled, so a score on them measures agreement." if by_model else ""
    return Table("data", f"Data: {_public(config.data.source)}", ["Part", "Rows"], rows, note)


def _settings(config: Config) -> Table:
    values, defaults = flatten(config), flatten(Config())
    shown = [
        *_ALWAYS,
        *_COLD_START * bool(config.sft),
        *_RL * bool(config.train.steps),
        *_TEACHER * config.has_teacher,
    ]
    shown += [
        key for key in values if key.partition(".")[0] in _IF_CHANGED and values[key] != defaults.get(key)
    ]
    rows = [
        [key, _public(values[key]) if key in _MAY_BE_PATHS else str(values[key])]
        for key in sorted(set(shown) - {"sft.reuse", "sft.steps" * bool(values.get("sft.epochs"))})
        if values[key] != ""
    ]
    return Table("settings", "Settings", ["Key", "Value"], rows)


def _public(name: str) -> str:
    """Of a path only the last part, and of `ragtruth:FOLDER` only the kind."""
    kind, _, place = name.partition(":")
    if place and kind.isalpha():
        return kind
    return Path(name).name if Path(name).is_absolute() or Path(name).exists() else name
