"""The flags that choose a detector."""

import argparse
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any, get_args

from sopo.cli.options import add_count, non_negative, positive, positive_integer, share
from sopo.config import DEFAULT_DETECTOR, Precision
from sopo.config_files import json_table
from sopo.data.fields import DEFAULT_LIMITS, Limits
from sopo.detect.checker import CheckOptions, default_temperature
from sopo.models.spec import SAMPLERS, ModelSpec


class _Chosen(argparse.Action):
    """Stores a value, and notes that the user gave it."""

    def __call__(self, _: object, arguments: argparse.Namespace, value: object, flag: object = None) -> None:
        setattr(arguments, self.dest, value)
        arguments.chosen = getattr(arguments, "chosen", frozenset()) | {self.dest}


def add_capacity(add: Callable[..., object]) -> None:
    for name, kind, metavar, meaning in [
        ("concurrency", positive_integer, "N", "calls at once"),
        ("timeout", positive, "SECONDS", "for a request"),
        ("cache_gb", positive, "GB", "budget for keys and values"),
    ]:
        default, flag = getattr(ModelSpec, name), "--" + name.replace("_", "-")
        add(flag, type=kind, default=default, metavar=metavar, help=f"{meaning}; default: {default:g}")


def add_endpoint(add: Callable[..., object]) -> None:
    add("--retries", type=int, default=ModelSpec.retries, metavar="N", help="further attempts; default: 4")
    for flag, meaning in [("--headers", "$NAME is a variable"), ("--extra-body", "null leaves a field out")]:
        kind = partial(json_table, flag=flag)
        add(flag, type=kind, default={}, metavar="JSON", help=f"for every request; {meaning}")


def add_model(
    parser: argparse.ArgumentParser, temperature: str = "the one that it was scored at, or 0"
) -> None:
    add = parser.add_argument_group("the model").add_argument
    kinds = "folder, Hugging Face id, word-overlap, or the name that --base-url serves"
    add("--model", default=DEFAULT_DETECTOR, help=f"{kinds}; default: SOPO's own")
    add("--base-url", metavar="URL", help="an OpenAI-compatible endpoint, such as `vllm serve`")
    add("--prompt", help="reasoning, brief, a file or a trained model's folder; default: the model's own")
    add_count(add, "--max-tokens", "tokens in an answer; default: as trained, or 8192")
    add("--temperature", type=non_negative, action=_Chosen, help=f"default: {temperature}")
    add("--seed", type=int, default=1, action=_Chosen, help="default: 1")
    add_capacity(add)
    add_endpoint(add)
    key = "the variable with the endpoint's key; default: OPENAI_API_KEY for api.openai.com, else none"
    add("--api-key-env", default="", metavar="NAME", help=key)
    add("--precision", choices=get_args(Precision), default="auto", help="default: bf16 on a GPU, else fp32")
    add("--sampler", choices=SAMPLERS, default="transformers", help="default: transformers")
    add("--vllm-args", default="{}", metavar="JSON", help="further arguments for --sampler vllm")


def model_values(arguments: argparse.Namespace, temperature: float = 0.0) -> dict[str, Any]:
    given = {
        field.name: getattr(arguments, field.name) for field in fields(ModelSpec) if field.name in arguments
    }
    return given | {
        "vllm_args": json_table(arguments.vllm_args, "--vllm-args"),
        "temperature": temperature if arguments.temperature is None else arguments.temperature,
    }


def add_checking(parser: argparse.ArgumentParser) -> None:
    add_model(parser, "the one that it was scored at, or 0; 1 with several samples")
    add = parser.add_argument_group("checking").add_argument
    add("--samples", type=positive_integer, default=1, metavar="K", help="answers that vote; default: 1")
    flags = "of votes, or the probability, that flags text; default: the model's own, or 0.5"
    add("--threshold", type=share, metavar="SHARE", help=flags)
    add_count(add, "--window-characters", "of context; default: all that fits")
    add_count(add, "--max-characters", "characters in a field", DEFAULT_LIMITS.characters)
    add_count(add, "--max-passages", "passages in a row", DEFAULT_LIMITS.passages)
    add_count(add, "--max-depth", "nesting of a JSON context", DEFAULT_LIMITS.depth)


def check_options(arguments: argparse.Namespace) -> CheckOptions:
    return CheckOptions(
        **model_values(arguments, default_temperature(arguments.samples)),
        samples=arguments.samples,
        window_characters=arguments.window_characters,
        limits=Limits(arguments.max_characters, arguments.max_passages, arguments.max_depth),
    )
