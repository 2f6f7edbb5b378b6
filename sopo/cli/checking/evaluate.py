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
from sopo.core.files import JsonObject, write_record
from sopo.core.table import Table, export, percent
from sopo.eval.primary import METRICS


def define(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)
    add = parser.add_argument
    add_data(parser, nargs="+", action="extend")
    add("--out", required=True, type=Path, metavar="DIR", help="run again with the same DIR to resume")
    add_count(add, "--limit", "a fixed sample of N rows", 0)
    add_count(add, "--runs", "with seeds from --seed on", 1)
    add("--slices", action="store_true", help="also print the hard-case slices")
    floor = "exit with 3 if a set's primary metric, from 0 to 1, is lower"
    add("--fail-below", type=share, default=0.0, metavar="SCORE", help=floor)
    add("--json", action="store_true", help="print one JSON object, with fractions")
    add_model(parser)


def run(arguments: argparse.Namespace) -> None:
    from sopo.eval.evaluate import Evaluation, evaluate, summarise

    own = {name: getattr(arguments, name) for name in ("data", "runs", "out", "split", "tasks", "limit")}
    job = Evaluation(**model_values(arguments), **own)
    results = evaluate(job)
    everything, summary = [scores for runs in results.values() for scores in runs], summarise(results)
    if arguments.json:
        print(json.dumps(summary if len(everything) > 1 else everything[0]))
    else:
        for source, (first, *others) in results.items():
            print(f"\n{source}" + (", first run" if others else ""))
            print_scores(first)
            if arguments.slices and "slices" in first:
                print_hard_cases(first)
        show_tables([_overview(summary)])
        print(f"Predictions and reasoning: {arguments.out}")
    if len(everything) > 1:
        write_record(arguments.out / "sets.json", summary)
        export([_overview(summary)], arguments.out)
    _judge(summary, everything, arguments.fail_below)


def _judge(summary: JsonObject, everything: list[JsonObject], least: float) -> None:
    """Rows that the model never read lower its score, so they are reported first."""
    if unread := sum(scores["failed"] - scores["failures"].get("unparsable", 0) for scores in everything):
        total = sum(scores["n"] for scores in everything)
        raise SopoError(f"the model never read {unread:,} of {total:,} rows; predictions.jsonl says why")
    if not least:
        return
    if undefined := [source for source, result in summary["sets"].items() if result["mean"] is None]:
        raise InputError(f"{undefined[0]}: every row is faithful, so it has no F1 for --fail-below to judge")
    low = [
        f"{source}: {METRICS[result['metric']].title} is {result['mean']:.4f}, below {least:g}"
        for source, result in summary["sets"].items()
        if result["mean"] < least
    ]
    if low:
        raise GateFailed("\n".join(low))


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _overview(summary: JsonObject) -> Table:
    def mean(values: Iterable[float | None], form: str) -> str:
        value = _mean(values)
        return "-" if value is None else format(value, form)

    rows = []
    for source, result in summary["sets"].items():
        runs = result["runs"]
        costs = [scores["cost"] for scores in runs]
        rows.append(
            [
                *(source, f"{runs[0]['n']:,}", str(len(runs)), METRICS[result["metric"]].title),
                *(percent(result["mean"]), percent(result["std"])),
                percent(_mean(scores["false_alarm_rate"] for scores in runs)),
                percent(fmean(scores["failed"] / scores["n"] for scores in runs)),
                mean((cost["tokens"] for cost in costs), ".1f"),
                mean((cost.get("latency_seconds", {}).get("mean") for cost in costs), ".2f"),
                mean((cost.get("concurrency") for cost in costs), "g"),
            ]
        )
    header = [
        "data",
        "rows",
        "runs",
        "metric",
        "mean",
        "std",
        "false alarms %",
        "no answer %",
        "tokens",
        "latency (s)",
        "concurrency",
    ]
    return Table("sets", "Summary", header, rows)
