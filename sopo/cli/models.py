"""The flags that choose a model, and those that say how responses are checked with it."""

import argparse
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any, get_args

from sopo.cli.options import add_count, non_negative, positive, positive_integer, share
from sopo.config import DEFAULT_DETECTOR, EndpointConfig, Precision
from sopo.config_files import json_table
from sopo.data.fields import DEFAULT_LIMITS, Limits
from sopo.detect.checker import CheckOptions, default_temperature
from sopo.models.spec import DEFAULT_MAX_TOKENS, SAMPLERS, ModelSpec

AddArgument = Callable[..., object]


class _Chosen(argparse.Action):
    """Stores a flag's value, and notes in `chosen` that the user gave it."""

    def __call__(self, _: object, arguments: argparse.Namespace, value: object, flag: object = None) -> None:
        setattr(arguments, self.dest, value)
        arguments.chosen = getattr(arguments, "chosen", frozenset()) | {self.dest}


def add_model(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each option of a ModelSpec that is the user's to give."""
    add = parser.add_argument_group("the model").add_argument
    add(
        "--model",
        default=DEFAULT_DETECTOR,
        help="The model: a folder, a Hugging Face id, a saved detector (.json), a run of belief trees, "
        "word-overlap, or the name that --base-url serves. The default is SOPO's own detector.",
    )
    _add_shared(add, "base_url", metavar="URL", default=None)
    add(
        "--prompt",
        help="The prompt: reasoning, brief, a file, or a trained model's folder. The default is the "
        "model's own.",
    )
    add_count(
        add,
        "--max-tokens",
        f"The most tokens in an answer. The default is the model's own limit, or {DEFAULT_MAX_TOKENS:,}.",
    )
    add(
        "--temperature",
        type=non_negative,
        action=_Chosen,
        help="The sampling temperature. The default is the one that the model was scored at, or 0.",
    )
    add(
        "--seed",
        type=int,
        default=ModelSpec.seed,
        action=_Chosen,
        help=f"The seed of all sampling. The default is {ModelSpec.seed}.",
    )
    add_capacity(add)
    add_endpoint(add)
    _add_shared(add, "api_key_env", metavar="NAME")
    add(
        "--precision",
        choices=get_args(Precision),
        default=ModelSpec.precision,
        help="The precision of a local model. The default is bf16 on a GPU. On a CPU it is fp32, but 8-bit "
        "integers for the default detector.",
    )
    add(
        "--sampler",
        choices=SAMPLERS,
        default=ModelSpec.sampler,
        help=f"The engine that runs a local language model. The default is {ModelSpec.sampler}.",
    )
    add(
        "--vllm-args",
        default="{}",
        metavar="JSON",
        help="Further arguments for the engine of --sampler vllm.",
    )


def add_capacity(add: AddArgument) -> None:
    """Add the flags that limit the calls, time and memory that a model gets."""
    _add_shared(add, "concurrency", type=positive_integer, metavar="N")
    _add_shared(add, "timeout", type=positive, metavar="SECONDS")
    add(
        "--cache-gb",
        type=positive,
        metavar="GB",
        help="The memory for a local model's keys and values. The default is 8, or on a GPU 70%% of the free "
        "memory that the weights leave, if that is more.",
    )


def add_endpoint(add: AddArgument) -> None:
    """Add the flags that shape an endpoint's requests."""
    _add_shared(add, "retries", type=int, metavar="N")
    _add_shared(add, "headers", type=partial(json_table, flag="--headers"), metavar="JSON")
    _add_shared(
        add,
        "extra_body",
        "A null leaves out a field that SOPO would send.",
        type=partial(json_table, flag="--extra-body"),
        metavar="JSON",
    )


def _add_shared(add: AddArgument, name: str, note: str = "", **options: Any) -> None:
    """Add the flag for an option of `EndpointConfig`, with the default and description that it has there."""
    field = EndpointConfig.model_fields[name]
    sentences = [field.description, note]
    if field.default:
        sentences.append(f"The default is {field.default:g}.")
    options.setdefault("default", field.default)
    add("--" + name.replace("_", "-"), help=" ".join(filter(None, sentences)), **options)


def model_values(arguments: argparse.Namespace, temperature: float = 0.0) -> dict[str, Any]:
    """Return the arguments for a ModelSpec. `temperature` applies if the user gave none."""
    names = [field.name for field in fields(ModelSpec) if field.name in arguments]
    values = {name: getattr(arguments, name) for name in names}
    values["vllm_args"] = json_table(arguments.vllm_args, "--vllm-args")
    if arguments.temperature is None:
        values["temperature"] = temperature
    return values


def add_checking(parser: argparse.ArgumentParser) -> None:
    """Add the flags of a model, and the further ones of CheckOptions."""
    add_model(parser)
    add = parser.add_argument_group("checking").add_argument
    add(
        "--samples",
        type=positive_integer,
        default=CheckOptions.samples,
        metavar="K",
        help="Let K answers vote, sampled at temperature 1 unless you give another. The default is one.",
    )
    add(
        "--threshold",
        type=share,
        metavar="SHARE",
        help="Flag text that has at least this probability, or this share of the votes. The default is the "
        "model's own, or 0.5.",
    )
    add_count(
        add,
        "--window-characters",
        "Show the model at most N characters of context at once. The default is all that fits.",
    )
    add_count(add, "--max-characters", "Refuse a row with a longer field.", DEFAULT_LIMITS.characters)
    add_count(add, "--max-passages", "Refuse a row with more passages.", DEFAULT_LIMITS.passages)
    add_count(add, "--max-depth", "Refuse a JSON context that is nested deeper.", DEFAULT_LIMITS.depth)


def check_options(arguments: argparse.Namespace) -> CheckOptions:
    """Return the options that the flags of `add_checking` give."""
    return CheckOptions(
        **model_values(arguments, default_temperature(arguments.samples)),
        samples=arguments.samples,
        window_characters=arguments.window_characters,
        limits=Limits(arguments.max_characters, arguments.max_passages, arguments.max_depth),
    )
