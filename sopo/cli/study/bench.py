"""`sopo bench`"""

import argparse
import json
import os
import sys
from contextlib import redirect_stdout
from dataclasses import fields
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

from sopo.cli.options import positive_integer, share
from sopo.cli.printing import print_table
from sopo.config import DEFAULT_DETECTOR, Precision
from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.files import JsonObject
from sopo.data.ragtruth import download_ragtruth

_DEFAULT_CASES = ["short", "long", "cold_start", "episodes", "detection"]
_AGAINST_TRL = ("short", "long", "cold_start", "episodes", "vllm")
_CASES = (*_AGAINST_TRL, "teacher", "scaling", "memory", "detection")
_CASES_HELP = (
    "The cases to time; docs/results.md has the figures. Against TRL, `short` and `long` take RL steps with "
    "short and long answers, `cold_start` takes supervised steps, `episodes` has several turns and a slow "
    "teacher, and `vllm` is `short` with vLLM in each trainer, on a GPU. `teacher` compares a teacher that "
    "answers at once with one that takes 2 s, `scaling` compares steps of 2 and 20 prompts, `memory` takes "
    "one update on two episodes of 32,768 tokens, and `detection` times a tagger against lettucedetect."
)


def define(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)
    parser.formatter_class = argparse.ArgumentDefaultsHelpFormatter
    add = parser.add_argument
    add("--cases", nargs="+", choices=_CASES, default=_DEFAULT_CASES, help=_CASES_HELP)
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="The model that is timed.")
    add(
        "--long-model",
        help="The model for `long`, `episodes` and `scaling`. The default is a small random Qwen3.",
    )
    add("--device", choices=("auto", "cpu", "cuda"), default="auto", help="Both trainers run on this device.")
    add("--precision", choices=get_args(Precision), default="auto", help="Both trainers use this precision.")
    add(
        "--threads",
        type=positive_integer,
        help="Both trainers use this many threads. By default, torch chooses.",
    )
    add(
        "--data",
        metavar="SOURCE",
        help="The source of the prompts. Without it, RAGTruth is used (from $SOPO_TEST_DATA if that is set), "
        "or generated text if it cannot be had.",
    )
    add(
        "--steps",
        type=positive_integer,
        help="The number of steps that are timed after a warm-up. The default is 3 on a GPU, and 1 or 2 on "
        "a CPU.",
    )
    add("--prompt-tokens", type=positive_integer, default=700, help="The length of a prompt.")
    add("--short-tokens", type=positive_integer, default=64, help="The length of a short answer.")
    add("--long-tokens", type=positive_integer, default=1024, help="The length of a long answer.")
    add(
        "--micro-batch-tokens",
        type=positive_integer,
        default=4096,
        help="The tokens in one of SOPO's passes.",
    )
    add(
        "--checkpointed-share",
        type=share,
        default=0.1,
        help="The share of SOPO's layers that use gradient checkpointing. TRL's use none.",
    )
    add(
        "--trl-micro-batch",
        type=int,
        nargs="+",
        choices=(1, 2, 4, 8),
        help="TRL is timed at each of these sizes, and the fastest counts. Without it, they are 2, 4 and 8 "
        "on a GPU, and 2 on a CPU, where the cold start also tries 1.",
    )
    for flag, owner in (
        ("--trl-settings", "TRL's GRPOConfig"),
        ("--trl-sft-settings", "TRL's SFTConfig"),
        ("--vllm-args", "both trainers' vLLM engines"),
    ):
        add(flag, type=json.loads, default={}, metavar="JSON", help=f"Further arguments for {owner}.")
    add(
        "--teacher-turns",
        type=positive_integer,
        default=3,
        help="The number of turns in the case `episodes`, and the most turns in the case `teacher`.",
    )
    add(
        "--tagger",
        default=DEFAULT_DETECTOR,
        help="The tagger that `detection` times. lettucedetect cannot run a reader, so for one "
        "it runs ModernBERT-base with an untrained head.",
    )
    add("--detection-rows", type=positive_integer, default=24, help="The test rows that `detection` times.")
    add(
        "--detection-tokens",
        type=positive_integer,
        nargs="+",
        default=[250, 1000, 8000],
        help="The lengths at which `detection` times single rows.",
    )
    add("--json", action="store_true", help="Print one JSON object.")


def run(arguments: argparse.Namespace) -> None:
    if set(_AGAINST_TRL) & set(arguments.cases) and find_spec("trl") is None:
        raise InputError("the comparison needs TRL; run `make bench`, or `pip install trl==1.20.0`")
    if "detection" in arguments.cases and find_spec("lettucedetect") is None:
        raise InputError("the comparison needs `pip install lettucedetect==0.2.3`, which `make bench` has")
    if arguments.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if arguments.threads:
        os.environ["OMP_NUM_THREADS"] = str(arguments.threads)
    with TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        import torch

        from sopo.bench.cases import Bench
        from sopo.engines.devices import device_name, has_gpu

        if arguments.device == "cuda" and not has_gpu():
            raise InputError("--device cuda: torch finds no GPU")
        arguments.scratch, arguments.data = Path(scratch), arguments.data or _default_data()
        bench = Bench(**{field.name: getattr(arguments, field.name) for field in fields(Bench)})
        if "vllm" in arguments.cases:
            bench.check_vllm()
        results = {case: getattr(bench, case)() for case in arguments.cases}
    setup = {
        "device": device_name(),
        "threads": torch.get_num_threads(),
        "model": arguments.model,
        "data": arguments.data,
        **{name: version(name) for name in ("torch", "transformers", "trl") if find_spec(name)},
    }
    if arguments.json:
        print(json.dumps({**results, "setup": setup}))
        return
    print(", ".join(f"{name} {value}" for name, value in setup.items()))
    for case, result in results.items():
        _print_case(case, result)


def _default_data() -> str:
    if folder := os.environ.get("SOPO_TEST_DATA"):
        return f"ragtruth:{Path(folder) / 'ragtruth'}"
    try:
        download_ragtruth()
    except InputError as error:
        say(f"{error}\nUsing generated prompts of the same length instead")
        return "synthetic"
    return "ragtruth"


def _print_case(case: str, result: JsonObject) -> None:
    columns: tuple[str, ...] = ("seconds", "min", "max", "sampling_seconds", "update_seconds", "peak_gb")
    runs = {name: value for name, value in result.items() if isinstance(value, dict)}
    header = [case, "median s", "min", "max", "sampling s", "update s", "peak GB"]
    if case == "detection":
        columns = tuple(runs["sopo"])
        header = [case, *(column.replace("_", " ") for column in columns)]
    if runs:
        print_table(header, ([name, *(f"{run[key]:.2f}" for key in columns)] for name, run in runs.items()))
    figures = (f"{name} {value:.4g}" for name, value in result.items() if isinstance(value, int | float))
    print(f"{case}: " + ", ".join(figures).replace("_", " "))
