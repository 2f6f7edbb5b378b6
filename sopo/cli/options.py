"""Flags that several commands share."""

import argparse
import importlib.util
import math
from collections.abc import Callable
from typing import Any

from sopo.core.errors import InputError
from sopo.core.files import JsonObject
from sopo.data.benchmarks import BENCHMARKS
from sopo.data.sources import SPLITS

DATA_HELP = (
    "The labelled data: a file of your own, or the name of built-in data. Write NAME:SEED for other rows of "
    f"synthetic, balanced or blindspot, and NAME:PATH for your own copy of ragtruth, {', '.join(BENCHMARKS)}."
)


def add_data(parser: argparse.ArgumentParser, split: str = "test", **options: Any) -> None:
    """Adds --data, --split and --tasks. `split` describes the default split, and `options` go to --data."""
    data_options: dict[str, Any] = {"required": True, "metavar": "SOURCE", "help": DATA_HELP} | options
    parser.add_argument("--data", **data_options)
    parser.add_argument(
        "--split", choices=SPLITS, default="test", help=f"Use this split of the data. The default is {split}."
    )
    parser.add_argument("--tasks", type=names, default=(), help="Use only these tasks, separated by commas.")


def add_count(add: Callable[..., object], flag: str, meaning: str, default: int | None = None) -> None:
    """Adds a flag that takes a whole number. `meaning` is a sentence, to which the default is added."""
    if default:
        meaning = f"{meaning} The default is {default:,}."
    add(flag, type=positive_integer, default=default, metavar="N", help=meaning)


def add_level(add: Callable[..., object]) -> None:
    meaning = (
        "Also report the cost of reaching this span F1 on validation, from 0 to 1. "
        "The default is the runs' train.stop_at_f1."
    )
    add("--level", type=share, metavar="F1", help=meaning)


def add_allow_failed(add: Callable[..., object]) -> None:
    meaning = (
        "Exit with 1 only if more than this share of the rows, from 0 to 1, cannot be checked. "
        "The default is 0."
    )
    add("--allow-failed", type=share, default=0.0, metavar="SHARE", help=meaning)


def is_tolerated(summary: JsonObject, allowed: float) -> bool:
    """Whether --allow-failed allows a batch's failures. It never allows one with nothing checked."""
    return bool(summary["checked"] and summary["failed"] / summary["rows"] <= allowed)


def names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",") if name.strip())


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("expected a whole number, 1 or more")
    return int(text)


def non_negative(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError("expected a number, 0 or more")
    return float(text)


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("expected a number above 0")
    return float(text)


def share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError("expected a number from 0 to 1")
    return float(text)


def check_btprop() -> None:
    if not importlib.util.find_spec("bm25s"):
        raise InputError("searching a corpus needs bm25s; in the clone, run `pip install '.[btprop]'`")
