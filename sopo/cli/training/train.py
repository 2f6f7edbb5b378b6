"""`sopo train` and `sopo sft` read a config, run training/pipeline.py on it, and print the scores."""

import argparse
from pathlib import Path

from sopo.cli.printing import print_summary
from sopo.cli.settings import add_config, add_engine, add_run_options, out_folder, take_settings
from sopo.config import Config
from sopo.config_files import load_config
from sopo.training.run.folder import RunFolder, Summary


def define(parser: argparse.ArgumentParser) -> None:
    _add_shared(parser)
    add_engine(parser)


def define_sft(parser: argparse.ArgumentParser) -> None:
    _add_shared(parser)
    parser.set_defaults(overrides={"train.steps": 0})


def _add_shared(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run_config)
    take_settings(parser, listed=True)
    add_config(parser)
    add_run_options(parser)


def run_config(arguments: argparse.Namespace) -> tuple[Config, Path, Summary | None]:
    config = load_config(arguments.config, arguments.overrides)
    out = out_folder(arguments)
    # These load torch, for which a mistake in the config should not have to wait.
    from sopo.experiments.change import describe_change
    from sopo.training.pipeline import train

    summary = train(config, out, arguments.engine, may_keep_start=True)
    if summary:  # Only the first rank has it.
        print_summary(dict(summary))
        if config.eval.earlier or (config.eval.base and config.student.form.is_encoder):
            for sentence in describe_change(RunFolder(out)):
                print(sentence)
        if shortfall := summary.get("shortfall"):
            print(f"Training did not beat the starting model, which is kept: {shortfall}.")
            print(f"The model that fell short: {RunFolder(out).last_sft_model}")
        print(f"Model: {out / 'model'}")
    return config, out, summary
