"""`sopo eval`"""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean

from sopo.cli.models import add_model, model_values
from sopo.cli.options import add_count, add_data, share
from sopo.cli.printing import print_hard_cases, print_scores, show_tables
from sopo.core.errors import GateFailed, InputError, SopoError
from sopo.core.files import write_record
from sopo.core.table import Table, export, percent
from sopo.eval.evaluate import Evaluation, SetScores, evaluate
from sopo.eval.metrics import Scores
from sopo.eval.primary import METRICS


def define(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)
    add = parser.add_argument
    add_data(parser, nargs="+", action="extend")
    add("--out", required=True, type=Path, metavar="DIR", help="Keep the results here. The same DIR resumes.")
    add_count(add, "--limit", "Score only a fixed sample of N rows.", 0)
    add_count(add, "--runs", "Score the model N times, with the seeds that count up from --seed.", 1)
    add("--slices", action="store_true", help="Also print the scores on hard cases, such as short spans.")
    add(
        "--fail-below",
        type=share,
        default=0.0,
        metavar="SCORE",
        help="Exit with 3 if a set's primary metric, from 0 to 1, is lower than this.",
    )
    add("--json", action="store_true", help="Print the scores as one JSON object, in fractions.")
    add_model(parser)


def run(arguments: argparse.Namespace) -> None:
    job = Evaluation(
        data=arguments.data,
        runs=arguments.runs,
        out=arguments.out,
        split=arguments.split,
        tasks=arguments.tasks,
        limit=arguments.limit,
        **model_values(arguments),
    )
    sets = evaluate(job)
    runs = [scores for result in sets.values() for scores in result["runs"]]
    if arguments.json:
        print(json.dumps({"sets": sets} if len(runs) > 1 else runs[0]))
    else:
        _print_sets(sets, arguments.slices)
        print(f"Predictions and reasoning: {job.out}")
    if len(runs) > 1:
        write_record(job.out / "sets.json", {"sets": sets})
        export([_overview(sets)], job.out)
    _fail_on_unread_rows(runs)  # they lower the score, so they are reported first
    if arguments.fail_below:
        _fail_below(sets, arguments.fail_below)


def _fail_on_unread_rows(runs: list[Scores]) -> None:
    unread = sum(scores["failed"] - scores["failures"].get("unparsable", 0) for scores in runs)
    if unread:
        total = sum(scores["n"] for scores in runs)
        raise SopoError(f"the model never read {unread:,} of {total:,} rows; predictions.jsonl says why")


def _fail_below(sets: dict[str, SetScores], least: float) -> None:
    too_low = []
    for source, result in sets.items():
        mean = result["mean"]
        if mean is None:
            raise InputError(f"{source}: every row is faithful, so it has no F1 for --fail-below to judge")
        if mean < least:
            too_low.append(f"{source}: {METRICS[result['metric']].title} is {mean:.4f}, below {least:g}")
    if too_low:
        raise GateFailed("\n".join(too_low))


def _print_sets(sets: dict[str, SetScores], with_slices: bool) -> None:
    for source, result in sets.items():
        first = result["runs"][0]
        print(f"\n{source}, first run" if len(result["runs"]) > 1 else f"\n{source}")
        print_scores(first)
        if with_slices and "slices" in first:
            print_hard_cases(first)
    show_tables([_overview(sets)])


def _overview(sets: dict[str, SetScores]) -> Table:
    """Return a table with a row for each set, whose figures are means over its runs."""
    rows = [_overview_row(source, result) for source, result in sets.items()]
    return Table("sets", "Summary", list(rows[0]), [list(row.values()) for row in rows])


def _overview_row(source: str, result: SetScores) -> dict[str, str]:
    runs = result["runs"]
    costs = [scores["cost"] for scores in runs]
    latencies = [cost["latency_seconds"]["mean"] for cost in costs if "latency_seconds" in cost]
    return {
        "data": source,
        "rows": f"{runs[0]['n']:,}",
        "runs": str(len(runs)),
        "metric": METRICS[result["metric"]].title,
        "mean": percent(result["mean"]),
        "std": percent(result["std"]),
        "false alarms %": percent(_mean(scores["false_alarm_rate"] for scores in runs)),
        "no answer %": percent(fmean(scores["failed"] / scores["n"] for scores in runs)),
        "tokens": _number(_mean(cost["tokens"] for cost in costs), ".1f"),
        "latency (s)": _number(_mean(latencies), ".2f"),
        "concurrency": _number(_mean(cost.get("concurrency") for cost in costs), "g"),
    }


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
