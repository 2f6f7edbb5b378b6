"""`sopo train` and `sopo sft`"""

import argparse
from pathlib import Path

from sopo.cli.printing import print_summary
from sopo.cli.settings import add_config, add_engine, add_run_options, out_folder, take_settings
from sopo.config import Config
from sopo.config_files import load_config
from sopo.core.files import JsonObject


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


def run_config(arguments: argparse.Namespace) -> tuple[Config, Path, JsonObject | None]:
    config = load_config(arguments.config, arguments.overrides)
    out = out_folder(arguments)
    from sopo.experiments.change import describe_change
    from sopo.training.detector_job import train
    from sopo.training.run.folder import RunFolder

    summary = train(config, out, arguments.engine, may_keep_start=True)
    if summary:
        print_summary(summary)
        if config.eval.earlier or (config.eval.base and config.student.answer == "tags"):
            for sentence in describe_change(RunFolder(out)):
                print(sentence)
        if shortfall := summary.get("shortfall"):
            print(f"Training did not beat the starting model, which is kept: {shortfall}.")
            print(f"The model that fell short: {RunFolder(out).last_sft_model}")
        print(f"Model: {out / 'model'}")
    return config, out, summary
