"""A round's figures."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from sopo.config import Config
from sopo.config_files import read_config
from sopo.core.example import Example
from sopo.core.files import read_jsonl, read_log, read_record, write_record
from sopo.core.table import Table, percent
from sopo.eval.predictions import read_predictions
from sopo.experiments.comparison import compare
from sopo.experiments.systems import Scored, System
from sopo.rl.stats import mean_details
from sopo.training.run.folder import RunFolder

_SYSTEMS = {"detector": "span F1", "untrained": "untrained planting", "control": "control"}


class RoundFigures(TypedDict):
    """A round's round.json. The rates are shares of the generator's rewrites."""

    round: int
    trivial_rate: float | None
    gate_pass_rate: float | None
    unjudged_rate: float | None
    detector_failed_rate: float | None
    fool_rate: float | None  # This is a share of those that pass a gate.
    model_step: int | None
    planted: int
    n: int
    span_f1: dict[str, float]
    against_control: dict[str, float] | None  # The difference's `value`, and its `low` and `high` bounds.


def record_round(folder: Path, number: int, test: list[Example]) -> RoundFigures:
    """Compares a round's detectors on the held-out rows, and writes and returns its round.json."""
    evaluations = {
        name: folder / name / "eval/final"
        for name in ("control", "untrained", "detector")
        if (folder / name / "summary.json").exists()
    }
    earlier = folder.with_name(f"round-{number - 1}") / "detector"
    if not earlier.exists() or read_config(Config, earlier / "config.toml").eval.split == "test":
        evaluations["before"] = earlier / "eval/final" if earlier.exists() else folder / "detector/eval/base"
    # A run with no RL steps has only its cold start's scores.
    paths = [path if path.exists() else path.with_name("sft") for path in evaluations.values()]
    files = [path / "predictions.jsonl" for path in paths]
    scored = Scored(
        test, "held-out", "span_f1", [[read_predictions(file, test, partial=False)[0]] for file in files]
    )
    systems = {
        system["name"]: system
        for system in compare([System(name, []) for name in evaluations], scored)["systems"]
    }
    gap = systems["detector"]["difference"] if "control" in systems else None
    rates = mean_details([row["details"] for _, row in read_jsonl(folder / "rewrites.jsonl")])
    figures: RoundFigures = {
        "round": number,
        "trivial_rate": rates.get("trivial"),
        "gate_pass_rate": rates.get("gate_pass"),
        "unjudged_rate": rates.get("unjudged"),
        "detector_failed_rate": rates.get("detector_failed"),
        "fool_rate": rates.get("fooled"),
        "model_step": read_record(folder / "detector" / "summary.json").get("model_step"),
        "planted": sum(bool(row["spans"]) for _, row in read_jsonl(folder / "planted.jsonl")),
        "n": len(test),
        "span_f1": {name: system["value"] for name, system in systems.items()},
        "against_control": {"value": gap["value"], "low": gap["low"], "high": gap["high"]} if gap else None,
    }
    write_record(folder / "round.json", dict(figures))
    return figures


def best_stage(out: Path, rounds: int) -> Path:
    """Returns the detector's stage with the best validation score, or without validation the last round's.

    The cold start and the controls compete too, since planted rows can make a detector worse.
    """
    folders = [out / f"round-{number}" for number in range(rounds + 1)]
    scores: dict[Path, float] = {}
    for stage in (folder / name for folder in folders for name in ("control", "detector")):
        run = RunFolder(stage)
        if lines := read_log(run.validation) or read_log(run.sft_validation):
            scores[stage] = max(line["span"]["f1"] for line in lines)
    last = folders[-1] / "detector"
    return max(reversed(scores), key=scores.__getitem__) if last in scores else last


def describe(figures: RoundFigures) -> str:
    return (
        "round {round}: {gate_pass_rate:.1%} of the rewrites pass a gate. The detector's held-out span F1 "
        "is {span_f1[detector]:.2%}"
    ).format(**figures)


def rounds_table(rounds: Sequence[RoundFigures]) -> Table:
    start = percent(rounds[0]["span_f1"].get("before"))
    names = [name for name in _SYSTEMS if name != "untrained" or name in rounds[0]["span_f1"]]
    start_cells = [start if name in rounds[0]["span_f1"] else "-" for name in names]
    rows = [["0", "-", "-", "-", "-", *start_cells, "-", "-"]]
    for each in rounds:
        gap = each["against_control"]
        rows.append(
            [
                str(each["round"]),
                percent(each["trivial_rate"]),
                percent(each["gate_pass_rate"]),
                percent(each["fool_rate"]),
                f"{each['planted']:,}",
                *(percent(each["span_f1"].get(name)) for name in names),
                percent(gap["value"], "+") if gap else "-",
                f"[{percent(gap['low'], '+')}, {percent(gap['high'], '+')}]" if gap else "-",
            ]
        )
    header = [
        "round",
        "trivial %",
        "pass a gate %",
        "of those, fool %",
        "planted rows",
        *(_SYSTEMS[name] for name in names),
    ]
    note = f"{rounds[0]['n']:,} held-out rows. "
    note += "Intervals resample their sources, and leave out the spread between seeds."
    if any(each["unjudged_rate"] for each in rounds):
        note += (
            " Some calls to the entailment model failed, and their rewrites were left out; see round.json."
        )
    return Table("rounds", "Self-play", [*header, "difference", "95% interval"], rows, note)
