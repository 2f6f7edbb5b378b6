"""`sopo eval`"""

import argparse
import json
import re
from dataclasses import fields
from pathlib import Path
from typing import get_args

from sopo.cli.options import Commands, add_command, add_data, non_negative, positive, positive_integer
from sopo.cli.tables import print_scores
from sopo.config import VARIABLE_NAME, Precision, check_url
from sopo.config_files import json_table
from sopo.core.errors import InputError, SopoError


def register(commands: Commands) -> None:
    parser = add_command(commands, "eval", "run a detector for one turn with no teacher, and score it", run)
    add = parser.add_argument
    add("--model", required=True, help="folder, Hugging Face id, or the name that --base-url serves")
    add_data(parser)
    add("--out", required=True, type=Path, metavar="DIR", help="run again with the same DIR to resume")
    add("--limit", type=positive_integer, default=0, metavar="N", help="a fixed sample of N rows")
    add("--prompt", help="reasoning, brief or a file; default: the one saved with the model")
    add("--max-tokens", type=positive_integer, metavar="N", help="default: as trained, or 8192")
    add("--temperature", type=non_negative, default=0.0, help="default: 0, which is greedy")
    add("--seed", type=int, default=1, help="default: 1")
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
    from sopo.eval.evaluate import Evaluation, evaluate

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
    scores = evaluate(
        Evaluation(**{field.name: getattr(arguments, field.name) for field in fields(Evaluation)})
    )
    if arguments.json:
        print(json.dumps(scores))
    else:
        print_scores(scores)
        print(f"Predictions and reasoning: {arguments.out / 'predictions.jsonl'}")
    if unread := scores["failed"] - scores["failures"].get("unparsable", 0):
        raise SopoError(
            f"the model never read {unread:,} of {scores['n']:,} rows; predictions.jsonl says why"
        )
