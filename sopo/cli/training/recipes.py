"""`sopo selfplay` and `sopo btprop`"""

import argparse
from pathlib import Path

from sopo.cli.options import check_btprop
from sopo.cli.printing import show_tables
from sopo.cli.settings import add_config, add_recipe_options, add_run_options, out_folder, take_settings
from sopo.config_files import RECIPES, find_toml, read_config
from sopo.core.errors import SopoError
from sopo.core.table import export
from sopo.recipes.config import BtpropConfig, SelfPlayConfig


def define_selfplay(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=selfplay)
    add_recipe_options(parser, SelfPlayConfig)


def define_btprop(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=btprop)
    take_settings(parser, BtpropConfig, listed=True)
    parser.add_argument(
        "action",
        choices=("score", "train"),
        help="`score` scores claims, by default into runs/CONFIG-scores. `train` trains the model that "
        "writes the paraphrases.",
    )
    add_config(parser)
    for name, metavar in (("claims", "FILE"), ("corpus", "PATH"), ("trained", "DIR")):
        parser.add_argument(f"--{name}", metavar=metavar, help=f"This is short for --btprop.{name}.")
    add_run_options(parser)


def selfplay(arguments: argparse.Namespace) -> None:
    config = read_config(SelfPlayConfig, _config_file(arguments), arguments.overrides)
    out = out_folder(arguments)
    from sopo.recipes.selfplay import results, rounds

    if figures := rounds.selfplay(config, out):
        tables = [results.rounds_table(figures)]
        export(tables, out)
        show_tables(tables)
        best = results.best_stage(out, len(figures))
        if best.name == "control" or best.parent.name == "round-0":
            print("A detector that saw no planted rows did best on the validation rows.")
        print(f"Model: {best / 'model'}")


def btprop(arguments: argparse.Namespace) -> None:
    given = {name: getattr(arguments, name) for name in ("claims", "corpus", "trained")}
    files = {f"btprop.{name}": path for name, path in given.items() if path}
    config = read_config(BtpropConfig, _config_file(arguments), arguments.overrides | files)
    check_btprop()
    from sopo.recipes.btprop.commands import score_claims, train_generator
    from sopo.recipes.btprop.metrics import ClaimsSummary, metrics_table

    out = out_folder(arguments)
    summary: ClaimsSummary | None
    if arguments.action == "score":
        out = arguments.out or out.with_name(f"{out.name}-scores")
        summary = score_claims(config, out)
    else:
        summary = train_generator(config, out)
    if summary:
        for earlier in out.glob("metrics.*"):
            earlier.unlink()
        if summary["systems"]:
            export([metrics_table(summary)], out)
            show_tables([metrics_table(summary)])
        print(f"{summary['claims']:,} claims, of which {summary['no_evidence']:,} have no evidence")
        print(f"Scores: {out / 'scores.jsonl'}")
        if summary["errors"] or summary["incomplete"]:
            raise SopoError(
                f"calls failed: {summary['errors']:,} claims have no score (their `error` says why), and the "
                f"trees of {summary['incomplete']:,} lack a statement. The same command tries those calls "
                "again, but a claim that is too long must be shortened"
            )


def _config_file(arguments: argparse.Namespace) -> Path:
    return find_toml(arguments.config, Path(), among=RECIPES)
