"""`sopo factuality`"""

import argparse
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sopo.cli.models import add_capacity, add_endpoint
from sopo.cli.options import names, positive_integer
from sopo.cli.printing import show_tables
from sopo.core.console import printable
from sopo.core.errors import InputError, SopoError
from sopo.core.files import lock_folder
from sopo.core.signals import deferred_signals
from sopo.data.userfiles.record import read_pairs
from sopo.detect.checker import CheckOptions
from sopo.models.spec import ModelSpec
from sopo.recipes.factuality import results
from sopo.recipes.factuality.answers import Selection, read_answers
from sopo.recipes.factuality.judges import ChatJudge, DetectorJudge, Judge
from sopo.recipes.factuality.judging import can_judge_relevance, judge_long, judge_short
from sopo.recipes.factuality.scores import default_k

_FIELDS = ("id", "question", "response", "context", "reference")
_EPILOG = """A judge is MODEL, a folder or Hugging Face id, or NAME URL [KEY_VARIABLE].
Without a variable, only api.openai.com gets a key: OPENAI_API_KEY.

  sopo factuality base.jsonl tuned.jsonl --out DIR --judge NAME URL --detector runs/one-node/model"""


def define(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)
    parser.epilog = _EPILOG
    add = parser.add_argument
    add("files", nargs="+", metavar="[NAME=]FILE", help="Each generator's answers, with the base's first.")
    add("--out", required=True, type=Path, metavar="DIR", help="The folder for the results and stored calls.")
    judge: dict[str, Any] = {"nargs": "+", "action": "append", "default": [], "metavar": ("MODEL", "URL")}
    add(
        "--judge",
        **judge,
        help="A chat model that judges the claims. Give a folder or a Hugging Face id, or else a served "
        "model's name, its URL and optionally the variable that holds its key. Repeat the flag for a "
        "second judge.",
    )
    add(
        "--detector",
        **judge,
        help="A detector that judges whether the claims are supported. It is named in the same way as a "
        "judge.",
    )
    add("--short", action="store_true", help="Grade short answers against a reference answer.")
    add(
        "--claims",
        choices=("judge", "sentences"),
        default="judge",
        help="By default the first judge lists an answer's claims. With `sentences`, each sentence is one.",
    )
    add(
        "--k",
        type=positive_integer,
        help="This many supported claims earn full recall. The default is the base's median claim count.",
    )
    add("--json", action="store_true", help="Print one JSON object, with fractions for scores.")
    add = parser.add_argument_group("choosing rows").add_argument
    add("--by", metavar="COLUMN", help="The column that names the generator, in a file of several.")
    add("--generators", type=names, default=(), metavar="BASE,B", help="Compare these, with the base first.")
    add("--where", action="append", default=[], metavar="COLUMN=VALUE", help="Keep only the rows that match.")
    add(
        "--map",
        action="append",
        default=[],
        metavar="FIELD=COLUMN",
        help=f"Read a field from this column. The fields are {', '.join(_FIELDS)}.",
    )
    add("--limit", type=positive_integer, default=0, metavar="N", help="Use a fixed sample of N prompts.")
    add("--partial", action="store_true", help="Use only the prompts that all generators have answered.")
    add = parser.add_argument_group("the judges").add_argument
    add(
        "--max-tokens",
        type=positive_integer,
        metavar="N",
        help="The most tokens in a chat judge's reply. The default is 4096.",
    )
    add("--prompt", help="A detector's prompt. The default is the one that was saved with it.")
    add_capacity(add)
    add_endpoint(add)


def run(arguments: argparse.Namespace) -> None:
    chat_options = [ModelSpec(**_model(words, arguments)) for words in arguments.judge]
    detector_options = [CheckOptions(**_model(words, arguments)) for words in arguments.detector]
    if not (chat_options or detector_options) or (arguments.short and detector_options):
        raise InputError("give a --judge; a --detector can only verify the claims of long answers")
    if any(len({o.model for o in each}) < len(each) for each in (chat_options, detector_options)):
        raise InputError("two judges have the same name")
    answers, out = read_answers(_selection(arguments)), arguments.out
    if out.is_dir() and not (out / "calls.jsonl").exists() and any(out.glob("[!.]*")):
        raise InputError(f"{out} is neither empty nor from `sopo factuality`; choose another --out")
    with lock_folder(out):
        calls, flags = out / "calls.jsonl", out / "flags.jsonl"
        chats = [ChatJudge(options, calls) for options in chat_options]
        detectors = (
            DetectorJudge(replace(o, max_tokens=None), calls, verdicts=flags) for o in detector_options
        )
        judges: list[Judge] = [*chats, *detectors]
        with deferred_signals():
            by_sentence = arguments.claims == "sentences"
            views = (
                judge_short(answers, chats) if arguments.short else judge_long(answers, judges, by_sentence)
            )
        k = None if arguments.short else arguments.k or default_k(views)
        summary = results.summarise(views, judges, k, can_judge_relevance(answers, judges))
        results.write_results(summary, views, out)
    report(summary, results.failures(judges), out, arguments.json)


def report(
    summary: results.FactualitySummary, failures: Sequence[str], out: Path, as_json: bool = False
) -> None:
    if as_json:
        print(json.dumps(summary))
    else:
        show_tables(results.tables(summary))
        print("", *map(printable, results.conclusions(summary)), f"Claims and verdicts: {out}", sep="\n")
    if failures:
        raise SopoError("\n  ".join(["some calls failed, and their prompts are not scored", *failures]))


def _model(words: list[str], arguments: argparse.Namespace) -> dict[str, Any]:
    if len(words) > 3:
        raise InputError("a judge is MODEL [URL [KEY_VARIABLE]]; put the files before it")
    remote = ("retries", "headers", "extra_body") if words[1:] else ()
    shared = {
        name: getattr(arguments, name)
        for name in ("max_tokens", "prompt", "concurrency", "timeout", "cache_gb", *remote)
    }
    return shared | dict(zip(("model", "base_url", "api_key_env"), words, strict=False))


def _selection(arguments: argparse.Namespace) -> Selection:
    if not all("=" in pair for pair in arguments.where):
        raise InputError("--where takes COLUMN=VALUE")
    return Selection(
        is_short=arguments.short,
        mapping=read_pairs(arguments.map, _FIELDS),
        where=dict(pair.split("=", 1) for pair in arguments.where),
        **{name: getattr(arguments, name) for name in ("files", "by", "generators", "limit", "partial")},
    )
