"""`sopo eval`"""

import argparse
import json
import re
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from statistics import fmean
from typing import get_args

from sopo.cli.options import Commands, add_command, add_data, non_negative, positive, positive_integer
from sopo.cli.tables import print_hard_cases, print_scores, show_tables
from sopo.config import VARIABLE_NAME, Precision, check_url
from sopo.config_files import json_table
from sopo.core.console import say
from sopo.core.errors import InputError, SopoError
from sopo.core.files import Row, write_record
from sopo.core.table import Table, export, percent
from sopo.eval.primary import METRICS


def register(commands: Commands) -> None:
    parser = add_command(commands, "eval", "run a detector for one turn with no teacher, and score it", run)
    add = parser.add_argument
    add("--model", required=True, help="folder, Hugging Face id, or the name that --base-url serves")
    add_data(parser, nargs="+", action="extend")
    add("--out", required=True, type=Path, metavar="DIR", help="run again with the same DIR to resume")
    add("--limit", type=positive_integer, default=0, metavar="N", help="a fixed sample of N rows")
    add("--prompt", help="reasoning, brief or a file; default: the one saved with the model")
    add("--max-tokens", type=positive_integer, metavar="N", help="default: as trained, or 8192")
    add("--temperature", type=non_negative, default=0.0, help="default: 0, which is greedy")
    add("--seed", type=int, default=1, help="default: 1")
    add("--runs", type=positive_integer, default=1, metavar="N", help="with seeds from --seed on; default: 1")
    add("--slices", action="store_true", help="also print the hard-case slices")
    add("--concurrency", type=positive_integer, default=32, metavar="N", help="rows at once; default: 32")
    add("--precision", choices=get_args(Precision), default="auto", help="default: bf16 on a GPU, else fp32")
    add("--cache-gb", type=positive, default=8.0, metavar="GB", help="budget for keys and values; default: 8")
    add("--sampler", choices=("transformers", "vllm"), default="transformers", help="default: transformers")
    add(
        "--vllm-args", default="{}", metavar="JSON", help="further arguments for the engine of --sampler vllm"
    )
    add("--base-url", metavar="URL", help="an OpenAI-compatible endpoint, such as `vllm serve`")
    add("--api-key-env", default="OPENAI_API_KEY", metavar="NAME", help="default: OPENAI_API_KEY")
    add("--timeout", type=positive, default=600.0, metavar="SECONDS", help="for a request; default: 600")
    add("--json", action="store_true", help="print one JSON object, with fractions")


def run(arguments: argparse.Namespace) -> None:
    from sopo.eval.evaluate import Evaluation, evaluate, summarise

    if arguments.base_url is not None:
        try:
            check_url(arguments.base_url)
        except ValueError as error:
            raise InputError(str(error)) from None
    if not re.match(VARIABLE_NAME, arguments.api_key_env):
        raise InputError("--api-key-env takes the name of an environment variable, not the key")
    arguments.vllm_args = json_table(arguments.vllm_args, "--vllm-args")
    if arguments.sampler == "vllm" and arguments.base_url:
        raise InputError("--sampler vllm starts an engine here; a running server needs only --base-url")
    if arguments.sampler != "vllm" and arguments.vllm_args:
        raise InputError("--vllm-args needs --sampler vllm")
    if arguments.runs > 1 and not arguments.temperature:
        say("Greedy runs differ only by rounding; pass --temperature to sample")
    results = evaluate(
        Evaluation(**{field.name: getattr(arguments, field.name) for field in fields(Evaluation)})
    )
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
    if unread := sum(scores["failed"] - scores["failures"].get("unparsable", 0) for scores in everything):
        total = sum(scores["n"] for scores in everything)
        raise SopoError(f"the model never read {unread:,} of {total:,} rows; predictions.jsonl says why")


def _overview(summary: Row) -> Table:
    def mean(values: Iterable[float | None], form: str) -> str:
        known = [value for value in values if value is not None]
        return format(fmean(known), form) if known else "-"

    rows = []
    for source, result in summary["sets"].items():
        runs = result["runs"]
        costs = [scores["cost"] for scores in runs]
        rows.append(
            [
                *(source, f"{runs[0]['n']:,}", str(len(runs)), METRICS[result["metric"]].title),
                *(percent(result["mean"]), percent(result["std"])),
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
        "no answer %",
        "tokens",
        "latency (s)",
        "concurrency",
    ]
    return Table("sets", "Summary", header, rows)
