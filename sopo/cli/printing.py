"""Prints scores and tables on standard output."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column
from rich.table import Table as Grid

from sopo.core.console import printable
from sopo.core.files import JsonObject
from sopo.core.table import Table, percent
from sopo.eval.metrics import Rates, Scores, TaskScores
from sopo.eval.primary import METRICS
from sopo.eval.ranking import Ranking

_STAGES = {
    "base": "base model",
    "sft": "cold start",
    "final": "final",
    "flag_all": "flag everything",
    "word_overlap": "word overlap",
}


def print_table(header: list[str], rows: Iterable[list[str]]) -> None:
    table = Grid(header[0], *(Column(name, justify="right") for name in header[1:]), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(printable, row))
    Console(markup=False, emoji=False, highlight=False, width=200).print(table)


def show_tables(tables: Iterable[Table]) -> None:
    for table in tables:
        print(printable(f"\n{table.title}"))
        print_table(table.header, table.rows)
        if table.note:
            print(printable(table.note))


def show_result(result: Mapping[str, Any], tables: Iterable[Table], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result))
    else:
        show_tables(tables)


def describe_failures(result: Mapping[str, Any]) -> str:
    """Returns the failures' counts by kind, in brackets after a space, or "" if there are none."""
    kinds = ", ".join(f"{count:,} {kind.replace('_', ' ')}" for kind, count in result["failures"].items())
    return f" ({kinds})" if kinds else ""


def print_scores(scores: Scores) -> None:
    def rates(found: Rates | None) -> list[float | None]:
        return [found["precision"], found["recall"], found["f1"]] if found else [None, None, None]

    def cells(result: TaskScores) -> list[str]:
        values = [*rates(result["span"]), *rates(result["case"]), result["false_alarm_rate"]]
        return [percent(value) for value in values]

    results = [*scores["tasks"].items(), ("overall (micro)", scores)]
    header = ["task", "rows", "span P", "span R", "span F1", "case P", "case R", "case F1", "false alarms %"]
    print_table(header, ([name, f"{result['n']:,}", *cells(result)] for name, result in results))
    if scores["case"]["f1"] is None:
        print("Every row is faithful, so precision, recall and F1 are undefined")
    kinds = describe_failures(scores)
    print(f"Rows with no answer, scored as predicting nothing: {scores['failed']:,}{kinds}")
    if scores.get("cut"):
        print(f"Answers cut by the token limit: {scores['cut']:,}")
    print(f"Quotes not found in their response: {scores['unlocated_quotes']:,}")
    primary = scores["primary"]
    if primary["metric"] not in ("span_f1", "case_f1"):
        title = METRICS[primary["metric"]].title
        print(f"Primary metric, {title}, with no answer counted as wrong: {percent(primary['value'])}")
    if ranking := scores.get("ranking"):
        _print_ranking(ranking)


def _print_ranking(ranking: Ranking) -> None:
    print(
        "Scores of responses: AUROC {auroc:.3f}, average precision {average_precision:.3f}, "
        "Brier score {brier:.3f}, calibration error {calibration_error:.3f}".format(**ranking)
    )
    rows = [
        [percent(row["wanted"]), repr(row["threshold"]), percent(row["precision"]), percent(row["recall"])]
        for row in ranking["thresholds"]
    ]
    if rows:
        print_table(["wanted case P", "threshold", "case P", "case R"], rows)


def print_hard_cases(scores: Scores) -> None:
    rows = ([name, f"{part['n']:,}", percent(part["span_f1"])] for name, part in scores["slices"].items())
    print_table(["slice", "rows", "span F1"], rows)
    print("Rows by their own F1, in tenths from 0 to 1: " + " ".join(map(str, scores["f1_histogram"])))


def print_summary(summary: JsonObject) -> None:
    def row(stage: str) -> list[str]:
        kinds = ("span_f1", "case_f1", "false_alarm_rate")
        scores = (percent(summary[kind].get(stage)) for kind in kinds)
        return [_STAGES[stage], *scores, str(sum(summary["failures"][stage].values()))]

    header = [f"{summary['n']:,} held-out rows", "span F1", "case F1", "false alarms %", "no answer"]
    print_table(header, (row(stage) for stage in _STAGES if stage in summary["failures"]))
    if summary["steps"]:
        print(f"The final model is that of RL step {summary['model_step']} of {summary['steps']}.")
