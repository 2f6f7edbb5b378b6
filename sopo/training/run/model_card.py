"""The README of a finished model, as Hugging Face shows it. It names no address and no local path."""

import json
from pathlib import Path

from sopo.config import BLANK_STUDENT, DEFAULT_DETECTOR, Config, flatten
from sopo.core.files import JsonObject, read_record, write_text
from sopo.core.table import Table, percent
from sopo.models.card import read_card
from sopo.training.run.folder import RunFolder, Summary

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


def write_model_card(run: RunFolder, config: Config, summary: Summary, language: str = "") -> None:
    """Writes the README of the run's model. With a `language`, the model will refuse text in any other."""
    base = config.student.model
    header: JsonObject = {"library_name": "transformers", "tags": ["sopo", "hallucination-detection"]}
    if Path(base).exists() or base in _LOCAL:
        base_name = _LOCAL.get(base, "A local model")
    else:
        base_name = f"[{base}](https://huggingface.co/{base})"
        header["base_model"] = base
    if language:
        header["language"] = language
    length = ""
    card = read_card(str(run.model), from_hub=False)
    if card and card.reader:
        del header["library_name"]
        length = "- Only SOPO runs it as it was trained. In other libraries, its scores are wrong.\n"
    if not config.student.form.is_encoder:
        length = f"- It was trained on episodes of up to {config.rollout.max_episode_tokens:,} tokens.\n"
    tables = [_scores(summary, config.eval.split), _data(run, config.data.source), _settings(config)]
    text = _CARD.format(
        header="\n".join(f"{key}: {json.dumps(value)}" for key, value in header.items()),
        base=base_name,
        tables="\n".join(table.markdown() for table in tables),
        length=length,
    )
    write_text(run.model / "README.md", text)
    if (run.model / "adapter").is_dir():
        write_text(run.model / "adapter" / "README.md", text)


def _scores(summary: Summary, split: str) -> Table:
    columns = summary["span_f1"], summary["case_f1"], summary["false_alarm_rate"]
    rows = [
        [title, *(percent(column[name]) for column in columns)]
        for name, title in _SYSTEMS.items()
        if name in summary["failures"]
    ]
    note = f"The model is that of RL step {summary['model_step']}." if "model_step" in summary else ""
    title = f"Scores in percent on {summary['n']:,} {split} rows"
    return Table("scores", title, ["System", "Span F1", "Case F1", "False alarms"], rows, note)


def _data(run: RunFolder, source: str) -> Table:
    record = read_record(run.path / "run.json")
    rows = [[part, f"{count:,}"] for part, count in record["rows"].items()]
    by_model = record["data"].get("model_labelled_rows")
    note = f"{by_model:,} rows are model-labelled, so a score on them measures agreement." if by_model else ""
    return Table("data", f"Data: {_public(source)}", ["Part", "Rows"], rows, note)


def _settings(config: Config) -> Table:
    """Lists the main settings of each stage that ran, and any others that differ from their defaults."""
    values, defaults = flatten(config), flatten(Config())
    shown = set(_ALWAYS)
    if config.sft:
        shown.update(_COLD_START)
    if config.train.steps:
        shown.update(_RL)
    if config.has_teacher:
        shown.update(_TEACHER)
    for key, value in values.items():
        if key.partition(".")[0] in _IF_CHANGED and value != defaults.get(key):
            shown.add(key)
    shown.discard("sft.reuse")
    if config.sft and config.sft.epochs:
        shown.discard("sft.steps")
    rows = [
        [key, _public(values[key]) if key in _MAY_BE_PATHS else str(values[key])]
        for key in sorted(shown)
        if values[key] != ""
    ]
    return Table("settings", "Settings", ["Key", "Value"], rows)


def _public(name: str) -> str:
    """Returns a name that shows no local folder: a path's last part, or `ragtruth` for `ragtruth:FOLDER`."""
    kind, _, place = name.partition(":")
    if place and kind.isalpha():
        return kind
    return Path(name).name if Path(name).is_absolute() or Path(name).exists() else name
